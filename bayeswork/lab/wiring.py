"""Finds where each column of a data set ends up in a model, so that none need be built again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswork.lab.truth import Data, DataSets, same

#: A column of the data: its array's name, and its place if the array is a matrix.
type Column = tuple[str, int]


@dataclass(frozen=True)
class Wiring:
    """A model's arguments are those of `example`, with some columns taken from the data."""

    example: Data
    varying: Collection[str]
    arguments: Data
    sources: Mapping[str, Mapping[int, Column]]

    @classmethod
    def find(
        cls, datasets: Sequence[Data], built: Sequence[Data], needed: Collection[str]
    ) -> Wiring | None:
        """None unless each `needed` argument is made of the data's columns and of constants."""
        first = datasets[0]
        varying = [n for n in first if not all(same(first[n], each[n]) for each in datasets)]
        if any(each[name].shape != first[name].shape for each in datasets for name in first):
            return None
        columns = {
            (name, place): column
            for name in varying
            if first[name].dtype.kind in "biuf"
            for place, column in enumerate(_by_column([each[name] for each in datasets]))
        }
        sources: dict[str, dict[int, Column]] = {name: {} for name in built[0]}
        for name in sources.keys() & needed:
            for place, column in enumerate(_by_column([each[name] for each in built])):
                matches = [key for key, each in columns.items() if same(each, column)]
                if matches:
                    sources[name][place] = matches[0]
                elif (column != column[0]).any():
                    return None
        return cls(first, varying, built[0], sources)

    def feed(self, datasets: Sequence[Data]) -> Data | None:
        """The arguments for each data set; None if one is unlike those the wiring came from."""
        count = len(datasets)
        stacked = (datasets if isinstance(datasets, DataSets) else DataSets(datasets)).stacked
        for name, example in self.example.items():
            expected = np.broadcast_to(example, (count, *example.shape))
            if name not in stacked or stacked[name].shape != expected.shape:
                return None
            if name not in self.varying and not same(expected, stacked[name]):
                return None
        columns = {name: _by_column(each) for name, each in stacked.items()}
        arguments = {}
        for name, example in self.arguments.items():
            arguments[name] = np.repeat(example[None], count, axis=0)
            target = arguments[name].reshape(count, len(np.atleast_1d(example)), -1)
            for place, (source, column) in self.sources[name].items():
                with np.errstate(invalid="ignore"):
                    target[..., place] = columns[source][column]
                if (target[..., place] != columns[source][column]).any():  # NaN, or cut to a whole
                    return None
        return arguments


def _by_column(arrays: Any) -> NDArray[Any]:
    """Axes (column, data set, row)."""
    stacked = np.asarray(arrays)
    return np.moveaxis(stacked.reshape(len(arrays), len(np.atleast_1d(arrays[0])), -1), -1, 0)


def distorted(data: Data, varying: Collection[str], rng: np.random.Generator) -> Data:
    """A data set with outliers and no relations, to bring out what a function does only rarely."""

    def distort(column: NDArray[Any]) -> NDArray[Any]:
        column = rng.permutation(column) if column.ndim else column
        is_measured = column.dtype.kind == "f" and (column % 1 != 0).any()
        return column * rng.lognormal(0, 2, column.shape) if is_measured else column

    return {name: distort(each) if name in varying else each for name, each in data.items()}
