"""The EM algorithm for any mixture, and the data-driven starts that it makes possible.

`complete(point, responses)` is a (unit, component) matrix of log p(a unit's data, its label).
The M-step maximises its entries weighted by the responsibilities, which is one more weighted
refit, so no component family needs formulas of its own.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import logsumexp, softmax, xlogy

from bayeswork.numerics.batching import Floats, Mask, map_draws
from bayeswork.numerics.newton import climb
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.partial import Partial

MAX_ITERATIONS = 5000


@dataclass(frozen=True)
class Mixture:
    """A mixture's complete-data density, beside the observed-data `objective` that it sums to."""

    complete: Partial
    objective: Objective
    bounded: Mask

    def densities(self, points: Floats) -> Floats:
        """`complete` at each point: (point, unit, component)."""
        function = Partial(_at, self.complete, self.objective.responses)
        values: Floats = map_draws(function, points, 16 * self.objective.cost)
        return np.where(np.isnan(values), -np.inf, values)

    def expect(self, points: Floats) -> tuple[Floats, Floats]:
        """The E-step: each point's responsibilities and log-likelihood."""
        densities, counts = self.densities(points), self.objective.counts
        with np.errstate(invalid="ignore"):
            terms = np.where(counts > 0, logsumexp(densities, axis=2), 0)
            return np.nan_to_num(softmax(densities, axis=2)), terms @ counts

    def expected(self, responsibilities: Floats) -> Objective:
        """The expected complete-data log-likelihood, for each set of responsibilities."""
        weights = (responsibilities * self.objective.counts[:, None]).reshape(
            len(responsibilities), -1
        )
        terms = Partial(_flattened, self.complete)
        return replace(self.objective, terms=terms, length=weights.shape[1], weights=weights)

    def maximise(self, responsibilities: Floats, points: Floats) -> Floats:
        """The M-step, from each point."""
        return climb(
            self.expected(responsibilities), points, np.arange(len(points)), self.bounded
        ).point

    def iterate(self, start: Floats) -> tuple[Floats, list[float]]:
        """Alternate the two steps until the gain is rounding. Returns the end, and the path."""
        point = start[None]
        responsibilities, [value] = self.expect(point)
        path = [float(value)]
        while len(path) <= MAX_ITERATIONS:
            moved = self.maximise(responsibilities, point)
            responsibilities, [value] = self.expect(moved)
            if not value - path[-1] > 1e-14 * abs(value):
                break
            point = moved
            path.append(float(value))
        return point[0], path

    def starts(self, start: Floats, count: int) -> Floats:
        """Points fitted to `count` different partitions of the units. Always the same ones.

        Units are partitioned by their scores under a fit with all components alike. Those say how
        each unit would move the fit (up, wider, steeper), whatever the family or the covariates.
        """
        possible = np.isfinite(self.densities(start[None]))
        even = possible / np.maximum(possible.sum(axis=2, keepdims=True), 1)
        pooled = self.maximise(even, start[None])
        _, units, components = even.shape
        scores = np.nan_to_num(self.expected(even).scores(pooled[0])).reshape(units, components, -1)
        # One component's scores are enough. Among them, log(weight) has the same slope in all.
        features = scores[:, np.argmax(scores.std(axis=0).astype(bool).sum(axis=1))]
        spread = features.std(axis=0)
        varying = spread > 1e-9 * np.abs(features).max(axis=0)
        features = (features - features.mean(axis=0))[:, varying] / spread[varying]

        rng = np.random.default_rng(0)
        labels = np.array([_partition(features, components, i, rng) for i in range(count)])
        leaning = possible * (np.eye(components)[labels] + 1e-3)
        responsibilities = leaning / np.maximum(leaning.sum(axis=2, keepdims=True), 1e-300)
        points = np.repeat(pooled, count, axis=0)
        points = np.where(np.abs(points - start) * self.bounded > 8, start, points)  # off any edge
        for _ in range(6):
            points = self.maximise(responsibilities, points)
            responsibilities, values = self.expect(points)
        return points[np.isfinite(values)]

    def components(self, points: Floats) -> tuple[Floats, Floats]:
        """For each point and component: its units, and the log of how much denser it is there.

        For normal components the second is the log of the others' SD over its own.
        """
        mixed = self.mixed(points)
        densities, counts = self.densities(points)[:, mixed], self.objective.counts[mixed]
        with np.errstate(all="ignore"):
            weights = np.nan_to_num(softmax(densities, axis=2)) * counts[:, None]
            sizes = weights.sum(axis=1)
            sums = np.where(weights > 0, weights * densities, 0).sum(axis=1)
            sums -= xlogy(sizes, sizes / counts.sum())
            others = (sums.sum(axis=1, keepdims=True) - sums) / (counts.sum() - sizes)
            return sizes, np.nan_to_num(sums / sizes - others, nan=0)

    def mixed(self, points: Floats) -> Mask:
        """The units that could belong to more than one component."""
        mixed: Mask = (np.isfinite(self.densities(points)).sum(axis=2) > 1).any(axis=0)
        return mixed


def _at(complete: Partial, responses: Any, point: jax.Array) -> Any:
    return complete(point, responses)


def _flattened(complete: Partial, point: jax.Array, responses: Any) -> Any:
    return complete(point, responses).ravel()


def _partition(features: Floats, components: int, attempt: int, rng: np.random.Generator) -> Any:
    """By turns: equal slices along a direction, uneven slices, and k-means clusters."""
    units, size = features.shape
    if not size:
        return rng.integers(components, size=units)
    # The features are tried singly first, and then in random combinations.
    direction = np.eye(size)[attempt // 3] if attempt // 3 < size else rng.normal(size=size)
    along = features @ direction * rng.choice([-1, 1])
    if attempt % 3 == 2 and len(np.unique(along)) >= components:
        with warnings.catch_warnings(action="ignore"):  # an empty cluster is just a poor start
            centres, labels = kmeans2(along, components, minit="++", rng=rng)
        return np.argsort(np.argsort(centres))[labels]
    cuts = np.linspace(0, 1, components + 1)[1:-1]
    cuts = np.sort(rng.uniform(0.05, 0.95, components - 1)) if attempt % 3 else cuts
    return np.searchsorted(np.quantile(along, cuts), along)
