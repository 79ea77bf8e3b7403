"""What is needed to repeat a result: its model, its seed and the libraries' versions."""

import secrets
from importlib.metadata import version
from typing import Any

import numpy as np
import pymc as pm

from bayeswork.graph.compiled import as_pymc
from bayeswork.graph.printing import model_text
from bayeswork.methods.options import Seed

LIBRARIES = ("bayeswork", "pymc", "bambi", "arviz", "jax", "blackjax", "numpy")


def as_integer(seed: Seed) -> int:
    """A seed that can be printed in the report and typed in again."""
    if isinstance(seed, int | np.integer):
        return int(seed)
    return (
        secrets.randbelow(2**31)
        if seed is None
        else int(np.random.default_rng(seed).integers(2**31))
    )


def text_of(model: Any) -> str:
    """A model and its priors, as they print. An analysis has its own, and a bare fit has none."""
    model = as_pymc(model)
    return model_text(model) if isinstance(model, pm.Model) else getattr(model, "model_text", "")


def library_versions() -> dict[str, str]:
    """The version of each library that the numbers depend on."""
    return {name: version(name) for name in LIBRARIES}
