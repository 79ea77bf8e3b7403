"""Reads a graph with a value for each row as a fixed sparse matrix times a few short vectors.

The vectors may be any functions of the parameters. So `(mu + tau * z)[group] + X @ beta` is
affine in `mu + tau * z` and `beta`, although it is not in the parameters themselves.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Constant, ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import basic as scalar
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import sparse

from bayeswork.graph.interpret import python_function
from bayeswork.graph.smoothness import varying_with

# Each element of their result is an element of their first input.
COPYING = (
    *(AdvancedSubtensor, Alloc, CheckAndRaise, DimShuffle),
    *(Reshape, SpecifyShape, Subtensor, TypeCastingOp),
)
# A product of two tables repeats the fixed one, up to this many numbers in all.
MAX_REPEATED = 2**22

#: A sum of matrices times vectors. A key holds the vector's factors, so () stands for 1.
type _Form = dict[tuple[Any, ...], sparse.csr_array]


class _NotAffineError(Exception):
    pass


@dataclass(frozen=True)
class Affine:
    """`matrix` times the `vectors` laid end to end. The last vector is [1]."""

    matrix: sparse.csr_array
    vectors: list[Any]
    #: The factors of each vector but the last. All but one of them are scalars.
    sources: list[tuple[Any, ...]]


def affine(graph: Any, example: Mapping[Any, NDArray[Any]], longest: int) -> Affine | None:
    """`graph.ravel()`, read down to its inputs or to variables no longer than `longest`.

    `example` gives each input an ordinary value.
    """
    inner = [v for v in ancestors([graph]) if v.owner and isinstance(v, pt.TensorVariable)]
    with np.errstate(all="ignore"):
        values = dict(zip(inner, python_function(example, inner)(*example.values()), strict=True))
        reader = _Reader(graph, {**values, **example}, set(example), longest)
        try:
            form = reader.form(graph)
        except _NotAffineError, RecursionError:  # the second, for a sum of hundreds of terms
            return None
    offset = form.pop((), sparse.csr_array((reader.value(graph).size, 1)))
    matrix = sparse.hstack([*form.values(), offset], format="csr")
    if not form or not np.isfinite(matrix.data).all():
        return None
    vectors = [
        math.prod(pt.specify_shape(v, reader.value(v).shape).ravel() for v in key) for key in form
    ]
    return Affine(matrix, [*vectors, pt.ones(1)], list(form))


class _Reader:
    def __init__(self, graph: Any, values: dict[Any, Any], inputs: set[Any], longest: int) -> None:
        self._values, self._longest = values, longest
        self._varying = varying_with(graph, inputs)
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
        if node is None or value.size <= self._longest:
            return {(variable,): sparse.eye_array(value.size, format="csr")}
        op = node.op if value.dtype == float else None
        if isinstance(op, Elemwise):
            return self._elementwise(op.scalar_op, node.inputs, value.shape)
        if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot) and value.ndim == 2:
            return self._product(*node.inputs)
        if isinstance(op, Sum) and op.axis is not None:
            summed = self.value(node.inputs[0]).shape
            targets = np.broadcast_to(np.expand_dims(_positions(value.shape), op.axis), summed)
            adding = sparse.eye_array(value.size, format="csr")[targets.ravel()].T
            return _times(adding, self.form(node.inputs[0]))
        if isinstance(op, Join | MakeVector):
            return self._joined(node.inputs, getattr(op, "axis", 0))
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

    def _joined(self, pieces: Sequence[Any], axis: int) -> _Form:
        labels = [np.full(self.value(each).shape or 1, i) for i, each in enumerate(pieces)]
        owners = np.concatenate(labels, axis).ravel()
        places = sparse.eye_array(len(owners), format="csc")
        forms = (_times(places[:, owners == i], self.form(each)) for i, each in enumerate(pieces))
        return reduce(_plus, forms)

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
        (rows, inner), (_, columns) = self.value(left).shape, self.value(right).shape
        is_left_fixed = left not in self._varying
        if not is_left_fixed and right in self._varying:
            raise _NotAffineError
        if is_left_fixed and columns == 1:
            return _times(sparse.csr_array(self.value(left), dtype=float), self.form(right))
        if not is_left_fixed and rows == 1:
            return _times(sparse.csr_array(self.value(right).T, dtype=float), self.form(left))
        if rows * inner * columns > MAX_REPEATED:
            raise _NotAffineError
        if is_left_fixed:
            return _times(
                sparse.kron(self.value(left), sparse.eye_array(columns)), self.form(right)
            )
        return _times(sparse.kron(sparse.eye_array(rows), self.value(right).T), self.form(left))


def _positions(shape: tuple[int, ...]) -> NDArray[np.intp]:
    return np.arange(math.prod(shape)).reshape(shape)


def _times(matrix: Any, form: _Form) -> _Form:
    return {key: sparse.csr_array(matrix @ each) for key, each in form.items()}


def _plus(one: _Form, other: _Form) -> _Form:
    return one | {key: one[key] + each if key in one else each for key, each in other.items()}
