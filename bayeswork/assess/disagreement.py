"""Findings on where the methods' answers differ, and what such a difference means."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeswork.errors import Finding, listed
from bayeswork.present.tables import TITLES, sampler_gaps, shared_labels, varies
from bayeswork.results import BootstrapFit, Fit

# Smaller differences than these seldom change a conclusion.
SE_RATIO, SHIFT_IN_SE = 1.3, 0.5
# The chance of calling two right samplers different, over all the parameters together.
FALSE_ALARM = 0.001


def disagreements(fits: Mapping[str, Fit]) -> list[Finding]:
    """Compare each pair of methods that ought to agree."""
    tables = {method: fit.summary().assign(variable=_owners(fit)) for method, fit in fits.items()}
    shared = shared_labels(tables.values())
    tables = {method: table.loc[shared] for method, table in tables.items()}
    varying = pd.concat(map(varies, tables.values()))
    tables = {method: t[varying.groupby(level=0).any()[t.index]] for method, t in tables.items()}
    sampler = next((method for method in ("nuts", "gibbs") if method in fits), None)

    findings = []
    if "mle" in fits and isinstance(bootstrap := fits.get("bootstrap"), BootstrapFit):
        findings += _bootstrap_against_wald(tables["mle"], tables["bootstrap"], bootstrap.kind)
    if "mle" in fits and sampler:
        findings += _posterior_against_mle(tables["mle"], tables[sampler])
    if "nuts" in fits and "gibbs" in fits:
        findings += _gibbs_against_nuts(tables["nuts"], tables["gibbs"])

    complete = all(table["se"].notna().all() for table in tables.values())
    if "mle" in fits and len(fits) > 1 and complete and not findings:
        message = (
            f"{listed(TITLES[method] for method in fits)} agree: estimates are within "
            f"{SHIFT_IN_SE} of a standard error, and standard errors within a factor of "
            f"{SE_RATIO}. That is expected when the data outweigh the priors and the model's "
            "variance is about right."
        )
        findings.append(Finding("methods_agree", (), message))
    return findings


def _owners(fit: Fit) -> np.ndarray:
    return np.repeat(list(fit.estimate), [array.size for array in fit.estimate.values()])


def _finding(
    code: str, table: pd.DataFrame, figures: pd.Series, form: str, message: str
) -> list[Finding]:
    """A finding about the elements in `figures`, if there are any."""
    if figures.empty:
        return []
    details = listed((f"{label} ({form.format(figure)})" for label, figure in figures.items()), 6)
    variables = tuple(table.loc[figures.index, "variable"].unique())
    return [Finding(code, variables, message.replace("{}", details, 1))]


def _unequal(ratios: pd.Series) -> pd.Series:
    distance = np.abs(np.log(ratios))
    return ratios[distance > np.log(SE_RATIO)].sort_values(key=lambda r: -np.abs(np.log(r)))


def _bootstrap_against_wald(mle: pd.DataFrame, bootstrap: pd.DataFrame, kind: str) -> list[Finding]:
    cause = (
        "The Wald SE trusts the model's variance and a large sample; the cases bootstrap needs "
        "only independent rows. So either the data do not vary as the model says, which the "
        "predictive check can confirm, or there are few rows to inform that parameter."
        if kind == "cases"
        else "Both trust the model, so the sample is too small for Wald's normal approximation."
    )
    message = f"The bootstrap SE differs from the Wald SE for {{}}. {cause}"
    ratios = _unequal(bootstrap["se"] / mle["se"])
    return _finding("bootstrap_differs", mle, ratios, "{:.2f} times", message)


def _posterior_against_mle(mle: pd.DataFrame, posterior: pd.DataFrame) -> list[Finding]:
    shifts = (posterior["estimate"] - mle["estimate"]) / mle["se"]
    shifts = shifts[shifts.abs() > SHIFT_IN_SE].sort_values(key=lambda s: -s.abs())
    shifted = (
        "The posterior mean is away from the MLE for {}. Either the prior pulls it, or the "
        "likelihood is skewed, so that its mean is not its peak, as is usual for a variance. "
        "Widen the prior to tell which: only the first goes away."
    )
    spread = (
        "The posterior SD differs from the Wald SE for {}. A narrower posterior means that the "
        "prior adds information; a wider one, that the likelihood has heavier tails than Wald's "
        "normal approximation."
    )
    ratios = _unequal(posterior["se"] / mle["se"])
    return [
        *_finding("posterior_shifted", mle, shifts, "{:+.2f} SE", shifted),
        *_finding("posterior_spread_differs", mle, ratios, "{:.2f} times", spread),
    ]


def _gibbs_against_nuts(nuts: pd.DataFrame, gibbs: pd.DataFrame) -> list[Finding]:
    gaps = sampler_gaps(nuts, gibbs)
    gaps = gaps[gaps.abs() > -ndtri(FALSE_ALARM / 2 / max(len(gaps), 1))]
    message = (
        "Gibbs and NUTS draw from one posterior, yet their means differ for {}. The conditionals "
        "were verified, so one sampler has not converged: run both for longer."
    )
    return _finding("samplers_differ", nuts, gaps, "{:+.1f} Monte Carlo SEs", message)
