"""Newton's method for a batch of problems, indifferent to the scale and offset of the data.

Each problem carries a `basis` whose columns are one standard error long, as far as is known so
far. Derivatives are taken along it and each iteration refines it, so every tolerance here is in
standard errors, and at a maximum `basis @ basis.T` is the inverse of the observed information.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayeswork.numerics.batching import Floats, Indices, Mask
from bayeswork.numerics.bfgs import coast
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.ridges import NARROW, across_ridges, on_crest
from bayeswork.numerics.threads import one_blas_thread

TOLERANCE = 1e-6  # on the length of the Newton step, in standard errors
MAX_ITERATIONS = 300
# A regular maximum is reached within four iterations of the gains becoming this small.
SMALL_GAIN, PATIENCE = 1e-4, 7
# Past this ratio of marginal to conditional SE, curvature cannot be told from rounding.
MAX_INFLATION = 1e12
# The largest move of a log or logit coordinate in one step: far out, it is lost on a plateau.
MAX_BOUNDED_STEP = 2.0
# A start is given up if its value stays this many times as far below zero as a rival's maximum.
HOPELESS = 1e4
# Where a Hessian takes this many numbers, gradients alone are tried after the first few steps.
COSTLY_HESSIAN, COASTS = 2**22, 4
# An ascent that takes more iterations than this may be crawling along a curved ridge.
SLOW = 30
EPSILON = np.finfo(float).eps


@dataclass
class Climb:
    """Where each problem's ascent stands. The leading axis of every array is the problem."""

    point: Floats
    value: Floats
    basis: Floats
    root: Floats  # the inverse of basis: root.T @ root is the information
    step: Floats  # the last Newton step's length, in standard errors
    converged: Mask
    on_ridge: Mask  # whether it has met a ridge that may curve
    # The state PATIENCE iterations before the end, which shows what was still moving.
    earlier_point: Floats
    earlier_basis: Floats

    @property
    def resolution(self) -> Floats:
        """How many standard errors it moves the point to round its coordinates."""
        return _resolution(self.point, self.root)

    @property
    def inflation(self) -> Floats:
        """For each coordinate, its SE over what the SE would be if the others were known."""
        return _inflation(self.basis, self.root)

    def is_in_spike(self, starts: Floats, bounded: Mask) -> Mask:
        """Whether a scale has shrunk until rounding the point moves it by much of an SE."""
        travelled = np.abs(self.point - starts)[:, bounded].max(axis=1, initial=0)
        return np.asarray((travelled > 5) & (self.resolution > 1e-2))


@one_blas_thread()
def climb(
    objective: Objective,
    starts: Floats,
    which: Indices,
    bounded: Mask,
    basis: Floats | None = None,
    iterations: int = MAX_ITERATIONS,
) -> Climb:
    """Ascend from each start. `bounded` marks the coordinates that are on a log or logit scale."""
    count, size = starts.shape
    known = None  # the first expansion
    if basis is None:
        scales, known = _along_coordinates(objective, starts, which, bounded)
        bases, roots = scales[..., None] * np.eye(size), np.eye(size) / scales[..., None]
    else:
        bases, roots = np.tile(basis, (count, 1, 1)), np.tile(np.linalg.inv(basis), (count, 1, 1))
    state = Climb(
        point=starts.copy(),
        value=np.full(count, -np.inf),
        basis=bases,
        root=roots,
        step=np.full(count, np.inf),
        converged=np.zeros(count, bool),
        on_ridge=np.zeros(count, bool),
        earlier_point=starts.copy(),
        earlier_basis=bases.copy(),
    )
    idle = np.zeros(count, int)
    active, is_race = np.arange(count), bool((which == which[:1]).all())  # all on one problem
    with np.errstate(all="ignore"):  # wild trial points overflow, and are rejected
        for iteration in range(iterations):
            before = state.step[active]
            at = state.point[active], state.basis[active], which[active]
            expansion, known = known or objective.expansions(*at), None
            gain = _iterate(objective, expansion, state, active, which, bounded, iteration)
            idle[active] = np.where(gain > 100 * SMALL_GAIN, 0, idle[active] + (gain < SMALL_GAIN))
            fresh = active[(idle[active] <= 1) & (iteration < iterations - 3 * PATIENCE)]
            state.earlier_point[fresh] = state.point[fresh]
            state.earlier_basis[fresh] = state.basis[fresh]
            # Along an asymptote each step is about 0.6 of the last; any less, and a top is near.
            patience = PATIENCE * np.where(state.step[active] < 0.55 * before, 2, 1)
            active = active[~state.converged[active] & ~np.isnan(gain) & (idle[active] < patience)]
            if is_race and iteration >= PATIENCE and state.converged.any():
                is_out = is_hopeless(state.value[active], state.value.max())
                active = active[~(is_out | state.is_in_spike(starts, bounded)[active])]
            if iteration < COASTS and objective.cost * size > COSTLY_HESSIAN:
                for row in active[state.step[active] > 0.1]:
                    _coast(objective, state, row, which[[row]])
            if not len(active):
                break
    return state


