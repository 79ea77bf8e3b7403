"""Reduces a tall sparse matrix A to a few rows R for which |R v| = |A v|, whatever v is.

That is the triangle of a QR decomposition. The columns of group effects are eliminated first, a
group at a time, so that R has a row or two for each group and stays sparse.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.sparsity import partition

# So few columns are quickest as one triangle. A larger dense part is not worth its memory.
FEW_COLUMNS, MAX_SHARED, MAX_CELLS = 32, 500, 60_000_000


class Squares(NamedTuple):
    """R v is `triangle @ v[shared]`, and `(roots * v[local]).sum(1) + v[shared] @ coupling`."""

    shared: Indices
    triangle: Floats
    #: The axes are (slot, group).
    local: Indices
    #: The axes are (slot, slot, group).
    roots: Floats
    #: The axes are (slot, shared column, group).
    coupling: Floats


def reduced(table: sparse.csr_array) -> Squares | None:
    """None if R would take more arithmetic than the table. The last column is always shared."""
    rows, size = table.shape
    if size > rows / 2 + 1:
        return None
    shared, local = _split(table)
    cells = len(shared) ** 2 + local.size * (len(local) + len(shared))
    if len(shared) > min(MAX_SHARED, MAX_CELLS // rows) or cells > table.nnz + 4 * rows:
        return None

    # A row meets at most one group, so each slot's columns can lie in one dense column.
    (width, count), group = local.shape, np.zeros(rows, int)
    columns = np.zeros((width + len(shared), rows))
    columns[width:] = (table[:, shared] if len(shared) < size else table).T.toarray()
    for slot, members in enumerate(local):
        entries = table[:, members].tocoo()
        row, own, value = (
            a[members[entries.col] < size - 1] for a in (*entries.coords, entries.data)
        )
        columns[slot, row], group[row] = value, own

    # Modified Gram-Schmidt, in all the groups at once.
    upper = np.zeros((width, len(columns), count))
    for slot in range(width):
        lengths = np.sqrt(np.bincount(group, columns[slot] ** 2, count))
        unit = columns[slot] / np.where(lengths > 0, lengths, 1)[group]
        for later in range(slot, len(columns)):
            upper[slot, later] = np.bincount(group, unit * columns[later], count)
            columns[later] -= unit * upper[slot, later][group]
    triangle = np.linalg.qr(columns[width:].T, mode="r")
    return Squares(shared, triangle, local, upper[:, :width], upper[:, width:])


def _split(table: sparse.csr_array) -> tuple[Indices, Indices]:
    """The shared columns, and the others as (slot, group), padded with the last column."""
    rows, size = table.shape
    filled = np.bincount(table.indices[table.data != 0], minlength=size)[:-1]
    # An empty column is in neither, since an unused effect may be NaN.
    used, scarce = np.flatnonzero(filled), np.flatnonzero((filled > 0) & (filled < rows / 2))
    local = np.zeros((0, 0), int)
    # Rows that each meet many of the scarce columns would tie them all together.
    if len(scarce) > FEW_COLUMNS and (filled[scarce].sum() < FEW_COLUMNS * rows):
        local = np.sort(np.append(scarce, size - 1)[partition(table[:, scarce] != 0)[1]])
        local = local[np.argsort(local[:, 0])].T
    return np.append(np.setdiff1d(used, local), size - 1), local
