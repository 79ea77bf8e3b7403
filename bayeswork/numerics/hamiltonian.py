"""NUTS on BlackJAX's kernel, with a warm-up that improves on a given preconditioner.

The chains move in whitened coordinates, `point = centre + scale @ position`. The scale is an
argument, so warm-up and sampling share one compiled kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from blackjax.mcmc import hmc, nuts

from bayeswork.numerics.batching import Floats
from bayeswork.numerics.chains import Chains
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.threads import one_blas_thread
from bayeswork.numerics.whitening import Scale, improved, is_settled

TUNE, MAX_TREE_DEPTH = 500, 10
TARGETS = (0.8, 0.95, 0.99)
# Where the first target diverged, this share of transitions take quarter steps, which can enter
# and leave the neck of a funnel.
SHORTENED = 0.2
# With this many parameters, all trajectories turn at nearly the same time.
MANY = 20


class Tuning(NamedTuple):
    """What the warm-up changes. A chain's carry holds it under "tuning"."""

    scale: Scale
    average: Any
    #: NaN if the step size is to stay as it is.
    target_accept: Any
    #: The chance of a quarter step.
    shortened: Any


def nuts_chains(
    terms: Partial, starts: Floats, rng: np.random.Generator, advance: Callable[[int], None]
) -> Chains:
    """Chains for `tuned_draws`, on the density that `terms(point, {})` sum to."""
    carries = [{"state": hmc.HMCState(start, np.float64(0), 0 * start)} for start in starts]
    return Chains(_Nuts(terms), carries, rng, advance)


