"""Every method on one model, with the checks and the findings that compare them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayeswork import archive, saving
from bayeswork.assess import criteria
from bayeswork.assess.checking import check_fit
from bayeswork.assess.curve import fitted_curve
from bayeswork.assess.disagreement import disagreements
from bayeswork.assess.effects import effects, signs
from bayeswork.assess.pointwise import log_likelihood_group
from bayeswork.assess.predictive import PredictiveCheck
from bayeswork.assess.provenance import as_integer, library_versions, text_of
from bayeswork.assess.race import Race, race
from bayeswork.errors import BayesworkError, Finding, ModelError, listed
from bayeswork.graph.compiled import as_pymc, read
from bayeswork.methods.bootstrap import bootstrap
from bayeswork.methods.gibbs import NOTHING_CONJUGATE, Conditionals, gibbs, has_conjugate
from bayeswork.methods.mle import mle
from bayeswork.methods.nuts import nuts
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames
from bayeswork.numerics.executors import Executor
from bayeswork.prediction import Prediction
from bayeswork.present import tables
from bayeswork.present.content import CheckContent, Curve, Effect, RaceContent, ReportContent
from bayeswork.present.display import Displayed, Page
from bayeswork.results import Fit, PosteriorFit

METHODS = ("mle", "bootstrap", "nuts", "gibbs")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Analysis(Displayed):
    """The methods' answers side by side."""

    fits: dict[str, Fit]
    #: The reason of each method that could not answer.
    skipped: dict[str, str]
    #: The predictive check of the posterior, or of the first fit where there is none.
    check: PredictiveCheck | None
    #: AIC, AICc, BIC, WAIC and LOO on the deviance scale, where lower is better.
    criteria: pd.DataFrame
    #: Where the methods disagree or cannot be trusted, and why.
    findings: list[Finding]
    #: The fitted mean with each method's band, if it depends on one named covariate.
    curve: Curve | None
    #: One tree for ArviZ: the posterior with its companions, and a group for each other method.
    tree: xr.DataTree
    #: Passing this as `random_seed` repeats the analysis.
    random_seed: int
    #: The model as PyMC prints it.
    model_text: str
    #: The `initvals` and `potentials` that it was made with, and each library's version.
    options: dict[str, Any]
    versions: dict[str, str]
    #: For a formula, its coefficients' signs in words and each predictor's curve. Slow, so lazy.
    explain: Callable[[], tuple[str, list[Effect]]]
    #: The heading of its report.
    title: str = "bayeswork analysis"

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each parameter and method, with the columns of `fit.summary()`.

        A method that could not answer has NaN, and its `reason`. Latent variables, which have no
        MLE, are in the samplers' own summaries.
        """
        parts = {method: fit.summary(prob) for method, fit in self.fits.items()}
        parameters = tables.shared_labels(parts.values())
        parts |= {m: pd.DataFrame({"reason": why}, parameters) for m, why in self.skipped.items()}
        table = pd.concat(parts, names=["method"]).swaplevel()
        methods = [method for method in METHODS if method in parts]
        return table.reindex(
            pd.MultiIndex.from_product([parameters, methods], names=table.index.names)
        )

    @property
    def trees(self) -> dict[str, xr.DataTree]:
        """The methods' draws, thinned to one shape: ArviZ draws unequal trees as blank plots.

        Draws are NaN wherever a method has no interval, so that none is drawn.
        """
        posteriors = {
            method: fit.tree["posterior"]
            .to_dataset()
            .where(fit.interval().notnull().all("ci_bound"))
            for method, fit in self.fits.items()
        }
        shared = [
            name
            for name in next(iter(posteriors.values()))
            if all(name in p for p in posteriors.values())
        ]
        posteriors = {method: posterior[shared] for method, posterior in posteriors.items()}
        posteriors = {method: _without_gaps(each) for method, each in posteriors.items()}
        count = min(each.sizes["chain"] * each.sizes["draw"] for each in posteriors.values())
        return {
            method: xr.DataTree.from_dict({"posterior": _thinned(posterior, count)})
            for method, posterior in posteriors.items()
        }

    @cached_property
    def race(self) -> Race | None:
        """Gibbs against NUTS, if both ran."""
        first, second = (self.fits.get(method) for method in ("nuts", "gibbs"))
        if isinstance(first, PosteriorFit) and isinstance(second, PosteriorFit):
            return race(first, second)
        return None

    def predict(self, data: Any = None, **options: Any) -> Prediction:
        """Every method's prediction at `data`, to lay over one another. See `Fit.predict`."""
        first, *others = (fit.predict(data, **options) for fit in self.fits.values())
        return first.beside(*others)

    def plot(
        self, kind: str = "dist", var_names: Sequence[str] | None = None, **options: Any
    ) -> Any:
        """Overlay the methods: "dist" for densities, "forest" for intervals, "curve" for bands.

        The first two return ArviZ's `PlotCollection`, and the last a matplotlib figure.
        """
        from bayeswork.present import plots  # matplotlib is slow to import

        if kind not in ("dist", "forest", "curve"):
            raise ValueError(f"kind must be 'dist', 'forest' or 'curve'; got {kind!r}.")
        if kind != "curve":
            return plots.overlay(self.trees, kind=kind, var_names=var_names, **options)
        if self.curve is None:
            raise ModelError(
                "There is no curve to draw. It needs one covariate in a pm.Data vector, and the "
                "response's mean in a pm.Deterministic."
            )
        return plots.curve(self.curve, **options)

    def report(self, path: str | PathLike[str], *, title: str | None = None) -> Path:
        """Write one self-contained HTML page, and return its path."""
        from bayeswork.present import report

        lead, curves = self.explain()
        content = ReportContent(
            title=title or self.title,
            lead=lead,
            findings=self.findings,
            summary=self.summary(),
            headlines={method: fit.headline() for method, fit in self.fits.items()},
            skipped=self.skipped,
            trees=self.trees,
            curve=self.curve,
            effects=curves,
            check=None
            if self.check is None
            else CheckContent(
                headline=self.check.headline(),
                summary=self.check.summary(),
                replicated=self.check.replicated,
                tree=self.check.tree,
                responses=self.check.responses,
            ),
            criteria=self.criteria,
            race=None
            if self.race is None
            else RaceContent(
                verdict=self.race.verdict, table=self.race.formatted(), plot=self.race.plot
            ),
            steps={m: fit.steps for m, fit in self.fits.items() if isinstance(fit, PosteriorFit)},
            model=self.model_text,
            provenance={"seed": str(self.random_seed)} | self.versions,
        )
        Path(path).write_text(report.render(content), encoding="utf-8")
        return Path(path)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write one netCDF file, which `bw.load` and ArviZ both open. It holds no code."""
        return archive.write(path, self.tree, self, saving.fields_of)

    def _page(self) -> Page:
        parts = [("Estimate ± SE, and 95% interval", tables.side_by_side(self.summary()))]
        if not self.criteria.empty:
            title = "Information criteria, on the deviance scale (lower is better)"
            parts.append((title, tables.formatted_criteria(self.criteria)))
        if self.check:
            parts.append((self.check.headline(), tables.formatted_check(self.check.summary())))
        return Page(parts, self.findings)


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


def _without_gaps(posterior: xr.Dataset) -> xr.Dataset:
    """Drop the replicates that lack a quantity which others have: ArviZ would draw it blank."""
    gaps = posterior.isnull() & posterior.notnull().any(["chain", "draw"])
    by_draw = [gap.any([dim for dim in gap.dims if dim != "draw"]) for gap in gaps.values()]
    return posterior.isel(draw=~np.any(by_draw, axis=0))


def _thinned(posterior: xr.Dataset, count: int) -> xr.Dataset:
    """`count` evenly spaced draws, as one chain."""
    length = posterior.sizes["draw"]
    chosen = np.arange(count) * (posterior.sizes["chain"] * length) // count
    chain, draw = (xr.DataArray(each, dims="draw") for each in np.divmod(chosen, length))
    thinned = posterior.drop_vars(["chain", "draw"]).isel(chain=chain, draw=draw)
    return thinned.assign_coords(draw=np.arange(count)).expand_dims(chain=[0])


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
