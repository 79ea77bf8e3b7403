"""Each method's interval on one data set, by the same code that serves a user's own fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayeswork.errors import EstimationError
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.opened import Opened, at_arguments
from bayeswork.lab.candidate import Batch, Candidate
from bayeswork.lab.fitting import One, posterior_draws
from bayeswork.lab.truth import Data, python_lock
from bayeswork.methods.around_maximum import AroundMaximum, profile_limits
from bayeswork.methods.bootstrap import bootstrap
from bayeswork.methods.mixtures import draws_in_order
from bayeswork.methods.refitting import aligned, require_smooth
from bayeswork.methods.replication import Fitted, Solved, is_usable
from bayeswork.methods.reporting import natural, unwrapped
from bayeswork.methods.resampling import (
    DataSets,
    Resampler,
    Scheme,
    require_known_limits,
    resampler,
)
from bayeswork.numerics import bootstrap_intervals
from bayeswork.numerics.batching import Floats, lanes_for, map_draws
from bayeswork.numerics.intervals import (
    quantile_limits,
    quantiles,
    wald_limits,
)
from bayeswork.numerics.partial import Partial
from bayeswork.results.likelihood import wald_quantiles

METHODS = (
    *("wald", "profile", "sandwich", "bootstrap", "basic", "normal", "bca", "studentized"),
    *("parametric", "posterior"),
)
#: The levels at which a method's picture of the sampling distribution is kept.
LEVELS = (np.arange(100) + 0.5) / 100


class Answer(NamedTuple):
    """A value for each quantity. `limits` and `spread` have a second axis."""

    estimate: Floats
    se: Floats
    limits: Floats
    #: The method's own distribution at `LEVELS`, on request; a profile has none.
    spread: Callable[[], Floats] | None = None
    divergences: int = 0


@dataclass(frozen=True)
class Plan:
    """What is the same for every data set."""

    candidate: Candidate
    names: Sequence[str]
    prob: float
    draws: int

    @cached_property
    def shared(self) -> Callable[[Opened], tuple[Any, Partial]]:
        return cache(_simulator)

    @cached_property
    def resamplers(self) -> dict[CompiledModel, Resampler]:
        return {}


def of_posterior(plan: Plan, data: Data, posed: Batch, rng: np.random.Generator) -> Answer:
    """The mean, the SD and the equal-tailed interval."""
    draws, divergences = posterior_draws(plan.candidate, data, posed, plan.draws, rng)
    with python_lock:
        model = posed.opened.model
        quantities = posed.opened.quantities_at(model.quantities(plan.names), posed.arguments)
        values = quantities.evaluate(draws_in_order(posed.opened.joint, draws))
    values = unwrapped(quantities, values).T
    mean, sd = bootstrap_intervals.moments(values)
    limits = quantile_limits(values, plan.prob)
    return Answer(mean, sd, limits, lambda: quantiles(values, LEVELS), divergences)


class AroundFit:
    """The methods that start from one data set's MLE. `stream(i)` is its i-th generator."""

    def __init__(
        self, plan: Plan, data: Data, one: One, stream: Callable[[int], np.random.Generator]
    ) -> None:
        self._plan, self._data, self._one, self._stream = plan, data, one, stream
        self._quantities = one.quantities(plan.names)
        self._around = AroundMaximum(
            one.posed.opened.joint, one.model, one.maximum, self._quantities
        )
        self.estimate = self._around.estimate
        self._profile: Floats | None = None

    @staticmethod
    def profile_together(fits: Sequence[AroundFit]) -> None:
        """Find the profile limits ahead, in batches: a small one's time all goes on calls."""
        kinds: dict[object, list[AroundFit]] = {}
        for fit in fits:
            kinds.setdefault(fit._around.profile_kind(), []).append(fit)
        for first, *others in kinds.values():
            numbers = sum(each.size for each in first._one.posed.arguments.values())
            most = lanes_for((first._one.maximum.objective.cost + numbers) * len(first.estimate))
            for batch in batched([first, *others], most, strict=False) if others else ():
                limits = profile_limits([each._around for each in batch], first._plan.prob)
                for each, own in zip(batch, limits.swapaxes(0, 1), strict=True):
                    each._profile = own

    def answer(self, method: str) -> Answer:
        prob, around, estimate = self._plan.prob, self._around, self.estimate
        if method in ("wald", "sandwich"):
            is_wald = method == "wald"
            se = around.se if is_wald else flat(around.sandwich_se(None))
            limits = wald_limits(estimate, se, around.support[0], around.support[1], prob)
            return Answer(estimate, se, limits, lambda: self._wald_quantiles(se))
        if method == "profile":
            limits = (
                profile_limits([around], prob)[:, 0] if self._profile is None else self._profile
            )
            return Answer(estimate, np.full_like(estimate, np.nan), limits.T)
        if method in ("bca", "studentized"):
            with python_lock:
                limits = self._whole_bootstrap.interval(prob, method)
            return Answer(estimate, flat(self._whole_bootstrap.se), flat(limits).reshape(-1, 2))
        values = self._simulated if method == "parametric" else self._resampled
        with np.errstate(all="ignore"):
            if method in ("basic", "normal"):
                limits = getattr(bootstrap_intervals, method)(values, estimate, prob)[0]
            else:
                limits = quantile_limits(values, prob)
        se = bootstrap_intervals.moments(values)[1]
        is_percentile = method not in ("basic", "normal")
        return Answer(
            estimate, se, limits, (lambda: quantiles(values, LEVELS)) if is_percentile else None
        )

    def _wald_quantiles(self, se: Floats) -> Floats:
        return wald_quantiles(self.estimate, se, *self._around.support, levels=LEVELS[:, None]).T

    @cached_property
    def _resampled(self) -> Floats:
        """As in `bw.bootstrap`, a likelihood with no units to resample is simulated from."""
        model, known = self._one.model, self._plan.resamplers
        if model.rows.indivisible:
            return self._simulated
        with python_lock:
            cases = known.get(model) or resampler(Scheme("cases"), model, self._one.maximum)
            if self._one.posed.opened is self._plan.candidate.opened:
                known[model] = cases
        return self._replicates(cases, self._stream(0))

    @cached_property
    def _simulated(self) -> Floats:
        posed, model, maximum = self._one.posed, self._one.model, self._one.maximum
        is_shared = posed.opened is self._plan.candidate.opened
        with python_lock:
            if any(model.snapshot.family(name) == "Censored" for name in model.responses):
                candidate = self._plan.candidate  # a shared reading has another data set's limits
                require_known_limits(read(candidate.build(self._data), model.roles))
            simulator, needs = (self._plan.shared if is_shared else _simulator)(posed.opened)
        fitted = natural(model.space, maximum.summit.point[None])
        arguments = map_draws(at_arguments(needs, posed.arguments), fitted, maximum.objective.cost)

        def draw(rng: np.random.Generator, count: int) -> DataSets:
            with python_lock:
                drawn = simulator.draw(rng, arguments, count)
            return DataSets(count, responses=[drawn[name] for name in model.responses])

        return self._replicates(Resampler("parametric", model.rows.unit, draw), self._stream(1))

    def _replicates(self, kind: Resampler, rng: np.random.Generator) -> Floats:
        """Axes (quantity, replicate). A quantity that the bootstrap cannot serve is all NaN."""
        fitted, draws = Fitted(self._one.model, self._one.maximum), self._plan.draws
        require_smooth(fitted)
        refits = self._one.replicates(kind, rng, draws)
        if fitted.model.is_mixture:  # the others' labels mean nothing once a component is lost
            refits.slack[:] = 0
        if len(usable := np.flatnonzero(is_usable(refits))) < 2:
            raise EstimationError("Almost no replicate has an estimate.")
        solved = Solved(fitted, usable, aligned(fitted, refits[usable]))
        values = unwrapped(self._quantities, solved.values(self._quantities), self.estimate).T
        too_few = (~np.isnan(values)).sum(axis=1) < draws * (
            1 - bootstrap_intervals.MAX_FAILED_SHARE
        )
        on_edge = (self.estimate == self._around.support).any(axis=0)
        return np.where((too_few | on_edge)[:, None], np.nan, values)

    @cached_property
    def _whole_bootstrap(self) -> Any:
        candidate = self._plan.candidate
        return bootstrap(
            candidate.build(self._data),
            draws=self._plan.draws,
            var_names=self._plan.names,
            random_seed=self._stream(2),
            progressbar=False,
            **candidate.options,
        )


def _simulator(opened: Opened) -> tuple[Any, Partial]:
    return opened.simulator(opened.model.space.values, list(opened.model.responses))


def flat(dataset: xr.Dataset) -> Floats:
    """The variables' values, end to end."""
    return np.concatenate([array.to_numpy().ravel() for array in dataset.values()], dtype=float)