@one_blas_thread()
def tuned_draws(
    chains: Chains, first_scale: Floats, tune: int | None, draws: int, target_accept: float | None
) -> dict[str, Any]:
    """Warm up chains whose kernel calls `transition`, and then draw from them.

    `first_scale` is a matrix, or a vector for a diagonal one. The points and the sampler's
    statistics come back with the leading axes (chain, draw).

    Without `tune`, the warm-up is at most `TUNE` long: it moves on once the scale is settled.
    Without a `target_accept`, each of `TARGETS` is tried until a short trial does not diverge.
    If the draws then do, they are made once more with the next.
    """
    scale, targets = Scale.of(first_scale), TARGETS if target_accept is None else [target_accept]
    step_sizes = np.full(chains.count, len(first_scale) ** -0.25)

    def for_each_chain(value: Any) -> Floats:
        return np.repeat(np.asarray(value, float)[None], chains.count, axis=0)

    def run(count: int, target: float = np.nan, shortened: float = 0.0) -> Any:
        shared, settings = jax.tree.map(for_each_chain, (scale, (target, shortened)))
        chains.carry["tuning"] = Tuning(shared, _fresh_average(step_sizes), *settings)
        rows = chains.run(count)
        step_sizes[:] = np.exp(chains.carry["tuning"].average.log_step_size_avg)
        return rows

    *scale_windows, last_window = _windows(TUNE if tune is None else tune)
    for count in scale_windows:
        window = run(count, targets[0])
        sample = window["point"][:, count // 5 :], window["gradient"][:, count // 5 :]
        is_done = tune is None and is_settled(scale, *sample)
        scale = improved(scale, *sample)
        if is_done:
            break
    trial, reruns = last_window // 3 if len(targets) > 1 else 0, 1
    for target in targets:
        if last_window:
            run(last_window - trial, target)
        # A chain that was tuned in an easy region would diverge in the others.
        step_sizes[:] = np.minimum(step_sizes, np.median(step_sizes))
        if last_window and len(first_scale) >= MANY:
            may_grow = target_accept is None and target == TARGETS[0]
            step_sizes[:] = _off_resonance(step_sizes, may_grow)
        may_retry = trial > 0 and target < targets[-1]
        if may_retry and run(trial)["diverging"].any():
            continue
        result: dict[str, Any] = run(draws, shortened=SHORTENED * (target > targets[0]))
        if not (may_retry and reruns and result["diverging"].any()):
            break
        reruns -= 1
    del result["gradient"]
    return result


def _off_resonance(step_sizes: Floats, may_grow: bool) -> Floats:
    """Move step sizes at which a doubling ends just short of half an orbit.

    In many well-whitened dimensions every orbit takes the time 2 pi. The next doubling then closes
    the loop, the U-turn goes unseen, and a trajectory of 15 steps runs on to hundreds.
    """
    # With each of these, the trajectory of some depth ends just past the U-turn.
    best = 1.07 * np.pi / (2.0 ** np.arange(3, MAX_TREE_DEPTH) - 1)
    shares = step_sizes[:, None] / best
    moved = np.where(may_grow & (shares > 0.85), best, 0.8 * best)
    is_near = (shares > 0.8) & (shares < 1)
    return np.where(is_near.any(axis=1), (moved * is_near).sum(axis=1), step_sizes)


def _windows(tune: int) -> list[int]:
    """Doubling windows that each end with a new scale, then one for the step size alone."""
    windows, left, length = [], tune - tune // 4, 15
    while left >= 3 * length:
        windows.append(length)
        left, length = left - length, int(1.6 * length)
    return [*windows, left, tune // 4] if windows else [tune]


def _fresh_average(step_sizes: Floats) -> Any:
    """BlackJAX's initial dual-averaging state of each chain, built without compiling anything."""
    logs = np.log(step_sizes)
    return DualAveragingAdaptationState(
        logs, logs, np.ones(len(logs), int), np.zeros(len(logs)), logs + np.log(2)
    )


type LogDensity = Callable[[jax.Array], jax.Array]


def state_at(log_density: LogDensity, point: jax.Array, tuning: Tuning) -> Any:
    """A point, with its log density and its gradient in the whitened coordinates."""
    state = hmc.init(0 * point, lambda x: log_density(point + tuning.scale.times(x)))
    return state._replace(position=point)


def transition(
    log_density: LogDensity, state: Any, tuning: Tuning, seed: jax.Array
) -> tuple[Any, Tuning, dict[str, jax.Array]]:
    """The next state and tuning, and the transition's statistics."""
    centre, step_size = state.position, jnp.exp(tuning.average.log_step_size)
    key, coin = jax.random.split(key_of(seed))
    step_size /= jnp.where(jax.random.uniform(coin) < tuning.shortened, 4, 1)
    state, info = nuts.build_kernel()(
        key,
        state._replace(position=jnp.zeros_like(centre)),
        lambda position: log_density(centre + tuning.scale.times(position)),
        step_size,
        jnp.ones_like(centre),
        MAX_TREE_DEPTH,
    )
    state = state._replace(position=centre + tuning.scale.times(state.position))
    updated = dual_averaging_adaptation(tuning.target_accept)[1](
        tuning.average, info.acceptance_rate
    )
    is_fixed = jnp.isnan(tuning.target_accept)
    average = jax.tree.map(lambda a, b: jnp.where(is_fixed, a, b), tuning.average, updated)
    row = {
        "point": state.position,
        "gradient": state.logdensity_grad,
        "lp": state.logdensity,
        "energy": info.energy,
        "acceptance_rate": info.acceptance_rate,
        "step_size": step_size,
        "diverging": info.is_divergent,
        "tree_depth": info.num_trajectory_expansions,
        "n_steps": info.num_integration_steps,
    }
    return state, tuning._replace(average=average), row


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Nuts:
    terms: Partial

    def _log_density(self, point: jax.Array) -> Any:
        return self.terms(point, {}).sum()

    def resume(self, carry: Any) -> Any:
        point = carry["state"].position
        return {**carry, "state": state_at(self._log_density, point, carry["tuning"])}

    def step(self, carry: Any, seeds: Any) -> tuple[Any, Any]:
        state, tuning, row = transition(self._log_density, carry["state"], carry["tuning"], *seeds)
        return {"state": state, "tuning": tuning}, row
