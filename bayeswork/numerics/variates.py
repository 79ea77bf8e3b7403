"""Draws from the conjugate families inside compiled code. Invalid parameters give NaN."""

from typing import Any

import jax
import jax.numpy as jnp

type Shape = tuple[int, ...]

# A gamma of tiny shape would round to 0, from which no other conditional could recover.
LARGEST_LOG = 500


def log_gamma(key: jax.Array, alpha: jax.Array, shape: Shape) -> jax.Array:
    """The log of a gamma variate of scale 1."""
    return jnp.where(alpha > 0, jax.random.loggamma(key, jnp.abs(alpha), shape), jnp.nan)


def positive(log: jax.Array) -> jax.Array:
    """The exponential, kept away from zero and infinity."""
    return jnp.exp(jnp.clip(log, -LARGEST_LOG, LARGEST_LOG))


def normal(key: jax.Array, shape: Shape, mean: Any, sd: Any) -> Any:
    return mean + sd * jax.random.normal(key, shape)


def multivariate_normal(key: jax.Array, shape: Shape, mean: Any, cov: Any) -> Any:
    return mean + jnp.matvec(jnp.linalg.cholesky(cov), jax.random.normal(key, shape))


def gamma(key: jax.Array, shape: Shape, alpha: Any, scale: Any) -> Any:
    return positive(jnp.log(scale) + log_gamma(key, alpha, shape))


def inverse_gamma(key: jax.Array, shape: Shape, alpha: Any, scale: Any) -> Any:
    return positive(jnp.log(scale) - log_gamma(key, alpha, shape))


def dirichlet(key: jax.Array, shape: Shape, alpha: Any) -> Any:
    shares = positive(jax.nn.log_softmax(log_gamma(key, alpha, shape)))
    return jnp.minimum(shares, 1 - 2.0**-53)


def beta(key: jax.Array, shape: Shape, alpha: Any, beta: Any) -> Any:
    return dirichlet(key, (*shape, 2), jnp.stack(jnp.broadcast_arrays(alpha, beta), -1))[..., 0]


def bernoulli(key: jax.Array, shape: Shape, p: Any) -> Any:
    return jax.random.uniform(key, shape) < p


def categorical(key: jax.Array, shape: Shape, p: Any) -> Any:
    """`p` need not sum to one."""
    below = jnp.cumsum(p, axis=-1)
    return (below[..., :-1] <= jax.random.uniform(key, (*shape, 1)) * below[..., -1:]).sum(axis=-1)
