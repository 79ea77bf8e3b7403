"""Maximises a likelihood whose top is a kink or a cliff, where Newton's method has no curvature.

BFGS with a weak Wolfe line search converges at kinks too (Lewis and Overton, 2013): its inverse
Hessian shrinks across each one.
"""

import numpy as np

from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.bfgs import update_inverse
from bayeswork.numerics.newton import EPSILON
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.summit import Status, Summit

# Only the few problems that stall on a ridge go round again.
ATTEMPTS = 6


def score_basis(objective: Objective, point: Floats) -> Floats | None:
    """Axes about one SE long, from the scores' spread; None if the scores lack some direction."""
    scores = np.nan_to_num(objective.scores(point)) * np.sqrt(objective.counts)[:, None]
    norms = np.linalg.norm(scores, axis=0)
    if len(scores) < len(point) or not norms.all():
        return None
    _, singular, axes = np.linalg.svd(scores / norms, full_matrices=False)
    basis: Floats = axes.T / np.maximum(singular, 1e-12) / norms[:, None]
    return basis


def maximise_kinked(objective: Objective, starts: Floats, which: Indices, basis: Floats) -> Summit:
    """Climb from each start. The status is KINK where no probe finds higher ground."""
    count, size = starts.shape
    alone = np.diag(conditional_scales(basis))
    mixed = np.random.default_rng(0).normal(size=(2 * size + 4, size)) @ basis.T
    steps = 1e-4 * np.vstack([alone, mixed])
    points, values, rows = starts.copy(), np.empty(count), np.arange(count)
    with np.errstate(all="ignore"):
        for attempt in range(ATTEMPTS):
            for _ in range(2):  # a fresh inverse Hessian frees a run that has stalled
                points[rows], values[rows] = _bfgs(objective, points[rows], which[rows], basis)
            near = _changes(objective, points[rows], values[rows], which[rows], steps)
            rises = ~(near < 1e-7).all(axis=1)
            if not len(rows := rows[rises]) or attempt == ATTEMPTS - 1:
                break
            # Exactly on a ridge the gradient can point nowhere, so step to the higher ground.
            points[rows] += np.vstack([steps, -steps])[near[rises].argmax(axis=1)]
            # That may be along the ridge, as a change of scale is, so step aside as well.
            points[rows] += 10 * steps[size + attempt]
        far = _changes(objective, points, values, which, 300 * np.vstack([alone, basis.T]))
    is_top = np.isfinite(values) & ~np.isin(np.arange(count), rows)
    level = far > -1e-3
    status = np.select([~is_top, level.any(axis=1)], [Status.STUCK, Status.FLAT], Status.KINK)
    return Summit(
        point=points,
        value=values,
        basis=np.broadcast_to(basis, (len(points), size, size)),
        status=status,
        precision=np.zeros(len(points)),
        culprits=level[:, :size] | level[:, 2 * size : 3 * size],
        heading=np.zeros(points.shape),
    )


def conditional_scales(basis: Floats) -> Floats:
    """Each coordinate's SE if the others were known."""
    scales: Floats = 1 / np.linalg.norm(np.linalg.inv(basis), axis=0)
    return scales


def shape_of_top(objective: Objective, summit: Summit) -> str:
    """A "cliff" if the likelihood ends beside the point, a "kink" if it is not curved there."""
    offsets = 1e-5 * np.diag(conditional_scales(summit.basis))
    point, value = summit.point[None], np.atleast_1d(summit.value)
    with np.errstate(all="ignore"):
        falls = -_changes(objective, point, value, np.zeros(1, int), offsets)[0]
        wider = -_changes(objective, point, value, np.zeros(1, int), 1e3 * offsets)[0]
    if np.isinf(falls).any():
        return "cliff"
    # A smooth top would fall by 5e-11 and by 5e-5. The median of an even number is level.
    rounding = 100 * EPSILON * abs(summit.value)
    straight = falls.reshape(2, -1).sum(axis=0) > 5e-9 + rounding
    return "kink" if straight.any() or (np.abs(wider) <= rounding).any() else "smooth"


def _changes(
    objective: Objective, points: Floats, values: Floats, which: Indices, offsets: Floats
) -> Floats:
    """How the value changes from each point, along each offset and then against it."""
    probes = points[:, None] + np.vstack([offsets, -offsets])
    found = objective.values(probes.reshape(-1, points.shape[1]), np.repeat(which, probes.shape[1]))
    return found.reshape(len(points), -1) - values[:, None]


def _bfgs(
    objective: Objective, starts: Floats, which: Indices, basis: Floats
) -> tuple[Floats, Floats]:
    """Each round makes one trial in every problem, wherever its own line search has got to."""
    count, size = starts.shape
    points, values = starts.copy(), objective.values(starts, which)
    gradients = objective.gradients(starts, which) @ basis
    inverses = np.tile(np.eye(size), (count, 1, 1))
    short, long, trial = np.zeros(count), np.full(count, np.inf), np.ones(count)
    rows = np.flatnonzero(np.isfinite(values))
    for _ in range(400 * size + 400):
        if not len(rows):
            break
        step = trial[rows, None] * np.matvec(inverses[rows], gradients[rows])
        there = points[rows] + step @ basis.T
        value, gradient = (
            objective.values(there, which[rows]),
            objective.gradients(there, which[rows]) @ basis,
        )
        slope = np.vecdot(gradients[rows], step)
        rose = value > values[rows] + 1e-4 * slope
        # At a cliff the slope never eases, and the bracket closes on the last point before it.
        closed = long[rows] - short[rows] < 1e-13 * trial[rows]
        accepted = rose & ((np.vecdot(gradient, step) < 0.9 * slope) | closed)
        long[rows[~rose]], short[rows[rose]] = trial[rows[~rose]], trial[rows[rose]]
        trial[rows] = np.where(
            np.isinf(long[rows]), 2 * trial[rows], (short[rows] + long[rows]) / 2
        )
        trial[rows[closed]] = short[rows[closed]]

        moved = rows[accepted]
        inverse = inverses[moved]
        update_inverse(inverse, step[accepted], gradients[moved] - gradient[accepted])
        inverses[moved] = inverse
        points[moved], values[moved], gradients[moved] = (
            there[accepted],
            value[accepted],
            gradient[accepted],
        )
        short[moved], long[moved], trial[moved] = 0, np.inf, 1
        rows = rows[(slope > EPSILON * np.abs(value).clip(1e-3, 1e3)) & (trial[rows] < 1e12)]
    return points, values
