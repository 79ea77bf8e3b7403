"""Looks for the highest maximum of one objective, from many starts where that is affordable."""

from dataclasses import dataclass

import numpy as np

from bayeswork.numerics.batching import Floats, Mask
from bayeswork.numerics.newton import coordinate_scales
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.summit import Status, Summit, maximise

# Extra starts are run while starts x terms x coordinates stays below this.
START_BUDGET = 2e6


@dataclass(frozen=True)
class Search:
    """The best summit, and the other smooth maxima that were found, highest first."""

    best: Summit
    others: list[Summit]


def candidate_starts(start: Floats, bounded: Mask) -> Floats:
    """The given start, the origin, and points scattered about both. Always the same ones."""
    rng = np.random.default_rng(0)
    centres = np.array([start, np.where(bounded, start, 0)])
    spreads = np.where(bounded, 1, np.maximum(np.abs(start), 1)) * np.array([[0.1], [1], [3]])
    scattered = centres[:, None] + rng.normal(size=(5, 2, 3, len(start))) * spreads
    # A support that depends on a scale, as in Uniform(0, theta), may exclude all of those.
    swept = start + np.outer([4, -4, 12, -12], bounded)
    return np.vstack([centres, scattered.reshape(-1, len(start)), swept])


def search(objective: Objective, starts: Floats, bounded: Mask) -> Search:
    """Climb from the first start, from others if they are affordable, then from about the best.

    Every start must have a finite value.
    """
    size = starts.shape[1]
    extra = min(int(START_BUDGET / (size * max(objective.length, size**2 / 10))) // 2, 15)

    def summits_from(points: Floats) -> list[Summit]:
        found = maximise(objective, points, np.zeros(len(points), int), bounded)
        return [found[i] for i in range(len(points))]

    summits = summits_from(starts[: 1 + extra])
    if _best(summits).status != Status.INTERIOR and len(more := starts[1 + extra : 3]):
        summits += summits_from(more)
    if extra and (best := _best(summits)).status <= Status.EDGE:
        summits += summits_from(_about(best, extra, starts[0], bounded))

    best, others = _best(summits), list[Summit]()
    for summit in sorted(summits, key=lambda each: -each.value):
        if summit.status == Status.INTERIOR and not any(_same(summit, s) for s in [best, *others]):
            others.append(summit)
    return Search(best, others)


def null_coordinates(objective: Objective, points: Floats, bounded: Mask) -> Mask:
    """The coordinates in some direction that changes no term, near every one of the points.

    The terms' gradients show this at any point, even on a curved ridge such as a * b = c, and
    they show it to twice as many digits as a Hessian would.
    """
    size = points.shape[1]
    involved = np.zeros(size, bool)
    scales = coordinate_scales(objective, points, np.zeros(len(points), int), bounded)
    for point in points + 0.3 * scales * np.random.default_rng(0).normal(size=points.shape):
        scores = np.nan_to_num(objective.scores(point), posinf=0, neginf=0)
        for axis in (0, 1, 0):
            scores = scores / np.maximum(np.abs(scores).max(axis=axis, keepdims=True), 1e-300)
        _, singular, directions = np.linalg.svd(scores, full_matrices=False)
        null = directions[singular <= 1e-12 * singular[0]]
        if len(scores) < size or not len(null):
            return np.zeros(size, bool)
        involved |= np.abs(null).max(axis=0) > 1e-6
    return involved


def _best(summits: list[Summit]) -> Summit:
    """The highest, except that a true maximum beats a spike, or a tie with a failed ascent."""
    finite = [each for each in summits if each.status != Status.UNBOUNDED]
    if not any(each.status <= Status.EDGE for each in finite):
        finite = summits
    # An ascent that ends on an asymptote stops about 1e-6 short, so closer values are ties.
    top = max(each.value for each in finite)
    return min((each for each in finite if each.value >= top - 1e-4), key=lambda each: each.status)


def _about(best: Summit, count: int, start: Floats, bounded: Mask) -> Floats:
    """Starts from 3 to 100 standard errors away, in opposite pairs."""
    directions = np.random.default_rng(1).normal(size=(count, len(start)))
    directions[1::2] = -directions[:-1:2]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = np.geomspace(3, 100, count)[:, None] * directions @ best.basis.T
    offsets = np.where(bounded, np.clip(offsets, -3, 3), offsets)
    return np.where(best.culprits, start, best.point) + offsets


def _same(one: Summit, other: Summit) -> bool:
    return bool(np.linalg.norm(np.linalg.solve(one.basis, one.point - other.point)) < 0.1)
