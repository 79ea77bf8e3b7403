"""WAIC and PSIS-LOO: how well the posterior is expected to predict a new unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDData, ELPDDataLOO

from bayeswork.assess import pointwise
from bayeswork.assess.exact_loo import left_out_densities
from bayeswork.assess.places import place_of
from bayeswork.assess.smoothing import smoothed_loo
from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.marginal import marginal_of
from bayeswork.methods.options import Potentials, Seed
from bayeswork.methods.posterior import as_fit
from bayeswork.numerics.batching import Floats, Indices, in_threads
from bayeswork.numerics.draws import count_of
from bayeswork.results import Fit, LikelihoodFit, PosteriorFit

# WAIC is unreliable once a row's log-likelihood varies more (Vehtari, Gelman and Gabry, 2017).
MAX_WAIC_VARIANCE = 0.4
MIN_DRAWS, MAX_REFITS = 100, 50
# Roughly the standard error of a Pareto k.
K_ERROR = 0.15


def waic(
    fit: Fit | xr.DataTree,
    *,
    model: pm.Model | None = None,
    latent: Sequence[str] | None = None,
    potentials: Potentials = None,
) -> ELPDData:
    """The widely applicable information criterion, as ArviZ's `ELPDData`.

    `elpd` is on the log scale, where higher is better, and `-2 * elpd` is on the scale of AIC. `p`
    is the effective number of parameters, and `elpd_i` each unit's part. If `warning` is set, some
    unit is too influential for WAIC: use `bw.loo`, whose options these are.
    """
    return waic_and_loo(with_units(as_fit(fit, model, potentials), latent), smooth=False).waic


def loo(
    fit: Fit | xr.DataTree,
    *,
    model: pm.Model | None = None,
    latent: Sequence[str] | None = None,
    potentials: Potentials = None,
    refit: bool = True,
    random_seed: Seed = 0,
) -> ELPDData:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling, as ArviZ's `ELPDData`.

    `fit` is a posterior fit, or a tree from `pm.sample` with its `model` and any `potentials`.
    `elpd` is on the log scale, where higher is better, and `-2 * elpd` is on the scale of AIC.

    As for AIC, group effects are integrated out, so the unit predicted is a new group. `latent`
    overrides which variables those are: `latent=[]` predicts one more row of a known group.

    A unit whose Pareto k is bad is really left out, and the posterior sampled again from
    `random_seed`, for up to 50 units; its `pareto_k` is then NaN. `warning` is set if any bad one
    remains. With `refit=False` the result is that of `az.loo`.
    """
    posterior = with_units(as_fit(fit, model, potentials), latent)
    return waic_and_loo(posterior, rng=np.random.default_rng(random_seed) if refit else None).loo


def with_units(fit: Fit, latent: Sequence[str] | None = None) -> Fit:
    """The posterior, with its latent variables integrated out if that leaves units to leave out."""
    if not isinstance(fit, PosteriorFit):
        raise TypeError(f"WAIC and LOO need a posterior, not the {fit.method} fit. Use its AIC.")
    if count_of(fit.source.draws) < MIN_DRAWS:
        raise ModelError(f"WAIC and LOO need at least {MIN_DRAWS} posterior draws.")
    model = fit.source.model
    rows = model.likelihood_rows()
    if rows.indivisible and (rows.n > rows.count or rows.count == 1):
        raise ModelError(
            f"WAIC and LOO leave out one row at a time, but the likelihood of "
            f"{listed(rows.indivisible)} is one joint term.",
            rows.indivisible,
        )
    try:
        marginal = marginal_of(model, latent)
    except ModelError:
        if latent is not None:
            raise
        return fit
    return fit if marginal.rows.indivisible else pointwise.with_model(fit, marginal)


@dataclass(frozen=True)
class WaicAndLoo:
    """Both criteria, and what became of the units that importance sampling could not handle."""

    waic: ELPDData
    loo: ELPDData
    findings: list[Finding]


