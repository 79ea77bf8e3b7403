"""Updates of a discrete variable: exactly by trying every value, or else by Metropolis.

Elements of one colour share no term, so they are independent given the rest and move together.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.errors import ModelError
from bayeswork.numerics import variates
from bayeswork.numerics.batching import Floats, Indices, Mask, lanes_for
from bayeswork.numerics.conjugate import STATIC
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sparsity import find_groups

# The most terms that may be computed for one value of every element.
MAX_CELLS = 20_000_000
# How many elements of a variable, and how many partners of each, are tried for a lock.
FEW = 32
# The changes that are tried, how many elements may make one together, and a bound on the search.
CHANGES, LARGEST_TEAM, MAX_TEAMS = (-1, 1, -2, 2, -3, 3), 4, 1000

#: A variable, one of its elements, and a change to that.
type Move = tuple[str, int, int]


def colouring(
    changed: Callable[[Mask], Mask], size: int, length: int
) -> tuple[Indices, Indices] | None:
    """Each element's colour, and which element owns each term, by colour; None if too large.

    `changed` says which of the `length` terms depend on the chosen elements. A term that no element
    of a colour owns has `size` for its owner.
    """
    if size > 1:
        with suppress(ModelError):  # some term depends on very many
            groups = find_groups(changed, size)
            if (count := groups.colours.max() + 1) * length <= MAX_CELLS:
                owners = np.full((count, length), size)
                rows, elements = groups.pattern.nonzero()
                owners[groups.colours[elements], rows] = elements
                return groups.colours, owners
    if size * length > MAX_CELLS:
        return None
    return np.arange(size), np.repeat(np.arange(size)[:, None], length, axis=1)


def locked(
    terms: Callable[[Any], Floats], state: Mapping[str, Any], owners: Mapping[str, Indices]
) -> list[str]:
    """Variables with elements that can change together but not alone, as if their total were fixed.

    `owners` holds that of `colouring`, for each variable to look at.
    """

    @cache
    def broken(*moves: Move) -> Indices:
        changed = {name: state[name].copy() for name, _, _ in moves}
        for name, element, change in moves:
            changed[name].flat[element] += change
        return np.flatnonzero(~np.isfinite(terms({**state, **changed})))

    def teams(first: Move) -> Iterator[tuple[Move, ...]]:
        """Moves that are each impossible alone, every one aimed at a term that is still broken."""
        waiting: deque[tuple[Move, ...]] = deque([(first,)])
        while waiting and len(team := waiting.popleft()) < LARGEST_TEAM:
            for name, table in owners.items():
                moved = [state[name].size, *(element for own, element, _ in team if own == name)]
                elements = np.setdiff1d(table[:, broken(*team)], moved)[:FEW].tolist()
                for move in product([name], elements, CHANGES):
                    if len(broken(move)):
                        yield (*team, move)
                        # A move that only breaks more leads nowhere.
                        if len(broken(*team, move)) <= len(broken(first)):
                            waiting.append((*team, move))

    def is_stuck(name: str, element: int) -> bool:
        return all(len(broken((name, element, change))) for change in (-1, 1))

    for name in owners:
        largest = np.argsort(-state[name].ravel(), kind="stable")[:FEW].tolist()
        stuck = list(filter(partial(is_stuck, name), largest))
        impossible = (move for move in product([name], stuck, CHANGES) if len(broken(move)))
        for first in impossible:
            for team in islice(teams(first), MAX_TEAMS // len(stuck)):
                if not len(broken(*team)):
                    return list(dict.fromkeys(move[0] for move in team))
    return []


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
