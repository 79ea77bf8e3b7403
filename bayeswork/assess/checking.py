"""Predictive checks: do data simulated from the fit look like the data that were observed?"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from bayeswork.assess.discrepancies import OF_RESIDUALS, response_kind, statistics_for
from bayeswork.assess.predictive import PredictiveCheck, PredictiveChecks
from bayeswork.assess.simulation import effects_of, for_groups, simulate
from bayeswork.errors import Finding, ModelError
from bayeswork.graph.censoring import limits_of
from bayeswork.graph.compiled import CompiledModel, as_pymc, read
from bayeswork.graph.marginal import marginal_of
from bayeswork.graph.prior import prior_draws
from bayeswork.graph.quantities import Draws, labelled
from bayeswork.methods.options import Potentials, Seed, require_count
from bayeswork.methods.posterior import as_fit
from bayeswork.methods.reporting import observed_data
from bayeswork.methods.statistic import Estimates
from bayeswork.numerics.batching import Floats, Indices, in_threads, take
from bayeswork.numerics.draws import count_of, evenly
from bayeswork.numerics.units import summed
from bayeswork.results import Fit, PosteriorFit

#: Each takes a data set, and perhaps the draw of the parameters, and returns a number.
type Discrepancies = Mapping[str, Callable[..., float]] | None
type _Data = dict[str, NDArray[Any]]

# Replicates are simulated this many values at a time, and the tree keeps this many.
BLOCK_CELLS, KEPT_CELLS = 2**20, 2**23
KINDS = {
    "mle": "plug-in",
    "em": "plug-in",
    "bump": "plug-in",
    "bootstrap": "bootstrap",
    "bag": "bootstrap",
}


def check(
    fit: Any,
    *,
    model: pm.Model | None = None,
    discrepancies: Discrepancies = None,
    groups: str | None = None,
    draws: int | None = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
) -> Any:
    """Simulate data sets, and compare their statistics with the data's.

    The parameters come from a fit: its posterior, its bootstrap replicates, or its MLE plugged
    in. A tree from `pm.sample` is accepted with its `model`. Given a model alone, they come from
    its prior. Given an analysis, all of these are made, side by side.

    `discrepancies` adds statistics of your own, as {name: f(y)} or {name: f(y, parameters)}.
    `groups` is "same" or "new"; the default is "same" for a posterior, and otherwise "new".
    By default each draw makes one data set, thinned to as few as 1,000 for large data.
    """
    if groups not in (None, "same", "new"):
        raise ValueError(f"groups must be 'same' or 'new'; got {groups!r}.")
    if draws is not None:
        require_count("draws", draws, 2)
    rng = np.random.default_rng(random_seed)
    options: dict[str, Any] = {"discrepancies": discrepancies, "draws": draws, "rng": rng}
    if isinstance(fit := as_pymc(fit), pm.Model):
        return _check_prior(read(fit, potentials), **options)
    if not hasattr(fit, "fits"):
        return check_fit(as_fit(fit, model, potentials), groups=groups, **options)

    by_kind = {KINDS.get(method, "posterior"): each for method, each in reversed(fit.fits.items())}
    reading = next(iter(by_kind.values())).source.model
    runs = {k: partial(check_fit, each, groups=groups or "same") for k, each in by_kind.items()}
    if groups is None and effects_of(reading):
        kind = next(iter(by_kind))
        runs[f"{kind}, new groups"] = partial(check_fit, by_kind[kind], groups="new")
    checks, findings = {}, []
    for kind, run in (runs | {"prior": partial(_check_prior, reading.without([]))}).items():
        try:
            checks[kind] = run(**options)
            findings += [
                Finding(f.code, f.variables, f"{kind.capitalize()}: {f.message}")
                for f in checks[kind].findings
            ]
        except ModelError as error:
            if kind != "prior":
                raise
            findings.append(Finding("not_available", error.variables, str(error)))
    return PredictiveChecks(checks, findings)


def check_fit(
    fit: Fit,
    *,
    rng: np.random.Generator,
    groups: str | None = None,
    discrepancies: Discrepancies = None,
    draws: int | None = None,
) -> PredictiveCheck:
    """The check of one fit."""
    source, kind = fit.source, KINDS.get(fit.method, "posterior")
    if source.is_weighted:
        raise ModelError("A predictive check needs a row for each individual, not weights.")
    source.model.likelihood_rows()  # refuses a model with no likelihood, or with an unknown one
    available = count_of(source.draws)
    draws = draws or _default_draws(source.model, available if available > 1 else 4000)
    groups = groups or ("same" if kind == "posterior" else "new")
    model, values = for_groups(source.model, evenly(source.draws, draws), groups, rng)
    chains = fit.tree["posterior"].sizes["chain"] if draws == available else 1
    return PredictiveCheck(
        kind=kind,
        groups=groups if effects_of(source.model) else None,
        fit=fit if isinstance(fit, PosteriorFit) else None,
        **_Replicator(model, values, _groups_of(source.model), discrepancies, rng).run(chains),
    )


@np.errstate(all="ignore")  # a vague prior draws values that overflow
def _check_prior(
    model: CompiledModel,
    *,
    rng: np.random.Generator,
    discrepancies: Discrepancies,
    draws: int | None,
) -> PredictiveCheck:
    model.likelihood_rows()
    values = prior_draws(model, draws or _default_draws(model, 2000), rng)
    results = _Replicator(model, values, None, discrepancies, rng, of_residuals=False).run(1)
    results["tree"]["prior_predictive"] = results["tree"]["posterior_predictive"].to_dataset()
    return PredictiveCheck(kind="prior", groups=None, fit=None, **results)


def _default_draws(model: CompiledModel, wanted: int) -> int:
    return min(wanted, max(2**25 // max(sum(y.size for y in model.responses.values()), 1), 1000))


def _groups_of(model: CompiledModel) -> dict[str, Indices] | None:
    """The group of each observed number, if the effects make a few groups of several rows."""
    with suppress(ModelError):
        if effects_of(model) and 2 < (rows := marginal_of(model).rows).count < rows.n:
            return model.without([]).rows.split(rows.unit_of_row)
    return None


class _Replicator:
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
        blocks = np.array_split(np.arange(count), min(-(-count * self._size // BLOCK_CELLS), count))

        def run(job: tuple[Indices, np.random.Generator]) -> tuple[Draws, _Data, pd.DataFrame]:
            draws = take(dict(self._draws), job[0])
            return draws, (data := self._simulated(draws, job[1])), self._table(data)

        replicated, realised, kept = [], [], list[_Data]()
        for draws, data, table in in_threads(
            run, zip(blocks, self._rng.spawn(len(blocks)), strict=True)
        ):
            of_data, of_replicates = self._own_tables(draws, data)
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
            rows = values.reshape(len(values), -1).astype(float)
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

    def _own_tables(self, draws: Draws, data: _Data) -> tuple[pd.DataFrame, pd.DataFrame]:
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
        taken = (
            self._statistics[names[0]](np.zeros((0, self._model.responses[names[0]].size)))
            if self._own
            else {}
        )
        titles = [f"{title} (yours)" if title in taken else title for title in self._own]
        columns = pd.MultiIndex.from_product(
            [[" and ".join(names)], titles], names=["variable", "statistic"]
        )
        return pd.DataFrame(values[0], columns=columns), pd.DataFrame(values[1], columns=columns)


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in such as max
        return 1
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
