"""The joint density as the samplers use it, with each normal linear likelihood condensed.

For a design X, group indicators included, the rows' sum of squares is |R (beta, -1)|², where R is
the triangle of the QR decomposition of (X, y). That is found once, and then no evaluation costs
more for more rows.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt

from bayeswork.graph.compiled import CompiledModel, flat, once_per_model
from bayeswork.graph.normal import normal_response
from bayeswork.graph.space import Space
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.batching import Indices
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.squares import reduced
from bayeswork.numerics.sweeps import Rest

# Fewer rows are not worth condensing.
MIN_ROWS = 30


class Joint(CompiledModel):
    """The same posterior density as `full`, but its likelihood's terms are no longer rows."""

    def __init__(self, full: CompiledModel) -> None:
        super().__init__(full.snapshot, full.roles)
        self.space, self.rows = full.space, full.rows
        condensed = {name: _condensed(full, name) for name in self.responses}
        self._terms = {
            name: graph if condensed.get(name) is None else condensed[name]
            for name, graph in self._terms.items()
        }
        self._rests: dict[tuple[str, ...], Rest] = {}

    @cached_property
    def terms(self) -> Partial:
        """{name: natural value} -> terms that sum to the log of prior times likelihood."""
        return to_jax([self.space.values], flat(self._joint_terms().values()))

    @cached_property
    def cost(self) -> int:
        """How many terms there are."""
        state = {name: self.snapshot.initial[name] for name in self.space.values}
        return int(jax.eval_shape(self.terms, state).size)

    def rest(self, names: Sequence[str]) -> Rest:
        """Some variables as an unconstrained vector, given the others' natural values."""
        if (key := tuple(names)) not in self._rests:
            # A bound may be another variable, which in this space keeps the state's value.
            own, state = Space(self.snapshot, names), self.space.values
            log_jacobian = sum((each.sum() for each in own.log_jacobians.values()), pt.zeros(()))
            self._rests[key] = Rest(
                self.terms,
                to_jax([state], own.unconstrained),
                to_jax([own.point, state], (own.natural, log_jacobian)),
            )
        return self._rests[key]


@once_per_model
def joint_of(model: CompiledModel) -> Joint:
    """The samplers' form of a model."""
    return Joint(model)


def _condensed(model: CompiledModel, name: str) -> Any | None:
    """A normal response's terms, if its mean is affine and its SDs keep their proportions."""
    rows = model.responses[name].size
    response = normal_response(model, name, rows // 2) if rows >= MIN_ROWS else None
    if not response or not (squares := reduced(response.errors.matrix)):
        return None

    scale, vectors = response.scale, response.errors.vectors
    shared = _elements(vectors, squares.shared)
    residuals = [pt.constant(squares.triangle) @ shared]
    local = [_elements(vectors, slot) for slot in squares.local]
    for slot, (roots, coupling) in enumerate(zip(squares.roots, squares.coupling, strict=True)):
        own = zip(local[slot:], roots[slot:], strict=True)
        residuals.append(sum((effects * root for effects, root in own), shared @ coupling))
    constant = np.log(response.spreads).sum() + rows * np.log(2 * np.pi) / 2
    normaliser = pt.switch(scale > 0, -rows * pt.log(scale) - np.array([constant]), -np.inf)
    return flat([*(-((each / scale) ** 2) / 2 for each in residuals), normaliser])


def _elements(vectors: Sequence[Any], positions: Indices) -> Any:
    """`flat(vectors)[positions]`. Whole vectors are not indexed, as its gradient is slow."""
    sizes = [vector.type.shape[0] for vector in vectors]
    owners = np.repeat(np.arange(len(vectors)), sizes)
    chosen = list(dict.fromkeys(owners[positions].tolist()))
    whole = np.concatenate([np.flatnonzero(owners == each) for each in chosen])
    joined = flat(vectors[each] for each in chosen)
    if np.array_equal(whole, positions):
        return joined
    order = np.argsort(whole)
    return joined[order[np.searchsorted(whole, positions, sorter=order)]]
