"""Finds out whether a mixture's components are exchangeable, and puts them in one order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayeswork.numerics.batching import Floats, Indices, Mask


@dataclass(frozen=True)
class Symmetry:
    """How a point changes when the components are renumbered. The change is linear."""

    #: (component, slot): each component's own coordinates, location first.
    members: Indices
    #: (simplex, component - 1): weights, which PyMC stores as centred logs less the last.
    simplexes: Indices
    #: Log odds of one component against the other, which change sign when two swap.
    odds: Indices

    def permuted(self, points: Floats, orders: Indices) -> Floats:
        """Component `c` of each result is component `orders[:, c]` of that point."""
        result, rows = points.copy(), np.arange(len(points))[:, None]
        result[:, self.members] = points[:, self.members][rows, orders]
        for simplex in self.simplexes:
            logs = np.column_stack([points[:, simplex], -points[:, simplex].sum(axis=1)])
            result[:, simplex] = logs[rows, orders][:, :-1]
        result[:, self.odds] *= np.where(orders[:, :1] == 0, 1, -1)
        return result

    def holds_for(self, function: Callable[[Floats], Floats], point: Floats) -> bool:
        """Whether a swap and a rotation, and so all renumberings, leave a function unchanged."""
        same = np.arange(len(self.members))
        orders = np.array([same, [1, 0, *same[2:]], np.roll(same, 1)])
        values = function(self.permuted(np.tile(point, (3, 1)), orders))
        return bool(np.isfinite(values[0]) and np.allclose(values, values[0], rtol=1e-11, atol=0))

    def by_location(self, point: Floats) -> Indices:
        """The order that makes one point's locations ascend."""
        return np.lexsort(point[self.members].T[::-1])

    def aligning(self, points: Floats, reference: Floats | None = None) -> Indices:
        """The orders that make every point's components match one another's, and the reference's.

        They are sorted on whichever slot tells them apart best: two lines through one intercept
        would be scrambled by sorting on it.
        """
        values = points[:, self.members]
        ranked = np.sort(values, axis=1)
        lower, middle, upper = np.quantile(ranked, [0.16, 0.5, 0.84], axis=0)
        with np.errstate(all="ignore"):
            spread = upper - lower
            clarity = np.nan_to_num(np.diff(middle, axis=0) / (spread[1:] + spread[:-1])).min(
                axis=0
            )
        slot = 0 if clarity[0] > min(1, clarity.max() / 2) else int(np.argmax(clarity))
        orders = np.argsort(values[:, :, slot], axis=1)
        if reference is not None:
            return orders[:, np.argsort(np.argsort(reference[self.members[:, slot]]))]
        return orders[:, self.by_location(np.median(self.permuted(points, orders), axis=0))]


def find_symmetry(
    densities: Callable[[Floats], Floats],
    loglik: Callable[[Floats], Floats],
    point: Floats,
    bounded: Mask,
    variables: Sequence[Indices],
    simplexes: Sequence[Indices],
) -> Symmetry | None:
    """Propose a symmetry from which coordinates touch which components, and test it at `point`.

    `densities` maps points to (point, unit, component). `variables` and `simplexes` hold the
    coordinates of each variable and of each simplex.
    """
    base, *moved = densities(point + np.vstack([0 * point, np.diag(1e-3 * np.abs(point) + 1e-9)]))
    touched = np.array([(each != base).any(axis=0) for each in moved])
    components = touched.shape[1]
    own = [np.flatnonzero(touched[:, c] & (touched.sum(axis=1) == 1)) for c in range(components)]
    if len({len(each) for each in own}) > 1 or not len(own[0]):
        return None
    members = np.array([each[np.argsort(bounded[each], kind="stable")] for each in own])

    weights = [each for each in simplexes if len(each) == components - 1 and touched[each].all()]
    stacked = np.array(weights, int).reshape(-1, components - 1)
    shared = [v for v in variables if touched[v].all() and not np.isin(v, stacked).any()]
    for count in range(3 if components == 2 else 1):
        for odds in combinations(shared, count):
            symmetry = Symmetry(members, stacked, np.concatenate([np.zeros(0, int), *odds]))
            if symmetry.holds_for(loglik, point):
                return symmetry
    return None
