"""Fits models and scores them by every criterion, on one scale and one unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayeswork.assess import criteria, validation
from bayeswork.assess.comparison_result import Comparison
from bayeswork.assess.comparison_table import Tally, comparison_table
from bayeswork.assess.comparison_verdict import verdict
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
from bayeswork.numerics.information import PENALISED
from bayeswork.numerics.units import Units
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
    tally: Tally = field(default_factory=Tally)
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

    Each value of `models` is a model, or a finished analysis or fit, which is not fitted again.
    All must be of the same observations.

    - `methods`: how to fit a model. "mle" gives AIC, AICc, BIC, TIC and cross-validation, and
      "nuts" or "gibbs" gives WAIC and LOO, from `chains` chains of `draws` draws.
    - `transformed`: the models that are of a function of the response, as in
      `{"logged": np.log}`. Their Jacobian is applied.
    - `groups`: a label for each row, to leave out whole clusters. The default unit is the coarsest
      of the models' own. Leaving out single rows of a cluster flatters the larger model.
    - `folds`: "loo" or a number of folds, for the MLE's cross-validation. The default is "loo" up
      to 1,000 units, and 10 beyond.
    - `potentials`: as in `bw.mle`, for whichever models have them.

    A lead within two of its standard errors is no lead. The winner's own intervals ignore that it
    was chosen; `bw.bootstrap` can repeat the choice.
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
    declared = {name for entry in entries.values() for name in entry.model.roles}
    if unknown := [name for name in potentials or {} if name not in declared]:
        raise ModelError(f"potentials names {listed(unknown)}, which no model has.", unknown)
    jacobians = log_jacobians({name: e.model for name, e in entries.items()}, transformed or {})
    rng = np.random.default_rng(seed := as_integer(random_seed))
    sampling = {"draws": draws, "chains": chains, "progressbar": progressbar}
    for entry, own in zip(entries.values(), rng.spawn(len(entries)), strict=True):
        _fit(entry, methods, sampling, own)
    if not any(entry.likelihood or entry.posterior for entry in entries.values()):
        raise EstimationError(" ".join(f.message for f in _named_findings(entries)))

    units, unit, findings = _shared_units(entries, groups)
    for name, entry in entries.items():
        if entry.likelihood:
            _score_likelihood(entry, entry.likelihood, units, folds)
        if entry.posterior:
            _score_posterior(entry, entry.posterior, units, rng)
        if (by_row := jacobians.get(name)) is not None:
            entry.tally.add_log_jacobian(np.bincount(units.of_row, by_row) if units else by_row)
    table = comparison_table({name: entry.tally for name, entry in entries.items()})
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
        findings=([] if opaque else verdict(table)) + findings + _named_findings(entries),
        model_texts={str(name): text_of(each) for name, each in models.items()},
        random_seed=seed,
    )


def _entry(given: Any, potentials: Potentials) -> _Entry:
    fits = [given] if isinstance(given, Fit) else list(getattr(given, "fits", {}).values())
    if not fits:
        own = {k: v for k, v in (potentials or {}).items() if k in getattr(given, "named_vars", {})}
        model = read(given, own)
        model.likelihood_rows()  # refuses a model with no likelihood, or with an unknown one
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
    # NUTS sums out a label for each row, but cannot move a changepoint.
    has_discrete_scalar = any(entry.model.shapes[name] == () for name in entry.model.space.discrete)
    for method in methods if entry.given is not None else ():
        try:
            if method == "mle":
                entry.likelihood = mle(entry.given, **options)
            elif entry.posterior is None:
                sampler = gibbs if method == "gibbs" or has_discrete_scalar else nuts
                entry.posterior = sampler(entry.given, **sampling, **options)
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


def _score_likelihood(entry: _Entry, fit: LikelihoodFit, units: Units | None, folds: Any) -> None:
    entry.tally.totals |= {"deviance": -2 * fit.loglik, "k": fit.k, "n": fit.n}
    entry.tally.totals |= {name: getattr(fit, name) for name in PENALISED}
    if units is None:
        return
    fitted, count = validation.fitted_of(fit), len(units.stratum)
    terms = fitted.maximum.objective.pointwise(fitted.maximum.summit.point)
    deviances = -2 * validation.summed_by_unit(fitted, units.of_row, terms)
    penalties = validation.takeuchi_penalties(fitted, units.of_row)
    folds = count if folds == "loo" else folds or (count if count <= MAX_LEFT_OUT else FOLDS)
    shuffled = np.random.default_rng(0).permutation(count)  # the same folds for every model
    dealt = np.array_split(shuffled, min(folds, count))
    held_out = -2 * validation.cross_validated(fitted, units, dealt)
    entry.tally.by_unit |= dict.fromkeys(PENALISED, deviances)
    entry.tally.by_unit |= {"tic": deviances + 2 * penalties, "cv": held_out}
    entry.tally.totals |= {name: entry.tally.by_unit[name].sum() for name in ("tic", "cv")}
    entry.tally.totals |= {"p_tic": penalties.sum(), "p_cv": (held_out - deviances).sum() / 2}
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
        scored = criteria.with_units(fit, latent if units else [])
    except ModelError as error:
        entry.findings.append(Finding("not_available", error.variables, str(error)))
        return
    scores = criteria.waic_and_loo(scored, units.of_row if units else None, rng=rng)
    entry.findings += scores.findings
    for name, result in (("waic", scores.waic), ("loo", scores.loo)):
        entry.tally.by_unit[name] = -2 * result.elpd_i.to_numpy()
        entry.tally.totals |= {name: -2 * result.elpd, f"p_{name}": result.p}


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
