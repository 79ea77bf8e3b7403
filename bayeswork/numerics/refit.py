"""The batched refit: maximises many slightly different versions of a problem already solved.

In coordinates whitened by the original Hessian every replicate is nearly a unit quadratic, so
BFGS needs a handful of gradients and no line search. That answer is kept only where it can be
vouched for; the rest are checked against their own Hessian, or solved afresh by Newton's method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from bayeswork.numerics.batching import Floats, Indices, Mask
from bayeswork.numerics.bfgs import coast
from bayeswork.numerics.kinks import maximise_kinked
from bayeswork.numerics.least_squares import CrossProducts
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.summit import Status, Summit, maximise

# On a bound for the error, in the original fit's standard errors. The promise is 1e-3.
TOLERANCE = 7e-4
# A direction spread over rows lighter than this cannot lose them all but once in e^20 resamples.
HEAVY_LEVERAGE = 1 / 40
# With fewer terms than this for each coordinate, every replicate is checked by its own Hessian.
FEW_TERMS = 15
# A resample whose scores keep this share of their spread, in every direction, has lost none.
KEPT_SPREAD = 0.4
# A direction with less than this share of its original information has lost it all.
SLACK_CURVATURE = 1e-5

#: Replicates -> their maxima, with NaN for those that it cannot give; or None for all.
type ClosedForm = Callable[[Objective], Floats | None]


@dataclass(frozen=True)
class Refits:
    """One row a replicate. `point` is a whole estimate only where `status` is at most KINK."""

    point: Floats
    status: NDArray[np.int_]
    heading: Floats
    #: Where `point` is a maximum in all directions but some, a move along those; otherwise zero.
    slack: Floats

    @property
    def is_partial(self) -> Mask:
        """Whether a replicate estimates some quantities but not all."""
        return np.asarray(self.slack.any(axis=1))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[index] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


class Refitter:
    """Refits replicates of `original`, whose maximum is `summit`, from `start`.

    `together` labels the terms that a resample keeps or loses as one, if they are not single.
    """

    def __init__(
        self,
        original: Objective,
        summit: Summit,
        start: Floats,
        bounded: Mask,
        together: Indices | None = None,
        closed_form: ClosedForm | None = None,
    ) -> None:
        self.summit, self.start, self.bounded = summit, start, bounded
        self._original = original
        self._closed_form = closed_form if closed_form and self._confirms(closed_form) else None
        self.heavy: Floats | None = None  # None: so few rows that every one matters
        self.contraction = 2.0  # the most that the error after a step can be, over the step
        has_many = original.length > FEW_TERMS * len(start)
        if summit.status == Status.INTERIOR and has_many and self._closed_form is None:
            leverages, self.slopes = original.influences(summit.point, summit.basis)
            leverages = leverages * original.counts
            of_unit = leverages if together is None else np.bincount(together, leverages)[together]
            # Resampling perturbs the whitened Hessian by about the root of the largest leverage.
            self.contraction = min(3 * np.sqrt(of_unit.max()), 2)
            self.heavy = np.where(of_unit < HEAVY_LEVERAGE, 0, leverages)

    @np.errstate(all="ignore")
    def _confirms(self, closed_form: ClosedForm) -> bool:
        """Whether it finds the original maximum, and not a twin such as -sigma for sigma."""
        found = closed_form(replace(self._original, weights=self._original.counts[None]))
        if found is None:
            return False
        return bool(
            np.linalg.norm(np.linalg.solve(self.summit.basis, found[0] - self.summit.point))
            < TOLERANCE
        )

    @np.errstate(all="ignore")
    def _quickly(self, replicates: Objective, count: int) -> tuple[Floats, Mask]:
        """Each replicate's point, and whether that is its maximum."""
        if self.summit.status != Status.INTERIOR:
            return np.tile(self.start, (count, 1)), np.zeros(count, bool)
        if self._closed_form and (points := self._closed_form(replicates)) is not None:
            return points, np.isfinite(points).all(axis=1)
        points, solved = self._quasi_newton(replicates, count)
        self._vouch(replicates, points, solved)
        return points, solved

    def __call__(self, replicates: Objective, count: int) -> Refits:
        points, solved = self._quickly(replicates, count)
        refits = Refits(
            points,
            np.full(count, Status.INTERIOR),
            np.zeros_like(points),
            np.zeros_like(points),
        )
        if len(rest := np.flatnonzero(~solved)):
            starts = np.tile(self.start, (len(rest), 1))
            found = solve(replicates, starts, rest, self.bounded, self.summit)
            refits.point[rest], refits.status[rest] = found.point, found.status
            refits.heading[rest] = found.heading
            undecided = rest[np.isin(found.status, (Status.FLAT, Status.RUNAWAY))]
            if len(undecided) and self.summit.status == Status.INTERIOR:
                with np.errstate(all="ignore"):
                    self._salvage(replicates, refits, undecided)
        return refits

    def _salvage(self, replicates: Objective, refits: Refits, which: Indices) -> None:
        """Finish the ascent in the directions that still have curvature, and note the others.

        A resample that lacks a rare level, or is separated by it, says as much as any other about
        the remaining coefficients.
        """
        basis = self.summit.basis
        bases = np.broadcast_to(basis, (len(which), *basis.shape))
        for _ in range(5):
            value, gradient, hessian = replicates.expansions(refits.point[which], bases, which)
            finite = np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
            curvatures, axes = np.linalg.eigh(np.where(finite[:, None, None], -hessian, 0))
            firm = np.abs(curvatures) > SLACK_CURVATURE
            steps = np.where(firm, np.vecmat(gradient, axes) / curvatures, 0)
            # An ascent may have wandered far along a level direction, and lost digits there.
            offsets = np.linalg.solve(basis, (refits.point[which] - self.summit.point).T).T
            is_level = ~firm & (refits.status[which] == Status.FLAT)[:, None]
            steps -= is_level * np.vecmat(offsets, axes)
            refits.point[which] += np.matvec(axes, steps) @ basis.T
            if (settled := np.linalg.norm(steps, axis=1) < TOLERANCE).all():
                break
        settled &= firm.any(axis=1) & (curvatures > -SLACK_CURVATURE).all(axis=1)
        # A generic direction, projected: the axes themselves are arbitrary where curvature is 0.
        generic = np.random.default_rng(0).uniform(0.5, 1.5, len(basis))
        slack = np.matvec(axes, ~firm * np.vecmat(generic, axes))
        slack = np.nan_to_num(slack / np.linalg.norm(slack, axis=1, keepdims=True)) @ basis.T
        # A long move shows even a step function to be undecided, where the ground is level enough.
        level = np.abs(replicates.values(refits.point[which] + 20 * slack, which) - value) < 1e-6
        slack *= np.where(level & (refits.status[which] == Status.FLAT), 20, 1)[:, None]
        refits.slack[which[settled]] = slack[settled]

    def _quasi_newton(self, replicates: Objective, count: int) -> tuple[Floats, Mask]:
        centre, gradient = self.summit.point, None
        if self.heavy is not None and replicates.weights is not None:
            # At the original maximum, a resample's gradient is a weighted sum of known slopes.
            gradient = np.asarray(jnp.inner(replicates.weights, self.slopes), float)
        return coast(
            replicates,
            np.tile(centre, (count, 1)),
            np.arange(count),
            self.summit.basis,
            TOLERANCE,
            reach=2 + 2 * np.sqrt(len(centre)),
            contraction=self.contraction,
            gradient=gradient,
        )

    def _vouch(self, replicates: Objective, points: Floats, solved: Mask) -> None:
        """Clear `solved` wherever a small gradient does not prove a maximum.

        It does not if the point is outside the support, or if the replicate has lost all its
        information in some direction, as when a rare level is left out.
        """
        if self.heavy is None:
            doubtful = np.ones_like(solved)
        elif replicates.weights is None:
            doubtful = np.full_like(solved, self.heavy.sum() > 0.5)
        else:
            rows = np.flatnonzero(self.heavy)
            doubtful = np.maximum(1 - replicates.weights[:, rows], 0) @ self.heavy[rows] > 0.5
            if doubtful.any():
                doubtful[doubtful] = ~self._keeps_spread(replicates.weights[doubtful])
        trusted, doubted = np.flatnonzero(solved & ~doubtful), np.flatnonzero(solved & doubtful)

        if replicates.weights is not None and len(trusted):
            offsets = np.linalg.solve(self.summit.basis, (points[trusted] - self.summit.point).T)
            trusted = trusted[np.abs(offsets).sum(axis=0) > self._safe_reach]
        if len(trusted):
            solved[trusted] = np.isfinite(replicates.values(points[trusted], trusted))
        if len(doubted):
            basis = self.summit.basis
            bases = np.broadcast_to(basis, (len(doubted), *basis.shape))
            value, gradient, hessian = replicates.expansions(points[doubted], bases, doubted)
            curved = np.isfinite(value + hessian.sum(axis=(1, 2)))
            curved[curved] = np.linalg.eigvalsh(-hessian[curved])[:, 0] > 1e-2
            step = np.linalg.solve(-hessian[curved], gradient[curved, :, None])[..., 0]
            points[doubted[curved]] += step @ basis.T
            solved[doubted] = False
            solved[doubted[curved]] = np.linalg.norm(step, axis=1) < 1e-3

    @cached_property
    def _safe_reach(self) -> float:
        """A sum of moves along the axes, in SEs, within which the original rows are all possible.

        The corners of that region are tried, and a support has no holes.
        """
        basis = self.summit.basis
        reach = 2.0 * len(basis) + 6
        corners = self.summit.point + reach * np.vstack([basis.T, -basis.T])
        values = self._original.values(corners, np.zeros(len(corners), int))
        return reach if np.isfinite(values).all() else -1

    def _keeps_spread(self, weights: NDArray[np.floating]) -> Mask:
        """Whether each resample has kept most of the scores' variation, in every direction."""
        if self._spreads is None:
            return np.zeros(len(weights), bool)
        return np.asarray(np.linalg.eigvalsh(self._spreads(weights))[:, 0] > KEPT_SPREAD)

    @cached_property
    def _spreads(self) -> CrossProducts | None:
        """Of the terms' slopes, whitened; None if a row is fitted so closely that they hide it."""
        slopes = np.nan_to_num(np.asarray(self.slopes)).T
        variances, axes = np.linalg.eigh(slopes.T * self._original.counts @ slopes)
        if variances[0] < KEPT_SPREAD:
            return None
        return CrossProducts(slopes @ (axes / np.sqrt(variances)).astype(slopes.dtype))


def solve(
    objective: Objective, starts: Floats, which: Indices, bounded: Mask, original: Summit
) -> Summit:
    """Maximise problems that resemble one whose maximum is `original`, by what suited that."""
    if original.status == Status.KINK:
        return maximise_kinked(objective, starts, which, original.basis)
    basis = original.basis if original.status == Status.INTERIOR else None
    return maximise(objective, starts, which, bounded, basis)
