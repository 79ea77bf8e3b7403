"""Compares models by every criterion, on one scale and one unit."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import arviz_stats as az
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData
from numpy.typing import ArrayLike
from scipy.special import softmax

from bayeswork.assess import criteria, validation
from bayeswork.assess.comparison_result import CRITERIA, Comparison, stacked_by
from bayeswork.assess.provenance import as_integer, text_of
from bayeswork.errors import BayesworkError, EstimationError, Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel, as_pymc, read
from bayeswork.graph.marginal import marginal_of
from bayeswork.methods.comparable import Transformation, log_jacobians, on_same_rows
from bayeswork.methods.gibbs import gibbs
from bayeswork.methods.mle import mle
from bayeswork.methods.nuts import nuts
from bayeswork.methods.options import Potentials, Seed, require_count
from bayeswork.methods.units import units_of
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.information import PENALISED
from bayeswork.numerics.units import Units
from bayeswork.present.tables import criterion_title
from bayeswork.results import Fit, LikelihoodFit, PosteriorFit

# Up to this many units each is left out alone; beyond that, a tenth at a time.
MAX_LEFT_OUT, FOLDS = 1000, 10


@dataclass
class _Entry:
    """One model's fits, and its results as they come in."""

    model: CompiledModel
    given: Any = None  # the user's model, if it is still to be fitted
    likelihood: LikelihoodFit | None = None
    posterior: PosteriorFit | None = None
    totals: dict[str, float] = field(default_factory=dict)
    #: Each unit's part of a criterion, on the deviance scale.
    by_unit: dict[str, Floats] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def compare(
    models: Mapping[str, Any],
    *,
    methods: Sequence[str] = ("mle", "nuts"),
    transformed: Mapping[str, Transformation] | None = None,
    groups: ArrayLike | None = None,
    folds: int | str | None = None,
    draws: int = 1000,
    chains: int = 4,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Comparison:
    """Say which model should predict new data best. Every criterion is a deviance.

    Each value of `models` is a model, which is fitted by `methods`, or a finished analysis or
    fit, which is not fitted again. All must be of the same observations; if one is of a function
    of the response, declare it, as in `transformed={"logged": np.log}`.

    The unit left out is the coarsest of the models' own, or the `groups` labelled row by row.
    `folds` is "loo" or a number of folds for the MLE's cross-validation; the default is "loo" up
    to 1,000 units, and 10 beyond.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("Pass at least two models, as {name: model or analysis}.")
    methods = [methods] if isinstance(methods, str) else methods
    if not methods or not set(methods) <= {"mle", "nuts", "gibbs"}:
        raise ValueError(f"methods must be among mle, nuts and gibbs; got {list(methods)}.")
    if folds not in (None, "loo"):
        require_count("folds", folds, 2)
    models = {name: as_pymc(each) for name, each in models.items()}
    models = on_same_rows(models)
    entries = {str(name): _entry(each, potentials) for name, each in models.items()}
    jacobians = log_jacobians({name: e.model for name, e in entries.items()}, transformed or {})
    rng = np.random.default_rng(seed := as_integer(random_seed))
    sampling = {"draws": draws, "chains": chains, "progressbar": progressbar}
    for entry, own in zip(entries.values(), rng.spawn(len(entries)), strict=True):
        _fit(entry, methods, sampling, own)
    if not any(entry.likelihood or entry.posterior for entry in entries.values()):
        raise EstimationError(" ".join(f.message for f in _named_findings(entries)))

    units, unit, findings = _shared_units(entries, groups)
    for name, entry in entries.items():
        jacobian = jacobians.get(name, np.zeros(len(entry.model.rows.unit_of_row)))
        if entry.likelihood:
            _score_likelihood(entry, entry.likelihood, units, folds, np.random.default_rng(0))
        if entry.posterior:
            _score_posterior(entry, entry.posterior, units, rng)
        _move_to_scale(entry, jacobian, units)
    table = _table(entries)
    if opaque := [n for n, e in entries.items() if "likelihood" in e.model.roles.values()]:
        message = (
            f"A Potential holds the likelihood of {listed(opaque)}, so its data cannot be seen. "
            "This comparison is valid only if every model is a full density of the same values, "
            "on the same scale."
        )
        findings.append(Finding("data_not_checked", (), message))
    return Comparison(
        table=table,
        unit=unit,
        fits={
            name: {fit.method: fit for fit in (entry.likelihood, entry.posterior) if fit}
            for name, entry in entries.items()
        },
        transformed=list(jacobians),
        findings=([] if opaque else _verdict(table)) + findings + _named_findings(entries),
        model_texts={str(name): text_of(each) for name, each in models.items()},
        random_seed=seed,
    )


def _entry(given: Any, potentials: Potentials) -> _Entry:
    fits = [given] if isinstance(given, Fit) else list(getattr(given, "fits", {}).values())
    if not fits:
        own = {k: v for k, v in (potentials or {}).items() if k in getattr(given, "named_vars", {})}
        model = read(given, own)
        model.likelihood_rows()
        return _Entry(model, given, findings=list(getattr(given, "findings", ())))
    likelihood = next((fit for fit in fits if isinstance(fit, LikelihoodFit)), None)
    posterior = next((fit for fit in fits if isinstance(fit, PosteriorFit)), None)
    if (lead := likelihood or posterior) is None:
        raise ModelError(
            "A comparison needs each model's MLE or posterior, not just its bootstrap."
        )
    if lead.source.is_weighted:
        raise ModelError("A comparison needs a row for each individual, not weights.")
    return _Entry(lead.source.model, None, likelihood, posterior)


def _fit(entry: _Entry, methods: Sequence[str], sampling: Any, rng: np.random.Generator) -> None:
    options: dict[str, Any] = {"potentials": entry.model.roles, "random_seed": rng}
    for method in methods if entry.given is not None else ():
        try:
            if method == "mle":
                entry.likelihood = mle(entry.given, **options)
            elif entry.posterior is None:
                is_gibbs = method == "gibbs" or not all(
                    map(entry.model.shapes.get, entry.model.space.discrete)
                )
                entry.posterior = (gibbs if is_gibbs else nuts)(entry.given, **sampling, **options)
        except BayesworkError as error:
            entry.findings.append(Finding("no_answer", error.variables, str(error)))
    for fit in filter(None, (entry.likelihood, entry.posterior)):
        entry.findings += fit.findings


def _shared_units(
    entries: Mapping[str, _Entry], groups: ArrayLike | None
) -> tuple[Units | None, str, list[Finding]]:
    try:
        marginals = [
            entry.likelihood.source.model if entry.likelihood else marginal_of(entry.model)
            for entry in entries.values()
        ]
        return *units_of(marginals, groups=groups), []
    except ModelError as error:
        if groups is not None:
            raise
        message = (
            "The models share no independent units, so there is no TIC or cross-validation, and "
            "the differences in AIC have no standard errors. Any WAIC and LOO predict one more "
            f"row given the latent variables, which is another question than AIC's. ({error})"
        )
        return (
            None,
            "row, given the latent variables",
            [Finding("criteria_differ_in_unit", (), message)],
        )


def _score_likelihood(
    entry: _Entry, fit: LikelihoodFit, units: Units | None, folds: Any, rng: np.random.Generator
) -> None:
    entry.totals |= {"deviance": -2 * fit.loglik, "k": fit.k, "n": fit.n}
    entry.totals |= {name: getattr(fit, name) for name in PENALISED}
    if units is None:
        return
    fitted, count = validation.fitted_of(fit), len(units.stratum)
    terms = fitted.maximum.objective.pointwise(fitted.maximum.summit.point)
    deviances = -2 * validation.by_unit(fitted, units.of_row, terms)
    penalties = validation.takeuchi_penalties(fitted, units.of_row)
    folds = count if folds == "loo" else folds or (count if count <= MAX_LEFT_OUT else FOLDS)
    dealt = np.array_split(rng.permutation(count), min(folds, count))
    held_out = -2 * validation.cross_validated(fitted, units, dealt)
    entry.by_unit |= dict.fromkeys(PENALISED, deviances)
    entry.by_unit |= {"tic": deviances + 2 * penalties, "cv": held_out}
    entry.totals |= {name: entry.by_unit[name].sum() for name in ("tic", "cv")}
    entry.totals |= {"p_tic": penalties.sum(), "p_cv": (held_out - deviances).sum() / 2}
    if fitted.maximum.is_cliff or fitted.model.space.discrete:
        entry.findings.append(validation.IRREGULAR)
    elif undecided := int(np.isnan(held_out).sum()):
        message = (
            f"There is no cross-validated deviance: for {undecided} of {count} units, the other "
            "folds give no MLE that could predict them, as when a level has only one row."
        )
        entry.findings.append(Finding("not_available", (), message))


def _score_posterior(
    entry: _Entry, fit: PosteriorFit, units: Units | None, rng: np.random.Generator
) -> None:
    latent = list(entry.likelihood.integrated) if entry.likelihood else None
    try:
        scored = criteria.by_unit(fit, latent if units else [])
    except ModelError as error:
        entry.findings.append(Finding("not_available", error.variables, str(error)))
        return
    scores = criteria.score(scored, units.of_row if units else None, rng=rng)
    entry.findings += scores.findings
    for name, result in (("waic", scores.waic), ("loo", scores.loo)):
        entry.by_unit[name] = -2 * result.elpd_i.to_numpy()
        entry.totals |= {name: -2 * result.elpd, f"p_{name}": result.p}


def _move_to_scale(entry: _Entry, jacobian: Floats, units: Units | None) -> None:
    """The density of y is that of t(y) times the slope of t."""
    by_unit = jacobian if units is None else np.bincount(units.of_row, jacobian)
    entry.by_unit = {name: each - 2 * by_unit for name, each in entry.by_unit.items()}
    for name in entry.totals.keys() & {"deviance", *CRITERIA}:
        entry.totals[name] -= 2 * jacobian.sum()


def _table(entries: Mapping[str, _Entry]) -> pd.DataFrame:
    columns = ["deviance", "k", "n", *CRITERIA, "p_tic", "p_waic", "p_loo", "p_cv"]
    rows = [entry.totals for entry in entries.values()]
    table = pd.DataFrame(rows, pd.Index(entries, name="model"), columns, dtype=float)

    def error(values: Any) -> float:
        with np.errstate(invalid="ignore"):
            return float(np.sqrt(np.size(values)) * np.std(values, ddof=np.size(values) > 1))

    for name in CRITERIA:
        parts = {model: entry.by_unit.get(name, np.nan) for model, entry in entries.items()}
        ranked = table[name] if table[name].count() > 1 else np.nan * table[name]
        best = parts[table[name].fillna(np.inf).idxmin()]
        table[f"se_{name}"] = [error(each) for each in parts.values()]
        table[f"d_{name}"] = ranked - ranked.min()
        table[f"dse_{name}"] = 0 * ranked + [error(each - best) for each in parts.values()]
    for name in PENALISED:
        known = table[name].dropna()
        table[f"weight_{name}"] = pd.Series(
            softmax(-known / 2) if len(known) > 1 else np.nan, known.index, float
        )
    table["weight_stacking"] = _stacking(entries, stacked_by(table))
    return table


def _stacking(entries: Mapping[str, _Entry], criterion: str) -> pd.Series:
    """The weights whose mixture of the models' predictions does best on the units left out."""
    results = {
        name: ELPDData(
            elpd=elpd.sum(),
            se=0,
            p=0,
            n_samples=1,
            n_data_points=len(elpd),
            scale="log",
            warning=False,
            good_k=0.7,
            elpd_i=xr.DataArray(elpd, dims="row"),
        )
        for name, entry in entries.items()
        if np.isfinite(elpd := -entry.by_unit.get(criterion, np.array(np.nan)) / 2).all()
    }
    if len(results) < 2:
        return pd.Series(np.nan, list(entries))
    # The weights ignore what all models share, and a whole group's density would underflow.
    top = np.max([each.elpd_i for each in results.values()], axis=0)
    results = {name: replace(each, elpd_i=each.elpd_i - top) for name, each in results.items()}
    with warnings.catch_warnings(action="ignore"):  # about ArviZ's other columns
        return az.compare(results, round_to="none")["weight"].astype(float)


def _verdict(table: pd.DataFrame) -> list[Finding]:
    for name in ("loo", "cv", "aic"):
        if table[name].notna().sum() == table[list(CRITERIA)].notna().sum().max() > 1:
            break
    else:
        return []
    ranked, title = table.dropna(subset=name).sort_values(name), name.upper()
    best, (second, gap, error) = (
        ranked.index[0],
        next(ranked[[f"d_{name}", f"dse_{name}"]][1:].itertuples()),
    )
    margin = f"{gap:.1f}" + ("" if np.isnan(error) else f" ± {error:.1f}")
    advice = (
        "That is a clear lead."
        if gap > np.fmax(4, 2 * error)
        else "The data cannot tell them apart: take the simpler, or average with predict()."
    )
    message = f"By {title}, {best} predicts best, and {second} is {margin} behind. {advice}"
    findings = [Finding("best_model", (), message)]
    counts = table[list(CRITERIA)].count()
    if len(partial := counts.index[(counts > 0) & (counts < len(table))]):
        lacking = table.index[table[partial].isna().any(axis=1)]
        message = (
            f"{listed(partial.str.upper())} cannot rank or weight {listed(lacking)}, which has no "
            "value for that. Read the criteria that every model has."
        )
        findings.append(Finding("models_left_out", (), message))
    winners = table[counts.index[counts == counts.max()]].idxmin()
    if len(others := winners[winners != best]):
        choices = "; ".join(
            f"by {listed(map(criterion_title, own.index))}, {model} is best"
            for model, own in others.groupby(others, sort=False)
        )
        message = f"But {choices}. " + (
            "BIC seeks the true model and not the best predictions, so it charges more for size."
            if list(others.index) == ["bic"]
            else "The criteria differ in how far they trust the model, its priors and a large n."
        )
        findings.append(Finding("criteria_disagree", (), message))
    return findings


def _named_findings(entries: Mapping[str, _Entry]) -> list[Finding]:
    """One finding for all the models that share it."""
    owners: dict[Finding, list[str]] = {}
    for name, entry in entries.items():
        for finding in dict.fromkeys(entry.findings):
            owners.setdefault(finding, []).append(name)
    return [
        f if len(names) == len(entries) else replace(f, message=f"In {listed(names)}: {f.message}")
        for f, names in owners.items()
    ]
