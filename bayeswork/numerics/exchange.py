"""Tests whether draws come from a density that is known only up to a constant.

Each draw is moved by some steps of a reversible Markov chain. If the draws are right, the pair
(before, after) is as likely as (after, before), so any statistic's change is symmetric about zero.
For independent symmetric changes d, P(|sum d| > t sqrt(sum d²)) <= 2 exp(-t²/2), by Hoeffding's
inequality given their sizes. That holds for any distribution and any number of draws.
"""

from collections.abc import Callable

import numpy as np

from bayeswork.numerics.batching import Floats, Mask

type LogDensity = Callable[[Floats], Floats]

STEPS = 24


def walked(
    log_density: LogDensity,
    draws: Floats,
    pilot: Floats,
    discrete: Mask,
    separate: Mask,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """Each row after random-walk Metropolis, and its log density before and after.

    A step is a multiple of the difference of two `pilot` draws, which follows their correlation and
    stays on a simplex. Only the `separate` elements can move alone.
    """
    count, size = draws.shape
    before = current = log_density(draws)
    for _ in range(STEPS):
        one, other = rng.integers(len(pilot), size=(2, count))
        moves = (pilot[one] - pilot[other]) * rng.choice([0.3, 1, 2, 4], (count, 1))
        if discrete.any():  # a label that the pilot never moved must be tried too
            moves += discrete * rng.choice([-1, 1], moves.shape)
        element = np.asarray(rng.choice(size, count))
        alone = separate[element] & (rng.random(count) < (0.9 if discrete.all() else 0.3))
        moves *= np.where(alone[:, None], np.arange(size) == element[:, None], size**-0.5)
        proposed = draws + np.where(discrete, np.round(moves), moves)
        tried = log_density(proposed)
        with np.errstate(invalid="ignore"):
            accept = np.isfinite(tried) & (np.log(rng.random(count)) < tried - current)
        draws, current = (
            np.where(accept[:, None], proposed, draws),
            np.where(accept, tried, current),
        )
    return draws, before, current


def asymmetry(before: Floats, after: Floats) -> tuple[float, int]:
    """The largest t over each column's location and spread, and how many were looked at.

    The statistics are scaled by both samples together, which no swap of a pair would change.
    """
    both = np.stack([before, after])
    centred = both - np.median(both, axis=(0, 1))
    spread = np.quantile(np.abs(centred), 0.7, axis=(0, 1))
    scores = np.tanh(centred / np.where(spread > 0, 3 * spread, 1))
    changes = np.hstack([np.diff(scores**power, axis=0)[0] for power in (1, 2)])
    # A slip in every element of a long vector shows best in their sum.
    changes = np.column_stack([changes, *(half.sum(axis=1) for half in np.hsplit(changes, 2))])
    t = changes.sum(axis=0) / np.sqrt((changes**2).sum(axis=0) + 1e-300)
    return float(np.abs(t).max()), len(t)
