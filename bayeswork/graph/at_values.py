"""A model at stated values of its parameters, such as a study's truth."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.random.op import RandomVariable

from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.families import distribution
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.snapshot import Snapshot, substitute


def response_at(model: CompiledModel, values: Mapping[str, Any]) -> Any:
    """A model's one response as a plain distribution, given its parameters' values."""
    snapshot, [name] = model.snapshot, model.responses
    known = {
        snapshot.values[each]: pt.constant(np.asarray(value, snapshot.values[each].dtype))
        for each, value in values.items()
    }
    rv = substitute({name: distribution(snapshot, name)}, known)[name]
    op = rv.owner.op
    # Without its size, rows that share their parameters are one distribution.
    return (
        op.make_node(rv.owner.inputs[0], None, *op.dist_params(rv.owner)).outputs[1]
        if isinstance(op, RandomVariable)
        else rv
    )


def is_outside(snapshot: Snapshot, name: str, values: Mapping[str, Any]) -> bool:
    """Whether a free variable's value lies beyond the ends of its range, and not just on one."""
    forward = snapshot.transforms[name].forward(
        snapshot.values[name], *snapshot.transform_inputs(name)
    )
    return bool(np.isnan(_evaluated(snapshot, forward, values)).any())


def deterministics_at(
    snapshot: Snapshot, names: Sequence[str], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Each one's value; None if it depends on a variable that `values` leaves out."""
    graphs = {name: snapshot.deterministics[name] for name in names}
    return {
        name: None
        if snapshot.uses([graph]) - values.keys()
        else _evaluated(snapshot, graph, values)
        for name, graph in graphs.items()
    }


def _evaluated(snapshot: Snapshot, graph: Any, values: Mapping[str, Any]) -> Any:
    known = {snapshot.values[each]: pt.constant(value) for each, value in values.items()}
    return evaluate(substitute({"": graph}, known).values())[0]
