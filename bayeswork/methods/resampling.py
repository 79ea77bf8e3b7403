"""The kinds of bootstrap: each makes a batch of replicate problems from the original one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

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

    def draw_rows(rng: np.random.Generator, count: int) -> NDArray[np.floating]:
        if maximum.objective.weights is not None:  # draw the individuals that the rows stand for
            counts = rows.by_unit(maximum.objective.counts)
            return rng.multinomial(int(counts.sum()), counts / counts.sum(), count).astype(float)
        weights, first = np.empty((count, rows.count), np.float32), 0
        for size in (stratum.size for stratum in rows.strata):
            for replicate, drawn in enumerate(
                rng.integers(size, size=(count, size), dtype="int32")
            ):
                weights[replicate, first : first + size] = np.bincount(drawn, minlength=size)
            first += size
        return weights

    one_term_each = np.array_equal(rows.of_term, np.arange(rows.count))

    def resample(rng: np.random.Generator, count: int) -> Objective:
        weights = draw_rows(rng, count)
        return replace(
            maximum.objective, weights=weights if one_term_each else weights[:, rows.of_term]
        )

    return resample


def parametric(model: CompiledModel, maximum: Maximum) -> Resampler:
    """Keep the covariates, and draw new responses from the fitted model."""
    if maximum.objective.weights is not None:
        raise ModelError("A parametric bootstrap needs a row for each individual, not weights.")
    simulator = model.simulator
    fitted = natural(model.space, maximum.summit.point[None])
    arguments = map_draws(model.simulator_arguments, fitted, maximum.objective.cost)

    def resample(rng: np.random.Generator, count: int) -> Objective:
        return replace(maximum.objective, replicated=simulator.draw(rng, arguments, count))

    return resample


KINDS = {"cases": cases, "parametric": parametric}
