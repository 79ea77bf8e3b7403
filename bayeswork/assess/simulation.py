"""New responses from a fit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswork.numerics.batching import Indices, map_draws, take
from bayeswork.source import Source


def simulate(source: Source, which: Indices, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
    """One data set for each of the chosen parameter draws, at the model's own covariates."""
    model = source.model
    cost = sum(y.size for y in model.responses.values())
    arguments = map_draws(model.simulator_arguments, take(dict(source.draws), which), cost)
    return model.simulator.draw(rng, arguments, len(which))
