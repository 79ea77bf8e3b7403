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
from jax.tree_util import Partial

from bayeswork.numerics.batching import Floats
from bayeswork.numerics.chains import Chains, key_of

MAX_TREE_DEPTH = 10
# Past this many parameters, a dense preconditioner costs more than it saves.
MAX_DENSE = 300


class Tuning(NamedTuple):
    """What the warm-up changes. A chain's carry holds it under "tuning"."""

    scale: Any
    average: Any
    adapt: Any
    target_accept: Any


def sample_chains(
    terms: Partial,
    starts: Floats,
    scale: Floats,
    *,
    tune: int,
    draws: int,
    target_accept: float,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> dict[str, Any]:
    """Run a chain from each start. `scale` is a matrix, or a vector for a diagonal one.

    Returns the points and the sampler's statistics, each with leading axes (chain, draw).
    """
    chains = nuts_chains(terms, starts, rng, advance)
    return tuned_draws(chains, scale, tune, draws, target_accept)


def nuts_chains(
    terms: Partial, starts: Floats, rng: np.random.Generator, advance: Callable[[int], None]
) -> Chains:
    """Chains for `tuned_draws`, on the density that `terms(point, {})` sum to."""
    carries = [{"state": hmc.HMCState(start, np.float64(0), 0 * start)} for start in starts]
    return Chains(_Nuts(terms), carries, rng, advance, stride=125)


def tuned_draws(
    chains: Chains, scale: Floats, tune: int, draws: int, target_accept: float
) -> dict[str, Any]:
    """Warm up chains whose kernel calls `transition`, and then draw from them."""
    step_sizes = [len(scale) ** -0.25] * len(chains.carries)

    def run(count: int, adapt: bool) -> Any:
        for carry, step_size in zip(chains.carries, step_sizes, strict=True):
            average = _fresh_average(step_size)
            carry["tuning"] = Tuning(scale, average, np.bool_(adapt), np.float64(target_accept))
        rows = chains.run(count)
        step_sizes[:] = [np.exp(c["tuning"].average.log_step_size_avg) for c in chains.carries]
        return rows

    *scale_windows, last_window = _windows(tune)
    for count in scale_windows:
        window = run(count, adapt=True)
        settled = slice(count // 5, None)
        scale = _improved(scale, window["point"][:, settled], window["gradient"][:, settled])
    if last_window:
        run(last_window, adapt=True)
    result: dict[str, Any] = run(draws, adapt=False)
    del result["gradient"]
    return result


def _windows(tune: int) -> list[int]:
    """Doubling windows that each end with a new scale, then one for the step size alone."""
    windows, left, length = [], tune - tune // 4, 15
    while left >= 3 * length:
        windows.append(length)
        left, length = left - length, int(1.6 * length)
    return [*windows, left, tune // 4] if windows else [tune]


def _improved(scale: Floats, points: Floats, gradients: Floats) -> Floats:
    """Rescale so that positions and gradients have the same covariance.

    This minimises the Fisher divergence from a standard normal, the criterion of nutpie. If the
    scale is already right the gradient is minus the position, so even a short window leaves it
    alone, where a sample covariance would add noise.
    """
    size = points.shape[-1]
    # Centring each chain on itself keeps chains in different modes from stretching the scale.
    points, gradients = (
        (a - a.mean(axis=1, keepdims=True)).reshape(-1, size) for a in (points, gradients)
    )
    positions = points / scale if scale.ndim == 1 else np.linalg.solve(scale, points.T).T
    with np.errstate(all="ignore"):
        stretch = (positions.var(axis=0) / gradients.var(axis=0)) ** 0.25
    stretch = np.where(np.isfinite(stretch) & (stretch > 0), stretch, 1)
    if scale.ndim == 1:
        return scale * stretch

    def covariance(sample: Floats) -> Floats:
        return sample.T @ sample / max(np.mean(sample**2), 1e-300) / len(sample) + 1e-6 * np.eye(
            size
        )

    def power(matrix: Floats, exponent: float) -> Floats:
        values, vectors = np.linalg.eigh(matrix)
        result: Floats = vectors * np.maximum(values, 1e-12) ** exponent @ vectors.T
        return result

    of_positions, of_gradients = covariance(positions / stretch), covariance(gradients * stretch)
    root, inverse_root = power(of_gradients, 0.5), power(of_gradients, -0.5)
    target = inverse_root @ power(root @ of_positions @ root, 0.5) @ inverse_root
    variances, axes = np.linalg.eigh(target)
    variances = np.where((variances > 0.5) & (variances < 2), 1, variances)  # mostly noise
    improved: Floats = scale * stretch @ (axes * np.sqrt(np.maximum(variances, 1e-12)) @ axes.T)
    return improved


def _fresh_average(step_size: float) -> Any:
    """BlackJAX's initial dual-averaging state, built without compiling anything."""
    log_step = np.log(np.float64(step_size))
    return DualAveragingAdaptationState(
        log_step, log_step, np.int64(1), np.float64(0), log_step + np.log(2)
    )


type LogDensity = Callable[[jax.Array], jax.Array]


def _whitened(scale: jax.Array, centre: jax.Array, position: jax.Array) -> jax.Array:
    return centre + (scale * position if scale.ndim == 1 else scale @ position)


def state_at(log_density: LogDensity, point: jax.Array, tuning: Tuning) -> Any:
    """A point, with its log density and its gradient in the whitened coordinates."""
    state = hmc.init(0 * point, lambda x: log_density(_whitened(tuning.scale, point, x)))
    return state._replace(position=point)


def transition(
    log_density: LogDensity, state: Any, tuning: Tuning, seed: jax.Array
) -> tuple[Any, Tuning, dict[str, jax.Array]]:
    """The next state and tuning, and the transition's statistics."""
    centre, step_size = state.position, jnp.exp(tuning.average.log_step_size)
    state, info = nuts.build_kernel()(
        key_of(seed),
        state._replace(position=jnp.zeros_like(centre)),
        lambda position: log_density(_whitened(tuning.scale, centre, position)),
        step_size,
        jnp.ones_like(centre),
        MAX_TREE_DEPTH,
    )
    state = state._replace(position=_whitened(tuning.scale, centre, state.position))
    updated = dual_averaging_adaptation(tuning.target_accept)[1](
        tuning.average, info.acceptance_rate
    )
    average = jax.tree.map(lambda a, b: jnp.where(tuning.adapt, a, b), updated, tuning.average)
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
