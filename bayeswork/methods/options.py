"""The options that several methods share."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

type Seed = int | np.random.Generator | np.random.SeedSequence | None
type VarNames = Sequence[str] | str | None
type Initvals = Mapping[str, Any] | None
type Potentials = Mapping[str, str] | None


def require_count(name: str, value: object, least: int) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
