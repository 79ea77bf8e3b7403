"""Looks for the highest maximum of one objective, from many starts where that is affordable."""

from dataclasses import dataclass

import numpy as np

from bayeswork.numerics.batching import Floats, Mask
from bayeswork.numerics.newton import MAX_ITERATIONS, coordinate_scales, is_hopeless
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.summit import Status, Summit, maximise

# Extra starts are run while starts x terms x coordinates stays below this.
START_BUDGET = 2e6


@dataclass(frozen=True)
class Search:
    """The best summit, and the other smooth maxima that were found, highest first."""

    best: Summit
    others: list[Summit]


def candidate_starts(start: Floats, units: Floats) -> Floats:
    """The given start, the origin, and points ever more widely scattered. Always the same ones.

    `units` is 0 for a coordinate on a log or logit scale, and otherwise the variable's own unit.
    """
    rng, linear = np.random.default_rng(0), units > 0
    centres = np.array([start, np.where(linear, 0, start)])
    spreads = np.where(linear, np.maximum(np.abs(start), units), 1) * np.array([[0.1], [1], [3]])
    near = centres[:, None] + rng.normal(size=(2, 2, 3, len(start))) * spreads
    # A prior's centre says little about the size of a rate constant, so try every order of size.
    exponents = rng.uniform(-1, 1, (min(240, 10**6 // len(start) + 8), len(start)))
    signs = rng.choice([1, -1], exponents.shape, p=[0.7, 0.3])
    wide = np.where(linear, signs * units * 1e4**exponents, start + 10 * exponents)
    return np.vstack([centres, near.reshape(-1, len(start)), wide])


def affordable_starts(objective: Objective, size: int, most: int) -> int:
    """How many starts beyond the first can be run in a fraction of a second."""
    return min(int(START_BUDGET / (size * max(objective.cost, size**2 / 10))), most)


def summits_from(
    objective: Objective, starts: Floats, bounded: Mask, iterations: int = MAX_ITERATIONS
) -> list[Summit]:
    """Where the ascent from each start ends."""
    found = maximise(objective, starts, np.zeros(len(starts), int), bounded, None, iterations)
    return [found[i] for i in range(len(starts))]


def explore(objective: Objective, starts: Floats, bounded: Mask) -> list[Summit]:
    """Climb from the first start, from others if they are affordable, then from about the best.

    If the ascents end in different places, the surface is a hard one and gets many more starts.
    """
    size = starts.shape[1]
    most = 10 if objective.overhead else 30  # an integral holds a whole inner search of its own
    extra = affordable_starts(objective, size, most) // 2
    summits = summits_from(objective, starts[: 1 + extra], bounded)
    best = _best(summits)
    values = np.array([each.value for each in summits])
    agreeing = np.mean(abs(values - best.value)[~is_hopeless(values, float(best.value))] < 1e-3)
    if agreeing < 0.9 or best.status != Status.INTERIOR:
        more = starts[
            1 + extra : 3
            + affordable_starts(objective, size, most if objective.overhead else 4 * most)
        ]
        summits += summits_from(objective, more, bounded) if len(more) else []
    if extra and (best := _best(summits)).status <= Status.EDGE:
        summits += summits_from(objective, _about(best, extra, starts[0], bounded), bounded)
    return summits


def ranked(summits: list[Summit]) -> Search:
    """Choose the best summit, and list each of the other smooth maxima once."""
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
        scores = scores[objective.counts > 0]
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
    if not any(each.status <= Status.KINK for each in finite):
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
