"""NUTS chains on BlackJAX's kernel, with a warm-up that improves on a given preconditioner.

The chains move in whitened coordinates, `point = centre + scale @ position`. The scale is an
argument, so warm-up and sampling share one compiled kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from blackjax.mcmc import hmc, nuts
from jax.tree_util import Partial

from bayeswork.numerics.batching import Floats, compiled, in_threads

MAX_TREE_DEPTH = 10
# Transitions per call of the kernel. Between calls, progress is shown and Ctrl-C is heard.
STRIDE = 100


@dataclass(frozen=True)
class _Chain:
    point: Floats
    seed: int
    step_size: float
    iteration: int = 0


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
    size = starts.shape[1]
    chains = [_Chain(start, int(rng.integers(2**63)), size**-0.25) for start in starts]

    def run(count: int, adapt: bool) -> dict[str, Any]:
        """Advance every chain, adapting its step size afresh if asked."""
        averages = [_fresh_average(chain.step_size) for chain in chains]
        records: list[list[Any]] = [[] for _ in chains]
        for first in range(0, count, STRIDE):
            length = min(STRIDE, count - first)

            def stride(i: int, length: int = length) -> Any:
                chain = chains[i]
                state = chain.point, chain.seed, chain.iteration, averages[i]
                return jax.device_get(
                    _transitions(terms, scale, *state, length, adapt, target_accept)
                )

            for i, (average, record) in enumerate(list(in_threads(stride, range(len(chains))))):
                records[i].append({name: values[:length] for name, values in record.items()})
                averages[i] = average
                chains[i] = replace(
                    chains[i],
                    point=record["point"][length - 1],
                    iteration=chains[i].iteration + length,
                )
            advance(length * len(chains))
        if adapt:
            for i, average in enumerate(averages):
                chains[i] = replace(chains[i], step_size=float(np.exp(average.log_step_size_avg)))
        joined = [jax.tree.map(lambda *parts: np.concatenate(parts), *each) for each in records]
        stacked: dict[str, Any] = jax.tree.map(lambda *parts: np.stack(parts), *joined)
        return stacked

    *scale_windows, last_window = _windows(tune)
    for count in scale_windows:
        window = run(count, adapt=True)
        settled = slice(count // 5, None)
        scale = _improved(scale, window["point"][:, settled], window["gradient"][:, settled])
    if last_window:
        run(last_window, adapt=True)
    result = run(draws, adapt=False)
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


@compiled
def _transitions(
    terms: Partial,
    scale: jax.Array,
    centre: jax.Array,
    seed: jax.Array,
    iteration: jax.Array,
    average: Any,
    count: jax.Array,
    adapt: jax.Array,
    target_accept: jax.Array,
) -> Any:
    """Make `count` <= STRIDE transitions from `centre`."""

    def point_at(position: jax.Array) -> jax.Array:
        return centre + (scale * position if scale.ndim == 1 else scale @ position)

    def log_density(position: jax.Array) -> Any:
        return terms(point_at(position), {}).sum()

    kernel = nuts.build_kernel()
    update_average = dual_averaging_adaptation(target_accept)[1]
    key, unit_metric = jax.random.key(seed), jnp.ones_like(centre)

    def transition(i: jax.Array, carry: Any) -> Any:
        state, average, record = carry
        step_size = jnp.exp(average.log_step_size)
        state, info = kernel(
            jax.random.fold_in(key, iteration + i),
            state,
            log_density,
            step_size,
            unit_metric,
            MAX_TREE_DEPTH,
        )
        updated = update_average(average, info.acceptance_rate)
        average = jax.tree.map(lambda new, old: jnp.where(adapt, new, old), updated, average)
        row = {
            "point": point_at(state.position),
            "gradient": state.logdensity_grad,
            "lp": state.logdensity,
            "energy": info.energy,
            "acceptance_rate": info.acceptance_rate,
            "step_size": step_size,
            "diverging": info.is_divergent,
            "tree_depth": info.num_trajectory_expansions,
            "n_steps": info.num_integration_steps,
        }
        return state, average, {name: record[name].at[i].set(row[name]) for name in record}

    record = {
        **{name: jnp.zeros((STRIDE, len(centre))) for name in ("point", "gradient")},
        **{name: jnp.zeros(STRIDE) for name in ("lp", "energy", "acceptance_rate", "step_size")},
        **{name: jnp.zeros(STRIDE, int) for name in ("tree_depth", "n_steps")},
        "diverging": jnp.zeros(STRIDE, bool),
    }
    state = hmc.init(jnp.zeros_like(centre), log_density)
    return jax.lax.fori_loop(0, count, transition, (state, average, record))[1:]
