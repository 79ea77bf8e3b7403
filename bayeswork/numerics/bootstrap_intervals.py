"""The bootstrap's intervals, as defined by Davison and Hinkley (1997, chapter 5) and R's `boot`.

Replicates lie along the last axis, and are NaN where they are missing. Each function returns the
two limits, and their Monte Carlo errors, along a new last axis.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from bayeswork.numerics.batching import Floats, Indices, Mask
from bayeswork.numerics.intervals import quantiles, tails
from bayeswork.numerics.units import summed

type Limits = tuple[Floats, Floats]

# Replicates are converged to 1e-3 of a standard error, so closer values than this are equal.
TIE = 2e-3
# The replicates that fail are the extreme ones. Past this share, the rest mislead.
MAX_FAILED_SHARE = 0.05


def moments(replicates: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of the replicates that are present."""
    present, count = ~np.isnan(replicates), _count(replicates)[..., 0]
    with np.errstate(all="ignore"):  # an infinite replicate leaves the SD undefined
        mean = replicates.sum(axis=-1, where=present) / count
        squares = ((replicates - mean[..., None]) ** 2).sum(axis=-1, where=present)
        return mean, np.sqrt(squares / np.where(count > 1, count - 1, np.nan))


def percentile(replicates: Floats, prob: float) -> Limits:
    """The replicates' own quantiles."""
    levels = tails(prob)
    return _at_levels(replicates, levels, levels * (1 - levels))


def basic(replicates: Floats, estimate: Floats, prob: float) -> Limits:
    """The quantiles reflected about the estimate: replicate - estimate stands for its error."""
    limits, errors = percentile(replicates, prob)
    return 2 * estimate[..., None] - limits[..., ::-1], errors[..., ::-1]


def normal(replicates: Floats, estimate: Floats, prob: float) -> Limits:
    """estimate - bias ± z SE."""
    mean, sd = (each[..., None] for each in moments(replicates))
    z, centred = ndtri(tails(prob)), replicates - mean
    on_sd = (centred**2 - sd**2) / np.maximum(2 * sd, 1e-300)
    influences = z[:, None] * on_sd[..., None, :] - centred[..., None, :]
    limits = 2 * estimate[..., None] - mean + z * sd
    return limits, moments(influences)[1] / np.sqrt(_count(replicates))


def studentized(ratios: Floats, estimate: Floats, se: Floats, prob: float) -> Limits:
    """`ratios` holds each replicate's distance from the estimate, in its own standard errors."""
    limits, errors = (each[..., ::-1] * se[..., None] for each in percentile(ratios, prob))
    return estimate[..., None] - limits, errors


def bca(replicates: Floats, estimate: Floats, acceleration: Floats, prob: float) -> Limits:
    """Quantiles at levels moved for bias and for a changing SE (Efron 1987, equation 3.9)."""
    gaps, tie = replicates - estimate[..., None], TIE * spread_of(replicates)[..., None]
    below = ((gaps < -tie).sum(axis=-1) + (gaps <= tie).sum(axis=-1))[..., None] / 2
    below = below / _count(replicates)
    bias = ndtri(below)
    shifted = bias + ndtri(tails(prob))
    stretch = 1 / (1 - acceleration[..., None] * shifted)
    moved = np.where(stretch > 0, bias + shifted * stretch, np.nan)
    levels = ndtr(moved)
    # The level is itself estimated, from the share below the estimate.
    slope = (1 + stretch**2) * np.exp((bias**2 - moved**2) / 2)
    variance = levels * (1 - levels) + slope**2 * below * (1 - below)
    variance -= 2 * slope * (np.minimum(levels, below) - levels * below)
    return _at_levels(replicates, levels, variance)


def jackknife_acceleration(left_out: Floats, strata: Indices, scale: Floats) -> Floats:
    """A sixth of the skewness of the estimate's linear part, from a row for each fold left out.

    NaN if no fold moves the estimate by a noticeable share of `scale`.
    """
    sizes = np.bincount(strata)[strata, None]
    influences = (summed(left_out, strata)[strata] / sizes - left_out) * (sizes - 1) / sizes
    spread = np.linalg.norm(influences, axis=0)
    return np.where(spread > TIE * scale, (influences**3).sum(axis=0) / (6 * spread**3), np.nan)


def is_unvaried(moved: Floats, se: Floats) -> Mask:
    """Whether directions that the replicates never move in hold much of a quantity's variance.

    `moved` holds its value at the estimate, then a hundredth of an SE along each such direction.
    """
    hidden = 100 * np.linalg.norm(moved[1:] - moved[0], axis=0)
    return np.asarray(hidden > se / 2 + 1e-9 * np.abs(moved[0]))


def spread_of(replicates: Floats) -> Floats:
    """The standard deviation of the finite replicates."""
    return moments(np.where(np.isfinite(replicates), replicates, np.nan))[1]


def _count(replicates: Floats) -> Floats:
    return np.asarray((~np.isnan(replicates)).sum(axis=-1, keepdims=True), float)


def _at_levels(replicates: Floats, levels: Floats, variance: Floats) -> Limits:
    """Quantiles, whose error is that of their level times the slope of the quantile function."""
    step = np.sqrt(variance / np.maximum(_count(replicates), 1))
    around = np.concatenate(np.broadcast_arrays(levels, levels - 2 * step, levels + 2 * step), -1)
    limits, below, above = np.split(quantiles(replicates, np.clip(around, 0, 1)), 3, axis=-1)
    return limits, (above - below) / 4
