"""The JAX form of each PyTensor operation, where the stock one would give a wrong answer.

Stock conversion drops PyMC's parameter checks, so a probability of 1.5 would get a finite
density. And JAX differentiates both branches of a `where`, so an infinite censoring limit or a
row of weight zero would turn the whole gradient into NaN.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import basic as scalar
from pytensor.scalar import math
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import All, Dot

from bayeswork.graph.guards import guard
from bayeswork.graph.slow_ops import called_back, with_differenced_jacobian, with_differenced_slopes

type Clients = Mapping[Any, Sequence[tuple[Apply, int]]]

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
# Their slopes are finite wherever their values are.
POLYNOMIAL = (scalar.Mul, scalar.Sqr)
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


def convert(op: Op, node: Apply, *, clients: Clients, **context: Any) -> Callable[..., Any]:
    """The JAX function for one node of a graph. `clients` says where each variable is used."""
    if isinstance(op, RowCheck):
        return _apply_checks
    if isinstance(op, CheckAndRaise):
        return lambda value, *conditions: value  # shape assertions; tracing checks shapes anyway
    if isinstance(op, Dot) and node.outputs[0].type.shape[-1:] == (1,):
        return _matrix_times_column
    try:
        function: Callable[..., Any] = jax_funcify(op, node=node, **context)
        is_foreign = False
    except NotImplementedError:
        function, is_foreign = called_back(node), True

    if _needs_guard(node):
        if is_foreign or type(op.scalar_op) in LACKING_SLOPES:
            lacking = LACKING_SLOPES.get(type(op.scalar_op), range(len(node.inputs)))
            function = with_differenced_slopes(function, lacking)
        return _guarded(function, node, clients)
    if is_foreign and getattr(node.outputs[0], "dtype", "").startswith("float"):
        smooth = with_differenced_jacobian(function)
        return lambda *inputs: smooth(*inputs)  # PyTensor wants a plain function
    return function


def _matrix_times_column(matrix: Any, column: Any) -> Any:
    """With the column first, a batch of products is laid out as its weights are, row by row."""
    return jnp.tensordot(column[:, 0], matrix, (0, 1))[:, None]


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


def _guarded(function: Callable[..., Any], node: Apply, clients: Clients) -> Callable[..., Any]:
    """An elementwise function whose infinite slopes count as 0."""

    def is_guarded_already(variable: Any) -> bool:
        """Along a chain without forks or broadcasts, a NaN stays in its element until the end."""
        is_alike = variable.type.broadcastable == node.outputs[0].type.broadcastable
        return is_alike and len(clients[variable]) == 1 and _needs_guard(variable.owner)

    # What is infinite stays so through a product, whose own guard can then serve.
    users = [client for client, _ in clients[node.outputs[0]]]
    can_wait = all(
        _needs_guard(each) and isinstance(each.op.scalar_op, POLYNOMIAL) for each in [node, *users]
    )

    def guarded(*inputs: Any) -> Any:
        shape = jnp.broadcast_shapes(*map(jnp.shape, inputs))
        value = function(
            *(
                # Guarded after broadcasting, one bad element cannot spoil the sum of the others.
                guard(jnp.broadcast_to(x, shape))
                if _varies(x) and not is_guarded_already(variable)
                else x
                for x, variable in zip(inputs, node.inputs, strict=True)
            )
        )
        return guard(value) if _varies(value) and not can_wait else value

    return guarded


def _needs_guard(node: Apply | None) -> bool:
    return (
        node is not None
        and isinstance(node.op, Elemwise)
        and not isinstance(node.op.scalar_op, PIECEWISE_LINEAR)
        and [output.dtype[:5] for output in node.outputs] == ["float"]
    )


def _varies(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.floating)
