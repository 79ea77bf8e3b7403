"""What can be computed from a maximum on request: profiles, sandwich errors and latent values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import ndtri

from bayeswork.errors import EstimationError, Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.marginal import MarginalModel
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.maximum import Maximum
from bayeswork.methods.mixtures import mixture_of
from bayeswork.methods.units import labels_by_row, require_nested
from bayeswork.numerics.batching import Floats, Indices, Mask
from bayeswork.numerics.intervals import from_link, link_slope, tails, to_link
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.profile import Profiler
from bayeswork.numerics.summit import Status
from bayeswork.present.tables import element_labels


@dataclass(frozen=True)
class AroundMaximum:
    """`joint` is the model as written, and `model` the same with its latent variables gone."""

    joint: CompiledModel
    model: CompiledModel
    maximum: Maximum
    quantities: Quantities

    @cached_property
    def _estimates(self) -> tuple[Floats, Mask, Floats]:
        estimate, on_edge, support = reporting.estimates(self.quantities, self.maximum.summit)
        if self.maximum.summit.status == Status.EDGE:
            # What the edge holds still, as a zero variance does a correlation, is on it too.
            inside = reporting.values_at(self.quantities, self.maximum.inside[None])[0]
            is_held = np.linalg.norm(self._slopes, axis=1) <= 1e-7 * np.abs(estimate - inside)
            on_edge = (on_edge | is_held) & ~np.isclose(estimate, inside, rtol=1e-12, atol=0)
        return estimate, on_edge, support

    @property
    def estimate(self) -> Floats:
        return self._estimates[0]

    @property
    def on_edge(self) -> Mask:
        return self._estimates[1]

    @property
    def support(self) -> Floats:
        """The two ends of each quantity's range."""
        return self._estimates[2]

    @cached_property
    def undefined(self) -> Mask:
        """The quantities that curvature gives no standard error."""
        is_discrete = np.isin(self.quantities.owners, self.model.space.discrete)
        is_kinked = self.maximum.summit.status == Status.KINK
        undefined: Mask = self.on_edge | is_discrete | is_kinked | self._is_step
        return undefined

    @property
    def _is_step(self) -> Mask:
        """Level at the estimate yet not constant, as the indicator p > q is."""
        is_free = np.isin(self.quantities.owners, list(self.model.space.values))
        is_step: Mask = ~self._slopes.any(axis=1) & np.isfinite(self.support).all(axis=0)
        return is_step & ~is_free & ~self.on_edge

    def step_findings(self) -> list[Finding]:
        """Says which Deterministics the delta method cannot serve."""
        if not self._is_step.any():
            return []
        labels, variables = reporting.named(self.quantities, self._is_step)
        message = (
            f"{listed(labels)} changes only in jumps, so its slope gives no standard error. "
            "Read its draws from the bootstrap or the posterior."
        )
        return [Finding("step_function", variables, message)]

    @cached_property
    def _slopes(self) -> Floats:
        return reporting.spread_along(self.quantities, self.maximum.summit)

    @property
    def spread(self) -> Floats:
        """`spread @ spread.T` is the quantities' covariance, by the delta method."""
        return np.where(self.undefined[:, None], np.nan, self._slopes)

    @property
    def se(self) -> Floats:
        """Wald's standard errors."""
        return np.asarray(np.linalg.norm(self.spread, axis=1))

    def sandwich_se(self, cluster: ArrayLike | None) -> xr.Dataset:
        """Errors from the scores' own spread, which hold even if the model's variance is wrong."""
        rows, objective, summit = self.model.rows, self.maximum.objective, self.maximum.summit
        if rows.indivisible:
            raise ModelError(
                f"Sandwich errors need independent units, but the likelihood of "
                f"{listed(rows.indivisible)} is one joint term.",
                rows.indivisible,
            )
        counts = objective.counts
        if cluster is None:  # a row of weight w stands for w independent ones
            groups, weights, correction = rows.of_term, np.sqrt(counts), 1.0
        else:
            groups, weights = self._clusters(cluster), counts
            size = len(np.unique(groups[counts > 0]))
            if size < 2:
                raise ModelError("Clustered errors need at least two clusters.")
            correction = size / (size - 1)
        adder = sparse.csr_array((weights, (groups, np.arange(len(groups)))))
        scores = np.where(counts[:, None] > 0, objective.scores(summit.point, summit.basis), 0)
        totals = adder @ scores
        variances = np.vecdot(self.spread @ (totals.T @ totals), self.spread)
        return self.quantities.dataset(np.sqrt(correction * np.maximum(variances, 0)))

    def _clusters(self, cluster: ArrayLike) -> Indices:
        """The cluster of each term, from labels such as the bootstrap's `groups`."""
        codes, rows = labels_by_row(self.model, "cluster", cluster), self.model.rows
        require_nested(
            rows.unit_of_row, codes, f"cluster splits a unit of the model ({rows.unit})."
        )
        return np.take(codes, rows.row_of_term)

    @cached_property
    def _profiler(self) -> Profiler:
        if self.maximum.is_cliff or self.model.space.discrete:
            raise EstimationError(
                "A profile interval needs a likelihood that falls smoothly from its maximum, and "
                "this one jumps. Read the posterior instead."
            )
        maximum, quantities = self.maximum, self.quantities
        measure = Partial(_linked, quantities.function, quantities.space.constrain, self.support)
        with np.errstate(all="ignore"):
            scales = np.linalg.norm(self._slopes, axis=1) * link_slope(self.estimate, *self.support)
        scales = np.where(self.on_edge, 1, scales)
        return Profiler(
            maximum.objective,
            maximum.summit[None],
            maximum.inside[None],
            self.model.space.bounded,
            measure,
            scales[None],
        )

    def profile_limits_of(self, elements: Indices, prob: float) -> Floats:
        """The (side, element) limits of just some of the quantities."""
        return from_link(_linked_limits([self], elements, prob).T, *self.support[:, elements])

    def profile_limits(self, prob: float) -> xr.Dataset:
        """Where twice the fall in the profile log-likelihood reaches the chi-square quantile."""
        return self.quantities.dataset(profile_limits([self], prob)[:, 0], "ci_bound")

    def profile_kind(self) -> object:
        """The same for maxima whose profiles can be followed together."""
        objective, is_smooth = self.maximum.objective, self.maximum.summit.status == Status.INTERIOR
        if not is_smooth or self.model.space.discrete or objective.weights is not None:
            return id(self)
        return id(objective.terms), self.quantities, self.support.tobytes()

    def profiles(self, points: int = 15) -> pd.DataFrame:
        """Each quantity's profile deviance across its 99% interval, beside its quadratic."""
        profiler, elements = self._profiler, self._varying()
        centre = profiler.origins[elements, None]
        limits = _linked_limits([self], elements, 0.99)
        # Where an interval is open, the curve is drawn far enough to show it levelling off.
        other = np.where(np.isfinite(limits), limits, centre)[:, ::-1]
        is_unbounded = np.isinf(self.support[:, elements]).all(axis=0)
        reach = np.outer(np.maximum(5, 4 * profiler.scales[0, elements] * is_unbounded), [-1, 1])
        limits = np.where(np.isfinite(limits), limits, other + reach)
        targets = np.linspace(limits[:, 0], limits[:, 1], points, axis=1).ravel()
        each = np.repeat(elements, points)
        reached, roots, _ = profiler.at(each, targets, np.tile(self.maximum.inside, (len(each), 1)))
        values = from_link(reached, *self.support[:, each])
        labels = np.array(element_labels(self.quantities.dataset(self.estimate)))[each]
        columns = {
            "value": values,
            "profile": roots**2,
            "quadratic": ((values - self.estimate[each]) / self.se[each]) ** 2,
        }
        return pd.DataFrame(columns, index=pd.Index(labels, name="parameter"))

    def _varying(self) -> Indices:
        scales = np.linalg.norm(self._slopes, axis=1)
        return np.flatnonzero(self.on_edge | (scales > 1e-14 * np.abs(self.estimate)))

    def effects(self) -> xr.Dataset:
        """The latent variables' conditional modes, and the Deterministics that depend on them."""
        if not isinstance(self.model, MarginalModel):
            return xr.Dataset()
        known = self.model.space.values | self.model.deterministics
        names = [name for name in self.joint.quantities().shapes if name not in known]
        quantities = self.joint.quantities(names)
        point = self.model.most_likely(self.maximum.summit.point)
        return quantities.dataset(reporting.values_at(quantities, point[None])[0])

    def responsibilities(self) -> xr.DataArray:
        """The probability that each unit belongs to each component, at the estimate."""
        mixture = mixture_of(self.model, self.maximum.objective)
        values = mixture.expect(self.maximum.summit.point[None])[0][0]
        coords = {"unit": np.arange(len(values)), "component": np.arange(values.shape[1])}
        return xr.DataArray(values, coords, name="responsibilities")


