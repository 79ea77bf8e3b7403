"""Profile likelihoods of any functions of the parameters, many at once.

To hold a function at a target, a stiff spring to that target is added to the log-likelihood.
Wherever the maximum then falls is exactly a point of the profile, so one unconstrained optimiser
serves free variables, elements of a simplex and Deterministics alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from bayeswork.numerics.batching import Floats, Indices, Mask, map_draws
from bayeswork.numerics.bfgs import coast
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.refit import solve
from bayeswork.numerics.summit import Status, Summit

TOLERANCE, MAX_ROUNDS = 1e-5, 60
# The numbers in a Hessian, from which on it pays to compile a gradient too.
COSTLY_HESSIAN = 2**18


@dataclass(frozen=True)
class Profiler:
    """`measure(point)` is the vector of functions, each on a scale that has no ends.

    The objective may hold several problems. Each has a row of `summit`, `inside` and `scales`, and
    an element is a place in all their vectors laid end to end.
    """

    objective: Objective
    summit: Summit
    #: The summit's point, moved off any edge: from an edge the optimiser cannot come back.
    inside: Floats
    bounded: Mask
    measure: Partial
    #: Each function's SE on its scale; 1 for one that is on an edge.
    scales: Floats

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """One for many, whose problems differ only in their responses."""
        if len(parts) == 1:
            return parts[0]
        first, data = parts[0], [each.objective.responses for each in parts]
        replicated = {name: np.stack([each[name] for each in data]) for name in data[0]}
        summits = (vars(each.summit).values() for each in parts)
        return replace(
            first,
            objective=replace(first.objective, replicated=replicated, wide=True),
            summit=Summit(*map(np.concatenate, zip(*summits, strict=True))),
            inside=np.concatenate([each.inside for each in parts]),
            scales=np.concatenate([each.scales for each in parts]),
        )

    @cached_property
    def origins(self) -> Floats:
        """Every element at `inside`."""
        return self._measured(self.inside).ravel()

    def _measured(self, points: Floats) -> Floats:
        values: Floats = map_draws(self.measure, points, self.scales.shape[1])
        return values

    def at(
        self, elements: Indices, targets: Floats, starts: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Profile points near the targets: the function, the root of the deviance, and a restart.

        The root is NaN where no maximum was found.
        """
        count = len(elements)
        problems, functions = np.divmod(elements, self.scales.shape[1])
        springs = np.column_stack([functions, targets, 0.02 * self.scales.flat[elements]])
        spring = Objective(Partial(_spring, self.measure), 1, replicated={"spring": springs})
        pulled = _Pulled(**vars(self.objective), spring=spring, problems=problems)
        points, values = self._coasted(pulled, starts)
        restarts = points.copy()
        if len(rest := np.flatnonzero(~np.isfinite(values))):
            found = solve(pulled, starts[rest], rest, self.bounded, self.summit[0])
            points[rest] = found.point
            values[rest] = np.where(found.status < Status.UNBOUNDED, found.value, np.nan)
            restarts[rest] = np.where(found.culprits, self.inside[problems[rest]], found.point)
        reached = self._measured(points)[np.arange(count), functions]
        with np.errstate(invalid="ignore"):
            loglik = values + ((reached - targets) / springs[:, 2]) ** 2 / 2
            roots = np.sqrt(2 * np.maximum(self.summit.value[problems] - loglik, 0))
        return reached, roots, restarts

    def _coasted(self, pulled: _Pulled, starts: Floats) -> tuple[Floats, Floats]:
        """The maxima by gradients alone, where Hessians are costly. Any other value is NaN."""
        (count, size), summit = starts.shape, self.summit[0]
        points, values, which = starts.copy(), np.full(count, np.nan), np.arange(count)
        if summit.status == Status.INTERIOR and pulled.cost * size > COSTLY_HESSIAN:
            bases = np.broadcast_to(summit.basis, (count, size, size))
            stiffness = -pulled.spring.expansions(starts, bases, which)[2]
            inverse = np.linalg.pinv(np.eye(size) + np.nan_to_num(stiffness), hermitian=True)
            points, solved = coast(
                pulled, starts, which, summit.basis, 1e-3, reach=4, inverse=inverse
            )
            if solved.any():
                values[solved] = pulled.values(points[solved], which[solved])
        return points, values

    def limits(
        self, elements: Indices, sides: Floats, on_edge: Mask, linked: Mask, z: float
    ) -> Floats:
        """Where each function's profile falls by z^2 / 2, going down (side -1) or up (+1).

        It is followed outwards in steps, so it stays with this maximum. One that never falls
        so far gives infinity. `linked` marks the functions on a log or logit scale.
        """
        count, scale = len(elements), self.scales.flat[elements]
        origin = self.origins[elements]
        # Distances are outwards from the origin. An estimate on an edge lies far behind it.
        inner, inner_root = np.where(on_edge, -60.0, 0), np.zeros(count)
        outer, trial = (
            np.full(count, np.inf),
            np.where(on_edge, 0, np.where(linked, np.minimum(scale, 2), scale)),
        )
        last, last_root = inner.copy(), inner_root.copy()
        starts, limits = self.inside[elements // self.scales.shape[1]], np.full(count, np.nan)
        rows = np.arange(count)
        for _ in range(MAX_ROUNDS):
            here = trial[rows]
            reached, root, restart = self.at(
                elements[rows], origin[rows] + sides[rows] * here, starts[rows]
            )
            with np.errstate(all="ignore"):
                slope = (root - last_root[rows]) / (here - last[rows])
                stride = np.abs(here - last[rows])
                levelled = (
                    linked[rows]
                    & (stride >= 2)
                    & (slope * stride < 1e-4)
                    & (root > 1e-3 * on_edge[rows])
                )
                endless = (
                    np.isinf(outer[rows]) & (root < z) & (levelled | (here > 1e7 * scale[rows]))
                )
                # A function such as b ** 2 can reach its own extreme while still inside.
                beyond = np.abs(origin[rows] + sides[rows] * here - reached) > scale[rows]
                closed = (np.abs(root - z) < TOLERANCE) | (beyond & (root < z))
                limits[rows] = np.select([closed, endless], [reached, sides[rows] * np.inf], np.nan)

                within = root < z
                starts[rows[within]] = restart[within]
                inner[rows[within]], outer[rows[~within]] = here[within], here[~within]
                # The secant's step, but at most one SE of the deviance and thrice the last one.
                step = np.where(slope > 0, np.minimum(z - root, 1) / slope, np.inf)
                proposal = here + np.minimum(
                    step, np.minimum(3 * stride, np.where(linked[rows], 3, np.inf))
                )
                inside = (proposal > inner[rows]) & (proposal < outer[rows])
                middle = np.maximum(
                    (inner[rows] + outer[rows]) / 2, outer[rows] - np.where(linked[rows], 4, np.inf)
                )
                trial[rows] = np.where(inside, proposal, middle)
            known = ~np.isnan(root)
            last[rows[known]], last_root[rows[known]] = here[known], root[known]
            if not len(rows := rows[~closed & ~endless]):
                break
        return limits


@dataclass(frozen=True, kw_only=True)
class _Pulled(Objective):
    """The spring is added outside compiled code, so the likelihood is not compiled again."""

    spring: Objective
    #: The objective's problem that each spring pulls on.
    problems: Indices

    def values(self, points: Floats, which: Indices) -> Floats:
        return super().values(points, self.problems[which]) + self.spring.values(points, which)

    def gradients(self, points: Floats, which: Indices) -> Floats:
        return super().gradients(points, self.problems[which]) + self.spring.gradients(
            points, which
        )

    def expansions(self, points: Floats, bases: Floats, which: Indices) -> tuple[Floats, ...]:
        own = super().expansions(points, bases, self.problems[which])
        return tuple(map(np.add, own, self.spring.expansions(points, bases, which), strict=True))


def _spring(measure: Partial, point: jax.Array, settings: Any) -> Any:
    element, target, width = settings["spring"]
    stretch = (measure(point)[element.astype(int)] - target) / width
    return -(stretch[None] ** 2) / 2
