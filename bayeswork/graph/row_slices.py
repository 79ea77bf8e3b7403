"""Pushes a slice of rows down a graph to its data, so that the other rows are never computed.

PyTensor does this only through nodes with one client, and a linear predictor usually has two.
"""

from functools import cache
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape


def rows_of(graph: Any, rows: Any) -> Any:
    """`graph[rows]`, for a vector of row numbers, at parameters known to pass its checks."""

    @cache
    def sliced(variable: Any) -> Any:
        if variable.type.broadcastable[0]:
            return variable
        node = variable.owner
        op: Any = node.op if node is not None and len(node.outputs) == 1 else None
        if isinstance(op, Elemwise):
            return op(*map(sliced, node.inputs))
        if isinstance(op, CheckAndRaise | SpecifyShape | TypeCastingOp):
            return sliced(node.inputs[0])
        if isinstance(op, Alloc):
            value, _, *others = node.inputs
            value = sliced(value) if value.ndim == variable.ndim else value
            return pt.broadcast_to(value, [*rows.type.shape, *others])
        if _keeps_leading_axis(op) and variable.ndim <= 2:
            return op(sliced(node.inputs[0]), *node.inputs[1:])
        return variable[rows]

    return pt.broadcast_to(whole := sliced(graph), [*rows.type.shape, *tuple(whole.shape)[1:]])


def _keeps_leading_axis(op: Any) -> bool:
    if isinstance(op, DimShuffle):
        return bool(op.new_order[0] == 0)
    if isinstance(op, CAReduce):
        return op.axis is not None and 0 not in op.axis
    return isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot)