def profile_limits(maxima: Sequence[AroundMaximum], prob: float) -> Floats:
    """The (side, maximum, element) limits, for maxima of one `profile_kind`."""
    size = len(maxima[0].estimate)
    limits = np.tile(np.hstack([each.estimate for each in maxima]), (2, 1))  # for what is fixed
    elements = np.hstack([i * size + each._varying() for i, each in enumerate(maxima)])
    linked = _linked_limits(maxima, elements, prob).T
    limits[:, elements] = from_link(linked, *maxima[0].support[:, elements % size])
    return limits.reshape(2, len(maxima), size)


def _linked_limits(maxima: Sequence[AroundMaximum], elements: Indices, prob: float) -> Floats:
    """(element, side), on the link scale."""
    profiler = Profiler.joined([each._profiler for each in maxima])
    estimate, on_edge, support = map(np.hstack, zip(*(m._estimates for m in maxima), strict=True))
    linked = np.isfinite(support).any(axis=0)
    both, sides = np.repeat(elements, 2), np.tile([-1.0, 1.0], len(elements))
    # An estimate on an edge is its own limit on that side.
    beyond = sides * (estimate - from_link(profiler.origins, *support))[both] > 0
    limits, sought = sides * np.inf, ~(on_edge[both] & beyond)
    both, z = both[sought], float(ndtri(tails(prob)[1]))
    limits[sought] = profiler.limits(both, sides[sought], on_edge[both], linked[both], z)
    return np.asarray(limits).reshape(-1, 2)


def _linked(flatten: Partial, constrain: Partial, support: jax.Array, point: jax.Array) -> Any:
    return to_link(flatten(constrain(point)), support[0], support[1], jnp)
