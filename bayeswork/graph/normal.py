"""Reads a normal response as mean + scale * spread * error, with a fixed spread for each row."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.scalar import basic as scalar
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.basic import NormalRV

from bayeswork.graph.affine import COPYING, Affine, affine
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.row_slices import rows_of
from bayeswork.graph.smoothness import varying_with
from bayeswork.numerics.batching import Floats

# Of a product, each gives a product.
PRODUCTS = (
    scalar.Mul,
    scalar.TrueDiv,
    scalar.Reciprocal,
    scalar.Sqrt,
    scalar.Sqr,
    scalar.Abs,
    scalar.Sign,
)


@dataclass(frozen=True)
class NormalResponse:
    """The graphs are of the parameters' natural values."""

    #: Each row's (mean - response) / spread.
    errors: Affine
    #: The first row's SD.
    scale: Any
    spreads: Floats


def normal_response(model: CompiledModel, name: str, longest: int) -> NormalResponse | None:
    """None unless the mean is affine, as `affine` says, and the SDs keep their proportions."""
    snapshot, space = model.snapshot, model.space
    y, rv = model.responses[name], snapshot.observed[name]
    if type(rv.owner.op) is not NormalRV or model.shapes[name] != y.shape:
        return None
    graphs = dict(zip(("mean", "sd"), rv.owner.op.dist_params(rv.owner), strict=True))
    mean, sd = model.with_responses(snapshot.given(graphs)).values()
    if snapshot.uses([mean, sd]) - (set(space.values) - set(space.discrete)):
        return None
    example = {value: snapshot.initial[each] for each, value in space.values.items()}
    try:
        if (spreads := _spreads(model, sd, y.shape)) is None:
            return None
        errors = affine((pt.broadcast_to(mean, y.shape) - y).ravel() / spreads, example, longest)
    except ArithmeticError, AssertionError, IndexError, NotImplementedError, ValueError:
        return None  # Python cannot run the graph at the initial point, where JAX may
    first = sd if all(sd.type.broadcastable) else rows_of(sd, pt.constant([0]))
    return NormalResponse(errors, first.ravel()[0].astype("float64"), spreads) if errors else None


def _spreads(model: CompiledModel, sd: Any, shape: tuple[int, ...]) -> Floats | None:
    """Each row's SD as a multiple of the first row's, if no parameter changes that."""
    if all(sd.type.broadcastable):
        return np.ones(math.prod(shape))
    varying = varying_with(sd, model.space.values.values())

    def is_fixed_times_scalar(variable: Any) -> bool:
        if variable not in varying or all(variable.type.broadcastable):
            return True
        if (node := variable.owner) is None:
            return False
        first, *others = node.inputs
        op = node.op.scalar_op if isinstance(node.op, Elemwise) else node.op
        if isinstance(op, PRODUCTS):
            return all(map(is_fixed_times_scalar, node.inputs))
        is_power = isinstance(op, scalar.Pow) and all(others[0].type.broadcastable)
        is_copy = isinstance(op, COPYING)
        return (is_power or is_copy) and varying.isdisjoint(others) and is_fixed_times_scalar(first)

    if not is_fixed_times_scalar(sd):
        return None
    sds = np.broadcast_to(model.snapshot.at_start(sd).astype(float), shape).ravel()
    return sds / sds[0] if (np.isfinite(sds) & (sds > 0)).all() else None
