"""The posterior with weights on the data, as for a resample or with one unit left out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.graph.compiled import CompiledModel
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.hamiltonian import nuts_chains, tuned_draws
from bayeswork.numerics.partial import Partial


def weighted_posterior(
    model: CompiledModel,
    weights: Floats,
    near: Floats,
    rng: np.random.Generator,
    *,
    tune: int,
    draws: int,
) -> dict[str, Any]:
    """One chain from the posterior with these weights on the data's rows.

    `near` holds points of the ordinary posterior, which give the start and the first scale.
    """
    terms = Partial(
        _weighted, model.log_posterior, jnp.asarray(model.rows.term_weights(weights), float)
    )
    scale, centred = near.std(axis=0), near - near.mean(axis=0)
    if len(near) > 10 * near.shape[1]:
        scale = np.linalg.qr(centred / np.sqrt(len(near)), mode="r").T
    start = near[None, rng.integers(len(near))]
    return tuned_draws(nuts_chains(terms, start, rng, lambda _: None), scale, tune, draws, 0.85)


def _weighted(log_posterior: Partial, weights: jax.Array, point: jax.Array, responses: Any) -> Any:
    terms = log_posterior(point, responses)
    likelihood, prior = terms[: len(weights)], terms[len(weights) :]
    return jnp.concatenate([jnp.where(weights > 0, weights * likelihood, 0), prior])
