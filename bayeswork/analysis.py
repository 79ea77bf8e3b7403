"""Every method on one model, with the checks and the findings that compare them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from bayeswork.analysis_result import METHODS, Analysis
from bayeswork.assess import criteria
from bayeswork.assess.check_result import PredictiveCheck
from bayeswork.assess.checking import check_fit
from bayeswork.assess.curve import fitted_curve
from bayeswork.assess.disagreement import disagreements
from bayeswork.assess.interpretation import effect_curves, signs
from bayeswork.assess.pointwise import log_likelihood_group
from bayeswork.assess.provenance import as_integer, library_versions, text_of
from bayeswork.errors import BayesworkError, Finding, listed
from bayeswork.graph.compiled import CompiledModel, as_pymc, read
from bayeswork.methods.bootstrap import bootstrap
from bayeswork.methods.gibbs import NOTHING_CONJUGATE, Conditionals, gibbs, has_conjugate
from bayeswork.methods.mle import mle
from bayeswork.methods.nuts import nuts
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames, require_count
from bayeswork.methods.resampling import Scheme
from bayeswork.methods.units import labels_by_row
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
    strata: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    block: int | None = None,
    executor: Executor | None = None,
    quadrature_nodes: int | None = None,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Analysis:
    """Fit a model by each of `methods`, check it, and say where the answers differ.

    `methods` are among "mle", "bootstrap", "nuts" and "gibbs". The default is all four, but Gibbs
    is left out if it would only repeat NUTS. `conditionals` are your own Gibbs steps, as in
    `bw.gibbs`. Each sampler runs `chains` chains of `draws` draws.

    `bootstrap_draws` and `bootstrap_kind` are the `draws` and `kind` of `bw.bootstrap`, and
    `strata`, `groups`, `block` and `executor` are its own. Pass `groups` for clustered rows and
    `block` for a series. They change the bootstrap alone: the other methods, AIC and LOO take the
    rows to be as the model says, and a finding reports how much difference that makes.

    `quadrature_nodes`, `var_names`, `initvals` and `potentials` are those of `bw.mle`. Each method
    has its own stream from `random_seed`, so its answer does not depend on which others run.

    A method that cannot answer leaves its reason in `skipped`, and the others go on. If none can,
    the first one's error is raised.

    >>> from bayeswork.models import linear
    >>> analysis = bw.analyze(linear.build(), methods=["mle", "bootstrap"], random_seed=0)
    >>> list(analysis.fits), list(analysis.criteria.index)
    (['mle', 'bootstrap'], ['aic', 'aicc', 'bic'])
    """
    # A fault that every method shares, or that would only show minutes later, stops here.
    chosen, scheme = _chosen(methods), Scheme(bootstrap_kind, strata, groups, block)
    if scheme.given and "bootstrap" not in chosen:
        raise ValueError(f"{scheme.given[0]} applies to the bootstrap, so add that to methods.")
    require_count("bootstrap_draws", bootstrap_draws, 2)
    reading = read(model, potentials)
    reading.quantities(var_names)
    design = _coded(scheme, reading)

    seed = as_integer(random_seed)
    streams = streams_of(seed)
    common: dict[str, Any] = {
        "var_names": var_names,
        "initvals": initvals,
        "potentials": potentials,
    }
    fitting: dict[str, Any] = {**common, "quadrature_nodes": quadrature_nodes}
    sampling: dict[str, Any] = {
        **common,
        "draws": draws,
        "chains": chains,
        "progressbar": progressbar,
    }
    resampling: dict[str, Any] = {**fitting, "executor": executor, "progressbar": progressbar}
    runs: dict[str, Callable[..., Fit]] = {
        "mle": partial(mle, **fitting),
        "bootstrap": partial(
            bootstrap, kind=bootstrap_kind, draws=bootstrap_draws, **design, **resampling
        ),
        "nuts": partial(nuts, **sampling),
        "gibbs": partial(gibbs, conditionals=conditionals, **sampling),
    }

    fits, errors = {}, {}
    for method in chosen:
        try:
            may_repeat = method == "gibbs" and "nuts" in chosen and not conditionals
            if not may_repeat or has_conjugate(model, initvals, potentials):
                fits[method] = runs[method](model, random_seed=streams[method])
        except BayesworkError as error:
            errors[method] = error
    if not fits:
        raise errors[chosen[0]]

    assessed = _assess(fits, errors, scheme, streams)
    findings = [
        *getattr(as_pymc(model), "findings", ()),  # a formula says how it read the data
        *_unanswered(errors),
        *(finding for fit in fits.values() for finding in fit.findings),
        *assessed.findings,
    ]
    if "gibbs" in chosen and "gibbs" not in fits | errors:
        findings.append(NOTHING_CONJUGATE)

    analysis: Analysis = Analysis(
        fits=fits,
        skipped={method: str(error) for method, error in errors.items()},
        check=assessed.check,
        criteria=assessed.criteria,
        findings=list(dict.fromkeys(findings)),
        curve=fitted_curve(fits) if assessed.check else None,
        tree=assessed.tree,
        random_seed=seed,
        explain=cache(lambda: (signs(fits, analysis.summary()), effect_curves(fits))),
        options={
            "initvals": {name: np.asarray(value) for name, value in (initvals or {}).items()},
            "potentials": dict(potentials or {}),
            "quadrature_nodes": quadrature_nodes,
            **design,
        },
        versions=library_versions(),
        model_text=text_of(model),
    )
    return analysis


class _Assessed(NamedTuple):
    check: PredictiveCheck | None
    criteria: pd.DataFrame
    findings: list[Finding]
    tree: xr.DataTree


def _assess(
    fits: dict[str, Fit],
    errors: Mapping[str, BayesworkError],
    scheme: Scheme,
    streams: Mapping[str, np.random.SeedSequence],
) -> _Assessed:
    """Check and score the posterior, or else the first fit, and compare the fits."""
    findings = []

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
    scored = posterior and attempt("WAIC or LOO", lambda: criteria.with_units(posterior))
    scores = (
        criteria.waic_and_loo(scored, rng=np.random.default_rng(streams["loo"])) if scored else None
    )
    findings += disagreements(fits, errors, scheme, scores, bool(checked and checked.findings))
    findings += checked.findings if checked else []
    findings += scores.findings if scores else []
    if scored and "mle" in fits and scored.unit != fits["mle"].unit:
        message = (
            "AIC and LOO answer different questions here. AIC integrates the latent variables "
            "out, and LOO and WAIC predict a new row given them. Compare only like with like."
        )
        findings.append(Finding("criteria_differ_in_unit", (), message))
    return _Assessed(
        checked,
        criteria.criteria_table(fits.get("mle"), scores, scored or lead),
        findings,
        _joint_tree(lead, fits, checked, log_likelihood_group(scored) if scored else None),
    )


def _coded(scheme: Scheme, reading: CompiledModel) -> dict[str, Any]:
    """The options that were given, with numbers for labels: names of patients are never saved."""
    given = {name: getattr(scheme, name) for name in scheme.given}
    return {
        name: value if name == "block" else labels_by_row(reading, name, value)
        for name, value in given.items()
    }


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
