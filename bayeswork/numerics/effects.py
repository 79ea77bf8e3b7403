"""Integrates continuous latent effects out of a joint density, group by group.

`joint(point, effects, responses)` gives the terms of log p(data, effects | point). The result is
a differentiable function of the point, so the usual optimiser, refit and Hessian apply to it.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_hermitenorm

from bayeswork.numerics.batching import Floats
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sparsity import Groups
from bayeswork.numerics.triangles import WRITTEN_OUT, cholesky, solve, solve_vector

MAX_ITERATIONS = 80


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Effects:
    """The effects are held as a (group, slot) array, padded with standard normal dummies."""

    joint: Partial
    of_term: Any
    #: Of each effect in the flattened padded array; None if that is where they stand already.
    position: Any
    start: Any
    is_padding: Any
    #: For a sparse Hessian: each colour's effects, and the slot of that colour in each term.
    coloured: tuple[Any, Any] | None
    #: Quadrature nodes for each group; 1 is Laplace's approximation.
    nodes: int = field(metadata={"static": True})
    is_gaussian: bool = field(metadata={"static": True})

    @property
    def places(self) -> Any:
        """`position`, as an index."""
        return slice(None) if self.position is None else self.position


def cells_needed(groups: Groups, nodes: int) -> int:
    """Roughly how many numbers one evaluation holds."""
    passes = min(groups.width, (int(groups.colours.max()) + 1) ** 2)
    return len(groups.of_term) * max(passes, nodes) + groups.count * groups.width**2


def effects_of(joint: Partial, groups: Groups, start: Floats, nodes: int, is_gaussian: bool) -> Any:
    """Lay the effects out by group. The search for their modes always begins at `start`."""
    shape, terms = (groups.count, groups.width), len(groups.of_term)
    position = groups.of_value * groups.width + groups.slot

    def padded(values: Any) -> Any:
        array = np.zeros(shape[0] * shape[1], np.asarray(values).dtype)
        array[position] = values
        return array.reshape(shape)

    # Crossed effects make one huge group, but each row still involves only two or three of them.
    colours, coloured = groups.colours, None
    if (colours.max() + 1) ** 2 < groups.width:
        rows, columns = groups.pattern.nonzero()
        slots = np.zeros((terms, colours.max() + 1), int)
        slots[rows, colours[columns]] = groups.slot[columns]
        coloured = np.array([padded(colours == c) for c in range(slots.shape[1])], float), slots
    effects = Effects(
        joint=joint,
        of_term=groups.of_term,
        position=None if np.array_equal(position, np.arange(np.prod(shape))) else position,
        start=padded(start),
        is_padding=~padded(np.ones(len(start), bool)),
        coloured=coloured,
        nodes=nodes,
        is_gaussian=is_gaussian,
    )
    return jax.device_put(effects)


def integrate(effects: Effects, point: jax.Array, responses: Any) -> tuple[jax.Array, jax.Array]:
    """Each group's log integral, and the joint's terms (of use where they hold no effect)."""
    density = _Density(effects, point, responses)
    mode, factor = _mode(_Density(effects, jax.lax.stop_gradient(point), responses))

    if effects.nodes > 1:
        # The integral does not depend on where its nodes are put, so they are not differentiated.
        nodes, weights = roots_hermitenorm(effects.nodes)
        scale = 1 / factor[:, 0]
        values = jax.vmap(lambda node: density.by_group(mode + scale * node))(nodes)
        values = jnp.where(jnp.isnan(values), -jnp.inf, values)
        log_weights = (np.log(weights) + nodes**2 / 2)[:, None]
        integrals = jax.nn.logsumexp(values + log_weights, axis=0) + jnp.log(scale[:, 0])
        return integrals, density.terms(mode)

    if effects.is_gaussian:
        # The density is a quadratic: its top lies half a Newton step's forecast above any point.
        value, gradient, curvature, log_volume = density.as_quadratic(mode, factor)
        factor = cholesky(curvature)
        top = value + log_volume + (solve_vector(factor, gradient) ** 2).sum(axis=1) / 2
    else:
        # These steps move nothing, but each gives the mode one more exact derivative in the point.
        for _ in range(2):
            mode += _solve(factor, density.gradient(mode))
        top, factor = density.by_group(mode), cholesky(density.curvature(mode))
    volumes = np.log(2 * np.pi) / 2 - jnp.log(jnp.diagonal(factor, axis1=1, axis2=2))
    return top + volumes.sum(axis=1), density.terms(mode)


def conditional_effects(
    effects: Effects, responses: Any, point: jax.Array, noise: jax.Array
) -> Any:
    """The effects given the point and the data: their mode, plus `noise` conditional SDs."""
    mode, factor = _mode(_Density(effects, point, responses))
    padded = jnp.zeros(mode.size).at[effects.places].set(noise).reshape(mode.shape)
    return (mode + solve_vector(factor, padded, transposed=True)).ravel()[effects.places]


@dataclass(frozen=True)
class _Density:
    """The joint density as a function of the padded effects."""

    effects: Effects
    point: jax.Array
    responses: Any

    def terms(self, padded: jax.Array) -> Any:
        return self.effects.joint(self.point, padded.ravel()[self.effects.places], self.responses)

    def by_group(self, padded: jax.Array) -> jax.Array:
        dummies = jnp.where(self.effects.is_padding, (padded**2 + np.log(2 * np.pi)) / 2, 0)
        sums = jax.ops.segment_sum(self.terms(padded), self.effects.of_term, len(padded))
        return sums - dummies.sum(axis=1)

    def gradient(self, padded: jax.Array) -> Any:
        return jax.grad(lambda each: self.by_group(each).sum())(padded)

    def as_quadratic(self, padded: jax.Array, factor: jax.Array) -> tuple[Any, ...]:
        """A quadratic density's value, gradient and curvature along some axes; their log volume.

        Differences are exact, and compile much faster than derivatives of derivatives. The axes are
        whitened, or the slope of a calendar year would leave the determinant few digits.
        """
        if (width := padded.shape[1]) > WRITTEN_OUT:
            return self.by_group(padded), self.gradient(padded), self.curvature(padded), 0
        axes = solve(factor, jnp.broadcast_to(jnp.eye(width), factor.shape), transposed=True)
        axes = (padded[..., None] + axes) - padded[..., None]  # as rounded; still triangular
        moves, slopes, bends = _stencil(width)
        values = jax.vmap(self.by_group)(padded + (moves[:, None, None] * axes).sum(axis=-1))
        changes = (values - values[0]).T
        curvature = -(changes[:, None, None] * bends).sum(axis=-1)
        gradient = (changes[:, None] * slopes).sum(axis=-1)
        return values[0], gradient, curvature, jnp.log(jnp.diagonal(axes, 0, 1, 2)).sum(axis=1)

    def curvature(self, padded: jax.Array) -> Any:
        """Minus each group's Hessian. Groups are independent, so one pass serves them all."""
        unit = jnp.eye(padded.shape[1])
        if self.effects.coloured is None:
            directions = jnp.broadcast_to(unit[:, None], (len(unit), *padded.shape))
            return -jax.vmap(jax.linearize(self.gradient, padded)[1], out_axes=1)(directions)
        directions, slots = self.effects.coloured

        def moved(by: jax.Array) -> Any:
            return self.terms(padded + jnp.tensordot(by, directions, 1))

        local = jax.jacfwd(jax.jacfwd(moved))(jnp.zeros(len(directions)))
        places = self.effects.of_term[:, None, None], slots[:, :, None], slots[:, None, :]
        return (unit * self.effects.is_padding[:, None]).at[places].add(-local, mode="drop")


