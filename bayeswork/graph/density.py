"""A lone PyMC distribution as two NumPy functions: its log density, and its draws."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import ancestors, rewrite_graph
from pytensor.graph.traversal import toposort

from bayeswork.errors import ModelError
from bayeswork.graph.interpret import evaluate, python_function, without_compilers
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.snapshot import frozen


class Density:
    """Values have a leading axis, and then the distribution's own `shape`."""

    def __init__(self, rv: Any) -> None:
        if not isinstance(rv, pt.TensorVariable) or not any(
            each.owner and isinstance(each.owner.op, MeasurableOp) for each in ancestors([rv])
        ):
            raise ModelError(
                f"Expected a distribution such as pm.Normal.dist(0, 1); got {type(rv).__name__}."
            )
        rv = frozen({"rv": rv})["rv"]
        self.is_discrete = not rv.dtype.startswith("float")
        self.shape = tuple(evaluate([rv.shape])[0].tolist())
        self._dtype = "int64" if self.is_discrete else "float64"
        value = pt.tensor(dtype=self._dtype, shape=(None,) * (rv.ndim + 1))
        graph = pm.logp(rv, value, warn_rvs=False)
        if rvs_in_graph(graph):
            raise ModelError("The distribution's parameters are random. Give them as numbers.")
        #: How many trailing axes make up one value: 1 for a multivariate distribution.
        self.value_axes = value.ndim - graph.ndim
        # As PyMC writes them, some densities round to zero in a tail, which would pass for its end.
        with without_compilers():
            # These would round sigmoid(40) to 1, or part it from its log, before it is mended.
            early = ["constant_folding", "topo_constant_folding", "local_dimshuffle_lift"]
            graph = rewrite_graph(graph, ["stabilize"], clone=True, exclude=early)
            graph = rewrite_graph(graph, ["canonicalize", "stabilize", "specialize"])
        self._function = python_function([value], [graph])
        self._require_valid(pm.logp(rv, pt.zeros(self.shape, self._dtype)))
        self._simulator = Simulator({"rv": rv}, {"rv": self.shape})
        self._arguments = [each[None] for each in evaluate(self._simulator.arguments)]

    @staticmethod
    def _require_valid(graph: Any) -> None:
        """Compiling turns PyMC's checks into -inf, which would pass for an empty support."""
        for node in toposort([graph]):
            if isinstance(node.op, CheckParameterValue) and not all(evaluate(node.inputs[1:])):
                raise ModelError(f"The distribution's parameters are invalid: {node.op.msg}.")

    def log(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """The log density. Values may have more axes than `shape`, and are broadcast against it."""
        kept = values.shape[values.ndim - len(self.shape) :]
        leading = values.shape[: values.ndim - len(self.shape)]
        with np.errstate(all="ignore"), without_compilers():
            [result] = self._function(values.reshape(-1, *kept).astype(self._dtype))
        return np.asarray(result, float).reshape(leading + result.shape[1:])

    def draw(self, rng: np.random.Generator, count: int) -> NDArray[Any]:
        """Independent draws."""
        return self._simulator.draw(rng, self._arguments, count)["rv"]
