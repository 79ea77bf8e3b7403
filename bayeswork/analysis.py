"""Every method on one model, with the checks and the findings that compare them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayeswork.analysis_result import METHODS, Analysis
from bayeswork.assess import criteria
from bayeswork.assess.checking import check_fit
from bayeswork.assess.curve import fitted_curve
from bayeswork.assess.disagreement import disagreements
from bayeswork.assess.effects import effects, signs
from bayeswork.assess.pointwise import log_likelihood_group
from bayeswork.assess.predictive import PredictiveCheck
from bayeswork.assess.provenance import as_integer, library_versions, text_of
from bayeswork.errors import BayesworkError, Finding, listed
from bayeswork.graph.compiled import as_pymc, read
from bayeswork.methods.bootstrap import bootstrap
from bayeswork.methods.gibbs import NOTHING_CONJUGATE, Conditionals, gibbs, has_conjugate
from bayeswork.methods.mle import mle
from bayeswork.methods.nuts import nuts
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames
from bayeswork.numerics.executors import Executor
from bayeswork.present import tables
from bayeswork.results import Fit, PosteriorFit


def analyze(
    model: pm.Model,
    conditionals: Conditionals = None,
    methods: Sequence[str] | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    bootstrap_draws: int = 2000,
    bootstrap_kind: str | None = None,
    executor: Executor | None = None,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Analysis:
    """Fit a model by each of `methods`, check it, and say where the answers differ.

    The default is all four, but Gibbs is left out if it would only repeat NUTS.
    A method that cannot answer leaves its reason and the others go on; if none can, the first
    one's error is raised.
    """
    chosen = _chosen(methods)
    read(model, potentials).quantities(var_names)  # a fault that every method shares stops here
    seed = as_integer(random_seed)
    streams = streams_of(seed)
    common: dict[str, Any] = {
        "var_names": var_names,
        "initvals": initvals,
        "potentials": potentials,
    }
    sampling = {"draws": draws, "chains": chains, "progressbar": progressbar}
    resampling = {
        "draws": bootstrap_draws,
        "kind": bootstrap_kind,
        "executor": executor,
        "progressbar": progressbar,
    }
    runs: dict[str, tuple[Callable[..., Fit], dict[str, Any]]] = {
        "mle": (mle, {}),
        "bootstrap": (bootstrap, resampling),
        "nuts": (nuts, sampling),
        "gibbs": (gibbs, {"conditionals": conditionals, **sampling}),
    }

    fits, errors = {}, {}
    for method in chosen:
        function, options = runs[method]
        try:
            may_repeat = method == "gibbs" and "nuts" in chosen and not conditionals
            if may_repeat and not has_conjugate(model, initvals, potentials):
                continue
            fits[method] = function(model, **options, **common, random_seed=streams[method])
        except BayesworkError as error:
            errors[method] = error
    if not fits:
        raise errors[chosen[0]]

    findings = list(getattr(as_pymc(model), "findings", ()))  # a formula says how it read the data
    findings += _unanswered(errors) + [each for fit in fits.values() for each in fit.findings]

    def attempt[Result](what: str, compute: Callable[[], Result]) -> Result | None:
        try:
            return compute()
        except BayesworkError as error:
            findings.append(Finding("not_available", error.variables, f"No {what}. {error}"))
            return None

    posterior = next((fit for fit in fits.values() if isinstance(fit, PosteriorFit)), None)
    lead = posterior or next(iter(fits.values()))
    checked = attempt(
        "predictive check", lambda: check_fit(lead, rng=np.random.default_rng(streams["check"]))
    )
    scored = posterior and attempt("WAIC or LOO", lambda: criteria.by_unit(posterior))
    scores = criteria.score(scored, rng=np.random.default_rng(streams["loo"])) if scored else None
    findings += disagreements(fits, errors, scores, bool(checked and checked.findings))
    findings += checked.findings if checked else []
    findings += scores.findings if scores else []
    if scored and "mle" in fits and scored.unit != fits["mle"].unit:
        message = (
            "AIC and LOO answer different questions here. AIC integrates the latent variables "
            "out, and LOO and WAIC predict a new row given them. Compare only like with like."
        )
        findings.append(Finding("criteria_differ_in_unit", (), message))
    if "gibbs" in chosen and "gibbs" not in fits | errors:
        findings.append(NOTHING_CONJUGATE)

    analysis: Analysis = Analysis(
        fits=fits,
        skipped={method: str(error) for method, error in errors.items()},
        check=checked,
        criteria=criteria.criteria_table(fits.get("mle"), scores, scored or lead),
        findings=list(dict.fromkeys(findings)),
        curve=fitted_curve(fits) if checked else None,
        tree=_joint_tree(lead, fits, checked, log_likelihood_group(scored) if scored else None),
        random_seed=seed,
        explain=cache(lambda: (signs(fits, analysis.summary()), effects(fits))),
        options={
            "initvals": {name: np.asarray(value) for name, value in (initvals or {}).items()},
            "potentials": dict(potentials or {}),
        },
        versions=library_versions(),
        model_text=text_of(model),
    )
    return analysis


def streams_of(seed: int) -> dict[str, np.random.SeedSequence]:
    """Each method has its own stream, so leaving one out does not change the others."""
    names = [*METHODS, "check", "loo"]
    return dict(zip(names, np.random.SeedSequence(seed).spawn(len(names)), strict=True))


def _chosen(methods: Sequence[str] | None) -> list[str]:
    if methods is None:
        return list(METHODS)
    methods = [methods] if isinstance(methods, str) else methods
    if not methods or not set(methods) <= set(METHODS):
        raise ValueError(f"methods must be among {listed(METHODS)}; got {list(methods)}.")
    return [method for method in METHODS if method in methods]


def _unanswered(errors: dict[str, BayesworkError]) -> list[Finding]:
    """One finding for each reason; the MLE and the bootstrap usually share theirs."""
    findings = []
    for reason, error in {str(error): error for error in errors.values()}.items():
        titles = [tables.TITLES[method] for method, each in errors.items() if str(each) == reason]
        findings.append(Finding("no_answer", error.variables, f"{listed(titles)}: {reason}"))
    return findings


def _joint_tree(
    lead: Fit, fits: dict[str, Fit], checked: PredictiveCheck | None, loglik: xr.Dataset | None
) -> xr.DataTree:
    groups = {name: node.to_dataset() for name, node in lead.tree.children.items()}
    groups |= {m: fit.tree["posterior"].to_dataset() for m, fit in fits.items() if fit is not lead}
    if checked:
        groups["posterior_predictive"] = checked.tree["posterior_predictive"].to_dataset()
    if loglik:
        groups["log_likelihood"] = loglik
    return xr.DataTree.from_dict(groups)
