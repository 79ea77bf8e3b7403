"""The designs of resampling. Each says how often every unit is drawn, and so weights the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bayeswork.numerics.batching import Floats, Indices

#: One row a resample. Single precision holds whole numbers exactly, in half the memory.
type Counts = NDArray[np.floating]


@dataclass(frozen=True)
class Units:
    """Rows gathered into units, which are drawn with replacement, each within its stratum."""

    #: The unit of each row. A stratum's units are numbered consecutively.
    of_row: Indices
    #: The number of units in each stratum.
    sizes: Indices
    #: How many individuals each unit stands for, if not one.
    occurrences: Floats | None = None

    @cached_property
    def stratum(self) -> Indices:
        """The stratum of each unit."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def expected(self) -> Floats:
        """How often each unit is drawn on average."""
        return np.ones(len(self.stratum)) if self.occurrences is None else self.occurrences

    @property
    def disjoint(self) -> Units:
        """Units that do not overlap, and that a resample tends to keep or lose whole."""
        return self

    @cached_property
    def _firsts(self) -> Indices:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def _are_rows(self) -> bool:
        return np.array_equal(self.of_row, np.arange(len(self.of_row)))

    def draw(self, rng: np.random.Generator, count: int) -> Counts:
        """How many times each unit is drawn, in each of `count` resamples."""
        if self.occurrences is not None:
            strata = np.split(self.occurrences, self._firsts[1:])
            drawn = [rng.multinomial(int(s.sum()), s / max(s.sum(), 1), count) for s in strata]
            return np.hstack(drawn).astype(float)
        total = len(self.stratum)
        if len(self.sizes) == 1:  # several times faster than a bound for each draw
            return _tally(rng.integers(total, size=(count, total), dtype="int32"), total)
        within = rng.integers(self.sizes[self.stratum], size=(count, total))
        return _tally(self._firsts[self.stratum] + within, total)

    def dirichlet(self, rng: np.random.Generator, count: int) -> Counts:
        """The smooth counterpart of `draw`: a flat Dirichlet, scaled to each stratum's size."""
        shapes = 1 if (self.expected == 1).all() else self.expected  # one is twice as fast
        gammas = rng.standard_gamma(shapes, (count, len(self.expected)))
        sums, sizes = (np.add.reduceat(a, self._firsts, axis=-1) for a in (gammas, self.expected))
        gammas *= np.repeat(sizes / np.maximum(sums, 1e-300), self.sizes, axis=1)
        return gammas.astype(np.float32)

    def weights(self, counts: Counts) -> Counts:
        """Each row's weight in each resample."""
        return counts if self._are_rows else counts[:, self.of_row]

    def rows(self, counts: Counts) -> tuple[Indices, Indices]:
        """One resample written out: its rows, and which of the drawn units each belongs to."""
        repeats = counts[self.of_row].astype(int)
        rows = np.repeat(np.arange(len(repeats)), repeats)
        nth = np.arange(len(rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        copies = (np.cumsum(counts) - counts).astype(int)[self.of_row[rows]] + nth
        order = (
            np.arange(len(rows)) if len(counts) == len(repeats) else np.argsort(copies, stable=True)
        )
        return rows[order], copies[order]

    def totals(self, values: Floats) -> Floats:
        """Add up a matrix's rows by unit."""
        return values if self._are_rows else summed(values, self.of_row)

    def scatter(self, values: Floats, counts: Floats) -> Floats:
        """The covariance, under this design, of the column sums of one resample's `values`."""
        totals = self.totals(values)
        sums, drawn = (np.add.reduceat(a, self._firsts) for a in (counts[:, None] * totals, counts))
        centred = totals - (sums / np.maximum(drawn, 1e-300)[:, None])[self.stratum]
        return np.asarray(centred.T @ (counts[:, None] * centred))

    def folds(self, most: int, rng: np.random.Generator) -> tuple[list[Indices], Indices]:
        """Deal the individuals into about `most` folds: the units in each, and its stratum.

        If there are no more individuals than that, each is a fold of its own, in order.
        """
        individuals = np.repeat(np.arange(len(self.stratum)), self.expected.astype(int))
        folds, strata = [], []
        cuts = np.searchsorted(individuals, self._firsts[1:])
        for stratum, own in enumerate(np.split(individuals, cuts)):
            count = min(max(round(most * len(own) / len(individuals)), 2), len(own))
            if count:
                folds += np.array_split(own if count == len(own) else rng.permutation(own), count)
                strata += [stratum] * count
        return folds, np.array(strata)

    def without(self, folds: list[Indices]) -> Counts:
        """The counts that leave out each of the folds."""
        size = len(self.expected)
        return np.array([self.expected - np.bincount(fold, minlength=size) for fold in folds])


@dataclass(frozen=True, kw_only=True)
class Blocks(Units):
    """The circular block bootstrap of Politis and Romano (1992): a unit is a run of rows.

    A run may begin at any row, and wraps round the end, so that every row is as likely as any
    other. The first stratum holds the whole runs, and the second the short ones, one of which
    fills a resample up to the original length.
    """

    length: int

    @cached_property
    def _plan(self) -> list[tuple[int, int]]:
        """For each stratum, the length of its runs and how many are drawn."""
        whole, rest = divmod(len(self.of_row), self.length)
        return [(self.length, whole), (rest, 1)]

    @cached_property
    def expected(self) -> Floats:
        return np.repeat([drawn / len(self.of_row) for _, drawn in self._plan], self.sizes)

    @cached_property
    def disjoint(self) -> Units:
        runs = self.of_row // self.length
        return Units(runs, runs[-1:] + 1)

    def draw(self, rng: np.random.Generator, count: int) -> Counts:
        n = len(self.of_row)
        return np.hstack([_tally(rng.integers(n, size=(count, k)), n) for _, k in self._plan])

    def weights(self, counts: Counts) -> Counts:
        whole, short = (
            np.roll(_run_sums(starts.T, length), length - 1, axis=0).T
            for starts, (length, _) in zip(np.hsplit(counts, 2), self._plan, strict=True)
        )
        return np.ascontiguousarray(whole + short)

    def rows(self, counts: Counts) -> tuple[Indices, Indices]:
        n = len(self.of_row)
        # The counts have lost the order of drawing, and runs in order of time would overlap.
        drawn = np.random.default_rng(0).permutation(
            np.repeat(np.arange(2 * n), counts.astype(int))
        )
        runs = [(first + np.arange(self._plan[first // n][0])) % n for first in drawn]
        return np.concatenate(runs), np.repeat(np.arange(len(runs)), list(map(len, runs)))

    def totals(self, values: Floats) -> Floats:
        return np.vstack([_run_sums(values, length) for length, _ in self._plan])


def summed(values: Floats, labels: Indices) -> Floats:
    """Add up the rows that share a label."""
    adder = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    return np.asarray(adder @ values)


def _tally(drawn: NDArray[np.integer], size: int) -> Counts:
    counts = np.empty((len(drawn), size), np.float32)
    at_once = max(2**14 // size, 1)  # few calls, on tallies that stay in the CPU's cache
    for first in range(0, len(drawn), at_once):
        some, own = drawn[first : first + at_once], counts[first : first + at_once]
        cells = some + size * np.arange(len(some))[:, None]
        own[:] = np.bincount(cells.ravel(), minlength=own.size).reshape(own.shape)
    return counts


def _run_sums(values: Counts, length: int) -> Counts:
    """The sum of the `length` rows that begin at each row, wrapping round the end."""
    wrapped = np.concatenate([values, values[:length]])
    running = np.cumulative_sum(wrapped, axis=0, include_initial=True)
    return running[length : length + len(values)] - running[: len(values)]
