"""A batch of maximisation problems that differ only in their weights or their responses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from bayeswork.numerics.batching import Floats, Indices, call, compiled, in_batches, lanes_for, take
from bayeswork.numerics.partial import Partial

# The most numbers that a Hessian's intermediate arrays may hold at once.
HESSIAN_CELLS = 2**24


@dataclass(frozen=True)
class Objective:
    """Problem `i` maximises `sum(weights[i] * terms(point, responses))`.

    A resample is a row of `weights`, and a simulated data set a row of `replicated`, which takes
    the place of those `responses`. A single row of weights serves every problem. Each method
    takes one point a row, and `which` says what problem each belongs to.
    """

    terms: Partial
    length: int  # the number of terms
    responses: Mapping[str, Any] = field(default_factory=dict)
    weights: NDArray[np.floating] | None = None
    replicated: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    #: How many numbers an evaluation holds beyond its terms, as an integral's nodes are.
    overhead: int = 0
    #: A coordinate below the first row or above the second may be running to an edge of its range.
    edges: Floats | None = None
    #: For thousands of small problems, whose time would go on calls rather than on arithmetic.
    wide: bool = False

    @property
    def cost(self) -> int:
        """Roughly how many numbers one evaluation holds."""
        return self.length + self.overhead

    @property
    def counts(self) -> Floats:
        """The first problem's weights: for an original fit, how many rows each term stands for."""
        return np.ones(self.length) if self.weights is None else self.weights[0].astype(float)

    def values(self, points: Floats, which: Indices) -> Floats:
        """The objective; -inf where it is undefined."""
        lanes = lanes_for(self.cost, fewest=self.gradient_lanes // 2 or 1, most=64)
        if not (self.replicated or self.overhead):  # mostly the few trials of a line search
            lanes = min(lanes, lanes_for(8 * self.cost, fewest=8))
        values = self._run(_value, lanes, which, points)
        return np.where(np.isnan(values), -np.inf, values)

    def gradients(self, points: Floats, which: Indices) -> Floats:
        """The gradient alone, which for most likelihoods is cheaper than the value."""
        gradients: Floats = self._run(_gradient, self.gradient_lanes, which, points)
        return gradients

    @property
    def gradient_lanes(self) -> int:
        """Wide batches pay even beyond the cache, since they read the covariates less often."""
        return lanes_for(self.cost, fewest=min(max(2**21 // self.cost, 1), 16), most=128)

    def expansions(self, points: Floats, bases: Floats, which: Indices) -> tuple[Floats, ...]:
        """The value, gradient and Hessian, differentiating along the columns of each basis.

        Differentiating along well-scaled directions keeps digits that a Hessian in the raw
        coordinates would lose: with a covariate near 1e9, all of them.
        """
        lanes = lanes_for(self.cost * points.shape[1], most=16)
        return tuple(self._run(_expansion, lanes, which, points, bases, cost=self.cost))

    def pointwise(self, point: Floats) -> Floats:
        """The original data's terms."""
        return np.asarray(call(self.terms, point, self.responses))

    def scores(self, point: Floats, basis: Floats | None = None) -> Floats:
        """The slope of each of the original data's terms (a row) along each column of a basis."""
        basis = np.eye(len(point)) if basis is None else basis
        at_once = max(HESSIAN_CELLS // self.cost, 1)
        return np.asarray(_scores(self.terms, point, basis, self.responses, at_once=at_once))

    def problem(self, index: int) -> Objective:
        """One problem alone, as if it were the original."""
        return replace(
            self,
            responses={**self.responses, **take(dict(self.replicated), index)},
            weights=None if self.weights is None else self.weights[None, index % len(self.weights)],
            replicated={},
        )

    def influences(self, point: Floats, basis: Floats) -> tuple[Floats, jax.Array]:
        """Each term's share of the curvature, and its slope along each column of the basis."""
        leverages, slopes = _influences(self.terms, point, basis, self.responses)
        return np.asarray(leverages), slopes

    def _run(self, kernel: Any, lanes: int, which: Indices, *arrays: Floats, **static: int) -> Any:
        if self.wide:
            most = lanes_for(self.cost * arrays[-1][0].size // arrays[0].shape[1])
            lanes = max(lanes, 2 ** int(np.log2(most)))
        weights = np.ones((1, self.length), np.float32) if self.weights is None else self.weights
        shared = {name: y for name, y in self.responses.items() if name not in self.replicated}
        varying = dict(self.replicated)
        if self.overhead:  # an integral is slow to compile, so replicates use the original's code
            shared, varying = {}, varying | {n: np.asarray(y)[None] for n, y in shared.items()}

        def run(batch: Indices) -> Any:
            def own(rows: NDArray[Any]) -> NDArray[Any]:
                return rows[which[batch] % len(rows)]

            responses = {name: own(rows) for name, rows in varying.items()}
            inputs = [array[batch] for array in arrays]
            return _each_problem(
                self.terms, shared, responses, own(weights), *inputs, each=kernel, **static
            )

        return in_batches(run, len(which), lanes)


type _Total = Callable[[jax.Array], jax.Array]


@compiled
def _each_problem(
    terms: Partial, shared: Any, own: Any, weights: Any, *arrays: Any, each: Any, **static: int
) -> Any:
    def one_problem(own: Any, weights: jax.Array, *arrays: jax.Array) -> Any:
        def total(point: jax.Array) -> jax.Array:
            # A row that is left out may be impossible, and 0 * -inf is NaN.
            return jnp.where(weights > 0, weights * terms(point, {**shared, **own}), 0).sum()

        return each(total, *arrays, **static)

    return jax.vmap(one_problem)(own, weights, *arrays)


def _value(total: _Total, point: jax.Array) -> jax.Array:
    return total(point)


def _gradient(total: _Total, point: jax.Array) -> Any:
    return jax.grad(total)(point)


def _expansion(total: _Total, point: jax.Array, basis: jax.Array, cost: int) -> Any:
    (value, gradient), change = jax.linearize(jax.value_and_grad(total), point)
    at_once = max(HESSIAN_CELLS // cost, 1)
    columns = jax.lax.map(lambda direction: change(direction)[1], basis.T, batch_size=at_once)
    return value, gradient @ basis, columns @ basis


@compiled
def _scores(
    terms: Partial, point: jax.Array, basis: jax.Array, responses: Any, at_once: int
) -> Any:
    def slopes(direction: jax.Array) -> Any:
        return jax.jvp(lambda x: terms(x, responses), (point,), (direction,))[1]

    return jax.lax.map(slopes, basis.T, batch_size=at_once).T


@compiled
def _influences(terms: Partial, point: jax.Array, basis: jax.Array, responses: Any) -> Any:
    def add(total: jax.Array, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        def slope(at: jax.Array) -> Any:
            return jax.jvp(lambda x: terms(x, responses), (at,), (direction,))[1]

        slopes, curvatures = jax.jvp(slope, (point,), (direction,))
        return total + jnp.abs(curvatures), slopes.astype(jnp.float32)

    return jax.lax.scan(add, jnp.zeros_like(terms(point, responses)), basis.T)
