"""Finds which terms can depend on which unknowns, by following a function's operations.

Trying values would not do. Whether any member of a pool is positive hardly ever turns on one of
them, and an effect times exp(-k t) is lost in rounding unless k is small. Here no dependence is
missed: an operation with no rule of its own ties all its inputs to all its outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from bayeswork.numerics.batching import Floats, Mask, compiled
from bayeswork.numerics.packing import Shapes, unflattened
from bayeswork.numerics.partial import Partial

# An element is fixed by the data, or varies with something, or varies with the chosen unknowns.
FIXED, FREE, REACHED = np.arange(3, dtype=np.int32)

ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type cbrt ceil clamp complex conj convert_element_type copy cos cosh cospi
    device_put digamma div eq eq_to erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma fmuladd ge gt
    guard igamma igammac imag integer_pow is_finite le le_to lgamma log log1p log2 log2p1 logistic
    lt lt_to max min ne neg nextafter not one_minus_square or polygamma polynomial pow real
    reduce_precision regularized_incomplete_beta rem round rsqrt shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sinpi sqrt square stop_gradient sub tan tanh tanpi xor zeta
"""
REARRANGING = """
    broadcast_in_dim concatenate pad reshape rev slice split squeeze stack tile transpose unstack
"""


class _Known(NamedTuple):
    value: Any
    #: One for each element; or one for the whole, where it does not come from the unknowns.
    level: Any


def reached(terms: Partial, unknowns: Floats, others: Any, chosen: Mask) -> Mask:
    """Which of `terms(unknowns, others)` can vary with the chosen unknowns, at any `others`."""
    return np.asarray(_reached(terms, unknowns, others, chosen))


def reached_from(terms: Partial, state: Any, names: Sequence[str]) -> Callable[[Mask], Mask]:
    """`reached`, for the elements of some variables in `terms(state)`, laid end to end."""
    shapes = tuple((name, state[name].shape) for name in names)
    unknowns = np.concatenate([state[name].ravel() for name in names])
    return partial(reached, Partial(_InState(shapes), terms), unknowns, state)


@dataclass(frozen=True)
class _InState:
    shapes: Shapes

    def __call__(self, terms: Partial, unknowns: jax.Array, state: Any) -> Any:
        return terms({**state, **unflattened(self.shapes, unknowns)})


@compiled
def _reached(terms: Partial, unknowns: jax.Array, others: Any, chosen: jax.Array) -> Any:
    program = jax.make_jaxpr(lambda function, *inputs: function(*inputs))(terms, unknowns, others)
    inputs = [
        *(_Known(each, FIXED) for each in jax.tree.leaves(terms)),
        _Known(unknowns, jnp.where(chosen, REACHED, FREE)),
        *(_Known(each, FREE) for each in jax.tree.leaves(others)),
    ]
    [result] = _follow(program, inputs)
    return _levels(result) == REACHED


def _follow(program: Any, inputs: Sequence[_Known]) -> list[_Known]:
    constants = [_Known(each, FIXED) for each in program.consts]
    known = dict(zip(program.all_invars, [*constants, *inputs], strict=True))

    def read(atom: Any) -> _Known:
        return _Known(atom.val, FIXED) if isinstance(atom, Literal) else known[atom]

    for operation in program.eqns:
        results = _applied(operation, [read(each) for each in operation.invars])
        known.update(zip(operation.outvars, results, strict=True))
    return [read(each) for each in program.outvars]


def _applied(operation: Any, inputs: list[_Known]) -> list[_Known]:
    name, params = operation.primitive.name, operation.params
    # The indices for several axes are joined, and some of them may be fixed while others are not.
    is_mixed = name in ("concatenate", "stack") and operation.outvars[0].aval.dtype.kind == "i"
    if not (is_mixed or any(isinstance(each.level, jax.Array) for each in inputs)):
        level = max((each.level for each in inputs), default=FIXED)
        return [_Known(each, level) for each in _bound(operation, [e.value for e in inputs])]
    if name == "jit" and params["name"] == "searchsorted":
        name = "searchsorted"
    if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
        return _follow(params["jaxpr" if name == "jit" else "call_jaxpr"], inputs)
    if name == "custom_linear_solve":
        counts = params["const_lengths"]
        own = inputs[counts.matvec + counts.vecmat :][: counts.solve]
        return _follow(params["jaxprs"].solve, own + inputs[sum(counts) :])

    values = _bound(operation, [each.value for each in inputs])
    if name in REARRANGING.split():
        levels = _bound(operation, [_levels(each) for each in inputs])
    elif name == "bcoo_dot_general" and all(each.level is FIXED for each in inputs[:2]):
        entries, places, dense = inputs
        ones, marks = jnp.ones_like(entries.value), _levels(dense) == REACHED
        [counts] = _bound(operation, [ones, places.value, marks.astype(dense.value.dtype)])
        levels = [jnp.where(counts > 0, REACHED, FREE)]
    elif name in ("cholesky", "lu", "lu_pivots_to_permutation", "eigh"):  # one matrix at a time
        batch = jnp.ndim(inputs[0].value) - (1 if name == "lu_pivots_to_permutation" else 2)
        level = _levels(inputs[0]).max(axis=range(batch, jnp.ndim(inputs[0].value)))
        levels = [jnp.expand_dims(level, range(batch, each.ndim)) for each in values]
    else:
        levels = [_level_after(name, params, inputs)] * len(values)
    return [
        _Known(value, jnp.broadcast_to(level, jnp.shape(value)))
        for value, level in zip(values, levels, strict=True)
    ]


