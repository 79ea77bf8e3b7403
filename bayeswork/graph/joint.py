"""The joint density as the samplers use it, with each normal linear likelihood condensed.

For a design X, the rows' sum of squares is |R (beta, -1)|², where R is the triangle of the QR
decomposition of (X, y). That is found once, and then no evaluation costs more for more rows.
"""

import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.tensor.random.basic import NormalRV

from bayeswork.graph.compiled import CompiledModel, flat
from bayeswork.graph.interpret import python_function
from bayeswork.graph.smoothness import is_smooth
from bayeswork.graph.snapshot import substitute
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.batching import Floats, compiled
from bayeswork.numerics.packing import unflattened
from bayeswork.numerics.sweeps import Rest

# Fewer rows are not worth condensing, and a larger design is not worth holding in memory.
MIN_ROWS, MAX_COLUMNS, MAX_CELLS = 30, 500, 60_000_000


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


_joints: weakref.WeakKeyDictionary[CompiledModel, Joint] = weakref.WeakKeyDictionary()


def joint_of(model: CompiledModel) -> Joint:
    """The samplers' form of a model, made once."""
    if model not in _joints:
        _joints[model] = Joint(model)
    return _joints[model]


def _some(unconstrain: Partial, coordinates: jax.Array, state: Any) -> Any:
    return unconstrain(state)[coordinates]


def _condensed(model: CompiledModel, name: str) -> Any | None:
    """A normal response's terms, if its mean is linear and its SDs keep their proportions."""
    snapshot, y, rv = model.snapshot, model.responses[name], model.snapshot.observed[name]
    if type(rv.owner.op) is not NormalRV or y.size < MIN_ROWS or model.shapes[name] != y.shape:
        return None
    graphs = dict(zip(("mean", "sd"), rv.owner.op.dist_params(rv.owner), strict=True))
    mean, sd = model.with_responses(snapshot.given(graphs)).values()
    used = {n: value for n, value in model.space.values.items() if n in snapshot.uses([mean])}
    shapes = tuple((n, value.type.shape) for n, value in used.items())
    size = sum(math.prod(shape) for _, shape in shapes)
    if (
        not 0 < size <= min(MAX_COLUMNS, y.size // 2, MAX_CELLS // y.size)
        or snapshot.uses([mean]) - (set(used) - set(model.space.discrete))
        or not is_smooth([mean], used.values())
        or (spreads := _spreads(model, sd, y.shape)) is None
    ):
        return None

    function = to_jax([used], pt.broadcast_to(mean, y.shape).ravel().astype("float64"))
    points = np.random.default_rng(0).normal(size=(4, size)) * [[1e-3], [1], [1e3], [1e8]]
    offset, design, means = map(np.asarray, _linearised(function, points, shapes=shapes))
    with np.errstate(all="ignore"):
        rounding = 1e-12 * (np.abs(offset) + np.abs(points) @ np.abs(design).T)
        is_linear = (np.abs(offset + points @ design.T - means) <= rounding).all()
        table = np.column_stack([design, y.ravel() - offset]) / spreads[:, None]
    # Many group effects are cheaper as they stand than as a dense triangle.
    is_sparse = size**2 > np.count_nonzero(design) + 4 * y.size
    if not is_linear or is_sparse or not np.isfinite(table).all():
        return None

    triangle, scale = np.linalg.qr(table, mode="r"), sd.ravel()[0].astype("float64")
    residuals = pt.constant(triangle[:, :-1]) @ flat(used.values()) - triangle[:, -1]
    constant = np.log(spreads).sum() + y.size * np.log(2 * np.pi) / 2
    normaliser = pt.switch(scale > 0, -y.size * pt.log(scale) - np.array([constant]), -np.inf)
    return flat([-((residuals / scale) ** 2) / 2, normaliser])


def _spreads(model: CompiledModel, sd: Any, shape: tuple[int, ...]) -> Floats | None:
    """Each row's SD as a multiple of the first row's, if no parameter changes that."""
    if all(sd.type.broadcastable):
        return np.ones(math.prod(shape))
    space, rng = model.space, np.random.default_rng(0)
    used = {name: model.snapshot.values[name] for name in model.snapshot.uses([sd])}
    if set(used) - (set(space.values) - set(space.discrete)) or not is_smooth(
        [sd], used.values(), positive=True
    ):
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


@compiled
def _linearised(function: Partial, points: jax.Array, shapes: Any) -> Any:
    def mean(point: jax.Array) -> Any:
        return function(unflattened(shapes, point))

    return mean(0 * points[0]), jax.jacfwd(mean)(points[1]), jax.vmap(mean)(points)
