"""Which rows the log-likelihood's terms belong to, and which rows are resampled together."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayeswork.errors import ModelError, listed
from bayeswork.graph.snapshot import Snapshot


@dataclass(frozen=True)
class Stratum:
    """Rows that are resampled among themselves. Each of `names` has one term for each row."""

    names: tuple[str, ...]
    size: int


class Rows:
    """The layout of the flat vector of log-likelihood terms.

    Observed variables share their rows only if they name the same dims: equal lengths alone do
    not show that two variables were measured on the same units.
    """

    def __init__(self, snapshot: Snapshot, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        sharing: dict[object, list[str]] = {}
        for name, shape in shapes.items():
            _check_broadcast(name, shape, snapshot.responses.get(name))
            dims = tuple(snapshot.dims.get(name, ()))[: len(shape)]
            sharing.setdefault((dims, shape) if dims and all(dims) else name, []).append(name)
        self.strata = [
            Stratum(tuple(names), math.prod(shapes[names[0]])) for names in sharing.values()
        ]
        self.count = sum(stratum.size for stratum in self.strata)

        firsts = np.cumsum([0, *(stratum.size for stratum in self.strata)])
        rows = {
            name: np.arange(first, first + stratum.size)
            for stratum, first in zip(self.strata, firsts, strict=False)
            for name in stratum.names
        }
        #: The row, counted across all strata, that each term belongs to.
        self.of_term = np.concatenate([np.zeros(0, int), *(rows[name] for name in shapes)])

        #: The unit of each data row, and a data row of each term.
        self.unit_of_row, self.row_of_term = np.arange(self.count), self.of_term

        #: Variables with a single joint term, such as a time series, have no rows to resample.
        self.indivisible = [name for name, shape in shapes.items() if math.prod(shape) == 1]
        #: The sample size for BIC and AICc.
        self.n = self.count + sum(
            len(np.atleast_1d(snapshot.responses[name])) - 1
            for name in self.indivisible
            if name in snapshot.responses
        )

    @property
    def unit(self) -> str:
        """What is resampled or left out, in words."""
        return (
            "; ".join(
                f"{'row' if stratum.size > 1 else 'the whole'} of {listed(stratum.names)}"
                for stratum in self.strata
            )
            or "none"
        )

    def by_unit(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """One value a unit, from values that are the same for all of a unit's terms."""
        return values[np.unique(self.of_term, return_index=True)[1]]

    def term_weights(self, weights: NDArray[np.floating]) -> NDArray[np.floating]:
        """Weights on the terms, from weights (on the last axis) that are equal within a unit."""
        return weights if self._terms_are_rows else weights[..., self.row_of_term]

    @cached_property
    def _terms_are_rows(self) -> bool:
        return np.array_equal(self.row_of_term, np.arange(len(self.unit_of_row)))

    def by_row(self, by_term: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give each term's values to a data row of its unit."""
        if self._terms_are_rows:
            return by_term
        values = np.zeros((len(self.unit_of_row), *by_term.shape[1:]))
        np.add.at(values, self.row_of_term, by_term)
        return values

    def split(self, by_row: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Lay the last axis, which has a value for each row, out as each variable's terms."""
        cuts = np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1]
        is_same = np.array_equal(self.of_term, np.arange(by_row.shape[-1]))
        by_term = by_row if is_same else by_row.take(self.of_term, axis=-1)
        pieces = np.split(by_term, cuts, axis=-1)
        return {
            name: piece.reshape(by_row.shape[:-1] + shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def locate(self, position: SupportsIndex) -> tuple[str, int]:
        """The variable that a term belongs to, and its row within that variable."""
        term = int(position)
        for name, shape in self.shapes.items():
            if term < math.prod(shape):
                return name, term
            term -= math.prod(shape)
        raise IndexError(term)


class GroupedRows(Rows):
    """The layout of a likelihood whose terms are integrals over groups, or else lone rows.

    `ties` holds the new term that each of the original terms went into. `kinds` numbers the latent
    variable that each new term integrates over, or is -1.
    """

    def __init__(
        self, rows: Rows, ties: NDArray[np.intp], kinds: NDArray[np.intp], latent: Sequence[str]
    ) -> None:
        self._rows, self.shapes, self.n = rows, rows.shapes, rows.n
        self._first_terms = np.unique(ties, return_index=True)[1]

        # Terms that share a row are one unit too, whether or not a latent variable joins them.
        links = sparse.csr_array((np.ones(len(ties), bool), (rows.of_term, ties)))
        self.count, unit = connected_components(links.T @ links, directed=False)
        sizes = [stratum.size for stratum in rows.strata]
        stratum_of_row = np.repeat(np.arange(len(sizes)), sizes)
        kind = np.zeros(self.count, int)
        plain = stratum_of_row[rows.of_term[self._first_terms]]
        np.maximum.at(kind, unit, np.where(kinds < 0, plain, len(sizes) + kinds))
        self.of_term = np.argsort(np.argsort(kind, kind="stable"))[unit]
        self.row_of_term = rows.of_term[self._first_terms]
        self.unit_of_row = np.zeros(rows.count, int)
        self.unit_of_row[rows.of_term] = self.of_term[ties]

        names = np.repeat(list(rows.shapes), [math.prod(shape) for shape in rows.shapes.values()])
        self.strata = [
            Stratum(tuple(dict.fromkeys(names[kind[unit[ties]] == each].tolist())), int(size))
            for each, size in zip(*np.unique(kind, return_counts=True), strict=True)
        ]
        self.indivisible = [name for s in self.strata if s.size == 1 for name in s.names]
        self._sharing = f" that share {listed(latent)}" if self.count < rows.count else ""

    @property
    def unit(self) -> str:
        if not self._sharing:
            return self._rows.unit
        if self.count == 1:
            return f"the whole of {listed(self.shapes)}"
        return f"group of rows of {listed(self.shapes)}{self._sharing}"

    def locate(self, position: SupportsIndex) -> tuple[str, int]:
        """The variable and row at which a term's group begins."""
        return self._rows.locate(self._first_terms[position])


def _check_broadcast(
    name: str, shape: tuple[int, ...], response: NDArray[np.generic] | None
) -> None:
    if response is not None and math.prod(shape) > response.size:
        raise ModelError(
            f"{name} has data of shape {response.shape}, but its parameters broadcast to {shape}, "
            "so each observation would count many times. Give the parameters the data's shape; "
            "the usual cause is a column of shape (n, 1) beside a vector of shape (n,).",
            [name],
        )
