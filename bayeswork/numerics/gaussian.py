"""A jointly Gaussian block's conditional, from the joint density's gradient and Hessian.

Most of a large block is *local*: small groups, such as one subject's effects, that are independent
given the few *shared* elements. One Hessian-vector product then serves a column of every group,
and the groups are factored apart, so a draw takes time in proportion to their number.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from bayeswork.numerics.batching import compiled
from bayeswork.numerics.conjugate import STATIC
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.objective import HESSIAN_CELLS
from bayeswork.numerics.packing import Shapes, unflattened
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.triangles import cholesky, solve, solve_vector


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gaussian:
    """`shared` and `local` are as `partition` gives them. Either may be empty."""

    joint: Partial
    shared: Any
    local: Any
    shapes: Shapes = field(metadata=STATIC)
    #: How many terms the joint density has.
    cost: int = field(metadata=STATIC)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    def update(self, state: Any, seed: jax.Array) -> Any:
        return unflattened(self.shapes, self._from_noise(state, key_of(seed)))

    def parameters(self, state: Any) -> dict[str, jax.Array]:
        return {"mu": self._from_noise(state, None)}

    def log_density(self, state: Any, values: Mapping[str, jax.Array]) -> Any:
        (root, centre), (roots, centres, coupling) = self._factors(state)
        flat = jnp.concatenate([*(values[name].ravel() for name, _ in self.shapes), jnp.zeros(1)])
        shared, local = flat[self.shared], flat[self.local]
        noise = jnp.vecmat(local, roots) + coupling @ shared - centres
        return -(((shared @ root - centre) ** 2).sum() + (noise**2).sum()) / 2

    def _from_noise(self, state: Any, key: jax.Array | None) -> Any:
        (root, centre), (roots, centres, coupling) = self._factors(state)
        size = self.size
        noise = jnp.zeros(size) if key is None else jax.random.normal(key, (size,))
        shared = solve_vector(root, centre + noise[self.shared], transposed=True)
        if not self.local.size:
            return shared
        centres += jnp.append(noise, 0)[self.local] - coupling @ shared
        local = solve_vector(roots, centres, transposed=True)
        return jnp.zeros(size + 1).at[self.shared].set(shared).at[self.local].set(local)[:size]

    def _factors(self, state: Any) -> Any:
        """The precision's Cholesky factor, local groups first, and the whitened mean."""
        size, count, width = self.size, len(self.shared), self.local.shape[1]

        def total(flat: jax.Array) -> Any:
            return self.joint({**state, **unflattened(self.shapes, flat[:size])}).sum()

        slope, curve = jax.linearize(jax.grad(total), jnp.zeros(size + 1))
        directions = jnp.zeros((count + width, size + 1))
        directions = directions.at[jnp.arange(count), self.shared].set(1)
        directions = directions.at[count + jnp.arange(width), self.local].set(1)
        columns = -jax.lax.map(curve, directions, batch_size=max(HESSIAN_CELLS // self.cost, 1))

        padding = jnp.eye(width) * (self.local == size)[..., None]
        roots = cholesky(columns[count:].T[self.local] + padding)
        coupling = solve(roots, columns[:count].T[self.local])
        centres = solve_vector(roots, slope[self.local])
        # What is left for the shared elements, once the local ones are integrated out.
        precision = columns[:count, self.shared] - jnp.einsum("gwi,gwj->ij", coupling, coupling)
        pull = slope[self.shared] - jnp.einsum("gwi,gw->i", coupling, centres)
        root = cholesky(precision)
        return (root, solve_vector(root, pull)), (roots, centres, coupling)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rotated:
    """A Gaussian block that is independent along the columns of `basis`, whatever the state.

    That is so in a regression, whose precision is a weighted sum of two fixed matrices. A draw
    then needs no factorisation.
    """

    joint: Partial
    basis: Any
    inverse: Any
    shapes: Shapes = field(metadata=STATIC)

    def update(self, state: Any, seed: jax.Array) -> Any:
        mean, precision = self._moments(state)
        noise = jax.random.normal(key_of(seed), mean.shape)
        return unflattened(self.shapes, self.basis @ (mean + noise / jnp.sqrt(precision)))

    def parameters(self, state: Any) -> dict[str, jax.Array]:
        return {"mu": self.basis @ self._moments(state)[0]}

    def log_density(self, state: Any, values: Mapping[str, jax.Array]) -> Any:
        mean, precision = self._moments(state)
        flat = jnp.concatenate([values[name].ravel() for name, _ in self.shapes])
        return -(precision * (self.inverse @ flat - mean) ** 2).sum() / 2

    def _moments(self, state: Any) -> Any:
        def total(along: jax.Array) -> Any:
            return self.joint({**state, **unflattened(self.shapes, self.basis @ along)}).sum()

        zeros = jnp.zeros(len(self.basis))
        slope, curvature = jax.jvp(jax.grad(total), (zeros,), (zeros + 1,))
        return -slope / curvature, -curvature


def rotated(joint: Partial, shapes: Shapes, states: Sequence[Any]) -> Rotated | None:
    """The basis that makes two states' precisions diagonal, if it does so for all the others'."""
    precisions = np.array([_precision(joint, state, shapes=shapes) for state in states])
    for one, other in pairwise(precisions):  # two that are nearly alike fix the basis poorly
        with suppress(linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
            basis = linalg.eigh(one, other)[1]
            turned = basis.T @ precisions @ basis
            roots = np.sqrt(np.diagonal(turned, axis1=1, axis2=2))
            if np.abs(turned / roots[:, None] / roots[..., None] - np.eye(len(basis))).max() < 1e-9:
                return Rotated(joint, basis, basis.T @ other, shapes)
    return None


@compiled
def _precision(joint: Partial, state: Any, shapes: Shapes) -> Any:
    zeros = jnp.zeros(sum(math.prod(shape) for _, shape in shapes))
    return -jax.hessian(lambda x: joint({**state, **unflattened(shapes, x)}).sum())(zeros)
