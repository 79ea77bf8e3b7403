"""Interval limits from estimates and standard errors, or from draws."""

import numpy as np
from scipy import special

from bayeswork.numerics.batching import Floats


def tails(prob: float) -> Floats:
    """The cumulative probabilities of an equal-tailed interval's two limits."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95; got {prob}.")
    return np.array([(1 - prob) / 2, (1 + prob) / 2])


def wald_limits(estimate: Floats, se: Floats, lower: Floats, upper: Floats, prob: float) -> Floats:
    """estimate ± z se, formed on the log or logit scale where the support has ends.

    The limits are on a new last axis.
    """
    estimate, lower, upper = estimate[..., None], lower[..., None], upper[..., None]
    move = se[..., None] * special.ndtri(tails(prob))
    above, below = estimate - lower, upper - estimate
    with np.errstate(all="ignore"):  # all four forms are computed, and only one applies
        logit = np.log(above / below) + move * (1 / above + 1 / below)
        limits: Floats = np.select(
            [np.isfinite(lower) & np.isfinite(upper), np.isfinite(lower), np.isfinite(upper)],
            [
                lower + (upper - lower) * special.expit(logit),
                lower + above * np.exp(move / above),
                upper - below * np.exp(-move / below),
            ],
            estimate + move,
        )
    return limits


def quantile_limits(draws: Floats, prob: float) -> Floats:
    """The equal-tailed limits of the draws on the last axis, some of which may be infinite."""
    huge = np.finfo(float).max / 4  # interpolating towards inf would give NaN
    limits = np.moveaxis(np.quantile(np.clip(draws, -huge, huge), tails(prob), axis=-1), 0, -1)
    return np.where(np.abs(limits) > 1e290, np.copysign(np.inf, limits), limits)
