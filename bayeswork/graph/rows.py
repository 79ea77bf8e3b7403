"""Which rows the log-likelihood's terms belong to, and which rows are resampled together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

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

    def locate(self, position: SupportsIndex) -> tuple[str, int]:
        """The variable that a term belongs to, and its row within that variable."""
        term = int(position)
        for name, shape in self.shapes.items():
            if term < math.prod(shape):
                return name, term
            term -= math.prod(shape)
        raise IndexError(term)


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
