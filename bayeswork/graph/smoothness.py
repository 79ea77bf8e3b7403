"""Whether a graph is one smooth formula in some variables, with no kink, step or wall.

Such a formula is fixed by its values on any interval. So if it is found to be linear, or to be a
gamma density, at a few points, it is so everywhere: no truncation hides where nobody looked.
"""

from collections.abc import Iterable
from typing import Any

from pytensor.graph.traversal import toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import basic as scalar
from pytensor.tensor.math import Max, Min
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sort import SortOp

from bayeswork.graph.snapshot import Snapshot

ROUGH = (
    *(scalar.Clip, scalar.Maximum, scalar.Minimum, scalar.Mod, scalar.IntDiv),
    *(scalar.Floor, scalar.Ceil, scalar.Trunc, scalar.RoundHalfToEven),
    *(scalar.RoundHalfAwayFromZero, Max, Min, SortOp),
)
# PyMC applies these to every precision, where they change nothing.
ROUGH_AT_ZERO = (scalar.Abs, scalar.Sign)


def is_smooth(graphs: Iterable[Any], variables: Iterable[Any], *, positive: bool = False) -> bool:
    """`positive` says that the variables cannot be zero or negative."""
    graphs, reached = list(graphs), set(variables)
    rough = ROUGH if positive else ROUGH + ROUGH_AT_ZERO
    used = set(walk(graphs, lambda variable: _value_inputs(variable.owner)))
    for node in toposort(graphs):
        if used.intersection(node.outputs) and reached.intersection(_value_inputs(node)):
            types = [getattr(each, "dtype", "float") for each in node.outputs]
            # A comparison, a cast and an argmax all give something other than a float.
            if isinstance(getattr(node.op, "scalar_op", node.op), rough) or isinstance(
                node.op, rough
            ):
                return False
            if not all(dtype.startswith("float") for dtype in types):
                return False
            reached.update(node.outputs)
    return True


def enters_smoothly(snapshot: Snapshot, name: str, *, positive: bool) -> bool:
    """Whether every distribution's parameters, and every Potential, are smooth in a variable."""
    inputs = [
        each for rv in (snapshot.free | snapshot.observed).values() for each in rv.owner.inputs
    ]
    graphs = [*snapshot.given(dict(enumerate(inputs))).values(), *snapshot.potentials.values()]
    return is_smooth(graphs, [snapshot.values[name]], positive=positive)


def varying_with(graph: Any, variables: Iterable[Any]) -> set[Any]:
    """The variables, and all in the graph whose values depend on theirs."""
    reached = set(variables)
    for node in toposort([graph]):
        if reached.intersection(_value_inputs(node)):
            reached.update(node.outputs)
    return reached


def _value_inputs(node: Any) -> list[Any]:
    """The inputs whose values reach a node's result, unlike a shape or a checked condition."""
    if node is None or isinstance(node.op, Shape | Shape_i):
        return []
    if isinstance(getattr(node.op, "scalar_op", None), scalar.Second):
        return list(node.inputs[1:])
    return list(node.inputs[:1] if isinstance(node.op, CheckAndRaise) else node.inputs)
