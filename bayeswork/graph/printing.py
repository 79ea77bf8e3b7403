"""A model and its priors as text.

PyMC's own shows `<constant>` for Exponential(0.5), or for any vector, and does not name the
parameters, which are not always those that the user gave: a gamma's second is its scale.
"""

import inspect
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle

from bayeswork.graph.interpret import evaluate
from bayeswork.graph.named_dims import has_named_dims

MAX_NUMBERS = 6


def model_text(model: pm.Model) -> str:
    """A line for each variable. A formula's model prints itself, as does one from `pymc.dims`."""
    if hasattr(model, "design") or any(map(has_named_dims, model.named_vars.values())):
        return str(model.str_repr())
    named = set(model.named_vars.values())
    lines = []
    for name, variable in model.named_vars.items():
        if variable in model.basic_RVs:
            lines.append(f"{name} ~ {_distribution(variable, named)}")
        elif variable not in model.data_vars:
            text = _expression(variable, named - {variable})
            lines.append(
                f"{name} = {f'Potential({text})' if variable in model.potentials else text}"
            )
    return "\n".join(lines)


def _distribution(rv: Any, named: set[Any]) -> str:
    op = rv.owner.op
    try:
        parameters = op.dist_params(rv.owner)
    except AttributeError, ValueError:  # a distribution that is built from others may not say
        parameters = [each for each in rv.owner.inputs if isinstance(each.type, TensorType)]
    texts = [_expression(each, named) for each in parameters]
    if len(names := _parameter_names(type(op))) == len(texts):
        texts = list(map("{}={}".format, names, texts, strict=True))
    family = pm.printing.str_for_dist(rv, include_params=False).rpartition(" ~ ")[2]
    return f"{family}({', '.join(texts)})"


def _parameter_names(op_type: type) -> list[str]:
    """A family's density takes a value, and then the parameters as they stand in the graph."""
    for family in map(vars(pm).get, pm.distributions.__all__):
        if getattr(family, "rv_type", None) is op_type and hasattr(family, "logp"):
            return list(inspect.signature(family.logp).parameters)[1:]
    return []


def _expression(graph: Any, named: set[Any]) -> str:
    while graph not in named and graph.owner and isinstance(graph.owner.op, DimShuffle):
        graph = graph.owner.inputs[0]
    if graph in named:
        return str(graph.name)
    if graph.owner and isinstance(graph.owner.op, MeasurableOp):
        return _distribution(graph, named)
    if used := sorted(each.name for each in ancestors([graph], named) if each in named):
        return f"f({', '.join(used)})"
    if any(each.owner and isinstance(each.owner.op, MeasurableOp) for each in ancestors([graph])):
        return "<random>"
    return _numbers(evaluate([graph])[0])


def _numbers(array: Any) -> str:
    if len(distinct := np.unique(array)) == 1:
        return f"{distinct[0]:.4g}"
    if array.size > MAX_NUMBERS:
        return f"<array of shape {array.shape}>"
    return f"[{', '.join(map(_numbers, array))}]"
