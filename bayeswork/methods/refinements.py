"""What the BCa and studentized intervals need beyond the replicates, computed on request."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayeswork.errors import ModelError
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.refitting import Refitting
from bayeswork.methods.replication import Job, Replication, Request
from bayeswork.methods.resampling import weighted
from bayeswork.numerics import bootstrap_intervals
from bayeswork.numerics.batching import Floats, Indices, in_threads
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.summit import Status
from bayeswork.numerics.units import Counts, Units


@dataclass(frozen=True)
class Refinements:
    """`values` holds the replicates of the quantities in `request`, one a row."""

    replication: Replication
    request: Request
    values: Floats
    estimate: Floats

    @cached_property
    def acceleration(self) -> xr.Dataset:
        """How fast each standard error changes with the true value."""
        self._refuse_if_bayesian("BCa")
        resampler = self.replication.resampler
        with np.errstate(all="ignore"):
            if resampler.kind == "cases" and resampler.units:
                return self._quantities.dataset(self._by_jackknife(resampler.units.disjoint))
            return self._quantities.dataset(self._by_scores(self._of_one_model("BCa")))

    @cached_property
    def pivots(self) -> tuple[xr.Dataset, xr.Dataset]:
        """Each replicate's distance from the estimate in its own SEs, and the estimate's SE.

        The SEs are the sandwich's for a kind that distrusts the model's variance, and else Wald's.
        """
        self._refuse_if_bayesian("studentized")
        replication = self._of_one_model("studentized")
        model, maximum = replication.original.model, replication.original.maximum
        [solved] = replication.solved

        def errors_of(job: Job) -> Floats:
            data = replication.data(job)
            own = (solved.positions >= job[1]) & (solved.positions < job[1] + job[2])
            problems = data.problems(model, maximum.objective)
            which = solved.positions[own] - job[1]
            return self._errors(problems, which, solved.refits.point[own], data.counts)

        errors = np.full_like(self.values, np.nan)
        se = np.full_like(self.estimate, np.nan)
        if maximum.summit.status != Status.KINK:
            errors[solved.positions] = np.vstack(list(in_threads(errors_of, replication.jobs)))
            [se] = self._errors(maximum.objective, np.zeros(1, int), maximum.summit.point[None])
        with np.errstate(all="ignore"):
            ratios = (self.values - self.estimate) / errors
        return self._quantities.dataset(ratios, "draw"), self._quantities.dataset(se)

    @property
    def _quantities(self) -> Quantities:
        return self.replication.original.quantities(self.request)

    def _by_jackknife(self, units: Units) -> Floats:
        """Leave out each unit or, if there are many, each of a few hundred random folds.

        With G folds the acceleration's error is about 0.4 / G, which moves no limit visibly.
        """
        replication = self.replication
        folds, strata = units.folds(replication.folds, np.random.default_rng(0))

        def without(first: int) -> Floats:
            data = weighted(units, units.without(folds[first : first + replication.block]))
            return replication.gathered(self.request, replication.solve(data), data.count)

        left_out = np.vstack([without(i) for i in range(0, len(folds), replication.block)])
        left_out = reporting.unwrapped(self._quantities, left_out, self.estimate)
        scale = bootstrap_intervals.spread_of(self.values.T)
        return bootstrap_intervals.jackknife_acceleration(left_out, strata, scale)

    def _by_scores(self, replication: Refitting) -> Floats:
        """A sixth of the skewness of the score along each quantity (Efron 1987, section 6)."""
        model, maximum = replication.original.model, replication.original.maximum
        point, basis = maximum.summit.point, maximum.summit.basis

        def scores(job: Job) -> Floats:
            problems = replication.data(job).problems(model, maximum.objective)
            return problems.gradients(np.tile(point, (job[2], 1)), np.arange(job[2])) @ basis

        [slopes] = slopes_at(self._quantities, point[None], basis)
        linear = np.vstack(list(in_threads(scores, replication.jobs))) @ slopes.T
        linear -= linear.mean(axis=0)
        return np.asarray((linear**3).mean(axis=0) / linear.var(axis=0) ** 1.5 / 6)

    def _errors(
        self, problems: Objective, which: Indices, points: Floats, counts: Counts | None = None
    ) -> Floats:
        """The delta method's SEs at each problem's maximum."""
        original, units = self.replication.original, self.replication.resampler.units
        basis, errors = original.maximum.summit.basis, np.empty((len(which), len(self.estimate)))
        at_once = max(2**22 // (len(basis) * (len(basis) + len(self.estimate))), 1)
        for first in range(0, len(which), at_once):
            rows = np.arange(first, min(first + at_once, len(which)))
            bases = np.broadcast_to(basis, (len(rows), *basis.shape))
            hessians = problems.expansions(points[rows], bases, which[rows])[2]
            covariances = np.linalg.pinv(-np.nan_to_num(hessians), rtol=1e-9, hermitian=True)
            if units is not None:  # the sandwich
                for covariance, row in zip(covariances, rows, strict=True):
                    scores = np.nan_to_num(problems.problem(which[row]).scores(points[row], basis))
                    drawn = units.expected if counts is None else counts[which[row]]
                    scatter = units.scatter(original.model.rows.by_row(scores), drawn)
                    covariance[:] = covariance @ scatter @ covariance
            slopes = slopes_at(self._quantities, points[rows], basis)
            errors[rows] = np.sqrt(np.maximum(np.vecdot(slopes @ covariances, slopes), 0))
        return errors

    def _refuse_if_bayesian(self, interval: str) -> None:
        if self.replication.resampler.kind == "bayesian":
            raise ModelError(
                "The Bayesian bootstrap's replicates are a posterior, not a sampling distribution, "
                f"so the {interval} correction does not apply. Use percentiles, or kind='cases'."
            )

    def _of_one_model(self, interval: str) -> Refitting:
        replication = self.replication
        if not isinstance(replication, Refitting) or len(replication.candidates) > 1:
            raise ModelError(
                f"The {interval} interval here rests on one model's own derivatives, which leave "
                "out the choice of model. Use percentiles, or BCa with kind='cases'."
            )
        return replication


def slopes_at(quantities: Quantities, points: Floats, basis: Floats) -> Floats:
    """(point, quantity, axis), by central differences: a user's statistic has no derivative."""
    step = 1e-3  # of a standard error
    probes = points[:, None, None] + step * np.array([basis.T, -basis.T])
    values = reporting.values_at(quantities, probes.reshape(-1, len(basis)))
    ahead, behind = np.moveaxis(values.reshape(*probes.shape[:3], -1), 1, 0)
    return np.asarray((ahead - behind).mT / (2 * step))
