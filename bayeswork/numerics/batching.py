"""Runs compiled functions over many inputs, in batches of one fixed size and on every core."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from bayeswork.numerics.partial import Partial
from bayeswork.numerics.threads import one_blas_thread

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]

MODELS_KEPT = 32

_thread = threading.local()

# Once glibc has freed a block this large, it reuses smaller ones instead of mapping them afresh.
# Until then, page faults in its scratch arrays take half of a compiled call's time.
np.empty(30 * 2**20, np.uint8)


def compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, for a kernel whose first argument is a model's function.

    Only the most recently used models keep their compiled code, so a long session does not leak.
    Keyword arguments are static.
    """

    @functools.lru_cache(maxsize=MODELS_KEPT)
    def jitted(structure: Any) -> Callable[..., Any]:
        def run(static: Any, leaves: Any, *arguments: Any) -> Any:
            return kernel(jax.tree.unflatten(structure, leaves), *arguments, **dict(static))

        return jax.jit(run, static_argnums=0)

    @functools.wraps(kernel)
    def run_kernel(function: Any, *arguments: Any, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(function)
        return jitted(structure)(tuple(static.items()), leaves, *arguments)

    return run_kernel


@compiled
def call(function: Partial, *arguments: Any) -> Any:
    """A model's function, compiled as it stands."""
    return function(*arguments)


def lanes_for(cost: int, *, fewest: int = 1, most: int = 256) -> int:
    """How many inputs to run at once, if each needs `cost` numbers, to stay in the CPU's cache."""
    return min(max(2**17 // max(int(cost), 1), fewest), most)


def in_batches(run: Callable[[Indices], Any], count: int, lanes: int) -> Any:
    """Call `run` on exactly `lanes` positions at a time and join the results' leading axes.

    The last batch is padded with repeats, because each new size would be compiled anew.
    """
    results = []
    for first in range(0, count, lanes):
        stop_if_abandoned()
        batch = run(np.minimum(np.arange(first, first + lanes), count - 1))
        results.append(jax.tree.map(np.asarray, batch))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


@compiled
def _vectorised(function: Partial, inputs: Any) -> Any:
    return jax.vmap(function)(inputs)


def map_draws(function: Partial, draws: Any, cost: int = 1) -> Any:
    """Apply a function of one draw to each; `draws` is an array or a dict of arrays."""
    return in_batches(
        lambda batch: _vectorised(function, take(draws, batch)),
        len(jax.tree.leaves(draws)[0]),
        lanes_for(cost, fewest=4),
    )


def take(arrays: Any, index: Any) -> Any:
    """Index the leading axis of each array in a nest."""
    return jax.tree.map(lambda array: array[index], arrays)


def cores() -> int:
    """How many cores this process may use."""
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) or 1


def in_threads[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield results in order. Few jobs are queued, so memory is bounded and Ctrl-C is prompt."""
    workers = cores()
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_thread, "flag", abandoned))
    queued: deque[Future[Result]] = deque()
    try:
        with one_blas_thread():
            for job in jobs:
                queued.append(pool.submit(work, job))
                if len(queued) > 2 * workers:
                    yield queued.popleft().result()
            while queued:
                yield queued.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """Lets a job of `in_threads` end early, once nobody waits for its result."""
    if hasattr(_thread, "flag") and _thread.flag.is_set():
        raise CancelledError
