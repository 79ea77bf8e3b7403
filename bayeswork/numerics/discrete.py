"""Updates of a discrete variable: exactly by trying every value, or else by Metropolis.

Elements of one colour share no term, so they are independent given the rest and move together.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.errors import ModelError
from bayeswork.numerics import variates
from bayeswork.numerics.batching import Floats, Indices, lanes_for
from bayeswork.numerics.conjugate import STATIC
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.labellings import LEANS, groups_of_labels, labellings
from bayeswork.numerics.partial import Partial

# The most terms that may be computed for one value of every element.
MAX_CELLS = 20_000_000
# The most values to try in finding an element's terms, and how many elements need no search.
MAX_TRIED, FEW = 64, 32


def colouring(
    terms: Callable[[Any], Floats], lowest: Indices, levels: Indices, *, is_listed: bool
) -> tuple[Indices, Indices] | None:
    """Each element's colour, and which element owns each term, by colour; None if too large.

    `terms` has a row for each of several states. A term that no element of a colour owns has the
    number of elements for its owner. Unless `is_listed`, the levels are only some of the values.
    """
    size, length = len(lowest), terms(lowest).shape[1]
    # A changepoint reaches some terms only at some values, so all of them must have been tried.
    is_known = is_listed and levels.max() <= MAX_TRIED
    if size > (1 if is_known else FEW) and (found := _sparse_colouring(terms, lowest, levels)):
        return found
    if size * length > MAX_CELLS:
        return None
    return np.arange(size), np.repeat(np.arange(size)[:, None], length, axis=1)


def are_locked(terms: Callable[[Any], Floats], labels: Indices, owners: Indices) -> bool:
    """Whether some elements can change together though not alone, as if their total were fixed.

    `owners` is that of `colouring`.
    """

    @cache
    def broken(*changes: tuple[int, int]) -> Indices:
        changed = labels.copy()
        for element, change in changes:
            changed[element] += change
        return np.flatnonzero(~np.isfinite(terms(changed)))

    for element in np.argsort(-labels, kind="stable")[:FEW].tolist():
        if all(len(broken((element, change))) for change in (-1, 1)):
            for change in (-1, 1):
                others = np.setdiff1d(owners[:, broken((element, change))], [element, len(labels)])
                stuck = [
                    move for move in product(others[:FEW].tolist(), (-1, 1)) if len(broken(move))
                ]
                teams = [*([move] for move in stuck), [move for move in stuck if move[1] == change]]
                if any(not len(broken((element, change), *team)) for team in teams):
                    return True
    return False


def _sparse_colouring(
    terms: Callable[[Any], Floats], lowest: Indices, levels: Indices
) -> tuple[Indices, Indices] | None:
    rng, size, length = np.random.default_rng(1), len(lowest), terms(lowest).shape[1]
    try:
        groups = groups_of_labels(terms, lowest, levels, MAX_TRIED)
    except ModelError:
        return None
    colours = groups.colours
    if (colours.max() + 1) * length > MAX_CELLS:
        return None
    owners = np.full((colours.max() + 1, length), size)
    rows, elements = groups.pattern.nonzero()
    owners[colours[elements], rows] = elements

    # A term may depend on one label only for some values of another, so try other labellings.
    olds = labellings(lowest, levels, rng)
    for colour, old in zip(np.arange(len(owners)).repeat(len(LEANS)), olds, strict=False):
        new = lowest + rng.integers(levels)
        moved = np.append((colours == colour) & (rng.random(size) < 0.5), False)
        expected = np.where(
            moved[owners[colour]], terms(np.where(colours == colour, new, old)), terms(old)
        )
        if not np.array_equal(terms(np.where(moved[:-1], new, old)), expected, equal_nan=True):
            return None
    return colours, owners


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Discrete:
    """Element `i` takes `levels[i]` values from `lowest[i]` up. `most` is 0 if they are unknown."""

    joint: Partial
    colours: Any
    owners: Any
    lowest: Any
    levels: Any
    name: str = field(metadata=STATIC)
    most: int = field(metadata=STATIC)

    def update(self, state: Any, seed: jax.Array) -> Any:
        old, move = state[self.name], self._enumerated if self.most else self._stepped

        def redraw(colour: Any, labels: jax.Array) -> jax.Array:
            new = move(state, labels, colour, jax.random.fold_in(key_of(seed), colour))
            return jnp.where(self.colours == colour, new, labels).astype(old.dtype)

        labels = jax.lax.fori_loop(0, len(self.owners), redraw, old.ravel())
        return {self.name: labels.reshape(old.shape)}

    def log_density(self, state: Any, values: Any) -> Any:
        """Holds only for a single colour, since otherwise the elements are not independent."""
        logits = self._logits(state, state[self.name].ravel(), 0)
        level = values[self.name].reshape(-1, 1) - self.lowest[:, None]
        return jnp.where(jnp.arange(self.most) == level, logits, -jnp.inf).max(axis=1).sum()

    def _own_terms(self, state: Any, labels: jax.Array, colour: Any, new: jax.Array) -> Any:
        """The sum of each element's own terms, with those of one colour at new values."""
        old = state[self.name]
        tried = jnp.where(self.colours == colour, new, labels).astype(old.dtype)
        terms = self.joint({**state, self.name: tried.reshape(old.shape)})
        sums = jax.ops.segment_sum(terms, self.owners[colour], old.size)
        return jnp.where(jnp.isnan(sums), -jnp.inf, sums)

    def _logits(self, state: Any, labels: jax.Array, colour: Any) -> Any:
        def at(level: jax.Array) -> Any:
            new = self.lowest + jnp.minimum(level, self.levels - 1)
            sums = self._own_terms(state, labels, colour, new)
            return jnp.where(level < self.levels, sums, -jnp.inf)

        lanes = lanes_for(self.owners.shape[1], fewest=8)
        return jax.lax.map(at, jnp.arange(self.most), batch_size=lanes).T

    def _enumerated(self, state: Any, labels: jax.Array, colour: Any, key: jax.Array) -> Any:
        logits = self._logits(state, labels, colour)
        weights = jnp.exp(logits - logits.max(axis=1, keepdims=True))
        return self.lowest + variates.categorical(key, labels.shape, weights)

    def _stepped(self, state: Any, labels: jax.Array, colour: Any, key: jax.Array) -> Any:
        """A step of each length from about 300 down to 1, so that there is nothing to tune."""

        def attempt(current: Any, draws: Any) -> Any:
            (labels, density), (reach, (sign, length, chance)) = current, draws
            step = jnp.where(sign < 0.5, -1, 1) * (1 + jnp.floor(reach * length))
            new = jnp.where(self.colours == colour, labels + step, labels).astype(labels.dtype)
            tried = self._own_terms(state, labels, colour, new)
            accept = jnp.log(chance) < tried - density
            return (jnp.where(accept, new, labels), jnp.where(accept, tried, density)), None

        reaches = 3.0 ** jnp.arange(5, -1, -1)
        draws = reaches, jax.random.uniform(key, (len(reaches), 3, len(labels)))
        start = labels, self._own_terms(state, labels, colour, labels)
        return jax.lax.scan(attempt, start, draws)[0][0]
