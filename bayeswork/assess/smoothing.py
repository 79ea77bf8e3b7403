"""Pareto-smoothed importance sampling (Vehtari and others, 2024), for many units at once.

ArviZ gives the same numbers, but takes the units one at a time in Python.
"""

import numpy as np
from scipy.special import exprel, logsumexp, softmax

from bayeswork.numerics.batching import Floats


@np.errstate(all="ignore")
def smoothed_loo(loglik: Floats, efficiency: float) -> tuple[Floats, Floats]:
    """Each unit's leave-one-out log density and Pareto k, from the axes (unit, draw)."""
    draws = loglik.shape[1]
    length = int(3 * (draws / efficiency) ** 0.5) if draws * efficiency > 225 else draws // 5
    lowest = loglik.min(axis=1)
    log_weights = lowest[:, None] - loglik
    log_weights.partition(draws - length - 1, axis=1)
    body, tail = log_weights[:, :-length], np.sort(log_weights[:, -length:], axis=1)
    threshold = np.exp(body[:, -1:])
    k, scale = _pareto_fit(np.exp(tail) - threshold)

    # The largest weights become the fitted quantiles, but none may pass the largest raw one.
    exponential = -np.log1p(-(np.arange(length) + 0.5) / length)
    quantiles = threshold + scale[:, None] * exponential * exprel(k[:, None] * exponential)
    smoothed = np.where(np.isfinite(k)[:, None], np.minimum(np.log(quantiles), 0), tail)
    # A raw weight times its density is the same for every draw.
    weighted = np.logaddexp(np.log(draws - length), logsumexp(smoothed - tail, axis=1))
    total = np.exp(body).sum(axis=1) + np.exp(smoothed).sum(axis=1)
    return lowest + weighted - np.log(total), k


def _pareto_fit(excesses: Floats) -> tuple[Floats, Floats]:
    """The shape and scale of each ascending row, as estimated by Zhang and Stephens (2009)."""
    n, points = excesses.shape[1], 30 + int(excesses.shape[1] ** 0.5)
    quartile = excesses[:, int(n / 4 - 0.5)]

    def shape_at(rate: Floats) -> Floats:
        return np.asarray(np.log1p(rate[:, None] * excesses).mean(axis=1))

    # The rate is shape over scale. It is averaged over a grid, weighted by its profile likelihood.
    steps = np.sqrt(points / (np.arange(points) + 0.5)) - 1
    rates = steps[:, None] / (3 * quartile) - 1 / excesses[:, -1]
    shapes = np.array([shape_at(each) for each in rates])
    rate = (softmax(n * (np.log(rates / shapes) - shapes), axis=0) * rates).sum(axis=0)
    shape = shape_at(rate)
    k = (n * shape + 5) / (n + 10)  # a prior worth ten draws at 0.5
    k = np.where(np.isnan(k), np.inf, k)
    return np.where(quartile <= excesses[:, 0], np.nan, k), shape / rate
