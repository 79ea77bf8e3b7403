"""Operations that JAX cannot run or differentiate: called back in Python, and differenced.

They sit behind the same functions as everything else, so no method knows about them.
"""

import threading
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from pytensor.graph import Apply
from pytensor.tensor.elemwise import Elemwise

from bayeswork.graph.interpret import python_function

# The five-point rule's steps and weights. Its error at this step is about 1e-12.
STEP, OFFSETS, WEIGHTS = 1e-3, (-2, -1, 1, 2), (1 / 12, -8 / 12, 8 / 12, -1 / 12)


def with_differenced_slopes(
    function: Callable[..., Any], lacking: Container[int]
) -> Callable[..., Any]:
    """Give an elementwise function derivatives of every order in its `lacking` inputs too."""

    def slope(position: int, *inputs: Any) -> Any:
        def vary(x: jax.Array) -> Any:
            return function(*inputs[:position], x, *inputs[position + 1 :])

        x = inputs[position]
        if position not in lacking:
            return jax.jvp(vary, (x,), (jnp.ones_like(x),))[1]
        # The step is relative, so a positive `x` stays positive.
        step = jax.lax.stop_gradient(STEP * jnp.where(x == 0, 1, jnp.abs(x)))
        return sum(w * vary(x + k * step) for k, w in zip(OFFSETS, WEIGHTS, strict=True)) / step

    def derivative(inputs: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        value = differenced(*inputs)
        change = jnp.zeros_like(value)
        for position, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0:
                found = with_differenced_slopes(partial(slope, position), lacking)(*inputs)
                change += jnp.where(jnp.isfinite(found), found, 0) * tangent
        return value, change.astype(value.dtype)

    differenced = jax.custom_jvp(lambda *inputs: jnp.asarray(function(*inputs)))
    differenced.defjvp(derivative, symbolic_zeros=True)
    return differenced


def called_back(node: Apply) -> Callable[..., Any]:
    """Run a node by its own Python code."""
    inputs = [each.type() for each in node.inputs]
    run = _thread_safe(python_function(inputs, node.op.make_node(*inputs).outputs))
    dtypes = [output.dtype for output in node.outputs]

    def call(*values: Any) -> Any:
        values = tuple(jnp.asarray(v, each.dtype) for v, each in zip(values, inputs, strict=True))
        if isinstance(node.op, Elemwise):
            shapes = [jnp.broadcast_shapes(*(v.shape for v in values))] * len(dtypes)
        else:  # only running it tells the shapes
            known = [
                np.ones(v.shape, v.dtype) if isinstance(v, jax.core.Tracer) else v for v in values
            ]
            shapes = [each.shape for each in run(*known)]
        results = list(map(jax.ShapeDtypeStruct, shapes, dtypes, strict=True))
        outputs = jax.pure_callback(run, results, *values, vmap_method="sequential")
        return outputs if len(outputs) > 1 else outputs[0]

    return call


def with_differenced_jacobian(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give any function derivatives of every order, at four calls for each element that varies."""

    def derivative(inputs: Any, tangents: Any) -> tuple[Any, Any]:
        value = differenced(*inputs)
        change = jax.tree.map(jnp.zeros_like, value)
        for position, tangent in enumerate(tangents):
            if isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0:
                continue
            x = inputs[position]
            steps = jax.lax.stop_gradient(STEP * jnp.maximum(jnp.abs(x), 1e-2)).ravel()

            def moved(by: jax.Array, position: int = position, x: jax.Array = x) -> Any:
                return differenced(
                    *inputs[:position], x + by.reshape(x.shape), *inputs[position + 1 :]
                )

            moves = jnp.array(OFFSETS)[:, None, None] * jnp.diag(steps)
            weights = jnp.array(WEIGHTS)[:, None] / steps * tangent.ravel()
            values = jax.vmap(jax.vmap(moved))(moves)
            change = jax.tree.map(
                lambda c, v, w=weights: c + jnp.tensordot(w, v, 2), change, values
            )
        return value, change

    differenced = jax.custom_jvp(function)
    differenced.defjvp(derivative, symbolic_zeros=True)
    return differenced


def _thread_safe(function: Any) -> Callable[..., list[Any]]:
    lock = threading.Lock()  # a PyTensor function keeps state while it runs

    def run(*values: Any) -> list[Any]:
        arrays = [np.array(value) for value in values]
        with lock, np.errstate(all="ignore"):
            return [np.array(each) for each in function(*arrays)]

    return run
