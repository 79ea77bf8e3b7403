"""A posterior's log-likelihood for each unit and draw, which is never held whole."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Draws, labelled
from bayeswork.numerics.batching import Floats, Indices, map_draws
from bayeswork.numerics.draws import count_of
from bayeswork.results import Fit

# The log-likelihood is held for this many (unit, draw) pairs at a time.
BLOCK_CELLS = 2**22
# ArviZ's `log_likelihood` group is kept only up to this many.
KEPT_CELLS = 2**23


def with_model(fit: Fit, model: CompiledModel) -> Fit:
    """The posterior of just the variables that remain in a marginal model."""
    draws = {name: fit.source.draws[name] for name in model.space.values}
    return replace(fit, unit=model.rows.unit, source=replace(fit.source, model=model, draws=draws))


def blocks(
    model: CompiledModel, draws: Draws, of_row: Indices | None = None
) -> Iterator[Callable[[], Floats]]:
    """Functions that each give a block of units, with the axes (unit, draw).

    `of_row` gathers the data rows into coarser units than the model's own.
    """
    length = max(BLOCK_CELLS // count_of(draws), 1)
    own = list(_own_blocks(model, draws, length))
    if of_row is None or np.array_equal(of_row, model.rows.unit_of_row):
        yield from (compute for _, compute in own)
        return
    coarser = np.zeros(model.rows.count, int)
    coarser[model.rows.unit_of_row] = of_row
    adder = sparse.csr_array((np.ones(len(coarser)), (coarser, np.arange(len(coarser)))))

    def gathered(members: sparse.csr_array) -> Any:
        parts = ((members[:, units], compute) for units, compute in own)
        return sum(part @ compute() for part, compute in parts if part.nnz)

    for first in range(0, adder.shape[0], 4 * length):
        yield partial(gathered, adder[first : first + 4 * length])


def _own_blocks(
    model: CompiledModel, draws: Draws, length: int
) -> Iterator[tuple[slice, Callable[[], Floats]]]:
    """Runs of at most `length` of the model's own units, each with the function that gives it."""

    def computed(function: Any, size: int) -> Floats:
        return np.ascontiguousarray(map_draws(function, dict(draws), model.overhead + size).T)

    done = 0
    for stratum in model.rows.strata:
        for first in range(0, stratum.size, length):
            size = min(length, stratum.size - first)
            function = model.loglik_of_rows(stratum.names, slice(first, first + size))
            yield slice(done, done + size), partial(computed, function, size)
            done += size


def log_likelihood_group(fit: Fit) -> xr.Dataset | None:
    """ArviZ's `log_likelihood` group, if it is small enough to keep."""
    model, draws = fit.source.model, dict(fit.source.draws)
    chains = fit.tree["posterior"].sizes["chain"]
    if len(model.rows.of_term) * count_of(draws) > KEPT_CELLS:
        return None
    if model.integrated:
        terms = np.concatenate([block() for block in blocks(model, draws)])
        terms = terms.T.reshape(chains, -1, model.rows.count)
        return xr.Dataset({" and ".join(model.rows.shapes): (("chain", "draw", "unit"), terms)})
    arrays = {}
    for name, shape in model.rows.shapes.items():
        size = int(np.prod(shape))
        terms = map_draws(model.loglik_of_rows([name], slice(0, size)), draws, size)
        arrays[name] = labelled(
            model.snapshot, name, terms.reshape(chains, -1, *shape), ("chain", "draw")
        )
    return xr.Dataset(arrays)
