"""Gibbs sweeps: each variable in turn is redrawn, given the newest values of the others."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray

from bayeswork.numerics.batching import compiled

type State = dict[str, NDArray[Any]]


class Step(Protocol):
    """How to redraw one variable: `update(state, noise)`, with the noise made beforehand."""

    name: str
    noise: Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]
    update: Partial


def run_sweeps(
    steps: Sequence[Step],
    starts: State,
    count: int,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> State:
    """Sweep each chain `count` times. `starts` has the chain first, the result (chain, sweep)."""
    chains = len(next(iter(starts.values())))
    # Sweeps per compiled call: between calls, progress is shown and Ctrl-C is heard.
    stride = int(np.clip(2**20 // sum(value.size for value in starts.values()), 1, 250))
    updates, names = [step.update for step in steps], tuple(step.name for step in steps)
    state, records = starts, []
    for first in range(0, count, stride):
        noise = [step.noise(rng, (chains, stride)) for step in steps]
        state, record = _sweeps(updates, state, noise, names=names)
        records.append(jax.device_get(record))
        advance(chains * min(stride, count - first))
    return {name: np.concatenate([r[name] for r in records], axis=1)[:, :count] for name in starts}


@compiled
def _sweeps(updates: Sequence[Partial], state: Any, noise: Any, names: Sequence[str]) -> Any:
    def sweep(state: Mapping[str, jax.Array], noise: Any) -> Any:
        for name, update, each in zip(names, updates, noise, strict=True):
            state = {**state, name: update(state, each)}
        return state, state

    return jax.vmap(lambda start, noise: jax.lax.scan(sweep, start, noise))(state, noise)
