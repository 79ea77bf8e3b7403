"""Runs PyTensor graphs in plain Python, for work too brief or too random to be worth compiling."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import compile as compile_with_seed
from pytensor.compile import Mode
from pytensor.graph import Apply, node_rewriter
from pytensor.graph.rewriting.basic import in2out

# In Python, PyTensor refuses an operation on more than 32 arrays, such as a long linear predictor.
MAX_OPERANDS = 16


@node_rewriter([pt.add, pt.mul])
def _in_halves(fgraph: Any, node: Apply) -> list[Any] | None:
    if (count := len(node.inputs)) <= MAX_OPERANDS:
        return None
    halves = node.op(*node.inputs[: count // 2]), node.op(*node.inputs[count // 2 :])
    return [node.op(*halves).astype(node.outputs[0].dtype)]


_QUERY = Mode("py", "fast_compile").provided_optimizer
_MODE = Mode("py", _QUERY.register((in2out(_in_halves), 45)))


def without_compilers() -> AbstractContextManager[Any]:
    """Keeps PyTensor from building C code for inner graphs, which takes it many seconds."""
    context: AbstractContextManager[Any] = pytensor.config.change_flags(cxx="")
    return context


def python_function(inputs: Iterable[Any], outputs: Iterable[Any]) -> Any:
    """A function of the inputs. Its random variables are seeded, and advance with each call."""
    with without_compilers():
        return compile_with_seed(
            list(inputs),
            list(outputs),
            mode=_MODE,
            random_seed=0,
            on_unused_input="ignore",
        )


def evaluate(outputs: Iterable[Any]) -> list[NDArray[Any]]:
    """Run a graph that has no inputs, once."""
    with np.errstate(all="ignore"), without_compilers():
        return [np.array(value) for value in python_function([], outputs)()]
