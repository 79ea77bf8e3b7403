"""Runs Markov chains side by side, a compiled stride at a time."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.numerics.batching import compiled, cores

# How long a stride should take, and the most numbers that its rows may hold.
STRIDE_SECONDS, STRIDE_CELLS = 0.25, 2**17


class Kernel(Protocol):
    """One transition of a chain. A compiled kernel is a pytree."""

    def resume(self, carry: Any) -> Any:
        """Bring the carry up to date, since it may have been changed between runs."""

    def step(self, carry: Any, seeds: Any) -> tuple[Any, Any]:
        """The next carry, and the row to record."""


def key_of(seed: jax.Array) -> jax.Array:
    """JAX's key for a seed. Philox runs and compiles in about half the default's time."""
    return jax.random.key(seed, impl="philox2x32")


class Chains:
    """Each chain has its own stream, so the draws depend on neither the stride nor the threads.

    A transition takes `seeds` seeds. Between strides, progress is shown and Ctrl-C is heard.
    """

    def __init__(
        self,
        kernel: Kernel,
        carries: Sequence[Any],
        rng: np.random.Generator,
        advance: Callable[[int], None],
        *,
        seeds: int = 1,
        in_python: bool = False,
    ) -> None:
        self.carries, self._kernel, self._advance = list(carries), kernel, advance
        self._streams = [np.random.default_rng(s) for s in rng.integers(2**63, size=len(carries))]
        size = sum(map(np.size, jax.tree.leaves(carries[0])))
        self._shape = int(np.clip(STRIDE_CELLS // size, 16, 1000)), seeds
        self._length, self._in_python, self._pool = 16, in_python, ThreadPoolExecutor(cores())
        self._run = _interpreted_stride if in_python else _compiled_stride
        #: Time spent in transitions, compiling aside.
        self.seconds = 0.0
        self._ready: list[Any] = []

    def run(self, count: int) -> Any:
        """Advance every chain. The rows come back with the leading axes (chain, transition)."""
        # A transition that is thrown away, so that compiling is not timed.
        if (structure := jax.tree.structure(self.carries[0])) not in self._ready:
            self._ready.append(structure)
            seeds = np.zeros(self._shape, np.uint32)
            jax.block_until_ready(self._run(self._kernel, self.carries[0], seeds, 1, True))
        began, chains, stop = time.perf_counter(), range(len(self.carries)), threading.Event()
        try:
            # Threads would gain nothing for a user's function, and it may not be safe in them.
            each = map if self._in_python else self._pool.map
            records = list(each(lambda chain: self._advanced(chain, count, stop), chains))
        finally:
            stop.set()
        self.seconds += time.perf_counter() - began
        return jax.tree.map(lambda *parts: np.stack(parts), *records) if count else None

    def _advanced(self, chain: int, count: int, stop: threading.Event) -> Any:
        strides: list[Any] = []
        while count and not stop.is_set():
            began, seeds = time.perf_counter(), np.zeros(self._shape, np.uint32)
            length = min(self._length, count)
            seeds[:length] = self._streams[chain].integers(2**32, size=seeds[:length].shape)
            self.carries[chain], rows = self._run(
                self._kernel, self.carries[chain], seeds, length, not strides
            )
            strides.append(jax.tree.map(lambda a, n=length: np.asarray(a)[:n], rows))
            pace = length / (time.perf_counter() - began)
            self._length = int(min(max(pace * STRIDE_SECONDS, 1), len(seeds)))
            count -= length
            self._advance(length)
        return jax.tree.map(lambda *parts: np.concatenate(parts), *strides) if strides else None


@compiled
def _compiled_stride(
    kernel: Kernel, carry: Any, seeds: jax.Array, length: jax.Array, is_first: jax.Array
) -> Any:
    step = jax.jit(lambda carry, seeds: kernel.step(carry, seeds))  # so that it is traced once

    def advance(i: jax.Array, both: Any) -> Any:
        carry, row = step(both[0], seeds[i])
        return carry, jax.tree.map(lambda rows, new: rows.at[i].set(new), both[1], row)

    # Strides follow the clock, so where one begins must not change even the rounding.
    carry = jax.tree.map(lambda a, b: jnp.where(is_first, a, b), kernel.resume(carry), carry)
    row = step.eval_shape(carry, seeds[0])[1]
    rows = jax.tree.map(lambda a: jnp.zeros((len(seeds), *a.shape), a.dtype), row)
    return jax.lax.fori_loop(0, length, advance, (carry, rows))


def _interpreted_stride(kernel: Kernel, carry: Any, seeds: Any, length: int, is_first: bool) -> Any:
    carry, rows = kernel.resume(carry) if is_first else carry, []
    for each in seeds[:length]:
        carry, row = kernel.step(carry, each)
        rows.append(row)
    return carry, jax.tree.map(lambda *parts: np.stack(parts), *rows)