def waic_and_loo(
    fit: Fit,
    of_row: Indices | None = None,
    *,
    smooth: bool = True,
    rng: np.random.Generator | None = None,
) -> WaicAndLoo:
    """One pass over a fit that `with_units` returned. Without `rng`, nothing is refitted.

    `of_row` gathers the data rows into coarser units than the model's own.
    """
    model, draws = fit.source.model, fit.source.draws
    of_row = model.rows.unit_of_row if of_row is None else of_row
    size, efficiency = count_of(draws), _efficiency(fit)
    parts = in_threads(
        lambda block: _terms(block(), efficiency, smooth), pointwise.blocks(model, draws, of_row)
    )
    fitted, variance, left_out, pareto_k = np.hstack(list(parts))

    good_k = min(1 - 1 / np.log10(size), 0.7)  # Vehtari and others (2024)
    bad = np.flatnonzero(pareto_k > good_k)
    # k is itself an estimate. For a unit of much leverage, one just below the line is no comfort.
    doubtful = np.flatnonzero(
        pareto_k > np.where(variance > MAX_WAIC_VARIANCE, good_k - K_ERROR, good_k)
    )
    tried, mended = doubtful[np.argsort(-pareto_k[doubtful])][:MAX_REFITS], np.zeros(0, int)
    findings = []
    if len(tried) and rng is not None and not model.space.discrete:
        exact = left_out_densities(fit, of_row, tried, rng)
        mended = tried[np.isfinite(exact)]
        left_out[mended] = exact[np.isfinite(exact)]
    if len(mended):
        places, names = _places(fit, of_row, mended)
        message = (
            f"Pareto k was near or above {good_k:.2f} for {places}, so LOO sampled the posterior "
            "again without each of them. It can be trusted; WAIC cannot."
        )
        findings.append(Finding("loo_refitted", names, message))
        pareto_k[mended] = np.nan
    if len(bad := np.setdiff1d(bad, mended)):
        places, names = _places(fit, of_row, bad)
        message = (
            f"LOO and WAIC are unreliable: Pareto k reaches {np.nanmax(pareto_k):.2f}, above "
            f"{good_k:.2f}, in {places}. Leaving such a unit out would move the posterior a long "
            "way, so check it, or try a likelihood with heavier tails."
        )
        findings.append(Finding("high_pareto_k", names, message))

    def totals(elpd: Floats) -> dict[str, Any]:
        return {
            "elpd": float(elpd.sum()),
            "se": float(np.sqrt(len(elpd) * elpd.var(ddof=1))),
            "p": float((fitted - elpd).sum()),
            "n_samples": size,
            "n_data_points": len(elpd),
            "scale": "log",
            "good_k": good_k,
            "elpd_i": xr.DataArray(elpd, dims="row"),
        }

    waic = ELPDData(**totals(fitted - variance), warning=bool(variance.max() > MAX_WAIC_VARIANCE))
    loo = ELPDDataLOO(
        **totals(left_out), warning=bool(len(bad)), pareto_k=xr.DataArray(pareto_k, dims="row")
    )
    if waic.warning and not findings and (gap := 2 * abs(waic.elpd - loo.elpd)) > 2:
        message = (
            f"WAIC is {gap:.1f} away from LOO, because some unit's log-likelihood has a posterior "
            f"variance above {MAX_WAIC_VARIANCE}. Prefer LOO, whose Pareto k values are all good."
        )
        findings.append(Finding("waic_unreliable", (), message))
    return WaicAndLoo(waic, loo, findings)


def criteria_table(mle: Fit | None, scores: WaicAndLoo | None, posterior: Fit) -> pd.DataFrame:
    """Every criterion on the deviance scale, with its SE and its count of parameters."""
    rows = {}
    if isinstance(mle, LikelihoodFit):
        for name in ("aic", "aicc", "bic"):
            rows[name] = getattr(mle, name), np.nan, float(mle.k), "mle", mle.unit
    results: Mapping[str, ELPDData] = {"waic": scores.waic, "loo": scores.loo} if scores else {}
    for name, result in results.items():
        rows[name] = -2 * result.elpd, 2 * result.se, result.p, posterior.method, posterior.unit
    columns = ["value", "se", "parameters", "method", "unit"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("criterion")


def _efficiency(fit: Fit) -> float:
    """Effective draws for each draw, as `az.loo` reckons it."""
    posterior = fit.tree["posterior"].to_dataset()
    if posterior.sizes["chain"] == 1:
        return 1.0
    sizes = [array_stats.ess(each.to_numpy(), 0, 1, method="mean") for each in posterior.values()]
    ess = np.hstack([np.ravel(each) for each in sizes])
    known = ess[np.isfinite(ess)]
    return float(known.mean() / count_of(fit.source.draws)) if len(known) else 1.0


def _terms(loglik: Floats, efficiency: float, smooth: bool) -> Floats:
    """Each unit's log mean density, the variance of its log, its LOO density and its Pareto k."""
    lowest, highest = loglik.min(axis=1), loglik.max(axis=1)
    with np.errstate(all="ignore"):
        densities = np.exp(loglik - highest[:, None])
        fitted = highest + np.log(densities.mean(axis=1))
        left_out = highest - np.log(np.reciprocal(densities, out=densities).mean(axis=1))
    pareto_k = np.full(len(loglik), np.nan)
    if smooth:  # equal weights have no tail to fit, as in a row that few draws affect
        tailed = (loglik == lowest[:, None]).sum(axis=1) < 20
        left_out[tailed], pareto_k[tailed] = smoothed_loo(loglik[tailed], efficiency)
    return np.array([fitted, loglik.var(axis=1, ddof=1), left_out, pareto_k])


def _places(fit: Fit, of_row: Indices, units: Indices) -> tuple[str, tuple[str, ...]]:
    """Where some units are in the data, in words, and their variables."""
    model, is_group = fit.source.model, bool(of_row.max() + 1 < len(of_row))
    of_term = of_row[model.rows.row_of_term]
    found = [place_of(model, np.argmax(of_term == unit), is_group) for unit in units[:3]]
    more = [f"{len(units) - 3} more"] * (len(units) > 3)
    return listed([place for _, place in found] + more), tuple(dict.fromkeys(n for n, _ in found))
