"""Whether a function's models mean the same from one resample to the next.

A function that codes or centres its data does so afresh each time. Its coefficients may then be
measured from another baseline, and one value of an input may stand for another.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import as_pymc
from bayeswork.graph.snapshot import Snapshot
from bayeswork.numerics.batching import Indices


class Baselines:
    """The first level of each column that looks like a factor."""

    def __init__(self, original: Snapshot, data: pd.DataFrame) -> None:
        dims = {dim for name in original.free for dim in original.dims.get(name, ())}
        self._labels = {dim: set(map(str, original.coords.get(dim) or ())) for dim in dims}
        self._data = data

    def is_lost(self, resample: pd.DataFrame, model: pm.Model) -> bool:
        """Without a factor's first level, the function would measure from another in silence."""
        coords = as_pymc(model).coords
        lost = {
            label
            for dim, labels in self._labels.items()
            for label in labels - set(map(str, coords.get(dim) or ()))
        }
        # The second level has become the baseline if it is its label that went, not the first's.
        return bool(lost) and any(
            first not in set(resample[name])
            and str(first) not in lost
            and any(str(second) in label for label in lost)
            for name, (first, second) in self._first_levels.items()
        )

    @cached_property
    def _first_levels(self) -> dict[Any, Any]:
        levels = {
            name: pd.Categorical(c).remove_unused_categories().categories
            for name, c in self._data.items()
        }
        return {
            name: each[:2] for name, each in levels.items() if 2 < len(each) < len(self._data) / 2
        }


def portable_inputs(
    original: Snapshot, count: int, rebuilt: Iterable[tuple[Indices, pm.Model]], data: Any
) -> Any:
    """The `data` to predict at, or else the original inputs. Refuses inputs that are made afresh.

    `rebuilt` has some resamples of the `count` rows: the rows drawn, and the model made from them.
    An input is portable if it is just the original one at those rows.
    """
    by_row = {name: x for name, x in original.data.items() if x.shape[:1] == (count,)}
    portable = set(by_row)
    for rows, model in rebuilt:
        with suppress(
            KeyError, AttributeError, TypeError
        ):  # that replicate's model has other inputs
            values = {name: model[name].get_value() for name in portable}
            portable = {name for name, x in values.items() if np.array_equal(x, by_row[name][rows])}
    if data is None and portable:
        return {name: x for name, x in by_row.items() if name in portable}
    asked = set(by_row) if data is None else by_row.keys() & set(getattr(data, "keys", list)())
    if (unstable := sorted(asked - portable)) or data is None:
        raise ModelError(
            f"The function makes {listed(unstable) or 'the inputs'} afresh from each "
            "resample, so one value would mean something else in each. Pass raw covariates as "
            "pm.Data and transform them in the model, or use a Deterministic on a grid.",
            unstable,
        )
    return data
