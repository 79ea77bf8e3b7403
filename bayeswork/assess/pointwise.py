"""A posterior's log-likelihood for each unit and draw, which is never held whole."""

from collections.abc import Iterator
from dataclasses import replace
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


def with_model(fit: Fit, model: CompiledModel) -> Fit:
    """The posterior of just the variables that remain in a marginal model."""
    draws = {name: fit.source.draws[name] for name in model.space.values}
    return replace(fit, unit=model.rows.unit, source=replace(fit.source, model=model, draws=draws))


def blocks(model: CompiledModel, draws: Draws, of_row: Indices | None = None) -> Iterator[Any]:
    """Functions that each give a block of units, with the axes (unit, draw).

    `of_row` gathers the data rows into coarser units than the model's own.
    """
    length = max(BLOCK_CELLS // count_of(draws), 1)
    own = []
    for stratum in model.rows.strata:
        for first in range(0, stratum.size, length):
            rows = slice(first, min(first + length, stratum.size))
            cost = model.overhead + rows.stop - rows.start
            function = model.loglik_of_rows(stratum.names, rows)
            own.append((function, cost, rows.stop - rows.start))

    def computed(function: Any, cost: int) -> Floats:
        return np.ascontiguousarray(map_draws(function, dict(draws), cost).T)

    if of_row is None or np.array_equal(of_row, model.rows.unit_of_row):
        yield from (lambda each=each: computed(*each[:2]) for each in own)
        return
    coarser = np.zeros(model.rows.count, int)
    coarser[model.rows.unit_of_row] = of_row
    adder = sparse.csr_array((np.ones(len(coarser)), (coarser, np.arange(len(coarser)))))
    firsts = np.cumsum([0, *(size for _, _, size in own)])

    def gathered(units: Any) -> Any:
        parts = (
            units[:, first : first + size] for first, (_, _, size) in zip(firsts, own, strict=False)
        )
        return sum(
            part @ computed(*each[:2]) for part, each in zip(parts, own, strict=True) if part.nnz
        )

    for first in range(0, adder.shape[0], 4 * length):
        yield lambda units=adder[first : first + 4 * length]: gathered(units)


def log_likelihood_group(fit: Fit) -> xr.Dataset | None:
    """ArviZ's `log_likelihood` group, if it is small enough to keep."""
    model, draws = fit.source.model, dict(fit.source.draws)
    chains = fit.tree["posterior"].sizes["chain"]
    if len(model.rows.of_term) * count_of(draws) > 2**23:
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
