"""Draws from the random part of a graph, for any distribution that PyMC can draw from."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymc.pytensorf import reseed_rngs
from pytensor.graph import ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import CategoricalRV, MultinomialRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayeswork.errors import ModelError, listed
from bayeswork.graph.interpret import python_function, without_compilers
from bayeswork.graph.snapshot import frozen, substitute


def _categorical(rng: np.random.Generator, p: NDArray[Any], size: tuple[int, ...]) -> Any:
    return (rng.random(size)[..., None] > p.cumsum(axis=-1)[..., :-1]).sum(axis=-1)


#: PyTensor draws these one at a time, in Python.
WITHOUT_LOOPS: dict[type, Any] = {
    CategoricalRV: _categorical,
    MultinomialRV: np.random.Generator.multinomial,
}


class Simulator:
    """Cuts a graph in two: the distributions' `arguments`, and the draws given those.

    The arguments hold the heavy arithmetic, such as X @ beta, and are meant to be computed by
    JAX. The draws are left to NumPy, because JAX cannot draw from many of PyMC's distributions.
    """

    def __init__(self, random: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._random, self._shapes = dict(random), dict(shapes)
        self._lock = threading.Lock()  # a PyTensor function keeps state while it runs
        tainted = {v for v in ancestors(random.values()) if isinstance(v.type, RandomType)}
        arguments = []
        for node in toposort(random.values()):
            if tainted.intersection(node.inputs):
                tainted.update(node.outputs)
                arguments += [v for v in node.inputs if v not in tainted]
        self.arguments = [v for v in dict.fromkeys(arguments) if isinstance(v, TensorVariable)]
        self.is_plain = all(
            isinstance(rv.owner.op, RandomVariable)
            and not tainted.intersection(rv.owner.op.dist_params(rv.owner))
            for rv in random.values()
        )

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_lock", "_function")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def draw(
        self,
        rng: np.random.Generator,
        arguments: Sequence[NDArray[Any]],
        count: int,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Draw `count` times. Each argument has a leading axis of length `count` or 1.

        If `is_plain`, the draws may have other `shapes` than the variables.
        """
        arguments = [np.broadcast_to(each, (count, *each.shape[1:])) for each in arguments]
        try:
            if self.is_plain:
                return self._at_once(rng, arguments, count, shapes or self._shapes)
            return self._one_by_one(rng, arguments, count)
        except (NotImplementedError, ValueError) as error:
            raise ModelError(
                f"PyMC cannot draw {listed(self._random)}: {str(error).splitlines()[0]}",
                self._random,
            ) from error

    def _at_once(
        self,
        rng: np.random.Generator,
        arguments: Sequence[NDArray[Any]],
        count: int,
        shapes: Mapping[str, tuple[int, ...]],
    ) -> dict[str, NDArray[Any]]:
        value_of = dict(zip(self.arguments, arguments, strict=True))
        draws = {}
        for name, rv in self._random.items():
            op, shape = rv.owner.op, shapes[name]
            size = (count, *shape[: len(shape) - op.ndim_supp])
            parameters = [value_of[each] for each in op.dist_params(rv.owner)]
            draw = WITHOUT_LOOPS.get(type(op), op.rng_fn)
            draws[name] = np.asarray(draw(rng, *parameters, size), rv.dtype)
        return draws

    def _one_by_one(
        self, rng: np.random.Generator, arguments: Sequence[NDArray[Any]], count: int
    ) -> dict[str, NDArray[Any]]:
        with self._lock, np.errstate(all="ignore"), without_compilers():
            function, generators = self._function
            reseed_rngs(generators, int(rng.integers(2**63)))
            draws = [function(*(np.array(each[i]) for each in arguments)) for i in range(count)]
        return dict(zip(self._random, map(np.stack, zip(*draws, strict=True)), strict=True))

    @cached_property
    def _function(self) -> tuple[Any, list[Any]]:
        inputs = {argument: argument.type() for argument in self.arguments}
        outputs = list(frozen(substitute(self._random, inputs)).values())
        function = python_function(inputs.values(), outputs)
        return function, [
            v for v in ancestors(outputs) if isinstance(v.type, RandomType) and not v.owner
        ]
