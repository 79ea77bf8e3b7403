"""Sums discrete latent labels out of a joint density, group by group."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.numerics import variates
from bayeswork.numerics.batching import Indices
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sparsity import Groups


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Labels:
    """Every way to label a group. One pass tries the same way in all the groups at once."""

    joint: Partial
    of_term: jax.Array
    values: jax.Array  # (way, label)
    possible: jax.Array  # (group, way): false where a way sets a label that the group lacks


def levels_by_slot(groups: Groups, levels: Indices) -> Indices:
    """The most levels that any group's first, second, ... label has."""
    most = np.zeros(groups.width, int)
    np.maximum.at(most, groups.slot, levels)
    return most


def labels_of(joint: Partial, groups: Groups, lowest: Indices, levels: Indices) -> Labels:
    """Label `i` takes the `levels[i]` values from `lowest[i]` up."""
    ways = np.array(list(product(*map(range, levels_by_slot(groups, levels)))))
    own_levels = np.ones((groups.count, groups.width), int)
    own_levels[groups.of_value, groups.slot] = levels
    values = lowest + np.minimum(ways[:, groups.slot], levels - 1)
    possible = (ways < own_levels[:, None]).all(axis=2)
    return Labels(joint, *jax.device_put((groups.of_term, values.astype(float), possible)))


def by_way(labels: Labels, point: jax.Array, responses: Any) -> tuple[jax.Array, jax.Array]:
    """log p(a group's data, a way to label it) as (group, way), and the joint's terms."""
    terms = jax.vmap(lambda values: labels.joint(point, values, responses), out_axes=1)(
        labels.values
    )
    sums = jax.ops.segment_sum(terms, labels.of_term, len(labels.possible))
    return jnp.where(labels.possible, sums, -jnp.inf), terms[:, 0]


def drawn(labels: Labels, groups: Indices, responses: Any, point_and_seed: Any) -> Any:
    """A draw of the labels, given a point. `groups` says which group each belongs to."""
    point, seed = point_and_seed
    ways = by_way(labels, point, responses)[0]
    weights = jax.nn.softmax(jnp.where(jnp.isnan(ways), -jnp.inf, ways))
    chosen = variates.categorical(key_of(seed), ways.shape[:1], weights)
    return labels.values[chosen[groups], jnp.arange(len(groups))]