def _stencil(width: int) -> tuple[Floats, Floats, Floats]:
    """Moves that fix a quadratic, and the weights on its values there that give its derivatives."""
    axes, (rows, columns) = np.eye(width), np.triu_indices(width)
    moves = np.vstack([0 * axes[0], axes, -axes, (axes[rows] + axes[columns])[rows < columns]])
    powers = np.column_stack([np.ones(len(moves)), moves, moves[:, rows] * moves[:, columns]])
    weights = np.linalg.inv(powers).round(1)  # they are whole numbers and halves
    bends = np.zeros((width, width, len(moves)))
    bends[rows, columns] = weights[1 + width :]
    return moves, weights[1 : 1 + width], bends + bends.swapaxes(0, 1)


class _Search(NamedTuple):
    at: jax.Array
    value: jax.Array
    gradient: jax.Array
    curvature: jax.Array
    step: jax.Array
    damping: jax.Array
    shortfall: jax.Array  # twice the gain that Newton's step forecasts
    done: jax.Array
    iteration: jax.Array


def _mode(density: _Density) -> tuple[jax.Array, jax.Array]:
    """Each group's mode and the Cholesky factor of its curvature, by Levenberg-Marquardt.

    A group that does not converge gets NaN, which rejects the point.
    """
    start = density.effects.start
    count, width = start.shape
    if density.effects.is_gaussian:  # one step reaches the top of a quadratic
        factor = cholesky(density.curvature(start))
        return start + _solve(factor, density.gradient(start)), factor

    def iterate(state: _Search) -> _Search:
        trial = state.at + state.step
        found = trial, density.by_group(trial), density.gradient(trial), density.curvature(trial)
        better = ~state.done & (found[1] >= state.value - 1e-10 * (1 + jnp.abs(state.value)))
        at, value, gradient, curvature = (
            jnp.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old)
            for new, old in zip(found, state, strict=False)
        )
        eased = jnp.where(state.damping > 1e-3, state.damping / 10, 0)
        damping = jnp.where(better | state.done, eased, jnp.maximum(10 * state.damping, 0.1))
        stiffer = damping[:, None, None] * jnp.abs(curvature) * jnp.eye(width)
        step = _solve(cholesky(curvature + stiffer), gradient)
        shortfall = jnp.where(damping == 0, (gradient * step).sum(axis=1), jnp.inf)
        at_rounding = (shortfall < 1e-6) & (shortfall > state.shortfall / 4)
        done = state.done | (better & ((shortfall < 1e-14) | at_rounding))
        return _Search(
            at, value, gradient, curvature, step, damping, shortfall, done, state.iteration + 1
        )

    def unfinished(state: _Search) -> jax.Array:
        hopeless = state.damping > 1e20
        return ~(state.done | hopeless).all() & (state.iteration < MAX_ITERATIONS)

    zero, infinite = jnp.zeros_like(start), jnp.full(count, jnp.inf)
    unit = jnp.broadcast_to(jnp.eye(width), (count, width, width))
    first = _Search(
        start,
        -infinite,
        zero,
        unit,
        zero,
        zero[:, 0],
        infinite,
        jnp.zeros(count, bool),
        jnp.array(0),
    )
    last = jax.lax.while_loop(unfinished, iterate, first)
    return jnp.where(last.done[:, None], last.at + last.step, jnp.nan), cholesky(last.curvature)


def _solve(factor: jax.Array, vectors: jax.Array) -> Any:
    return solve_vector(factor, solve_vector(factor, vectors), transposed=True)
