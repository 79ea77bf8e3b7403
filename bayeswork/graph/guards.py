"""Keeps an infinite slope in one element from turning a whole derivative into NaN.

JAX differentiates both branches of a `where`, so a branch that is not selected adds 0 * inf to a
gradient. `guard` is the identity, but a derivative that passes through it, forwards or backwards,
has its infinite and NaN elements set to 0. In a branch that is selected the value is not finite
either, and the point is rejected for that.

These are JAX primitives because `jax.custom_jvp` takes several times as long to trace.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def _elementwise(name: str, function: Callable[[Any], Any]) -> Primitive:
    primitive = Primitive(name)
    primitive.def_impl(function)
    primitive.def_abstract_eval(lambda aval: aval)
    batching.defvectorized(primitive)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    return primitive


_finite = _elementwise("finite", lambda x: lax.select(lax.is_finite(x), x, lax.full_like(x, 0)))
ad.deflinear(_finite, lambda cotangent: [_finite.bind(cotangent)])

_guard = _elementwise("guard", lambda x: x)
ad.defjvp(_guard, lambda tangent, x: _finite.bind(tangent))


def guard(x: jax.Array) -> jax.Array:
    """`x`, with derivatives that are finite in every element."""
    guarded: jax.Array = _guard.bind(x)
    return guarded
