"""Interval limits from estimates and standard errors, or from draws."""

from typing import Any

import numpy as np
from scipy import special

from bayeswork.numerics.batching import Floats


def tails(prob: float) -> Floats:
    """The cumulative probabilities of an equal-tailed interval's two limits."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95; got {prob}.")
    return np.array([(1 - prob) / 2, (1 + prob) / 2])


def to_link(values: Any, lower: Any, upper: Any, xp: Any = np) -> Any:
    """The scale without ends: log of the distance from one end, or logit between two."""
    has_lower, has_upper = xp.isfinite(lower), xp.isfinite(upper)
    above = xp.log(xp.where(has_lower, values - xp.where(has_lower, lower, 0), 1))
    below = xp.log(xp.where(has_upper, xp.where(has_upper, upper, 0) - values, 1))
    return xp.where(has_lower | has_upper, above - below, values)


def from_link(linked: Floats, lower: Floats, upper: Floats) -> Floats:
    """The inverse of `to_link`."""
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    with np.errstate(all="ignore"):  # all the forms are computed, and only one applies
        between = lower + (upper - lower) * special.expit(linked)
        forms = [between, lower + np.exp(linked), upper - np.exp(-linked)]
        values: Floats = np.select([has_lower & has_upper, has_lower, has_upper], forms, linked)
    return values


def link_slope(values: Floats, lower: Floats, upper: Floats) -> Floats:
    """The derivative of `to_link`."""
    has_ends = np.isfinite(lower) | np.isfinite(upper)
    return np.where(has_ends, 1 / (values - lower) + 1 / (upper - values), 1)


def wald_limits(estimate: Floats, se: Floats, lower: Floats, upper: Floats, prob: float) -> Floats:
    """estimate ± z se, formed on the link scale. The limits are on a new last axis."""
    estimate, lower, upper = estimate[..., None], lower[..., None], upper[..., None]
    with np.errstate(all="ignore"):  # an estimate on an edge has no SE, and gets NaN
        move = se[..., None] * special.ndtri(tails(prob)) * link_slope(estimate, lower, upper)
        return from_link(to_link(estimate, lower, upper) + move, lower, upper)


def quantile_limits(draws: Floats, prob: float) -> Floats:
    """The equal-tailed limits of the draws on the last axis."""
    return quantiles(draws, tails(prob))


def quantiles(draws: Floats, levels: Floats) -> Floats:
    """As `np.nanquantile` on the last axis, with infinite draws, and levels that vary by row."""
    ordered = np.sort(draws, axis=-1)
    last = np.maximum((~np.isnan(ordered)).sum(axis=-1, keepdims=True) - 1, 0)
    place = np.nan_to_num(levels) * last
    below, above = (
        np.take_along_axis(ordered, side(place).astype(int), axis=-1)
        for side in (np.floor, np.ceil)
    )
    with np.errstate(invalid="ignore"):
        between = np.where(np.isinf(above), above, below + place % 1 * (above - below))
    return np.where(np.isnan(levels), np.nan, np.where(np.isinf(below), below, between))
