"""Leaves a unit out for real, where importance sampling cannot."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_expit, logsumexp

from bayeswork.methods.reweighted import weighted_posterior
from bayeswork.numerics.batching import Floats, Indices, in_threads, map_draws
from bayeswork.numerics.objective import Objective
from bayeswork.results import Fit

TUNE, DRAWS = 300, 2000


def left_out_densities(
    fit: Fit, of_row: Indices, units: Indices, rng: np.random.Generator
) -> Floats:
    """Each unit's log density under the posterior without it; NaN if that cannot be sampled.

    Averaging an outlier's density over that posterior would miss the rare draws that matter. So
    its weight is raised from 0 to 1 in stages that overlap, and each gap is bridged.
    """
    model = fit.source.model
    full = map_draws(model.space.unconstrain, dict(fit.source.draws), model.space.size)
    _ = model.log_posterior  # built here, since PyTensor cannot work in several threads
    whole = Objective(
        model.loglik, len(model.rows.of_term), model.responses, overhead=model.overhead
    )

    def density(job: tuple[int, np.random.Generator]) -> float:
        held_out, rng = of_row == job[0], job[1]
        own = replace(whole, weights=model.rows.term_weights(held_out[None] * 1.0))

        def own_loglik(points: Floats) -> Floats:
            return own.values(points, np.zeros(len(points), int))

        def loglik_with(weight: float) -> Floats:
            weights = np.where(held_out, weight, 1)
            chain = weighted_posterior(model, weights, full, rng, tune=TUNE, draws=DRAWS)
            is_sound = chain["diverging"].mean() < 0.05 and chain["tree_depth"].mean() < 9
            return own_loglik(chain["point"][0]) if is_sound else np.full(1, np.nan)

        first, last = loglik_with(0), own_loglik(full)
        if np.isnan(first).any():
            return np.nan
        distance = np.sqrt(abs(np.median(last) - np.median(first)))  # in posterior SDs, roughly
        # The posterior changes fastest as the weight leaves 0.
        weights = np.linspace(0, 1, int(np.clip(distance / 1.5, 0, 8)) + 2) ** 2
        stages = [first, *map(loglik_with, weights[1:-1]), last]
        return sum(map(_bridged, np.diff(weights), stages, stages[1:], strict=False))

    return np.array(list(in_threads(density, zip(units, rng.spawn(len(units)), strict=True))))


def _bridged(step: float, before: Floats, after: Floats) -> float:
    """log E exp(step * loglik) before a step, from draws on both sides (Meng and Wong 1996)."""
    if np.isnan(before).any() or np.isnan(after).any():
        return np.nan
    before, after = (np.clip(step * each, -1e12, 1e12) for each in (before, after))

    def imbalance(log_ratio: float) -> float:
        return float(
            logsumexp(log_expit(before - log_ratio), b=1 / len(before))
            - logsumexp(log_expit(log_ratio - after), b=1 / len(after))
        )

    both = np.concatenate([before, after])
    return float(brentq(imbalance, both.min() - 1, both.max() + 1))