def _level_after(name: str, params: Any, inputs: list[_Known]) -> Any:
    levels = [_levels(each) for each in inputs]
    if name in ELEMENTWISE.split():
        return _highest(*levels)
    if name == "mul":
        return jnp.where(_is_zero(inputs[0]) | _is_zero(inputs[1]), FIXED, _highest(*levels))
    if name == "select_n":
        picked = lax.select_n(inputs[0].value, *levels[1:])
        return jnp.where(levels[0] == FIXED, picked, _highest(*levels))
    if name.startswith(("reduce_", "arg")) and "axes" in params:
        return levels[0].max(axis=params["axes"], initial=FIXED)
    if name.startswith("cum") or name == "sort":
        return _spread(_highest(*levels), params["dimension" if name == "sort" else "axis"])
    if name == "searchsorted":
        return _highest(levels[0].max(), levels[1])
    if name == "dot_general":
        return _product(*inputs, numbers=params["dimension_numbers"])
    if name == "triangular_solve":
        right = _spread(levels[1], -2 if params["left_side"] else -1)
        return _highest(_spread(levels[0], (-2, -1)), right)
    if name == "gather":
        return _gathered(*inputs, params=params)
    if name.startswith("scatter"):
        return _scattered(*inputs, numbers=params["dimension_numbers"])
    if name == "dynamic_slice":
        starts = _highest(*levels[1:])
        piece = lax.dynamic_slice(levels[0], [e.value for e in inputs[1:]], params["slice_sizes"])
        return jnp.where(starts == FIXED, piece, _highest(starts, _spread(levels[0])).max())
    return _highest(*(each.max(initial=FIXED) for each in levels))


def _product(*sides: _Known, numbers: Any) -> Any:
    """A zero in a design matrix cuts a dependence."""
    left, right = sides

    def meet(one: jax.Array, other: jax.Array) -> Any:
        return lax.dot_general(one.astype("float32"), other.astype("float32"), numbers) > 0

    on_left = meet(_levels(left) == REACHED, ~_is_zero(right))
    return jnp.where(on_left | meet(~_is_zero(left), _levels(right) == REACHED), REACHED, FREE)


def _gathered(*inputs: _Known, params: Any) -> Any:
    (source, index), numbers = inputs, params["dimension_numbers"]
    level = _wherever_indexed(_levels(source), index, numbers.start_index_map)
    taken = lax.gather(level, index.value, numbers, params["slice_sizes"], mode="clip")
    return _highest(taken, jnp.expand_dims(_levels(index).max(axis=-1), numbers.offset_dims))


def _scattered(*inputs: _Known, numbers: Any) -> Any:
    target, index, update = inputs
    of_index = jnp.expand_dims(_levels(index).max(axis=-1), numbers.update_window_dims)
    level, empty = _highest(_levels(update), of_index), jnp.full(jnp.shape(target.value), FIXED)
    level = lax.scatter_max(empty, index.value, level, numbers, mode="clip")
    axes = numbers.scatter_dims_to_operand_dims
    return _highest(_levels(target), _wherever_indexed(level, index, axes))


def _wherever_indexed(level: jax.Array, index: _Known, axes: Sequence[int]) -> Any:
    """An index that is not fixed may point anywhere along its axis."""
    for position, axis in enumerate(axes):
        is_fixed = (_levels(index)[..., position] == FIXED).all()
        level = jnp.where(is_fixed, level, _spread(level, axis))
    return level


def _bound(operation: Any, values: Sequence[Any]) -> Any:
    primitive = operation.primitive
    results = primitive.bind(*values, **primitive.get_bind_params(operation.params))
    return results if primitive.multiple_results else [results]


def _levels(known: _Known) -> jax.Array:
    return jnp.broadcast_to(known.level, jnp.shape(known.value))


def _is_zero(known: _Known) -> Any:
    return (_levels(known) == FIXED) & (known.value == 0)


def _highest(*levels: jax.Array) -> Any:
    return reduce(jnp.maximum, levels)


def _spread(level: jax.Array, axis: Any = None) -> Any:
    return level.max(axis=axis, keepdims=True, initial=FIXED)
