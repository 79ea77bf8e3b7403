"""Runs Markov chains side by side, a compiled stride at a time."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.numerics.batching import Floats, compiled, cores
from bayeswork.numerics.packing import Packed

# How long a stride should take, and the most numbers that one chain's rows in it may hold.
STRIDE_SECONDS, STRIDE_CELLS = 0.5, 2**17


class Kernel(Protocol):
    """One transition of a chain. A compiled kernel is a pytree."""

    def resume(self, carry: Any) -> Any:
        """Bring the carry up to date, since it may have been changed between runs."""

    def step(self, carry: Any, seeds: Any) -> tuple[Any, Any]:
        """The next carry, and the row to record."""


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
        #: What the chains carry from one transition to the next. The leading axis is the chain.
        self.carry = jax.tree.map(lambda *each: np.stack(each), *carries)
        self.count, self._advance = len(carries), advance
        self._streams = [np.random.default_rng(s) for s in rng.integers(2**63, size=self.count)]
        self._kernel = kernel if in_python else jax.device_put(kernel)
        self._stride = _interpreted_stride if in_python else _compiled_stride
        # Threads would gain nothing for a user's function, and it may not be safe in them.
        self._teams = _teams(self.count, 1 if in_python else cores())
        size = sum(map(np.size, jax.tree.leaves(carries[0])))
        longest = int(np.clip(STRIDE_CELLS // size, 16, 2000))
        self._seeds_shape, self._length = (self._teams[0].stop, longest, seeds), 1
        #: An example of the rows that each layout of the carry has given.
        self._rows: dict[object, Packed] = {}
        #: The time from the first transition to the last, compiling aside.
        self.seconds = 0.0
        self._stopped: float | None = None

    def run(self, count: int, discard: int = 0) -> Any:
        """Advance every chain. The rows come back with the leading axes (chain, transition).

        They are those of `count` transitions, which follow `discard` others.
        """
        began = self._stopped or time.perf_counter()
        carry = Packed.of(self.carry, leading=1)
        if carry.layout not in self._rows:
            began += self._compile(carry[self._teams[0]])
        example, stop = self._rows[carry.layout], threading.Event()
        rows = np.empty((self.count, count, example.numbers.shape[-1]))
        own, *others = (
            (carry[team], self._streams[team], rows[team], discard, stop) for team in self._teams
        )
        try:
            waiting = [_pool().submit(self._advanced, *job) for job in others]
            ends = [self._advanced(*own), *(each.result() for each in waiting)]
        finally:
            stop.set()
        self.carry = replace(carry, numbers=np.concatenate(ends)).unpacked()
        self._stopped = time.perf_counter()
        self.seconds += self._stopped - began
        return replace(example, numbers=rows).unpacked()

    def count_time(self) -> None:
        """Bring `seconds` up to now, for work that ends a warm-up with no further run."""
        began, self._stopped = self._stopped, time.perf_counter()
        self.seconds += self._stopped - (began or self._stopped)

    def _compile(self, carry: Packed) -> float:
        """Throw away one transition to compile, and one to set the pace. Returns the time taken."""
        times, seeds = [time.perf_counter()], np.zeros(self._seeds_shape, np.uint32)
        for _ in range(2):
            rows = jax.block_until_ready(self._stride(self._kernel, carry, seeds, 1, True))[1]
            times.append(time.perf_counter())
        self._rows[carry.layout] = rows
        self._set_pace(1, times[2] - times[1])
        return times[2] - times[0]

    def _set_pace(self, transitions: int, seconds: float) -> None:
        affordable = transitions / max(seconds, 1e-9) * STRIDE_SECONDS
        self._length = int(min(max(affordable, 1), self._seeds_shape[1]))

    def _advanced(
        self,
        carry: Packed,
        streams: Sequence[np.random.Generator],
        rows: Floats,
        discard: int,
        stop: threading.Event,
    ) -> Floats:
        """Fill one team's `rows`, and return the numbers of its carry."""
        first, last = -discard, rows.shape[1]
        while first < last and not stop.is_set():
            began, seeds = time.perf_counter(), np.zeros(self._seeds_shape, np.uint32)
            length = min(self._length, last - first)
            for own, stream in zip(seeds[:, :length], streams, strict=True):
                own[:] = stream.integers(2**32, size=own.shape)
            carry, stride = self._stride(self._kernel, carry, seeds, length, first == -discard)
            kept = np.asarray(stride.numbers)[:, max(-first, 0) : length]
            rows[:, max(first, 0) :][:, : kept.shape[1]] = kept
            first += length
            self._set_pace(length, time.perf_counter() - began)
            self._advance(length * len(streams))
        return np.asarray(carry.numbers)


@cache
def _pool() -> ThreadPoolExecutor:
    """One for all runs, since starting a thread takes as long as a thousand cheap transitions."""
    return ThreadPoolExecutor(cores())


def _teams(chains: int, threads: int) -> list[slice]:
    """The chains that share a call, since a call costs as much as hundreds of cheap transitions.

    The teams are of one size, so that they share their compiled code.
    """
    size = next(size for size in range(max(chains // threads, 1), 0, -1) if chains % size == 0)
    return [slice(first, first + size) for first in range(0, chains, size)]


@compiled
def _compiled_stride(
    kernel: Kernel, team: Packed, seeds: jax.Array, length: jax.Array, is_first: jax.Array
) -> Any:
    @jax.jit  # so that it is traced once
    def step(carry: Any, seeds: jax.Array) -> tuple[Any, Packed]:
        carry, row = kernel.step(carry, seeds)
        return carry, Packed.of(row)

    def if_first(new: jax.Array, old: jax.Array) -> jax.Array:
        """Strides follow the clock, so where one begins must not change even the rounding."""
        return old if new is old else jnp.where(is_first, new, old)

    def one_chain(rows: jax.Array, inputs: tuple[jax.Array, Packed]) -> tuple[jax.Array, Packed]:
        chain, carry = inputs[0], inputs[1].unpacked()

        def advance(i: jax.Array, both: Any) -> Any:
            carry, row = step(both[0], seeds[chain, i])
            return carry, both[1].at[chain, i].set(row.numbers)

        carry = jax.tree.map(if_first, kernel.resume(carry), carry)
        carry, rows = jax.lax.fori_loop(0, length, advance, (carry, rows))
        return rows, Packed.of(carry)

    row = step.eval_shape(team[0].unpacked(), seeds[0, 0])[1]
    rows = jax.lax.empty((*seeds.shape[:2], row.numbers.size), float)  # only `length` are read
    rows, team = jax.lax.scan(one_chain, rows, (jnp.arange(len(seeds)), team))
    return team, replace(row, numbers=rows)


def _interpreted_stride(
    kernel: Kernel, team: Packed, seeds: Any, length: int, is_first: bool
) -> Any:
    ends, rows = [], []
    for chain, own in enumerate(seeds):
        carry = kernel.resume(team[chain].unpacked()) if is_first else team[chain].unpacked()
        for each in own[:length]:
            carry, row = kernel.step(carry, each)
            rows.append(Packed.of(row))
        ends.append(Packed.of(carry).numbers)
    numbers = np.reshape([row.numbers for row in rows], (len(seeds), length, -1))
    return replace(team, numbers=np.array(ends)), replace(rows[0], numbers=numbers)
