"""Finds which terms depend on which latent values, and so how the data fall into groups."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayeswork.errors import ModelError
from bayeswork.numerics.batching import Indices, Mask

# Finding the pattern, and then each Hessian, takes a pass over the data for each of these.
MAX_PER_TERM = 600


@dataclass(frozen=True)
class Groups:
    """Sets of latent values that no term ties to one another, so that each integrates alone."""

    #: Which latent values (columns) each term (row) depends on.
    pattern: sparse.csr_array
    count: int
    #: The group of each term; `count` for a term that depends on no latent value.
    of_term: Indices
    of_value: Indices
    #: Each latent value's position within its group.
    slot: Indices
    #: No term depends on two latent values of one colour.
    colours: Indices

    @property
    def width(self) -> int:
        """The number of latent values in the largest group."""
        return int(self.slot.max()) + 1


def find_groups(changed: Callable[[Mask], Mask], values: int) -> Groups:
    """`changed` says which terms depend on any of the chosen latent values."""
    pattern = _pattern(changed, len(changed(np.zeros(values, bool))), values)
    count, of_value = connected_components(pattern.T @ pattern, directed=False)
    of_term = np.full(pattern.shape[0], count)
    rows, columns = pattern.nonzero()
    of_term[rows] = of_value[columns]
    order = np.argsort(of_value, kind="stable")
    slot = np.empty(values, int)
    slot[order] = np.arange(values) - np.searchsorted(of_value[order], of_value[order])
    return Groups(pattern, count, of_term, of_value.astype(int), slot, _colours(pattern))


def partition(pattern: sparse.csr_array) -> tuple[Indices, Indices]:
    """The shared elements, and the local ones as (group, slot), padded with the block's size.

    `pattern` says which elements (columns) each term depends on.
    """
    ties = (pattern.T @ pattern).tocsr()
    # A factor's effects never meet, so they share a colour. The largest factor should be local.
    colours = _coloured(ties)
    order = np.lexsort((np.diff(ties.indptr), colours, -np.bincount(colours)[colours]))
    options = [_partition(ties, order, widest) for widest in (1, 4, 16)]
    return min(options, key=lambda option: len(option[0]) + option[1].shape[1])


def _partition(ties: sparse.csr_array, order: Indices, widest: int) -> tuple[Indices, Indices]:
    """Take the elements in order, and share any that would make a group too wide."""
    size = ties.shape[0]
    group_of, groups, shared = np.full(size, -1), dict[int, list[int]](), []
    for element in order.tolist():
        neighbours = ties.indices[ties.indptr[element] : ties.indptr[element + 1]]
        touched = set(group_of[neighbours].tolist()) - {-1}
        if 1 + sum(len(groups[each]) for each in touched) > widest:
            shared.append(element)
            continue
        groups[element] = [element, *(member for each in touched for member in groups.pop(each))]
        group_of[groups[element]] = element
    local = np.full((len(groups), max(map(len, groups.values()))), size)
    for row, members in zip(local, groups.values(), strict=True):
        row[: len(members)] = members
    return np.array(shared, int), local


def _colours(pattern: sparse.csr_array) -> Indices:
    """Colour the columns so that no row has two of one colour: those can be moved together."""
    if (most := np.diff(pattern.indptr).max()) > MAX_PER_TERM:
        raise ModelError(
            f"One term of the model depends on more than {MAX_PER_TERM} latent values at once, "
            "which is the limit for integrating them out. Use bw.nuts instead."
        )
    return _coloured((pattern.T @ pattern).tocsr()) if most > 1 else np.zeros(pattern.shape[1], int)


def _coloured(ties: sparse.csr_array) -> Indices:
    """Each element takes the first colour that no earlier neighbour has."""
    colours = np.zeros(ties.shape[0], int)
    for element, (start, stop) in enumerate(pairwise(ties.indptr)):
        others = ties.indices[start:stop]
        taken = set(colours[others[others < element]].tolist())
        colours[element] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
    return colours


def _pattern(changed: Callable[[Mask], Mask], terms: int, values: int) -> sparse.csr_array:
    """Halve blocks of values until they are single, probing blocks that share no term at once.

    That takes a few dozen passes for 10,000 groups, where moving one value at a time takes 10,000.
    """
    rows, blocks = np.arange(terms), np.zeros(terms, int)

    def matrix(level: int) -> sparse.csr_array:
        shape = terms, ((values - 1) >> level) + 1
        return sparse.csr_array((np.ones(len(rows), bool), (rows, blocks)), shape=shape)

    for level in reversed(range(max((values - 1).bit_length(), 1))):
        colours, halves = _colours(matrix(level + 1)), np.arange(values) >> level
        found = []
        for colour in range(colours.max() + 1):
            edges = np.flatnonzero(colours[blocks] == colour)
            for half in (0, 1):
                chosen = (colours[halves >> 1] == colour) & (halves & 1 == half)
                hit = edges[changed(chosen)[rows[edges]]]
                found.append((rows[hit], 2 * blocks[hit] + half))
        rows, blocks = map(np.concatenate, zip(*found, strict=True))
    return matrix(0)
