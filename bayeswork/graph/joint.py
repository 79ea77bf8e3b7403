"""The joint density as the samplers use it, with each normal linear likelihood condensed.

For a design X, group indicators included, the rows' sum of squares is |R (beta, -1)|², where R is
the triangle of the QR decomposition of (X, y). That is found once, and then no evaluation costs
more for more rows.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.tensor.random.basic import NormalRV

from bayeswork.graph.affine import affine
from bayeswork.graph.compiled import CompiledModel, flat, once_per_model
from bayeswork.graph.interpret import python_function
from bayeswork.graph.smoothness import is_smooth
from bayeswork.graph.snapshot import substitute
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.batching import Floats, Indices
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
            space = self.space
            jacobians = [space.log_jacobians[n] for n in names if n in space.log_jacobians]
            graphs = {name: space.natural[name] for name in names} | {
                "/": sum((each.sum() for each in jacobians), pt.zeros(()))
            }
            # A bound may be another variable, whose value is then the state's.
            others = {v: space.values[n] for n, v in space.natural.items() if n not in names}
            own, chosen = pt.tensor(shape=(len(at := space.coordinates(names)),)), pt.constant(at)
            graphs = substitute(
                graphs, others | {space.point: pt.zeros(space.size)[chosen].set(own)}
            )
            log_jacobian = graphs.pop("/")
            self._rests[key] = Rest(
                self.terms,
                Partial(_some, space.unconstrain, jax.device_put(at)),
                to_jax([own, space.values], (graphs, log_jacobian)),
            )
        return self._rests[key]


@once_per_model
def joint_of(model: CompiledModel) -> Joint:
    """The samplers' form of a model."""
    return Joint(model)


def _some(unconstrain: Partial, coordinates: jax.Array, state: Any) -> Any:
    return unconstrain(state)[coordinates]


def _condensed(model: CompiledModel, name: str) -> Any | None:
    """A normal response's terms, if its mean is affine and its SDs keep their proportions."""
    snapshot, space = model.snapshot, model.space
    y, rv = model.responses[name], snapshot.observed[name]
    if type(rv.owner.op) is not NormalRV or y.size < MIN_ROWS or model.shapes[name] != y.shape:
        return None
    graphs = dict(zip(("mean", "sd"), rv.owner.op.dist_params(rv.owner), strict=True))
    mean, sd = model.with_responses(snapshot.given(graphs)).values()
    if (
        snapshot.uses([mean, sd]) - (set(space.values) - set(space.discrete))
        or (spreads := _spreads(model, sd, y.shape)) is None
    ):
        return None
    errors = (pt.broadcast_to(mean, y.shape) - y).ravel() / spreads
    example = {value: snapshot.initial[n] for n, value in space.values.items()}
    if not (form := affine(errors, example, y.size // 2)) or not (squares := reduced(form[0])):
        return None

    shared = _elements(form[1], squares.shared)
    residuals = [pt.constant(squares.triangle) @ shared]
    local = [_elements(form[1], slot) for slot in squares.local]
    for slot, (roots, coupling) in enumerate(zip(squares.roots, squares.coupling, strict=True)):
        own = zip(local[slot:], roots[slot:], strict=True)
        residuals.append(sum((effects * root for effects, root in own), shared @ coupling))
    scale = sd.ravel()[0].astype("float64")
    constant = np.log(spreads).sum() + y.size * np.log(2 * np.pi) / 2
    normaliser = pt.switch(scale > 0, -y.size * pt.log(scale) - np.array([constant]), -np.inf)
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


def _spreads(model: CompiledModel, sd: Any, shape: tuple[int, ...]) -> Floats | None:
    """Each row's SD as a multiple of the first row's, if no parameter changes that."""
    if all(sd.type.broadcastable):
        return np.ones(math.prod(shape))
    rng = np.random.default_rng(0)
    used = {name: model.snapshot.values[name] for name in model.snapshot.uses([sd])}
    if not is_smooth([sd], used.values(), positive=True):
        return None
    function = python_function(used.values(), [sd])
    with np.errstate(all="ignore"):
        states = [
            [np.asarray(size * rng.uniform(0.2, 0.8, v.type.shape)) for v in used.values()]
            for size in (1, 1e-4, 1e4)
        ]
        sds = np.array([np.broadcast_to(function(*state)[0], shape).ravel() for state in states])
        ratios: Floats = sds / sds[:, :1]
        steady = (ratios > 0).all() and np.allclose(ratios, ratios[0], rtol=1e-13, atol=0)
    return ratios[0] if steady else None
