"""Judges where an ascent ended, from the objective's values rather than the optimiser's word."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bayeswork.numerics.batching import Floats, Indices, Mask
from bayeswork.numerics.newton import MAX_INFLATION, MAX_ITERATIONS, Climb, climb
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.ridges import NARROW, across_ridges, falls_along_crest


class Status(IntEnum):
    """How an ascent ended. The first three are estimates."""

    INTERIOR = 0  # a verified, smooth maximum
    EDGE = 1  # the best value is reached at the edge of the support, such as p = 0
    KINK = 2  # a maximum with no curvature, as of a Laplace likelihood
    RUNAWAY = 3  # the best value is approached as an unbounded parameter goes to infinity
    FLAT = 4  # some direction makes no difference
    UNBOUNDED = 5  # the value grows without limit
    STUCK = 6  # none of these


@dataclass
class Summit:
    """The verdict on a batch of ascents; `summits[i]` is the verdict on one."""

    point: Floats
    value: Floats
    basis: Floats  # columns one SE long; zero for directions that run to an edge
    status: NDArray[np.int_]
    precision: Floats  # the length of the last Newton step, in standard errors
    culprits: Mask  # the coordinates that a status other than INTERIOR is about
    heading: Floats  # for EDGE, the direction in which the edge lies; otherwise zero

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))


def maximise(
    objective: Objective,
    starts: Floats,
    which: Indices,
    bounded: Mask,
    basis: Floats | None = None,
    iterations: int = MAX_ITERATIONS,
) -> Summit:
    """Climb from each start, and say what was found."""
    ascent = climb(objective, starts, which, bounded, basis, iterations)
    summit = Summit(
        point=ascent.point,
        value=ascent.value,
        basis=ascent.basis,
        status=np.full(len(starts), Status.INTERIOR),
        precision=ascent.step,
        culprits=np.zeros(starts.shape, bool),
        heading=np.zeros(starts.shape),
    )
    with np.errstate(all="ignore"):
        regular = ascent.converged & (ascent.inflation.max(axis=1) < MAX_INFLATION / 10)
        unverified = np.flatnonzero(regular)
        if len(unverified) and starts.shape[1] > 2:
            unverified = unverified[
                ~_is_quadratic(objective, summit[unverified], which[unverified])
            ]
        for distance in (0.1, 0.003):  # the second is for likelihoods that are far from normal
            if len(unverified):
                passed = _falls_as_forecast(
                    objective, summit[unverified], which[unverified], distance
                )
                unverified = unverified[~passed]
        regular[unverified] = False
        narrow = unverified[ascent.inflation[unverified].max(axis=1) > NARROW]
        across = across_ridges(ascent.root[narrow], ascent.inflation[narrow])
        for row, own in zip(narrow, across, strict=True):
            top = summit.point[row], summit.basis[row]
            regular[row] = falls_along_crest(objective, *top, own, which[row])
        if len(rows := np.flatnonzero(~regular)):
            _diagnose(objective, ascent, summit, rows, which[rows], starts, bounded)
    return summit


def _falls_as_forecast(
    objective: Objective, summit: Summit, which: Indices, distance: float
) -> Mask:
    """Whether the value falls by about distance^2 / 2, both ways along every axis.

    This holds only at a smooth maximum whose Hessian is right, and it uses no derivative.
    """
    ratios = _falls(objective, summit, which, distance, summit.basis.mT)
    passed: Mask = ((ratios > 0.5) & (ratios < 2)).all(axis=(1, 2))
    return passed


def _is_quadratic(objective: Objective, summit: Summit, which: Indices) -> Mask:
    """A shortcut where the forecast is very good. A fault in any one axis shows in a diagonal."""
    size = summit.point.shape[1]
    # A basis is often turned by just 45 degrees, which would hide an axis from an even diagonal.
    diagonals = np.random.default_rng(0).uniform(0.8, 1.2, (2, size))
    diagonals[1, 1::2] *= -1
    diagonals /= np.linalg.norm(diagonals, axis=1, keepdims=True)
    errors = _falls(objective, summit, which, 0.1, diagonals @ summit.basis.mT) - 1
    passed: Mask = (
        (np.abs(errors) < 0.1) & (np.abs(errors.mean(axis=1))[:, None] < 0.1 / size)
    ).all(axis=(1, 2))
    return passed


def _falls(
    objective: Objective, summit: Summit, which: Indices, distance: float, directions: Floats
) -> Floats:
    """The value's fall over the forecast one. The axes are (problem, side, direction)."""
    count, size = summit.point.shape
    offsets = distance * np.stack([directions, -directions], axis=1)
    probes = (summit.point[:, None, None] + offsets).reshape(-1, size)
    values = objective.values(probes, np.repeat(which, len(probes) // count))
    return (summit.value[:, None, None] - values.reshape(offsets.shape[:-1])) / (distance**2 / 2)


def _diagnose(
    objective: Objective,
    ascent: Climb,
    summit: Summit,
    rows: Indices,
    which: Indices,
    starts: Floats,
    bounded: Mask,
) -> None:
    """Fill in the verdict on the ascents in `rows`, which did not end at a smooth maximum."""
    point, value, travel = summit.point[rows], summit.value[rows], (summit.point - starts)[rows]
    se, earlier_se = (np.linalg.norm(b[rows], axis=2) for b in (ascent.basis, ascent.earlier_basis))
    collinear = ascent.inflation[rows] > MAX_INFLATION / 1e4
    loose = se > 2 * earlier_se  # the information about these was draining away

    # Along an asymptote the value is level ahead and falls behind.
    drift = np.where(loose, point - ascent.earlier_point[rows], 0)
    drift = np.where(drift.any(axis=1, keepdims=True), drift, np.where(loose, travel, 0))
    ahead, behind = (objective.values(point + t * drift, which) - value for t in (0.25, -4))
    asymptote = (ahead > -1e-3) & (behind < -1e-6)

    travelled = np.where(bounded, np.abs(travel), 0)
    furthest = travelled.max(axis=1)
    unbounded = (furthest > 100) | ascent.is_in_spike(starts, bounded)[rows]
    unbounded &= ~asymptote | (ascent.step[rows] > 0.1) | (ascent.resolution[rows] > 1)
    # Separation levels off well inside a wide interval, and an edge only at its end.
    low, high = (np.inf, -np.inf) if objective.edges is None else objective.edges
    at_an_end = bounded & np.where(drift < 0, point < low, point > high)
    edge = asymptote & (at_an_end | ~loose).all(axis=1) & (ascent.step[rows] < 1e-2)
    flat = (ascent.inflation[rows].max(axis=1) > MAX_INFLATION / 10) | loose.any(axis=1)
    flat &= ascent.step[rows] < 0.1

    summit.status[rows] = np.select(
        [unbounded, edge, asymptote, flat],
        [Status.UNBOUNDED, Status.EDGE, Status.RUNAWAY, Status.FLAT],
        Status.STUCK,
    )
    summit.culprits[rows] = np.where(
        unbounded[:, None],
        travelled > furthest[:, None] / 2,
        loose | (collinear & ~asymptote[:, None]),
    )
    on_edge = summit.status[rows] == Status.EDGE
    if on_edge.any():
        _settle_on_edge(objective, ascent, summit, rows[on_edge], which[on_edge], drift[on_edge])


def _settle_on_edge(
    objective: Objective,
    ascent: Climb,
    summit: Summit,
    rows: Indices,
    which: Indices,
    drift: Floats,
) -> None:
    heading = drift / np.abs(drift).max(axis=1, keepdims=True)
    summit.heading[rows] = heading

    # Collect the last sliver of likelihood, unless rounding in the density has taken over there.
    further = summit.point[rows] + 20 * heading
    gain = objective.values(further, which) - summit.value[rows]
    gained = (gain >= 0) & (gain < 4 * ascent.step[rows] ** 2)
    summit.point[rows[gained]] = further[gained]
    summit.value[rows[gained]] += gain[gained]

    # Keep the axes whose length had settled; the others lead to the edge.
    _, shrinkage, rotation = np.linalg.svd((ascent.root[rows] @ ascent.earlier_basis[rows]).mT)
    summit.basis[rows] = ascent.basis[rows] @ rotation.mT * (shrinkage > 0.5)[:, None]
