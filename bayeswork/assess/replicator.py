"""Simulates a predictive check's data sets, and takes their statistics."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayeswork.assess.discrepancies import OF_RESIDUALS, response_kind, statistics_for
from bayeswork.assess.simulation import simulate
from bayeswork.errors import ModelError
from bayeswork.graph.censoring import limits_of
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Draws, labelled
from bayeswork.methods.reporting import observed_data
from bayeswork.methods.statistic import Estimates
from bayeswork.numerics.batching import Floats, Indices, in_threads, take
from bayeswork.numerics.draws import count_of, evenly
from bayeswork.numerics.units import summed

#: Each takes a data set, and perhaps the draw of the parameters, and returns a number.
type Discrepancies = Mapping[str, Callable[..., float]] | None
type _Data = dict[str, NDArray[Any]]

# Replicates are simulated this many values at a time, and the tree keeps this many.
BLOCK_CELLS, KEPT_CELLS = 2**20, 2**23


class Replicator:
    """Simulates a data set for each draw, a block at a time, and takes its statistics."""

    def __init__(
        self,
        model: CompiledModel,
        draws: Draws,
        groups: Mapping[str, Indices] | None,
        discrepancies: Discrepancies,
        rng: np.random.Generator,
        of_residuals: bool = True,
    ) -> None:
        self._model, self._draws, self._rng = model, draws, rng
        self._own, self._of_residuals = dict(discrepancies or {}), of_residuals
        if not all(map(callable, self._own.values())):
            raise ValueError("discrepancies must map each name to a function of the data.")
        responses, snapshot = model.responses, model.snapshot
        self._size = sum(y.size for y in responses.values()) or 1
        self._groups = {
            name: np.unique(labels, return_inverse=True)[1].ravel()
            for name, labels in (groups or {}).items()
            if name in responses and labels.shape == responses[name].shape
        }
        stated = {name: limits for name in responses if (limits := limits_of(snapshot, name))}
        self._limits = {
            n: each.imputed(rng) if each.are_unknown else each for n, each in stated.items()
        }
        pilot = self._simulated(
            evenly(draws, int(np.clip(KEPT_CELLS // self._size, 30, 1000))), rng
        )
        self._kinds, self._statistics = {}, {}
        for name, y in responses.items():
            flat = pilot[name].reshape(len(pilot[name]), -1)
            self._kinds[name] = response_kind(snapshot.family(name), y, flat)
            self._statistics[name] = statistics_for(self._kinds[name], y, flat)

    def run(self, chains: int) -> dict[str, Any]:
        """The fields of a check. The replicates line up with the `chains` if all are kept."""
        model, count = self._model, count_of(self._draws)
        needed = math.ceil(count * self._size / BLOCK_CELLS)
        blocks = np.array_split(np.arange(count), min(needed, count))

        def replicate(
            job: tuple[Indices, np.random.Generator],
        ) -> tuple[Draws, _Data, pd.DataFrame]:
            draws = take(dict(self._draws), job[0])
            return draws, (data := self._simulated(draws, job[1])), self._table(data)

        replicated, realised, kept = [], [], list[_Data]()
        for draws, data, table in in_threads(
            replicate, zip(blocks, self._rng.spawn(len(blocks)), strict=True)
        ):
            of_data, of_replicates = self._own_tables(draws, data, table.columns)
            replicated.append(pd.concat([table, of_replicates], axis=1) if self._own else table)
            realised.append(of_data)
            if not kept or sum(map(len, replicated)) * self._size <= KEPT_CELLS:
                kept.append(data)

        leading = (chains if len(kept) == len(blocks) else 1, -1)
        replicates = {
            name: labelled(
                model.snapshot,
                name,
                np.concatenate([data[name] for data in kept]).reshape(leading + y.shape),
                ("chain", "draw"),
            )
            for name, y in model.responses.items()
        }
        groups = {
            "posterior_predictive": xr.Dataset(replicates),
            "observed_data": observed_data(model),
        }
        observed = self._table({name: y[None] for name, y in model.responses.items()}).iloc[0]
        of_data = pd.concat(realised, ignore_index=True)
        return {
            "tree": xr.DataTree.from_dict(groups),
            "responses": self._kinds,
            "observed": pd.concat([observed, of_data.mean()]) if self._own else observed,
            "replicated": pd.concat(replicated, ignore_index=True),
            "realised": of_data.loc[:, of_data.nunique() > 1],
        }

    def _simulated(self, draws: Draws, rng: np.random.Generator) -> _Data:
        data = simulate(self._model, draws, rng)
        for name, limits in self._limits.items():
            data[name] = np.minimum(data[name], limits.upper).astype(data[name].dtype)
        return data

    def _table(self, data: _Data) -> pd.DataFrame:
        columns: dict[tuple[str, str], Floats] = {}
        for name, values in data.items():
            rows = values.reshape(len(values), -1).astype(float, copy=False)
            with np.errstate(all="ignore"):  # a statistic can be undefined for a constant replicate
                found = self._statistics[name](rows)
            if not self._of_residuals:  # under a vague prior, no row has an expected value
                found = {key: v for key, v in found.items() if not key.startswith(OF_RESIDUALS)}
            if name in self._limits:
                found["share censored"] = (
                    self._limits[name].reached_by(values).reshape(rows.shape).mean(axis=1)
                )
            if name in self._groups:
                means = (
                    summed(rows.T, self._groups[name]) / np.bincount(self._groups[name])[:, None]
                )
                found["SD of the group means"] = means.std(axis=0)
                found["most extreme group mean"] = abs(means - np.median(means, axis=0)).max(axis=0)
            columns |= {(name, key): each for key, each in found.items()}
        return pd.DataFrame(columns).rename_axis(columns=["variable", "statistic"])

    def _own_tables(
        self, draws: Draws, data: _Data, taken: pd.Index
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The user's discrepancies, of the observed data and of the replicates."""
        names, count = list(data), count_of(data)
        estimates = Estimates(self._model, draws)
        values = np.empty((2, count, len(self._own)))
        for j, (title, function) in enumerate(self._own.items()):
            needs_draw = _required_arguments(function) > 1
            for i in range(count):
                for side, sets in enumerate((self._model.responses, take(data, i))):
                    y = sets[names[0]].copy() if len(names) == 1 else dict(sets)
                    result = function(y, estimates.at(i)) if needs_draw else function(y)
                    if np.size(result) != 1:
                        raise ModelError(f"The discrepancy {title} must return one number.")
                    values[side, i, j] = np.ravel(result)[0]
        variable = " and ".join(names)
        titles = [
            f"{title} (yours)" if (variable, title) in taken else title for title in self._own
        ]
        columns = pd.MultiIndex.from_product([[variable], titles], names=["variable", "statistic"])
        return pd.DataFrame(values[0], columns=columns), pd.DataFrame(values[1], columns=columns)


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in such as max
        return 1
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
