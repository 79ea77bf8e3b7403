"""Runs PyTensor graphs in plain Python, for work too brief or too random to be worth compiling."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pytensor
from numpy.typing import NDArray
from pymc.pytensorf import compile as compile_with_seed
from pytensor.compile import Mode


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
            mode=Mode(linker="py", optimizer="fast_compile"),
            random_seed=0,
            on_unused_input="ignore",
        )


def evaluate(outputs: Iterable[Any]) -> list[NDArray[Any]]:
    """Run a graph that has no inputs, once."""
    with np.errstate(all="ignore"), without_compilers():
        return [np.array(value) for value in python_function([], outputs)()]
