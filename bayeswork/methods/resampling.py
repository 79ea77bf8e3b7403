"""The kinds of bootstrap: each makes a batch of replicate problems from the original one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.methods.maximum import Maximum
from bayeswork.methods.reporting import natural
from bayeswork.numerics.batching import map_draws
from bayeswork.numerics.objective import Objective

type Resampler = Callable[[np.random.Generator, int], Objective]


def cases(model: CompiledModel, maximum: Maximum) -> Resampler:
    """Draw rows with replacement. A row's weight is the number of times it was drawn.

    Weighting the terms moves each row's covariates with it, wherever in the graph they are.
    """
    rows = model.rows
    if rows.indivisible:
        raise ModelError(
            f"The likelihood of {listed(rows.indivisible)} is one joint term, so it has no rows "
            "to resample. Use kind='parametric'.",
            rows.indivisible,
        )

    def resample(rng: np.random.Generator, count: int) -> Objective:
        weights, first = np.empty((count, rows.count), np.float32), 0
        for stratum in rows.strata:
            size = stratum.size
            for replicate, drawn in enumerate(
                rng.integers(size, size=(count, size), dtype="int32")
            ):
                weights[replicate, first : first + size] = np.bincount(drawn, minlength=size)
            first += stratum.size
        shared = len(rows.of_term) > rows.count  # some variables are measured on the same rows
        return replace(maximum.objective, weights=weights[:, rows.of_term] if shared else weights)

    return resample


def parametric(model: CompiledModel, maximum: Maximum) -> Resampler:
    """Keep the covariates, and draw new responses from the fitted model."""
    simulator = model.simulator
    fitted = natural(model.space, maximum.summit.point[None])
    arguments = map_draws(model.simulator_arguments, fitted, maximum.objective.length)

    def resample(rng: np.random.Generator, count: int) -> Objective:
        return replace(maximum.objective, replicated=simulator.draw(rng, arguments, count))

    return resample


KINDS = {"cases": cases, "parametric": parametric}
