"""Brings a chain's start near the posterior's mass, and guesses its scale, without a mode.

The joint mode of a hierarchy is the neck of its funnel, so an optimiser is no guide. Instead each
variable in turn is moved to its conditional mode and then scattered by its conditional spread: a
rough Gibbs sweep, which finds the data's units and does not collapse.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

from bayeswork.numerics.batching import Floats, Indices, Mask, compiled
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.threads import one_blas_thread

SWEEPS, ITERATIONS = 3, 15

type Slope = Callable[[Floats], tuple[float, Floats]]


@one_blas_thread()
def approached(
    terms: Partial,
    starts: Floats,
    variables: Sequence[Indices],
    bounded: Mask,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """The moved starts, and each coordinate's conditional SD. `variables` holds coordinates."""

    @lru_cache(maxsize=8)  # each stage begins at a point that the one before has seen
    def slope_of_bytes(point: bytes) -> tuple[float, Floats]:
        found = np.asarray(_value_and_gradient(terms, np.frombuffer(point)))
        return (found[0], found[1:]) if np.isfinite(found).all() else (-np.inf, 0 * starts[0])

    def slope(point: Floats) -> tuple[float, Floats]:
        return slope_of_bytes(point.tobytes())

    points, scales = starts.copy(), np.ones(starts.shape)
    with np.errstate(all="ignore"):
        for point, scale in zip(points, scales, strict=True):
            for own in sorted(variables, key=len, reverse=True) * SWEEPS:
                point[own] = _climbed(slope, point, own, scale[own])
                scale[own] = _spread(slope, point, own, scale[own], rng)
                scale[bounded] = np.minimum(scale[bounded], 1)
                scattered = point.copy()
                scattered[own] += scale[own] * rng.normal(size=len(own))
                # Where the density is far from normal, the spread at its top can be absurd.
                if slope(scattered)[0] > slope(point)[0] - 10 - 2 * len(own):
                    point[own] = scattered[own]
                else:
                    scale[own] = np.minimum(scale[own], 1)
    return points, np.exp(np.log(scales).mean(axis=0))


def _climbed(slope: Slope, point: Floats, own: Indices, scale: Floats) -> Floats:
    height, moved = slope(point)[0], point.copy()

    def depth(step: Floats) -> tuple[float, Floats]:
        moved[own] = point[own] + scale * step
        value, gradient = slope(moved)
        return -max(value, height - abs(height) - 1), -gradient[own] * scale

    options = {"maxiter": ITERATIONS, "maxls": 40, "gtol": 1e-4, "ftol": 0}
    found = minimize(depth, np.zeros(len(own)), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(point[own] + scale * found.x if -found.fun > height else point[own])


def _spread(
    slope: Slope, point: Floats, own: Indices, scale: Floats, rng: np.random.Generator
) -> Floats:
    """Rescale until a step of one unit changes the slope by about one unit."""
    gradient, moved = slope(point)[1][own], point.copy()
    for _ in range(4):
        moved[own] = point[own] + scale * rng.choice([-1, 1], len(own))
        value, other = slope(moved)
        change = np.abs(other[own] - gradient) * scale if np.isfinite(value) else 100
        factor = np.clip(np.where(change > 0, change, 1) ** -0.5, 1e-3, 1e3)
        scale = scale * factor
        if np.abs(np.log(factor)).max() < np.log(2):
            break
    return scale


@compiled
def _value_and_gradient(terms: Partial, point: jax.Array) -> Any:
    return jnp.append(*jax.value_and_grad(lambda x: terms(x, {}).sum())(point))
