"""Brings points back up to the crest of a narrow ridge, so that an ascent can follow its bends.

A positive slope on calendar years makes such a ridge: the intercept must follow the exponential of
the slope's coordinate, and a straight step falls off before it has gone anywhere.
"""

import numpy as np

from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.objective import Objective

# A ridge is narrow if some SE is this many times what it would be with the other coordinates known.
NARROW = 20
MAX_STEPS = 8
# How far from a top its curvature is checked, in standard errors.
PROBE = 0.01


def across_ridges(root: Floats, inflation: Floats) -> Floats:
    """Each problem's steep directions, as columns; the other columns are zero.

    `root.T @ root` is the information.
    """
    # Towards an edge a ridge widens, and its coordinates are then those that are still most tied.
    least = np.clip(inflation.max(axis=1, keepdims=True) / 2, 2, NARROW)
    scales = np.where(inflation > least, 1 / np.linalg.norm(root, axis=1), 0)
    _, steepness, axes = np.linalg.svd(np.nan_to_num(root * scales[:, None], posinf=0, neginf=0))
    return np.asarray(scales[..., None] * axes.mT * (steepness > 1.5 / least)[:, None])


def on_crest(objective: Objective, points: Floats, across: Floats, which: Indices) -> Floats:
    """Newton's method along the columns of `across` alone. A point that it loses is NaN."""
    points, rows = points.copy(), np.flatnonzero(across.any(axis=(1, 2)))
    for _ in range(MAX_STEPS):
        if not len(rows):
            break
        _, gradient, hessian = objective.expansions(points[rows], across[rows], which[rows])
        curvatures, axes = np.linalg.eigh(-np.nan_to_num(hessian, posinf=0, neginf=0))
        steps = np.vecmat(gradient, axes) / np.maximum(np.abs(curvatures), 1e-3)
        points[rows] += np.matvec(across[rows], np.matvec(axes, steps))
        rows = rows[np.linalg.norm(steps, axis=1) > 0.03]  # the error is then about its square
    return points


def falls_along_crest(
    objective: Objective, point: Floats, basis: Floats, across: Floats, problem: int
) -> bool:
    """Whether the value falls as the Hessian forecasts, both across a ridge and round its bend."""
    steep = across.any(axis=0).sum()
    axes = (basis @ np.linalg.svd(np.linalg.solve(basis, across))[0]).T
    probes = np.stack([point + PROBE * axes, point - PROBE * axes])
    for along in probes[:, steep:]:
        bends = np.broadcast_to(across, (len(along), *across.shape))
        along[:] = on_crest(objective, along, bends, np.full(len(along), problem))
    points = np.vstack([point, *probes])
    top, *values = objective.values(points, np.full(len(points), problem))
    ratios = (top - np.array(values)) / (PROBE**2 / 2)
    # A level direction may be spread thinly over many axes, but then their shortfalls add up to 1.
    shortfall = (1 - ratios).sum() / 2
    return bool(((ratios > 0.5) & (ratios < 2)).all() and shortfall < 0.5)
