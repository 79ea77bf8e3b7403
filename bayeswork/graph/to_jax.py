"""Turns a PyTensor graph into a pure JAX function that carries its data as arguments."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from pytensor.compile.mode import JAX
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.jax.dispatch import jax_typify
from pytensor.link.utils import fgraph_to_python

from bayeswork.errors import ModelError
from bayeswork.graph.interpret import without_compilers
from bayeswork.graph.jax_ops import check_row_by_row, convert
from bayeswork.numerics.cache import keep_compiled_code, make_room_for
from bayeswork.numerics.partial import Partial

# Every tolerance in bayeswork assumes double precision.
jax.config.update("jax_enable_x64", True)
# Each result is needed at once, and handing a call to JAX's own threads can stall it a millisecond.
jax.config.update("jax_cpu_enable_async_dispatch", False)
keep_compiled_code()

_REWRITER = JAX.optimizer  # each access would build it anew

UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@dataclass(frozen=True)
class _Program:
    """A traced computation without its data. Equal programs share their compiled code."""

    fingerprint: object
    jaxpr: Any = field(compare=False, repr=False)
    structure: Any

    def __call__(self, data: Sequence[jax.Array], *inputs: Any) -> Any:
        leaves = jax.core.eval_jaxpr(self.jaxpr, (), *data, *jax.tree.leaves(inputs))
        return jax.tree.unflatten(self.structure, leaves)


def to_jax(inputs: Sequence[Any], outputs: Any) -> Partial:
    """Convert a graph whose inputs have static shapes.

    `inputs` and `outputs` may be nested in tuples, lists and dicts; the function takes and
    returns arrays nested in the same way. It is a pytree with the graph's arrays as its leaves,
    so passing it to a jitted function compiles nothing new for new data of the same shapes.
    """
    flat_inputs = jax.tree.leaves(inputs)
    flat_outputs, structure = jax.tree.flatten(outputs)
    traced = _trace(flat_inputs, flat_outputs)
    data = jax.device_put([np.asarray(array) for array in traced.consts])

    def without_data(*arguments: Any) -> Any:
        return jax.core.eval_jaxpr(traced.jaxpr, arguments[: len(data)], *arguments[len(data) :])

    bare = jax.jit(without_data, keep_unused=True).trace(*data, *map(_abstract, flat_inputs))
    code = bare.lower().as_text()
    # The code does not say what a Python callback does, so such a program equals only itself.
    fingerprint = object() if "callback" in code else hashlib.sha256(code.encode()).digest()
    make_room_for(fingerprint)
    return Partial(_Program(fingerprint, bare.jaxpr.jaxpr, structure), data)


def output_shapes(inputs: Iterable[Any], graphs: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shape of each graph's result, given inputs with static shapes."""
    unknown = {name: graph for name, graph in graphs.items() if None in graph.type.shape}
    traced = _trace(list(inputs), list(unknown.values())).out_avals if unknown else []
    found = {name: tuple(result.shape) for name, result in zip(unknown, traced, strict=True)}
    return {name: found.get(name, graph.type.shape) for name, graph in graphs.items()}


def _trace(inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    graph = FunctionGraph(inputs, outputs, clone=True)
    in2out(check_row_by_row).rewrite(graph)
    with without_compilers():
        _REWRITER.rewrite(graph)  # among much else, makes log(sigmoid(x)) stable
    function = fgraph_to_python(
        graph, partial(convert, clients=graph.clients), type_conversion_fn=_as_jax
    )
    try:
        return jax.make_jaxpr(function)(*map(_abstract, inputs))
    except UNTRACEABLE as error:
        raise ModelError(
            "The shape of some array in the model depends on a parameter's value, which JAX "
            "cannot compile. Select with pm.math.where instead of a mask or a slice."
        ) from error


def _as_jax(data: Any, **context: Any) -> Any:
    """PyTensor's own conversion compiles a small program for each shape of array."""
    is_array = isinstance(data, np.ndarray) and data.ndim
    return jax.device_put(data, may_alias=False) if is_array else jax_typify(data, **context)


def _abstract(variable: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(variable.type.shape, variable.dtype)
