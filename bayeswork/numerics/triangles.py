"""Cholesky factors and triangular solves for stacks of matrices, inside compiled code."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

# For matrices up to this size, plain arithmetic is many times faster than a call to LAPACK each.
WRITTEN_OUT = 3


def cholesky(matrices: jax.Array) -> Any:
    """The lower factors; NaN where a matrix is not positive definite."""
    if not 0 < (size := matrices.shape[-1]) <= WRITTEN_OUT:
        return jnp.linalg.cholesky(matrices) if size else matrices
    root: dict[tuple[int, int], Any] = {}
    for i in range(size):
        for j in range(i + 1):
            left = matrices[..., i, j] - sum(root[i, k] * root[j, k] for k in range(j))
            root[i, j] = jnp.sqrt(left) if i == j else left / root[j, j]
    zero = jnp.zeros(matrices.shape[:-2])
    entries = [root.get((i, j), zero) for i in range(size) for j in range(size)]
    return jnp.stack(entries, axis=-1).reshape(matrices.shape)


def solve(roots: jax.Array, columns: jax.Array, *, transposed: bool = False) -> Any:
    """`inv(roots) @ columns`, for lower triangular `roots` or for their transposes."""
    if not columns.size:
        return columns
    if (size := roots.shape[-1]) > WRITTEN_OUT:
        return solve_triangular(roots, columns, trans=int(transposed), lower=True)
    roots, order = (roots.mT, range(size)[::-1]) if transposed else (roots, range(size))
    rows: dict[int, Any] = {}
    for i in order:
        known = sum(roots[..., i, j, None] * row for j, row in rows.items())
        rows[i] = (columns[..., i, :] - known) / roots[..., i, i, None]
    return jnp.stack([rows[i] for i in range(size)], axis=-2)


def solve_vector(roots: jax.Array, vectors: jax.Array, *, transposed: bool = False) -> Any:
    """`solve`, for one vector a matrix."""
    return solve(roots, vectors[..., None], transposed=transposed)[..., 0]
