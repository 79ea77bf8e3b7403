"""Lowers a model written with `pymc.dims` to ordinary tensors, which the rest of graph/ expects."""

from collections.abc import Mapping
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, clone_replace, rewrite_graph


def has_named_dims(variable: Any) -> bool:
    """Whether a variable is an xtensor."""
    return hasattr(variable.type, "dims")


def lowered(graphs: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the graphs as plain tensors, with constants for their data."""
    # Importing these warns that they are experimental, so only those who use them should.
    from pytensor.xtensor.basic import xtensor_from_tensor
    from pytensor.xtensor.random.type import XRandomGeneratorType, rng_to_xrng

    replacements = {}
    for variable in ancestors(graphs.values()):
        if isinstance(variable.type, XRandomGeneratorType) and isinstance(variable, SharedVariable):
            replacements[variable] = rng_to_xrng(pytensor.shared(variable.get_value()))
        elif isinstance(variable, SharedVariable) and has_named_dims(variable):
            content = pt.constant(variable.get_value())
            replacements[variable] = xtensor_from_tensor(content, variable.type.dims)
    plain = [graph.values if has_named_dims(graph) else graph for graph in graphs.values()]
    copies = clone_replace(plain, replacements)
    return dict(zip(graphs, rewrite_graph(copies, include=["lower_xtensor"]), strict=True))


class LoweredTransform:
    """A `pymc.dims` transform that takes and returns plain tensors."""

    def __init__(self, transform: Any, dims: tuple[str, ...]) -> None:
        self._transform, self._dims, self.name = transform, dims, transform.name
        self.ndim_supp = int(self.name not in ("log", "logodds", "interval"))

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self._apply(self._transform.forward, value)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self._apply(self._transform.backward, value)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self._apply(self._transform.log_jac_det, value)

    def _apply(self, method: Any, value: Any) -> Any:
        from pytensor.xtensor.basic import xtensor_from_tensor

        stand_in = value.type()
        result = method(xtensor_from_tensor(stand_in, self._dims))
        result = result.transpose(*(dim for dim in self._dims if dim in result.dims))
        return clone_replace(lowered({"result": result})["result"], {stand_in: value})
