"""Predictive checks: do data simulated from the fit look like the data that were observed?"""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayeswork.assess.check_result import PredictiveCheck, PredictiveChecks
from bayeswork.assess.replicator import Discrepancies, Replicator
from bayeswork.assess.simulation import for_groups, group_effects
from bayeswork.errors import Finding, ModelError
from bayeswork.graph.compiled import CompiledModel, as_pymc, read
from bayeswork.graph.marginal import marginal_of
from bayeswork.graph.prior import prior_draws
from bayeswork.methods.options import Potentials, Seed, require_count
from bayeswork.methods.posterior import as_fit
from bayeswork.numerics.batching import Indices
from bayeswork.numerics.draws import count_of, evenly
from bayeswork.results import Fit, PosteriorFit

#: Where the parameters come from, for each method that has no posterior.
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
    in. A tree from `pm.sample` is accepted with its `model` and any `potentials`. Given a model
    alone, they come from its prior. Each of these gives a `PredictiveCheck`. An analysis gives
    `PredictiveChecks`, with all of them side by side.

    - `discrepancies`: statistics of your own, as {name: f(y)} or {name: f(y, parameters)}.
    - `groups`: "same" simulates a hierarchy's own groups again, and is a posterior's default. "new"
      draws new effects, so tests their distribution too.
    - `draws`: how many data sets. By default one for each draw, or 4,000 for an MLE and 2,000 for a
      prior, but as few as 1,000 for large data.

    The fit has already seen the data, so a statistic that it matches by construction, such as the
    mean, always passes. Passing does not show that the model is right.

    >>> from bayeswork.models import linear
    >>> checked = bw.check(bw.mle(linear.build()), random_seed=0)
    >>> checked.summary().loc[("dist", "maximum"), ["observed", "p_greater"]].round(1).tolist()
    [120.0, 0.0]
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
    if not all(isinstance(each, Fit) for each in fit.fits.values()):
        raise TypeError("Check one model at a time, as in bw.check(comparison.fits[name]['nuts']).")
    return _check_each(fit.fits, groups, options)


def _check_each(
    fits: dict[str, Fit], groups: str | None, options: dict[str, Any]
) -> PredictiveChecks:
    """A check of each kind that an analysis allows. Of two posteriors, the first serves."""
    by_kind = {KINDS.get(method, "posterior"): each for method, each in reversed(fits.items())}
    reading = next(iter(by_kind.values())).source.model
    runs = {k: partial(check_fit, each, groups=groups or "same") for k, each in by_kind.items()}
    if groups is None and group_effects(reading):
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
        groups=groups if group_effects(source.model) else None,
        fit=fit if isinstance(fit, PosteriorFit) else None,
        **Replicator(model, values, _groups_of(source.model), discrepancies, rng).run(chains),
    )


@np.errstate(all="ignore")  # a vague prior draws values that overflow
def _check_prior(
    model: CompiledModel,
    *,
    rng: np.random.Generator,
    discrepancies: Discrepancies,
    draws: int | None,
) -> PredictiveCheck:
    model.likelihood_rows()  # refuses a model with no likelihood, or with an unknown one
    values = prior_draws(model, draws or _default_draws(model, 2000), rng)
    results = Replicator(model, values, None, discrepancies, rng, of_residuals=False).run(1)
    results["tree"]["prior_predictive"] = results["tree"]["posterior_predictive"].to_dataset()
    return PredictiveCheck(kind="prior", groups=None, fit=None, **results)


def _default_draws(model: CompiledModel, wanted: int) -> int:
    """Large data get fewer replicates, but never under 1,000 for that reason."""
    size = sum(y.size for y in model.responses.values()) or 1
    return min(wanted, max(2**25 // size, 1000))


def _groups_of(model: CompiledModel) -> dict[str, Indices] | None:
    """The group of each observed number, if the effects make a few groups of several rows."""
    with suppress(ModelError):
        if group_effects(model) and 2 < (rows := marginal_of(model).rows).count < rows.n:
            return model.without([]).rows.split(rows.unit_of_row)
    return None
