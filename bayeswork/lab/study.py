"""What the studies share: running seeded jobs, and reporting means with their errors."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from bayeswork.assess.provenance import as_integer
from bayeswork.errors import BayesworkError, Finding, listed
from bayeswork.lab.checkpoint import Checkpoint
from bayeswork.lab.truth import Data, World, same
from bayeswork.methods.options import Seed, require_count
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.bootstrap_intervals import moments
from bayeswork.numerics.executors import Executor, run_jobs
from bayeswork.present import tables
from bayeswork.present.display import Displayed
from bayeswork.present.progress import progress

type File = str | PathLike[str] | None
#: The study's seed, the number of the job's first data set, and how many it has.
type Job = tuple[int, int, int]


class Work(Protocol):
    """One study at one sample size. It turns a job into arrays with the data sets leading."""

    block: int

    @property
    def world(self) -> World: ...

    def __call__(self, job: Job) -> Data: ...


class Runner:
    """`settings` are whatever would make a checkpoint that of another study."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        simulations: int,
        random_seed: Seed,
        executor: Executor | None,
        checkpoint: File,
        progressbar: bool,
    ) -> None:
        require_count("simulations", simulations, 2)
        self._simulations, self._executor, self._progressbar = simulations, executor, progressbar
        self.seed = as_integer(random_seed)
        self._checkpoint, self._part = None, 0
        if checkpoint is not None:
            own = {**settings, "simulations": simulations, "seed": self.seed}
            self._checkpoint = Checkpoint(checkpoint, own, ["seed"] * (random_seed is None))
            self.seed = self._checkpoint.settings["seed"]

    def run[Kind: Work](
        self, prepare: Callable[[], Kind], ready: Kind | None = None
    ) -> tuple[Kind, Data]:
        """The work that `prepare` makes, unless it is `ready`, and all its jobs' arrays joined."""
        work, total, checkpoint = ready or prepare(), self._simulations, self._checkpoint
        size, self._part = work.world.n, self._part + 1
        jobs = [(self.seed, i, min(work.block, total - i)) for i in range(0, total, work.block)]
        done = checkpoint.load(self._part) if checkpoint else {}
        # Models and functions have no name to compare, so a finished job is run once more.
        if checkpoint and done and not _agree(done[0], work(jobs[0])):
            raise checkpoint.refusal("its models or its truth give other results")
        left = [job for job in jobs if job[1] not in done]
        with progress(f"Data sets of {size}", total, self._progressbar) as advance:
            advance(total - sum(job[2] for job in left))
            results = run_jobs(prepare, left, self._executor, ready=work)
            for arrays, (_, first, count) in zip(results, left, strict=True):
                done[first] = arrays
                if checkpoint:
                    checkpoint.save(self._part, first, arrays)
                advance(count)
        return work, {n: np.concatenate([done[job[1]][n] for job in jobs]) for n in done[0]}


def stream(job: Job, *purpose: int) -> np.random.Generator:
    """A job's own random numbers, which depend on nothing that ran before it."""
    return np.random.default_rng([job[0], 1 + job[1], *purpose])


def _agree(old: Data, new: Data) -> bool:
    return old.keys() == new.keys() and all(
        old[name].shape == each.shape
        and (
            np.allclose(old[name], each, rtol=1e-7, atol=0, equal_nan=True)
            if each.dtype.kind == "f"
            else same(old[name], each)
        )
        for name, each in new.items()
    )


@contextmanager
def about(name: object) -> Iterator[None]:
    """Say which of several models an error is about."""
    try:
        yield
    except BayesworkError as error:
        raise type(error)(f"In the model {name}: {error}", error.variables) from error


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Study(Displayed):
    """Each figure in `dataset` has its Monte Carlo standard error beside it, as `<name>_mcse`."""

    dataset: xr.Dataset
    findings: list[Finding]
    simulations: int
    #: Passing this as `random_seed` repeats the study.
    random_seed: int

    def summary(self) -> pd.DataFrame:
        """`dataset` as a table, at full precision."""
        table = self.dataset.to_dataframe(list(self.dataset[next(iter(self.dataset))].dims))
        # A dim cannot be called method, since that is an option of xarray's sel.
        return table.rename_axis(index={"interval": "method", "sampler": "method"})


def mean_and_error(values: Floats) -> tuple[Floats, Floats]:
    """The mean over the leading axis of the values that are present, and its standard error."""
    mean, sd = moments(np.moveaxis(values, 0, -1))
    return mean, sd / np.sqrt(np.maximum((~np.isnan(values)).sum(axis=0), 1))


def with_errors(dims: Sequence[str], figures: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """The variables of a Dataset, from each figure's values and errors."""
    return {
        name + suffix: (tuple(dims), values)
        for name, both in figures.items()
        for suffix, values in zip(("", "_mcse"), both, strict=True)
    }


def shown(summary: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Some columns as text, each figure to the digits that its error allows."""

    def cell(value: float, error: float) -> str:
        text = tables.number(value, 10 * error)
        return f"{text} ± {tables.number(error, 10 * error)}" if 0 < error < np.inf else text

    return pd.DataFrame(
        {
            name: list(
                map(
                    cell, summary[name], summary.get(f"{name}_mcse", 0 * summary[name]), strict=True
                )
            )
            for name in columns
        },
        summary.index,
    )


def failure_findings(what: str, causes: Iterable[str]) -> list[Finding]:
    """Counts the data sets that something could not answer for, by cause."""
    counts = Counter(map(str, causes))
    total, _ = counts.total(), counts.pop("", 0)
    if not counts:
        return []
    reasons = listed((f"{count} with {cause}" for cause, count in counts.most_common()), 4)
    message = (
        f"{what} has no answer for {counts.total()} of {total} data sets: {reasons}. Its figures "
        "are those of the rest, which are not typical."
    )
    return [Finding("failed_fits", (), message)]
