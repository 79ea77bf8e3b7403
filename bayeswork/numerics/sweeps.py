"""Gibbs sweeps: each block in turn is redrawn, given the newest values of the others."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from bayeswork.numerics import hamiltonian
from bayeswork.numerics.batching import call
from bayeswork.numerics.chains import Chains
from bayeswork.numerics.hamiltonian import TUNE
from bayeswork.numerics.partial import Partial

# The short burn-in is enough if no lag-1 autocorrelation is above this.
SHORT_TUNE, MAX_MEMORY = 100, 0.2

type State = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Step:
    """How to redraw one block of variables."""

    names: tuple[str, ...]
    #: Such as "derived Gamma".
    description: str
    #: (state, seed) -> the block's new values. A `Partial` is compiled; anything else is Python.
    update: Callable[[Any, Any], Any]
    #: (state, the block's values) -> their log density, up to a constant, if that is known.
    log_density: Partial | None = None
    #: state -> the distribution's parameters by name, to show to the user.
    parameters: Partial | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rest:
    """The variables that have no conditional, as one unconstrained vector for NUTS."""

    #: state -> the terms of the log joint density.
    joint: Partial
    #: state -> the vector.
    unconstrain: Partial
    #: (vector, state) -> these variables' values, and the log Jacobian.
    constrain: Partial


def sweep_chains(
    steps: Sequence[Step],
    rest: Rest | None,
    starts: Sequence[State],
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Chains:
    """Chains whose rows hold the state under "values". With a `rest` they must be tuned."""
    updates = [step.update for step in steps]
    moved = None if rest is None else Partial(_hamiltonian_update, rest)
    sweep = _Sweep(updates, moved)
    if in_python := not all(isinstance(update, Partial) for update in updates):
        sweep = _Sweep(list(map(from_python, updates)), moved and from_python(moved))
    return Chains(
        sweep,
        [{"values": start} for start in starts],
        rng,
        advance,
        seeds=len(steps) + 1,
        in_python=in_python,
    )


def settled_draws(chains: Chains, tune: int | None, draws: int) -> dict[str, Any]:
    """The rows that follow a burn-in. By default it is `TUNE` long, unless a shorter one is ample.

    Chains whose successive draws are all but independent have long forgotten their starts.
    """
    # Labels can change seldom, and then all at once.
    has_labels = any(v.dtype.kind != "f" and v.ndim > 1 for v in chains.carry["values"].values())
    if tune is not None or draws < TUNE or has_labels:
        return dict(chains.run(draws, discard=TUNE if tune is None else tune))
    rows = chains.run(draws, discard=SHORT_TUNE)
    if all(map(_is_forgetful, rows["values"].values())):
        chains.count_time()
        return dict(rows)
    more = chains.run(extra := TUNE - SHORT_TUNE)
    return dict(jax.tree.map(lambda a, b: np.concatenate([a[:, extra:], b], axis=1), rows, more))


def _is_forgetful(values: NDArray[Any]) -> bool:
    """The leading axes are (chain, draw). A drift, or chains that lie apart, show as memory too."""
    series = np.ascontiguousarray(values.reshape(math.prod(values.shape[:2]), -1).T, float)
    series = series - series.mean(axis=1, keepdims=True)
    lagged = np.vecdot(series[:, 1:], series[:, :-1])
    return bool((lagged < MAX_MEMORY * np.vecdot(series, series)).all())


def from_python(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function as Python should call it: compiled if it can be, and giving NumPy arrays."""
    if not isinstance(function, Partial):
        return function
    return lambda *arguments: jax.tree.map(np.asarray, call(function, *arguments))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Sweep:
    updates: list[Callable[..., Any]]
    rest: Callable[..., Any] | None

    def resume(self, carry: Any) -> Any:
        return carry

    def step(self, carry: Any, seeds: Any) -> tuple[Any, Any]:
        values, row = carry["values"], {}
        for position, update in enumerate(self.updates):
            values = {**values, **update(values, seeds[position])}
        if self.rest is not None:
            values, tuning, row = self.rest(values, carry["tuning"], seeds[-1])
            carry = {"tuning": tuning}
        return {**carry, "values": values}, {**row, "values": values}


def _hamiltonian_update(
    rest: Rest, values: Mapping[str, jax.Array], tuning: hamiltonian.Tuning, seed: jax.Array
) -> Any:
    def log_density(point: jax.Array) -> Any:
        own, log_jacobian = rest.constrain(point, values)
        return rest.joint({**values, **own}).sum() + log_jacobian

    state = hamiltonian.state_at(log_density, rest.unconstrain(values), tuning)
    state, tuning, row = hamiltonian.transition(log_density, state, tuning, seed)
    return {**values, **rest.constrain(state.position, values)[0]}, tuning, row
