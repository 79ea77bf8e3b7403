"""What a case is: one job, done by bayeswork and by its peers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import joblib

from benchmarks.answers import Answer, Figure

CORES = joblib.cpu_count()

#: Turns a count of rows or draws into that of this run, which `--quick` makes smaller.
type Sized = Callable[[int], int]


class Missing(Exception):
    """A peer is not installed."""


class Job(NamedTuple):
    """`run(seed, cores)` is timed. `read` turns its result into an answer, off the clock."""

    run: Callable[[int, int], Any]
    read: Callable[[Any], Answer]
    #: Starts a peer's other processes, off the clock even in a script.
    warm_up: Callable[[], Any] = lambda: None


@dataclass(frozen=True, eq=False)
class Side:
    """One tool's way to do a job. Cases that hold the same side share one measurement."""

    #: Its first word names the tool, and with it the process that may be shared.
    name: str
    #: Does the imports and makes the input, off the clock.
    prepare: Callable[[], Job]
    #: Whether `run` heeds `cores`, and so is timed on one core too.
    parallel: bool = False


def ours(prepare: Callable[..., Job], *arguments: Any, **options: Any) -> Side:
    return Side("bayeswork", partial(prepare, *arguments, **options))


def peer(name: str, prepare: Callable[..., Job], *arguments: Any, parallel: bool = False) -> Side:
    return Side(name, partial(prepare, *arguments), parallel)


@dataclass(frozen=True)
class Case:
    name: str
    ours: Side
    peers: list[Side]
    #: The ratio to reach.
    target: float = 1
    #: What `Answer.work` counts.
    unit: str = "calls"
    #: The call that the ratio is taken on.
    judged: Literal["first", "steady"] = "steady"
    #: After the first call come more in the same process, or one in a second process, or none.
    then: Literal["repeat", "restart", "stop"] = "repeat"
    #: Whether the clock starts with the process, so that imports count.
    is_script: bool = False
    #: Cases with the same value here, which is their input, share each tool's process.
    shared: Hashable = None
    #: Writes the files that the sides read, in a process of its own.
    setup: Callable[[], Any] | None = None
    #: Known answers, where no peer has any.
    expected: dict[str, Figure] = field(default_factory=dict)
    #: Whether it runs only with `--long`.
    is_long: bool = False
