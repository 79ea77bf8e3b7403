"""The JAX form of each PyTensor operation, where the stock one would give a wrong answer.

Stock conversion drops PyMC's parameter checks, so a probability of 1.5 would get a finite
density. And JAX differentiates both branches of a `where`, so an infinite censoring limit or a
row of weight zero would turn the whole gradient into NaN.
"""

import functools
from collections.abc import Callable, Container
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import basic as scalar
from pytensor.scalar import math
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import All

from bayeswork.graph.slow_ops import called_back, slope_by_differences, with_differenced_jacobian

# Their slopes are always 0 or ±1, so they need no guard.
PIECEWISE_LINEAR = (
    scalar.Add,
    scalar.Sub,
    scalar.Neg,
    scalar.Switch,
    scalar.Cast,
    scalar.Second,
    scalar.Identity,
)
# The inputs, by position, in which JAX has no first or no second derivative.
LACKING_SLOPES = {math.BetaInc: (0, 1), math.GammaInc: (0,), math.GammaIncC: (0,)}


class RowCheck(Op):
    """`RowCheck(log_density, *conditions)` is -inf in just those rows that fail a condition."""

    __props__ = ()

    def make_node(self, log_density: Any, *conditions: Any) -> Apply:
        return Apply(self, [log_density, *conditions], [log_density.type()])

    def infer_shape(self, *context: Any) -> list[Any]:
        input_shapes = context[-1]
        return [input_shapes[0]]

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("RowCheck runs only in JAX")


@node_rewriter([CheckParameterValue])
def check_row_by_row(fgraph: Any, node: Apply) -> list[Any] | None:
    """Undo the `all` that PyMC wraps around a check, which lets one bad row spoil the others."""
    log_density, *conditions = node.inputs
    if not node.op.can_be_replaced_by_ninf or not log_density.dtype.startswith("float"):
        return None
    return [RowCheck()(log_density, *(part for whole in conditions for part in _unreduced(whole)))]


def _unreduced(condition: Any) -> list[Any]:
    node = condition.owner
    if node is not None and isinstance(node.op, All | MakeVector | ScalarFromTensor):
        return [part for whole in node.inputs for part in _unreduced(whole)]
    return [condition]


def convert(op: Op, node: Apply, **context: Any) -> Callable[..., Any]:
    """The JAX function for one node of a graph."""
    if isinstance(op, RowCheck):
        return _apply_checks
    if isinstance(op, CheckAndRaise):
        return lambda value, *conditions: value  # shape assertions; tracing checks shapes anyway
    try:
        function: Callable[..., Any] = jax_funcify(op, node=node, **context)
        is_foreign = False
    except NotImplementedError:
        function, is_foreign = called_back(node), True

    is_elementwise = isinstance(op, Elemwise) and len(node.outputs) == 1
    if not getattr(node.outputs[0], "dtype", "").startswith("float"):
        return function
    if is_elementwise and not isinstance(op.scalar_op, PIECEWISE_LINEAR):
        lacking = (
            range(len(node.inputs)) if is_foreign else LACKING_SLOPES.get(type(op.scalar_op), ())
        )
        smooth = _with_finite_slopes(function, lacking)
    elif is_foreign:
        smooth = with_differenced_jacobian(function)
    else:
        return function
    return lambda *inputs: smooth(*inputs)  # PyTensor wants a plain function


def _apply_checks(log_density: Any, *conditions: Any) -> jax.Array:
    shape = jnp.shape(log_density)
    valid = jnp.ones(shape, bool)
    for condition in map(jnp.asarray, conditions):
        rows = condition.shape[: len(shape)]
        if len(rows) == len(shape) and all(a in (1, b) for a, b in zip(rows, shape, strict=True)):
            valid &= condition.all(axis=range(len(shape), condition.ndim))
        else:
            valid &= condition.all()
    return _only_where(valid, jnp.asarray(log_density))


@jax.custom_jvp
def _only_where(valid: jax.Array, log_density: jax.Array) -> jax.Array:
    return jnp.where(valid, log_density, -jnp.inf)


@_only_where.defjvp
def _only_where_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    # The value alone marks a row as invalid, so gradients do not pay for the checks.
    return _only_where(*primals), tangents[1]


def _with_finite_slopes(
    function: Callable[..., Any], lacking: Container[int]
) -> Callable[..., Any]:
    """Give an elementwise function the slope 0 wherever its slope is infinite or NaN.

    A branch that is not selected then adds 0 * 0 to a gradient instead of 0 * inf. In a branch
    that is selected the value is not finite either, and the point is rejected for that. Slopes in
    the `lacking` inputs are found by differences.
    """

    def slope(position: int, *inputs: Any) -> jax.Array:
        def vary(x: jax.Array) -> Any:
            return function(*inputs[:position], x, *inputs[position + 1 :])

        if position in lacking:
            raw = slope_by_differences(vary, inputs[position])
        else:
            raw = jax.jvp(vary, (inputs[position],), (jnp.ones_like(inputs[position]),))[1]
        return jnp.where(jnp.isfinite(raw), raw, 0)

    def derivative(inputs: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        value = guarded(*inputs)
        change = jnp.zeros_like(value)
        for position, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0:
                # Guarding the slope too keeps second derivatives finite.
                guarded_slope = _with_finite_slopes(functools.partial(slope, position), lacking)
                change += guarded_slope(*inputs) * tangent
        return value, change.astype(value.dtype)

    guarded = jax.custom_jvp(lambda *inputs: jnp.asarray(function(*inputs)))
    guarded.defjvp(derivative, symbolic_zeros=True)
    return guarded