def _coast(objective: Objective, state: Climb, row: int, which: Indices) -> None:
    """Go on by gradients alone, and stay wherever that ends if it is a higher top."""
    point, solved = coast(objective, state.point[[row]], which, state.basis[row], TOLERANCE / 2)
    if solved[0] and (value := objective.values(point, which)[0]) > state.value[row]:
        state.point[row], state.value[row] = point[0], value


def is_hopeless(values: Floats, best: float) -> Mask:
    """Whether an ascent is down an exponential wall, which would take it hundreds of steps."""
    return values < best - HOPELESS * (1 + abs(best))


def coordinate_scales(
    objective: Objective, points: Floats, which: Indices, bounded: Mask
) -> Floats:
    """A first guess at each coordinate's standard error, from the curvature along it alone."""
    return _along_coordinates(objective, points, which, bounded)[0]


def _along_coordinates(
    objective: Objective, points: Floats, which: Indices, bounded: Mask
) -> tuple[Floats, tuple[Floats, ...]]:
    """`coordinate_scales`, and the expansion along axes of those lengths."""
    axes = np.tile(np.eye(points.shape[1]), (len(points), 1, 1))
    values, gradients, hessians = objective.expansions(points, axes, which)
    curvatures = np.abs(np.diagonal(hessians, axis1=1, axis2=2))
    scales = np.where(np.isfinite(curvatures) & (curvatures > 0), curvatures, 1) ** -0.5
    scales = np.where(bounded, np.minimum(scales, 1), scales)
    with np.errstate(all="ignore"):
        return scales, (values, gradients * scales, hessians * scales[:, None] * scales[..., None])


