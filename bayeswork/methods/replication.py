"""What every bootstrap has in common: seeded blocks of data sets, and their solutions."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Draws, Lifted, Quantities
from bayeswork.methods import reporting
from bayeswork.methods.maximum import Maximum
from bayeswork.methods.resampling import DataSets, Resampler
from bayeswork.methods.statistic import Statistic, WithStatistic
from bayeswork.numerics.batching import Floats, Indices, Mask
from bayeswork.numerics.executors import Executor, run_jobs
from bayeswork.numerics.refit import Refits
from bayeswork.numerics.summit import Status
from bayeswork.present.progress import progress
from bayeswork.source import Part

#: A block of replicates: the bootstrap's seed, the first one's number, and how many.
type Job = tuple[int, int, int]

CAUSES = {
    Status.RUNAWAY: "no finite maximum (separation)",
    Status.FLAT: "a parameter not identified",
    Status.UNBOUNDED: "an unbounded likelihood",
    Status.STUCK: "no convergence",
}


@dataclass(frozen=True)
class Request:
    """What to record of each replicate, whichever model it comes from."""

    names: tuple[str, ...]
    statistic: Statistic | None = None
    #: The quantities themselves, for their own model, since names cannot pick out a few rows.
    own: Quantities | None = None


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model and its maximum likelihood."""

    model: CompiledModel
    maximum: Maximum
    _asked: dict[object, Quantities] = field(default_factory=dict)

    @cached_property
    def estimate(self) -> Draws:
        return reporting.natural(self.model.space, self.maximum.summit.point[None])

    def quantities(self, request: Request, lifted: Lifted | None = None) -> Quantities:
        """As much of the request as this model has."""
        if request.own and request.own.space is self.model.space and not lifted:
            return request.own
        key = request.names, id(request.statistic), tuple(lifted or ())
        if key not in self._asked:
            if lifted:
                asked = self.quantities(request).lifting(lifted)
            else:
                known = self.model.space.values | self.model.deterministics
                names = [name for name in request.names if name in known]
                asked = (
                    self.model.quantities(names) if names else Quantities(self.model.space, {}, {})
                )
                if request.statistic:
                    asked = WithStatistic(self.model, asked, request.statistic, self.estimate)
            self._asked[key] = asked
        return self._asked[key]


@dataclass(frozen=True)
class Solved:
    """Some replicates, all of one model, each with at least part of an estimate."""

    fitted: Fitted
    #: Which of the data sets they are.
    positions: Indices
    refits: Refits
    lifted: Lifted = field(default_factory=dict)
    constants: Draws = field(default_factory=dict)

    @cached_property
    def part(self) -> Part:
        space, points = self.fitted.model.space, self.refits.point
        loose = np.flatnonzero(self.refits.is_partial)
        others = (points[loose] + side * self.refits.slack[loose] for side in (1, -1))
        return Part(
            self.fitted.model,
            {**reporting.natural(space, points), **self.constants},
            loose,
            tuple(reporting.natural(space, each) for each in others if len(each)),
            self.lifted,
        )

    def values(self, quantities: Quantities) -> Floats:
        """A row for each replicate, with NaN for what it does not estimate."""
        values = self.part.measure(quantities.evaluate)
        if (on_edge := self.refits.heading.any(axis=1)).any():
            support = reporting.support_of(quantities, self.fitted.maximum.summit)
            edges = self.refits[on_edge]
            values[on_edge] = reporting.values_with_edges(
                quantities, edges.point, edges.heading, support
            )[0]
        return values


def is_usable(refits: Refits) -> Mask:
    """Whether each replicate estimates anything."""
    return (refits.status <= Status.KINK) | refits.is_partial


class Replication:
    """`draws` replicates of a fit. A subclass says how a batch of data sets is solved."""

    #: The fit to the original data.
    original: Fitted
    resampler: Resampler
    #: The replicates in a job. It depends on the model alone, so workers change nothing.
    block: int
    #: The most refits that a jackknife may take.
    folds = 500
    #: Why each replicate lacks a whole estimate, or "".
    causes: list[str]
    #: The models chosen among, the one chosen on the original data, and each one's share of wins.
    candidates: Mapping[str, Fitted] = MappingProxyType({})
    chosen: str | None = None
    wins: pd.Series | None = None

    def plan(self, draws: int, seed: int, executor: Executor | None, progressbar: bool) -> None:
        """Fix the jobs, and where they will run."""
        self.draws, self._executor, self._progressbar = draws, executor, progressbar
        firsts = range(0, draws, self.block)
        self.jobs = [(seed, first, min(self.block, draws - first)) for first in firsts]

    def data(self, job: Job) -> DataSets:
        """A job's data sets, which are the same whenever and wherever they are drawn."""
        return self.resampler.draw(np.random.default_rng(job[:2]), job[2])

    def solve(self, data: DataSets) -> list[Solved]:
        """Fit each of the data sets as the original was fitted."""
        raise NotImplementedError

    def parts(self) -> Iterable[Part]:
        """The replicates' parameter values."""
        raise NotImplementedError

    def question(self, data: Any, groups: str) -> Any:
        """The data at which every replicate can be asked to predict."""
        return data

    def whole_draws(self) -> Draws:
        """Values of the original model's parameters, to simulate from."""
        return self.original.estimate

    @property
    def lost(self) -> int:
        """How many replicates are in none of the `parts`."""
        return sum(map(bool, self.causes))

    def values(self, request: Request) -> Floats:
        """A row for each replicate."""
        raise NotImplementedError

    def gathered(self, request: Request, solved: Sequence[Solved], count: int) -> Floats:
        """A row for each of `count` data sets, laid out as the original's quantities are."""
        layout = self.original.quantities(request)
        values = np.full((count, len(layout.owners)), np.nan)
        for each in solved:
            own = each.fitted.quantities(request, each.lifted)
            found = np.column_stack([each.values(own), np.full(len(each.positions), np.nan)])
            values[each.positions] = found[:, own.positions_of(layout)]
        return values

    def _run[Result](
        self, prepare: Callable[[], Callable[[Job], Result]], ready: Callable[[Job], Result]
    ) -> Iterator[Result]:
        # The executor may be closed by the time that anything more is asked for.
        executor, self._executor = self._executor, None
        results: Any = run_jobs(prepare, self.jobs, executor, ready=ready)
        with progress("Bootstrap", self.draws, self._progressbar) as advance:
            try:
                for job, result in zip(self.jobs, results, strict=True):
                    advance(job[2])
                    yield result
            finally:
                results.close()
