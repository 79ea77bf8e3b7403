"""Findings on why the methods' answers differ, each from a diagnostic for one cause."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayeswork.assess.criteria import WaicAndLoo
from bayeswork.assess.scores import UnitScores
from bayeswork.assess.sensitivity import prior_findings
from bayeswork.assess.validation import IRREGULAR, around_of
from bayeswork.errors import BayesworkError, EstimationError, Finding, listed
from bayeswork.methods.resampling import Scheme
from bayeswork.numerics.intervals import link_slope, to_link
from bayeswork.numerics.summit import Status
from bayeswork.present.tables import TITLES, number, sampler_gaps, shared_labels, varies
from bayeswork.results import Fit, LikelihoodFit, PosteriorFit

# With no cause found, larger differences than these are still reported.
SE_RATIO, SHIFT_IN_SE = 1.6, 1.0
# Strata, clusters or runs that change an SE by less than this factor seldom change a conclusion.
DESIGN_RATIO = 1.25
# How far a profile limit may lie from Wald's, as a share of the interval's half-width.
SKEW = 0.2
# The chance of calling two right samplers different, over all the parameters together.
FALSE_ALARM = 0.001
UNCONVERGED = {"high_r_hat", "low_ess", "max_tree_depth", "multiple_modes"}


def disagreements(
    fits: Mapping[str, Fit],
    errors: Mapping[str, BayesworkError],
    scheme: Scheme,
    scores: WaicAndLoo | None,
    is_misfit: bool,
) -> list[Finding]:
    """Look for each cause of disagreement; if there is none, say how well the methods agree."""
    mle, findings = fits.get("mle"), []
    posteriors = [fit for fit in fits.values() if isinstance(fit, PosteriorFit)]
    converged = [p for p in posteriors if not UNCONVERGED & {f.code for f in p.findings}]
    if posteriors and isinstance(errors.get("mle"), EstimationError):
        findings += _no_mle(errors["mle"], (converged or posteriors)[0])
    if converged:
        findings += prior_findings(converged[0], mle)
    has_scores = isinstance(mle, LikelihoodFit) and UnitScores.apply_to(mle)
    by_design = _design_effect(fits, scheme, has_scores)
    findings += by_design
    if isinstance(mle, LikelihoodFit):
        units = UnitScores(mle) if has_scores else None
        findings += units.influential_unit() if units else []
        # That advises the sandwich, which also takes the rows to be independent.
        findings += units.wrong_variance(fits) if units and not by_design else []
        findings += _skewed(mle) + _aic_assumptions(mle, units, scores)

    tables = {method: fit.summary().assign(variable=_owners(fit)) for method, fit in fits.items()}
    shared = shared_labels(tables.values())
    varying = (
        pd.concat(varies(table.loc[shared]) for table in tables.values()).groupby(level=0).any()
    )
    tables = {method: table.loc[shared[varying[shared]]] for method, table in tables.items()}
    if "nuts" in fits and "gibbs" in fits:
        findings += _gibbs_against_nuts(tables["nuts"], tables["gibbs"])
    complete = all(len(table) and table["se"].notna().all() for table in tables.values())
    is_explained = any(finding.code != "aic_assumptions" for finding in findings)
    if (
        mle
        and len(fits) > 1
        and complete
        and not is_explained
        and len(converged) == len(posteriors)
    ):
        findings += _agreement(tables, bool(posteriors), is_misfit)
    return findings


def _owners(fit: Fit) -> np.ndarray:
    return np.repeat(list(fit.estimate), [array.size for array in fit.estimate.values()])


def _no_mle(error: BayesworkError, posterior: PosteriorFit) -> list[Finding]:
    table = posterior.summary().assign(variable=_owners(posterior))
    table = table[table["variable"].isin(error.variables)]
    figures = [
        f"{r.Index} = {number(r.estimate, r.se)} ± {number(r.se, r.se)}" for r in table.itertuples()
    ]
    message = (
        "There is no MLE, yet there is a posterior"
        f"{f' ({listed(figures, 3)})' if figures else ''}. Where the likelihood has no peak, only "
        "the prior makes one, so that part of the answer is the prior's and not the data's. Choose "
        "it with care, and try another to see what changes."
    )
    return [Finding("no_mle", error.variables, message)]


def _design_effect(fits: Mapping[str, Fit], scheme: Scheme, has_scores: bool) -> list[Finding]:
    """Only the bootstrap was told how the rows were sampled, so only its SEs allow for that."""
    others = [fit for method, fit in fits.items() if method != "bootstrap"]
    if not (scheme.given and "bootstrap" in fits and others):
        return []
    bootstrap, other = fits["bootstrap"], others[0]
    table = other.summary().assign(variable=_owners(other))
    se = bootstrap.summary()["se"]
    ratios = (se / table["se"][varies(table)]).dropna()
    if has_scores:  # what the sandwich sees too is a wrong variance, and not the design
        beyond = (se / other.summary(method="sandwich")["se"])[ratios.index]
        ratios = ratios[beyond.where(ratios > 1, 1 / beyond) > np.sqrt(DESIGN_RATIO)]
    ratios = ratios[(ratios > DESIGN_RATIO) | (ratios < 1 / DESIGN_RATIO)]
    if ratios.empty:
        return []
    # An interval that is too narrow does the most harm, so the largest ratio leads.
    ratios = ratios.sort_values(ascending=bool(ratios.max() < 1))
    if ratios.iloc[0] > 1:
        meaning = (
            "The other methods and the criteria take the model's own units to be independent, so "
            "their intervals are too narrow. Read the bootstrap, or model the dependence."
        )
    elif scheme.given == ["strata"]:
        meaning = (
            "It keeps each stratum's size fixed, which the other methods do not know. Read the "
            "bootstrap if the sizes were fixed when the data were collected."
        )
    else:
        meaning = (
            "That is right if the rows of a unit offset one another, as pairs do. But with fewer "
            "than about 30 units the bootstrap's SE is rough, and tends to be too small."
        )
    figures = listed((f"{ratio:.2f} for {label}" for label, ratio in ratios.items()), 4)
    message = (
        f"The bootstrap was given {listed(scheme.given)} (unit: {bootstrap.unit}), and the ratio "
        f"of its SE to the {TITLES[other.method]} SE is {figures}. {meaning}"
    )
    return [Finding("design_effect", tuple(table.loc[ratios.index, "variable"].unique()), message)]


def _skewed(fit: LikelihoodFit) -> list[Finding]:
    """Profiles are slow, so they are drawn only where the likelihood falls unevenly both ways."""
    around, z = around_of(fit), 1.96
    summit, se = around.maximum.summit, around.se
    is_free = np.isin(around.quantities.owners, list(around.model.space.values)) & (se > 0)
    if summit.status != Status.INTERIOR or around.model.space.discrete or not is_free.any():
        return []
    elements = np.flatnonzero(is_free)
    moves = z * (around.spread[elements] / se[elements, None]) @ summit.basis.T
    probes = summit.point + np.vstack([moves, -moves])
    falls = summit.value - around.maximum.objective.values(probes, np.zeros(len(probes), int))
    roots = np.sqrt(np.clip(2 * falls, 1e-9, 1e9)).reshape(2, -1)
    uneven = np.abs(np.log(roots[0] / roots[1])) / 2
    if not len(
        elements := elements[[i for i in np.argsort(-uneven)[:3] if uneven[i] > 0.7 * SKEW]]
    ):
        return []

    limits, ends = around.profile_limits_of(elements, 0.95), around.support[:, elements]
    with np.errstate(all="ignore"):
        reach = np.abs(to_link(limits, *ends) - to_link(around.estimate[elements], *ends))
        gaps = np.abs(reach / (z * se[elements] * link_slope(around.estimate[elements], *ends)) - 1)
    gaps = np.nan_to_num(np.fmax(*gaps))
    if gaps.max() <= SKEW:
        return []
    table, worst = fit.summary().iloc[elements], int(np.argmax(gaps))
    row = table.iloc[worst]
    wald, profile = (
        f"{number(low, row.se)} to {number(high, row.se)}"
        for low, high in (row[["lower", "upper"]], limits[:, worst])
    )
    message = (
        f"The likelihood is skewed in {listed(table.index[gaps > SKEW])}: for {row.name} the Wald "
        f"interval is {wald}, but the likelihood's own shape gives {profile}. A skewed curve's "
        "mean is not its peak, so the posterior mean and the MLE differ too. Read "
        "interval(method='profile'), the BCa bootstrap or the posterior."
    )
    variables = dict.fromkeys(around.quantities.owners[elements[gaps > SKEW]].tolist())
    return [Finding("skewed_likelihood", tuple(variables), message)]


def _aic_assumptions(
    fit: LikelihoodFit, units: UnitScores | None, scores: WaicAndLoo | None
) -> list[Finding]:
    if around_of(fit).maximum.is_cliff or fit.source.model.space.discrete:
        return [IRREGULAR]
    reasons = []
    if fit.aicc - fit.aic > max(2, 0.4 * fit.k):
        reasons.append(
            f"with only {fit.n} rows, the small-sample correction adds {fit.aicc - fit.aic:.1f}, "
            "so prefer AICc"
        )
    if units and units.penalty_is_off():
        reasons.append(
            f"the scores put the fit's optimism at {units.penalty:.1f} parameters' worth, as "
            "happens when the model is wrong, so prefer TIC or cross-validation from bw.compare"
        )
    is_same_unit = scores and scores.loo.n_data_points == fit.source.model.rows.count
    if scores and is_same_unit and (scores.loo.p < min(fit.k / 2, fit.k - 2) or reasons):
        held = ", since the priors hold them back, so prefer LOO" * (scores.loo.p < fit.k / 2)
        reasons.append(f"LOO counts {scores.loo.p:.1f} effective parameters{held}")
    message = (
        f"AIC charges for k = {fit.k} parameter{'s' * (fit.k != 1)}, which is right for a large "
        f"sample and a nearly true model. But {'; and '.join(reasons)}."
    )
    return [Finding("aic_assumptions", (), message)] if reasons else []


def _gibbs_against_nuts(nuts: pd.DataFrame, gibbs: pd.DataFrame) -> list[Finding]:
    gaps = sampler_gaps(nuts, gibbs)
    gaps = gaps[gaps.abs() > -ndtri(FALSE_ALARM / 2 / max(len(gaps), 1))]
    details = listed((f"{label} ({gap:+.1f} Monte Carlo SEs)" for label, gap in gaps.items()), 6)
    message = (
        f"Gibbs and NUTS draw from one posterior, yet their means differ for {details}. The "
        "conditionals were verified, so one sampler has not converged: run both for longer."
    )
    variables = tuple(nuts.loc[gaps.index, "variable"].unique())
    return [Finding("samplers_differ", variables, message)] if len(gaps) else []


def _agreement(
    tables: Mapping[str, pd.DataFrame], has_prior: bool, is_misfit: bool
) -> list[Finding]:
    mle, others = tables["mle"], [table for method, table in tables.items() if method != "mle"]
    gaps = pd.concat(
        [(table["estimate"] - mle["estimate"]) / mle["se"] for table in others], axis=1
    )
    ratios = pd.concat([np.abs(np.log(table["se"] / mle["se"])) for table in others], axis=1)
    shifts, ratios = gaps.abs().max(axis=1), np.exp(ratios.max(axis=1))
    # The MLE of a scale is low by about k / 2n of itself, which the posterior allows for.
    bias = tables["bootstrap"]["bias"].abs() / mle["se"] if "bootstrap" in tables else 0 * shifts
    unexplained = (shifts - bias > SHIFT_IN_SE) | (ratios > SE_RATIO)
    # The bootstrap's estimate is the MLE itself, so only a posterior's can differ.
    lead = "standard errors are"
    if has_prior:
        lead = (
            f"estimates are within {shifts.max():.2f} of a standard error ({shifts.idxmax()}), "
            "and standard errors"
        )
    figures = f"{lead} within a factor of {ratios.max():.2f} ({ratios.idxmax()})"
    if unexplained.any():
        apart = f"their estimates by up to {shifts[unexplained].max():.2f} standard errors, and "
        message = (
            f"The methods differ on {listed(mle.index[unexplained])}: {apart * has_prior}"
            "their standard errors by up to "
            f"a factor of {ratios[unexplained].max():.2f}. No one cause stands out, so the data "
            "are probably too few for the bootstrap, or for Wald's normal approximation. Prefer "
            "the posterior, or the profile."
        )
        return [Finding("methods_differ", tuple(mle["variable"][unexplained].unique()), message)]
    message = (
        f"{listed(TITLES[method] for method in tables)} agree: {figures}. That is to be expected: "
        "the sample is large enough for the likelihood to be nearly normal"
        f"{', and to outweigh the priors' * has_prior}."
    )
    if is_misfit:
        message += " Agreement does not make the model right, and the check finds fault with it."
    if has_prior and bias[shifts.idxmax()] > 0.5:
        message += (
            f" The bootstrap puts the MLE's own bias there at {bias[shifts.idxmax()]:.2f} SE."
        )
    return [Finding("methods_agree", (), message)]
