"""WAIC and PSIS-LOO: how well the posterior is expected to predict a new row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDData, ELPDDataLOO
from scipy.special import logsumexp

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.marginal import marginal_of
from bayeswork.graph.quantities import labelled
from bayeswork.methods.options import Potentials
from bayeswork.methods.posterior import as_fit
from bayeswork.numerics.batching import Floats, map_draws
from bayeswork.results import Fit, LikelihoodFit, PosteriorFit

# The log-likelihood is held for this many (row, draw) pairs at a time.
BLOCK_CELLS = 2**23
# WAIC is unreliable once a row's log-likelihood varies more (Vehtari, Gelman and Gabry, 2017).
MAX_WAIC_VARIANCE = 0.4
MIN_DRAWS = 100


def waic(
    fit: Fit | xr.DataTree,
    *,
    model: pm.Model | None = None,
    latent: Sequence[str] | None = None,
    potentials: Potentials = None,
) -> ELPDData:
    """The widely applicable information criterion, on ArviZ's log scale.

    `-2 * elpd` is on the scale of AIC. `fit` is a posterior fit, or a tree with its `model`. As
    for AIC, group effects are integrated out and the unit is the group; `latent=[]` keeps rows.
    """
    posterior = by_unit(as_fit(fit, model, potentials), latent)
    return _waic_result(posterior, *_by_row(posterior, _waic_terms)[0])


def loo(
    fit: Fit | xr.DataTree,
    *,
    model: pm.Model | None = None,
    latent: Sequence[str] | None = None,
    potentials: Potentials = None,
) -> ELPDData:
    """Leave-one-out cross-validation by ArviZ's Pareto-smoothed importance sampling.

    The same as `az.loo`, but the log-likelihood of every unit at every draw is never held whole.
    The options are those of `waic`.
    """
    posterior = by_unit(as_fit(fit, model, potentials), latent)
    return _loo_result(posterior, *_by_row(posterior, _loo_terms(posterior))[0])


def waic_and_loo(fit: Fit) -> dict[str, ELPDData]:
    """Both, from one pass over the log-likelihood of a fit that `by_unit` returned."""
    for_waic, for_loo = _by_row(fit, _waic_terms, _loo_terms(fit))
    return {"waic": _waic_result(fit, *for_waic), "loo": _loo_result(fit, *for_loo)}


def by_unit(fit: Fit, latent: Sequence[str] | None = None) -> Fit:
    """The posterior, with its latent variables integrated out if that leaves units to leave out."""
    if not isinstance(fit, PosteriorFit):
        raise TypeError(f"WAIC and LOO need a posterior, not the {fit.method} fit. Use its AIC.")
    if _sample_size(fit) < MIN_DRAWS:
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
    if marginal.rows.indivisible:
        return fit
    draws = {name: fit.source.draws[name] for name in marginal.space.values}
    return replace(
        fit, unit=marginal.rows.unit, source=replace(fit.source, model=marginal, draws=draws)
    )


def criteria_table(
    mle: Fit | None, estimates: Mapping[str, ELPDData], posterior: Fit
) -> pd.DataFrame:
    """Every criterion on the deviance scale, with its SE and its count of parameters."""
    rows = {}
    if isinstance(mle, LikelihoodFit):
        for name in ("aic", "aicc", "bic"):
            rows[name] = getattr(mle, name), np.nan, float(mle.k), "mle", mle.unit
    for name, result in estimates.items():
        rows[name] = -2 * result.elpd, 2 * result.se, result.p, posterior.method, posterior.unit
    columns = ["value", "se", "parameters", "method", "unit"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("criterion")


def criteria_findings(fit: Fit, estimates: Mapping[str, ELPDData]) -> list[Finding]:
    """Says when WAIC or LOO cannot be trusted."""
    rows, result = fit.source.model.rows, estimates["loo"]
    if result.warning:
        pareto_k = result.pareto_k.to_numpy()
        bad = np.flatnonzero(np.isin(rows.of_term, np.flatnonzero(pareto_k > result.good_k)))
        places = [rows.locate(term) for term in bad]
        row = "the group that begins at row" if rows.n > rows.count else "row"
        message = (
            f"LOO and WAIC are unreliable: Pareto k reaches {np.nanmax(pareto_k):.2f}, above "
            f"{result.good_k:.2f}, in {listed(f'{row} {i} of {name}' for name, i in places)} "
            "(counting from 0). Leaving such a unit out would move the posterior a long way, so "
            "check it, or try a likelihood with heavier tails."
        )
        return [Finding("high_pareto_k", tuple(dict.fromkeys(name for name, _ in places)), message)]
    if estimates["waic"].warning:
        message = (
            f"Some row's log-likelihood has a posterior variance above {MAX_WAIC_VARIANCE}, where "
            "WAIC's approximation weakens. Prefer LOO, whose Pareto k values are all good."
        )
        return [Finding("waic_unreliable", (), message)]
    return []


def _sample_size(fit: Fit) -> int:
    return len(next(iter(fit.source.draws.values())))


def _blocks(fit: Fit) -> Iterator[Floats]:
    """The log-likelihood with axes (row, draw), a block of rows at a time."""
    model, draws = fit.source.model, dict(fit.source.draws)
    length = max(BLOCK_CELLS // _sample_size(fit), 1)
    for stratum in model.rows.strata:
        for first in range(0, stratum.size, length):
            rows = slice(first, min(first + length, stratum.size))
            cost = model.overhead + rows.stop - rows.start
            yield map_draws(model.loglik_of_rows(stratum.names, rows), draws, cost).T.copy()


def _by_row(fit: Fit, *statistics: Callable[[Floats], Floats]) -> list[Floats]:
    results = [[statistic(block) for statistic in statistics] for block in _blocks(fit)]
    return [np.concatenate(parts, axis=1) for parts in zip(*results, strict=True)]


def _log_mean_density(loglik: Floats) -> Floats:
    return np.asarray(logsumexp(loglik, axis=1) - np.log(loglik.shape[1]))


def _waic_terms(loglik: Floats) -> Floats:
    penalty = loglik.var(axis=1, ddof=1)
    return np.array([_log_mean_density(loglik) - penalty, penalty])


def _loo_terms(fit: Fit) -> Callable[[Floats], Floats]:
    posterior = fit.tree["posterior"].to_dataset()
    ess = [array_stats.ess(each.to_numpy(), 0, 1, method="mean") for each in posterior.values()]
    efficiency = np.hstack([np.ravel(each) for each in ess]).mean() / _sample_size(fit)
    efficiency = efficiency if posterior.sizes["chain"] > 1 else 1.0  # as in az.loo

    def terms(loglik: Floats) -> Floats:
        log_weights, pareto_k = -loglik - logsumexp(-loglik, axis=1)[:, None], np.zeros(len(loglik))
        # ArviZ cannot smooth a tail of equal weights, as in a row that no parameter affects.
        tailed = (loglik == loglik.min(axis=1, keepdims=True)).sum(axis=1) < 20
        if tailed.any():
            log_weights[tailed], pareto_k[tailed] = array_stats.psislw(loglik[tailed], efficiency)
        elpd = logsumexp(log_weights + loglik, axis=1)
        return np.array([elpd, _log_mean_density(loglik) - elpd, pareto_k])

    return terms


def _totals(fit: Fit, elpd: Floats, penalty: Floats) -> dict[str, Any]:
    return {
        "elpd": float(elpd.sum()),
        "se": float(np.sqrt(len(elpd) * elpd.var(ddof=1))),
        "p": float(penalty.sum()),
        "n_samples": _sample_size(fit),
        "n_data_points": len(elpd),
        "scale": "log",
        "good_k": min(1 - 1 / np.log10(_sample_size(fit)), 0.7),
        "elpd_i": xr.DataArray(elpd, dims="row"),
    }


def _waic_result(fit: Fit, elpd: Floats, penalty: Floats) -> ELPDData:
    return ELPDData(**_totals(fit, elpd, penalty), warning=bool(penalty.max() > MAX_WAIC_VARIANCE))


def _loo_result(fit: Fit, elpd: Floats, penalty: Floats, pareto_k: Floats) -> ELPDData:
    totals = _totals(fit, elpd, penalty)
    warning = bool((pareto_k > totals["good_k"]).any())
    return ELPDDataLOO(**totals, warning=warning, pareto_k=xr.DataArray(pareto_k, dims="row"))


def log_likelihood_group(fit: Fit) -> xr.Dataset | None:
    """ArviZ's `log_likelihood` group, if it is small enough to keep."""
    model, chains = fit.source.model, fit.tree["posterior"].sizes["chain"]
    if len(model.rows.of_term) * _sample_size(fit) > BLOCK_CELLS:
        return None
    if model.integrated:
        terms = np.concatenate(list(_blocks(fit))).T.reshape(chains, -1, model.rows.count)
        return xr.Dataset({" and ".join(model.rows.shapes): (("chain", "draw", "unit"), terms)})
    arrays = {}
    for name, shape in model.rows.shapes.items():
        size = int(np.prod(shape))
        terms = map_draws(
            model.loglik_of_rows([name], slice(0, size)), dict(fit.source.draws), size
        )
        arrays[name] = labelled(
            model.snapshot, name, terms.reshape(chains, -1, *shape), ("chain", "draw")
        )
    return xr.Dataset(arrays)
