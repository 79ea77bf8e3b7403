"""Runs Markov chains side by side, a compiled stride at a time."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.numerics.batching import compiled, in_threads


class Kernel(Protocol):
    """One transition of a chain. A compiled kernel is a pytree."""

    def resume(self, carry: Any) -> Any:
        """Bring the carry up to date, since it may have been changed between strides."""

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
        stride: int = 250,
        in_python: bool = False,
    ) -> None:
        self.carries, self._kernel, self._advance = list(carries), kernel, advance
        self._streams = [np.random.default_rng(s) for s in rng.integers(2**63, size=len(carries))]
        self._shape, self._in_python = (stride, seeds), in_python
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
            jax.block_until_ready(self._run(self._kernel, self.carries[0], seeds, 1))
        began, records = time.perf_counter(), None
        stride, chains = self._shape[0], len(self.carries)
        for first in range(0, count, stride):
            length = min(stride, count - first)

            def advanced(chain: int, length: int = length) -> Any:
                seeds = np.zeros(self._shape, np.uint32)
                seeds[:length] = self._streams[chain].integers(2**32, size=seeds[:length].shape)
                return jax.device_get(self._run(self._kernel, self.carries[chain], seeds, length))

            # Threads would gain nothing for a user's function, and it may not be safe in them.
            each = map if self._in_python else in_threads
            for chain, (carry, rows) in enumerate(each(advanced, range(chains))):
                self.carries[chain] = carry
                if records is None:
                    records = jax.tree.map(
                        lambda a: np.empty((chains, count, *a.shape[1:]), a.dtype), rows
                    )
                for whole, part in zip(*map(jax.tree.leaves, (records, rows)), strict=True):
                    whole[chain, first : first + length] = part[:length]
            self._advance(length * chains)
        self.seconds += time.perf_counter() - began
        return records


@compiled
def _compiled_stride(kernel: Kernel, carry: Any, seeds: jax.Array, length: jax.Array) -> Any:
    step = jax.jit(lambda carry, seeds: kernel.step(carry, seeds))  # so that it is traced once

    def advance(i: jax.Array, both: Any) -> Any:
        carry, row = step(both[0], seeds[i])
        return carry, jax.tree.map(lambda rows, new: rows.at[i].set(new), both[1], row)

    carry = kernel.resume(carry)
    row = step.eval_shape(carry, seeds[0])[1]
    rows = jax.tree.map(lambda a: jnp.zeros((len(seeds), *a.shape), a.dtype), row)
    return jax.lax.fori_loop(0, length, advance, (carry, rows))


def _interpreted_stride(kernel: Kernel, carry: Any, seeds: Any, length: int) -> Any:
    carry, rows = kernel.resume(carry), []
    for each in seeds[:length]:
        carry, row = kernel.step(carry, each)
        rows.append(row)
    return carry, jax.tree.map(lambda *parts: np.stack(parts), *rows)
