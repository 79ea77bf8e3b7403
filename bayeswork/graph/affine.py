"""Reads a graph with a value for each row as a fixed sparse matrix times a few short vectors.

The vectors may be any functions of the parameters. So `(mu + tau * z)[group] + X @ beta` is
affine in `mu + tau * z` and `beta`, although it is not in the parameters themselves.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Constant, ancestors
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import basic as scalar
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import sparse

from bayeswork.graph.interpret import python_function
from bayeswork.graph.smoothness import value_inputs

# Each element of their result is an element of their first input.
COPYING = (
    *(AdvancedSubtensor, Alloc, CheckAndRaise, DimShuffle),
    *(Reshape, SpecifyShape, Subtensor, TypeCastingOp),
)

#: A sum of matrices times vectors. A key holds the vector's factors, so () stands for 1.
type _Form = dict[tuple[Any, ...], sparse.csr_array]


class _NotAffineError(Exception):
    pass


def affine(
    graph: Any, example: Mapping[Any, NDArray[Any]], longest: int
) -> tuple[sparse.csr_array, list[Any]] | None:
    """A matrix, and vectors that it turns into `graph.ravel()` when laid end to end.

    The last vector is [1], and the others hold at most `longest` numbers. `example` gives each
    input an ordinary value.
    """
    inner = [v for v in ancestors([graph]) if v.owner and isinstance(v, pt.TensorVariable)]
    with np.errstate(all="ignore"):
        values = dict(zip(inner, python_function(example, inner)(*example.values()), strict=True))
        reader = _Reader(graph, {**values, **example}, set(example), longest)
        try:
            form = reader.form(graph)
        except _NotAffineError:
            return None
    offset = form.pop((), sparse.csr_array((reader.value(graph).size, 1)))
    matrix = sparse.hstack([*form.values(), offset], format="csr")
    if not 1 < matrix.shape[1] <= longest + 1 or not np.isfinite(matrix.data).all():
        return None
    vectors = [
        math.prod(pt.specify_shape(v, reader.value(v).shape).ravel() for v in key) for key in form
    ]
    return matrix, [*vectors, pt.ones(1)]


class _Reader:
    def __init__(self, graph: Any, values: dict[Any, Any], inputs: set[Any], longest: int) -> None:
        self._values, self._varying, self._longest = values, inputs, longest
        for node in toposort([graph]):
            if self._varying.intersection(value_inputs(node)):
                self._varying.update(node.outputs)
        self.form = cache(self._form)

    def value(self, variable: Any) -> NDArray[Any]:
        if isinstance(variable, Constant):
            return np.asarray(variable.data)
        if variable not in self._values:  # no ordinary tensor, such as a sparse matrix
            raise _NotAffineError
        return np.asarray(self._values[variable])

    def _form(self, variable: Any) -> _Form:
        value, node = self.value(variable), variable.owner
        if variable not in self._varying:
            return {(): sparse.csr_array(value.reshape(-1, 1), dtype=float)}
        if value.size <= self._longest:
            return {(variable,): sparse.eye_array(value.size, format="csr")}
        op = None if node is None or value.dtype != float else node.op
        if isinstance(op, Elemwise):
            return self._elementwise(op.scalar_op, node.inputs, value.shape)
        if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot) and value.ndim == 2:
            return self._product(*node.inputs)
        if isinstance(op, Sum) and op.axis is not None:
            summed = self.value(node.inputs[0]).shape
            targets = np.broadcast_to(np.expand_dims(_positions(value.shape), op.axis), summed)
            adding = sparse.eye_array(value.size, format="csr")[targets.ravel()].T
            return _times(adding, self.form(node.inputs[0]))
        if isinstance(op, COPYING) and not self._varying.intersection(node.inputs[1:]):
            source, *others = node.inputs
            result: list[list[Any]] = [[None]]
            positions = _positions(self.value(source).shape)
            op.perform(node, [positions.astype(source.dtype), *map(self.value, others)], result)
            return self._rows(source, result[0][0].astype(int))
        raise _NotAffineError

    def _rows(self, variable: Any, positions: NDArray[Any]) -> _Form:
        form, rows = self.form(variable), positions.ravel()
        if np.array_equal(rows, np.arange(self.value(variable).size)):
            return dict(form)
        return {key: matrix[rows] for key, matrix in form.items()}

    def _elementwise(self, op: Any, inputs: Sequence[Any], shape: tuple[int, ...]) -> _Form:
        def spread(variable: Any) -> _Form:
            positions = _positions(self.value(variable).shape)
            return self._rows(variable, np.broadcast_to(positions, shape))

        def scaled(form: _Form, factor: Any) -> _Form:
            return _times(sparse.diags_array(np.broadcast_to(factor, shape).ravel() * 1.0), form)

        if isinstance(op, scalar.Add):
            return reduce(_plus, map(spread, inputs))
        if isinstance(op, scalar.Sub):
            return _plus(spread(inputs[0]), scaled(spread(inputs[1]), -1))
        if isinstance(op, scalar.Neg):
            return scaled(spread(inputs[0]), -1)
        if isinstance(op, scalar.Second | scalar.Identity | scalar.Cast):
            return spread(inputs[-1])
        if isinstance(op, scalar.TrueDiv) and inputs[1] not in self._varying:
            return scaled(spread(inputs[0]), 1 / self.value(inputs[1]).astype(float))
        if isinstance(op, scalar.Mul):
            varying = [each for each in inputs if each in self._varying]
            *scalars, widest = sorted(varying, key=lambda each: self.value(each).size)
            if all(self.value(each).size == 1 for each in scalars):
                fixed = [self.value(each).astype(float) for each in inputs if each not in varying]
                form = scaled(spread(widest), math.prod(fixed))
                return {(*key, *scalars): matrix for key, matrix in form.items()}
        raise _NotAffineError

    def _product(self, left: Any, right: Any) -> _Form:
        (rows, _), (_, columns) = self.value(left).shape, self.value(right).shape
        if left not in self._varying:
            matrix = sparse.csr_array(self.value(left), dtype=float)
            blocks = matrix if columns == 1 else sparse.kron(matrix, sparse.eye_array(columns))
            return _times(blocks, self.form(right))
        if right not in self._varying:
            return _times(sparse.kron(sparse.eye_array(rows), self.value(right).T), self.form(left))
        raise _NotAffineError


def _positions(shape: tuple[int, ...]) -> NDArray[np.intp]:
    return np.arange(math.prod(shape)).reshape(shape)


def _times(matrix: Any, form: _Form) -> _Form:
    return {key: sparse.csr_array(matrix @ each) for key, each in form.items()}


def _plus(one: _Form, other: _Form) -> _Form:
    return one | {key: one[key] + each if key in one else each for key, each in other.items()}
