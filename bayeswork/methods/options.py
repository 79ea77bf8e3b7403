"""The options that several methods share."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

type Seed = int | np.random.Generator | np.random.SeedSequence | None
type VarNames = Sequence[str] | str | None
type Initvals = Mapping[str, Any] | None
type Potentials = Mapping[str, str] | None


def job_seed(seed: Seed) -> int:
    """One integer, from which any job on any worker can make its own generator."""
    return int(np.random.default_rng(seed).integers(2**63))


def require_count(name: str, value: object, least: int) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
