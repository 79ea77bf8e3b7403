"""Least squares for many sets of weights, or many responses, on one design."""

from functools import cached_property
from typing import Any

import numpy as np

from bayeswork.numerics.batching import Floats

# A larger table of the rows' products would not repay its memory.
MAX_CELLS = 2**22
# A resample with less than this share of the information, in some direction, is not solved here.
SLIGHT = 1e-5


class CrossProducts:
    """`table.T @ diag(w) @ table` for each row w of some weights."""

    def __init__(self, table: Floats) -> None:
        self._table, self._pairs = table, np.tril_indices(table.shape[1])

    def __call__(self, weights: Any) -> Floats:
        table, (first, second) = self._table, self._pairs
        if len(table) * len(first) > MAX_CELLS:
            return np.array([table.T * each @ table for each in weights])
        sums = np.empty((len(weights), table.shape[1], table.shape[1]))
        sums[:, first, second] = sums[:, second, first] = weights.astype(table.dtype) @ self._by_row
        return sums

    @cached_property
    def _by_row(self) -> Floats:
        """Each row's product of every two columns, which makes all the sums one matrix product."""
        return self._table[:, self._pairs[0]] * self._table[:, self._pairs[1]]


class LeastSquares:
    """Each fit gives its coefficients and its mean squared residual, or NaN if either is lost.

    The normal equations are formed for orthonormal columns and for the first fit's residuals, so
    they lose no digits to the units or offsets of the data.
    """

    def __init__(self, design: Floats, response: Floats) -> None:
        self._columns, triangle = np.linalg.qr(design)
        self._inverse, self._centre = np.linalg.inv(triangle), response @ self._columns
        self.residuals = response - self._columns @ self._centre
        self._sums_of_products = CrossProducts(np.column_stack([self._columns, self.residuals]))

    def weighted(self, weights: Any) -> tuple[Floats, Floats]:
        """`weights` has a row for each fit."""
        totals = weights.sum(axis=1, dtype=float)
        sums = self._sums_of_products(weights) / totals[:, None, None]
        size, rows = len(self._centre), len(self.residuals)
        gram, pulls = rows * sums[:, :size, :size], rows * sums[:, :size, size]
        # A generic direction comes back huge if the resample says nothing about some other.
        generic = np.broadcast_to(np.random.default_rng(0).uniform(0.5, 1.5, size), pulls.shape)
        solved = np.linalg.solve(gram + 1e-14 * np.eye(size), np.stack([pulls, generic], axis=2))
        moves = np.where(
            np.abs(solved[..., 1]).max(axis=1)[:, None] < 1 / SLIGHT, solved[..., 0], np.nan
        )
        return self._fits(moves, sums[:, size, size], np.vecdot(moves, pulls) / rows)

    def of_residuals(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Each row is a new response, less the first fit's fitted values."""
        moves, rows = residuals @ self._columns, len(self.residuals)
        return self._fits(moves, *(np.vecdot(each, each) / rows for each in (residuals, moves)))

    def _fits(self, moves: Floats, total: Floats, explained: Floats) -> tuple[Floats, Floats]:
        coefficients = (self._centre + moves) @ self._inverse.T
        return coefficients, np.where(explained < (1 - SLIGHT) * total, total - explained, np.nan)