def _iterate(
    objective: Objective,
    expansion: tuple[Floats, ...],
    state: Climb,
    rows: Indices,
    which: Indices,
    bounded: Mask,
    iteration: int,
) -> Floats:
    """Take one step in each of `rows`. Returns the gains beyond rounding; NaN where stuck."""
    point, basis, root, which = state.point[rows], state.basis[rows], state.root[rows], which[rows]
    value, gradient, hessian = expansion
    usable = np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
    gradient[~usable], hessian[~usable] = 0, -np.eye(point.shape[1])

    # Rescale the basis to unit curvature, growing a flat direction at most 1000-fold.
    curvatures, rotation = np.linalg.eigh(-(hessian + hessian.mT) / 2)
    floor = np.clip((_inflation(basis, root).max(axis=1) / MAX_INFLATION) ** 2, 1e-6, 1)
    floor = np.maximum(floor, 1e-14 * np.abs(curvatures).max(axis=1))[:, None]
    scale = np.maximum(np.abs(curvatures), floor) ** -0.5
    basis, root = basis @ rotation * scale[:, None], rotation.mT @ root / scale[..., None]
    slopes = np.vecmat(gradient, rotation) * scale
    length = np.linalg.norm(slopes, axis=1)

    steady = usable & ((curvatures > 0.5) & (curvatures < 2)).all(axis=1)
    # After a long journey, rounding has parted the root from the basis. Renew it before judging.
    norms = np.linalg.norm(basis, axis=2, keepdims=True)
    renewed = steady & (np.linalg.slogdet(basis / norms)[0] != 0)
    root[renewed] = np.linalg.inv((basis / norms)[renewed]) / norms[renewed].mT
    resolution = _resolution(point, root)
    tolerance = np.clip(4 * resolution, TOLERANCE, 1e-2)
    converged = steady & (length < tolerance)

    # Where the surface curves upwards, leave by a whole unit: at a saddle the slope is zero.
    moves = np.where(
        curvatures < -floor, np.copysign(np.maximum(np.abs(slopes), 1), slopes), slopes
    )
    reach = MAX_BOUNDED_STEP / np.abs(basis[:, bounded]).max(axis=1, initial=0)
    moves = np.clip(moves, -reach, reach)
    direction = np.matvec(basis, moves)

    # So close to the top, the gain is smaller than the rounding of a large sum: trust the step.
    noise = 16 * (EPSILON * np.abs(value) + resolution)
    slack = noise + np.where(steady & (length < 1e-2), 1e-3, 0)
    longest = np.minimum(
        2 * MAX_BOUNDED_STEP / np.abs(direction[:, bounded]).max(axis=1, initial=0), 16
    )
    inflation = _inflation(basis, root)
    # A log or a logit bends any ridge that it is part of. Other bends show by a slow ascent.
    is_narrow = (inflation > NARROW) & (bounded | (iteration >= SLOW))
    state.on_ridge[rows] |= is_narrow.any(axis=1) & (iteration > 2)
    # A crest that is narrower than the point's rounding cannot be followed.
    may_bend = state.on_ridge[rows] & (resolution < 1e-2)
    across, is_near_top = np.zeros_like(root), steady | (length < tolerance)
    across[may_bend] = across_ridges(root[may_bend], inflation[may_bend])

    def along(some: Indices, fractions: Floats) -> tuple[Floats, Floats]:
        points = point[some] + fractions[:, None] * direction[some]
        values = objective.values(points, which[some])
        # A step that must be cut far shorter has met something other than a bend, such as a kink.
        if (bends := across[some] * (fractions > 0.05)[:, None, None]).any():
            bent = on_crest(objective, points, bends, which[some])
            heights = objective.values(bent, which[some])
            # Near a top the curvature is right only on the crest. Elsewhere a slight bend is not
            # taken, since a straight path shows best which way an edge lies.
            needed = np.where(is_near_top[some], -noise[some], 0.01 * np.abs(heights - value[some]))
            is_taken = heights - values > needed
            points[is_taken], values[is_taken] = bent[is_taken], heights[is_taken]
        return points, values

    state.point[rows], reached = _line_search(
        along, point, value, np.vecdot(slopes, moves), slack, longest
    )
    state.value[rows] = np.where(np.isnan(reached), -np.inf, reached)
    state.basis[rows], state.root[rows] = basis, root
    # A hair off a curved crest the Hessian is wrong, so there one more step is taken.
    state.converged[rows] = converged & (~may_bend | (state.step[rows] < tolerance))
    state.step[rows] = length
    return np.where(usable, reached - value - noise, np.nan)


def _line_search(
    along: Callable[[Indices, Floats], tuple[Floats, Floats]],
    point: Floats,
    value: Floats,
    slope: Floats,
    slack: Floats,
    longest: Floats,
) -> tuple[Floats, Floats]:
    """Where each step ends, and the value there. `along` gives both for fractions of some steps."""
    ends, reached = point.copy(), value.copy()
    trial = np.ones_like(value)
    rows = np.flatnonzero(np.isfinite(value))
    for _ in range(30):
        if not len(rows):
            break
        points, tried = along(rows, trial[rows])
        enough = value[rows] + 1e-4 * trial[rows] * slope[rows] - slack[rows]
        better = (
            np.isfinite(tried) & (tried >= enough) & ((trial[rows] <= 1) | (tried > reached[rows]))
        )
        ends[rows[better]], reached[rows[better]] = points[better], tried[better]

        # Far from the top, a step that beats its quadratic forecast is usually too short.
        promising = (slope[rows] > 4) & (tried - value[rows] > 0.55 * slope[rows])
        lengthen = better & promising & (trial[rows] >= 1) & (2 * trial[rows] <= longest[rows])
        shorten = ~better & (trial[rows] <= 1)
        trial[rows] *= np.where(lengthen, 2, 0.25)
        rows = rows[lengthen | shorten]
    return ends, reached


def _resolution(point: Floats, root: Floats) -> Floats:
    resolution: Floats = EPSILON * np.vecdot(np.abs(point), np.linalg.norm(root, axis=1))
    return resolution


def _inflation(basis: Floats, root: Floats) -> Floats:
    inflation: Floats = np.linalg.norm(basis, axis=2) * np.linalg.norm(root, axis=1)
    return inflation
