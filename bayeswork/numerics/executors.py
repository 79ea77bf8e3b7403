"""Runs jobs here in threads, or on the user's executor, with the same results in the same order."""

import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor as StandardExecutor
from typing import Any, Protocol

import cloudpickle

from bayeswork.numerics.batching import in_threads

# Jobs on an executor at once, and prepared works that a worker keeps.
MAX_QUEUED, MAX_KEPT = 256, 2

_process = os.getpid()
_running_here: dict[str, Callable[[Any], Any]] = {}
_kept: dict[str, Callable[[Any], Any]] = {}
_preparing = threading.Lock()


class Executor(Protocol):
    """A `concurrent.futures` executor, or a Dask client."""

    def submit(self, function: Any, /, *arguments: Any) -> Any: ...


def run_jobs[Job, Result](
    prepare: Callable[[], Callable[[Job], Result]],
    jobs: Iterable[Job],
    executor: Executor | None,
    *,
    ready: Callable[[Job], Result] | None = None,
) -> Iterator[Result]:
    """Yield `prepare()(job)` for each job, in order.

    Compiled code cannot travel, so `prepare` does, and each worker calls it once. `ready` is what
    it would return, if that is at hand. A job must carry its own seed: it may run anywhere, and
    twice if a worker is lost.
    """
    if executor is None:
        yield from in_threads(ready or prepare(), jobs)
        return
    if not callable(getattr(executor, "submit", None)):
        raise ValueError(
            "executor must be a concurrent.futures executor or a Dask client; got "
            f"{type(executor).__name__}. For a cluster or its address, pass distributed.Client(it)."
        )
    token, recipe = uuid.uuid4().hex, cloudpickle.dumps(prepare)
    if not isinstance(executor, StandardExecutor):
        # Dask then sends it once to each worker and, unlike scattered data, can make it again.
        recipe = executor.submit(_echo, token, recipe)
    if ready:
        _running_here[token] = ready
    queued: deque[Any] = deque()
    try:
        for job in jobs:
            queued.append(executor.submit(_work, token, recipe, job))
            if len(queued) >= MAX_QUEUED:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        for future in queued:
            future.cancel()
        _running_here.pop(token, None)


def _echo(token: str, recipe: bytes) -> bytes:
    return recipe


def _work(token: str, recipe: bytes, job: Any) -> Any:
    if os.getpid() != _process:
        # JAX hangs in a forked process, which is what ProcessPoolExecutor makes on Linux.
        from loky import get_reusable_executor

        return get_reusable_executor(1, timeout=60).submit(_work, token, recipe, job).result()
    with _preparing:
        if (work := _running_here.get(token) or _kept.get(token)) is None:
            work = _kept[token] = cloudpickle.loads(recipe)()
            for old in list(_kept)[:-MAX_KEPT]:
                del _kept[old]
    return work(job)
