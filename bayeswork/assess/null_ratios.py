"""The likelihood ratio of two models, on data sets simulated from the smaller one."""

from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
import pymc as pm

from bayeswork.errors import ModelError
from bayeswork.methods import mixtures
from bayeswork.methods.comparable import log_jacobians
from bayeswork.methods.options import Potentials
from bayeswork.methods.refitting import block_size, fit_each, refitter_of
from bayeswork.methods.replication import Fitted, Job
from bayeswork.methods.resampling import DataSets, Scheme, resampler
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.summit import Status, maximise

MIXTURE_STARTS = 8


class NullRatios:
    """Computes the statistic for data sets simulated from the null."""

    def __init__(self, models: Mapping[str, pm.Model], potentials: Potentials, seed: int) -> None:
        fitted = fit_each(models, {"potentials": potentials})
        log_jacobians({name: each.model for name, each in fitted.items()}, {})
        self._seed = seed
        self.fitted = list(fitted.values())
        if any(each.maximum.is_cliff or each.model.space.discrete for each in self.fitted):
            raise ModelError(
                "A likelihood that jumps, as at a changepoint, cannot be refitted in batches, and "
                "its ratio is not chi-square. Compare the models by LOO, with bw.compare."
            )

    def prepared(self) -> Self:
        """Get ready to simulate. Raises `ModelError` if the null cannot be simulated from."""
        self._draw = resampler(
            Scheme("parametric"), self.fitted[0].model, self.fitted[0].maximum
        ).draw
        pilot = self._draw(np.random.default_rng([self._seed, 2**40]), 1)
        self._maximisers = [_maximiser(each, pilot) for each in self.fitted]
        self.block = min(64, *map(block_size, self.fitted))
        return self

    def __call__(self, job: Job) -> Floats:
        return self.of(self._draw(np.random.default_rng(job[:2]), job[2]))

    def of(self, data: DataSets) -> Floats:
        small, large = (highest(data) for highest in self._maximisers)
        with np.errstate(invalid="ignore"):
            return 2 * (large - small)


def _maximiser(fitted: Fitted, pilot: DataSets) -> Callable[[DataSets], Floats]:
    """A function from data sets to their highest log-likelihoods, reached or only approached."""
    model, objective = fitted.model, fitted.maximum.objective
    if not model.is_mixture:
        refit = refitter_of(fitted)

        def from_the_maximum(data: DataSets) -> Floats:
            problems = data.problems(model, objective)
            refits = refit(problems, data.count)
            values = problems.values(refits.point, np.arange(data.count))
            return np.where(refits.status < Status.UNBOUNDED, values, np.nan)

        return from_the_maximum

    typical = pilot.problems(model, objective).problem(0)
    starts = mixtures.mixture_of(model, typical).starts(fitted.maximum.starts[0], MIXTURE_STARTS)

    def from_several_starts(data: DataSets) -> Floats:
        problems, each = data.problems(model, objective), len(starts)
        which = np.repeat(np.arange(data.count), each)
        found = maximise(problems, np.tile(starts, (data.count, 1)), which, model.space.bounded)
        values = np.empty(data.count)
        for i in range(data.count):
            summits = [found[j] for j in range(i * each, (i + 1) * each)]
            real = mixtures.sift(model, problems.problem(i), summits)[0]
            values[i] = found.value[which == i][real].max(initial=-np.inf)
        return values

    return from_several_starts
