"""NUTS's preconditioner, and how a window of warm-up improves it.

Each update gives positions and gradients the same covariance. That minimises the Fisher divergence
from a standard normal, the criterion of nutpie. If the scale is already right the gradient is minus
the position, so even a short window leaves it alone, where a sample covariance would add noise.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from bayeswork.numerics.batching import Floats

# Past this many parameters, a dense preconditioner costs more than it saves.
MAX_DENSE = 300
# A diagonal one then stretches this many axes too, or the second if all are far out.
RANK, HIGH_RANK, FAR_OUT = 8, 48, 3.0
# An axis that is out by less than this factor is left alone.
WORTHWHILE = 1.4
# Tuning may end once so many draws put the Fisher divergence below this, in every direction.
ENOUGH_DRAWS, NEARLY_NORMAL = 75, 0.25


class Scale(NamedTuple):
    """`base` is a matrix, or a diagonal that comes after a stretch along orthonormal `axes`."""

    base: Any
    #: One to a row.
    axes: Any = None
    stretches: Any = None

    @classmethod
    def of(cls, base: Floats) -> Self:
        """A diagonal has its axes from the start, so that finding a ridge compiles nothing."""
        if base.ndim == 2:
            return cls(base)
        axes = np.eye(min(RANK, len(base)), len(base))
        return cls(base, axes, np.ones(len(axes)))

    def times(self, position: Any) -> Any:
        """The displacement that a whitened position stands for."""
        if self.axes is None:
            return self.base @ position
        return self.base * (position + ((self.stretches - 1) * (self.axes @ position)) @ self.axes)


def cheapest(basis: Floats) -> Floats:
    """A diagonal in place of a large basis, if a few stretched axes could make up the rest."""
    if len(basis) <= 6 * RANK:
        return basis
    inverse = np.linalg.inv(basis)
    diagonal = 1 / np.linalg.norm(inverse, axis=0)
    misfits = np.sort(np.abs(np.log(np.linalg.svdvals(inverse * diagonal))))
    return (
        diagonal
        if misfits[-RANK // 2] < np.log(WORTHWHILE) and misfits[-1] < np.log(FAR_OUT)
        else basis
    )


def improved(scale: Scale, points: Floats, gradients: Floats) -> Scale:
    """`points` and their whitened `gradients` have the axes (chain, draw, coordinate)."""
    # Centring each chain on itself keeps chains in different modes from stretching the scale.
    points, gradients = (
        (a - a.mean(axis=1, keepdims=True)).reshape(-1, a.shape[-1]) for a in (points, gradients)
    )
    if scale.base.ndim == 1:
        return _diagonal_and_axes(scale, points / scale.base, gradients)
    positions = _whitened(scale, points)
    stretch = _balance(positions, gradients)
    count, size = positions.shape
    # With few draws to a coordinate, only the directions that are furthest out can be told.
    rank = size if count > 1.5 * size else min(max(count // 4, 1), size)
    axes, stretches = _ridges(_unit(positions / stretch), _unit(gradients * stretch), rank)
    return Scale(_stretched(scale.base * stretch, axes, stretches))


def is_settled(scale: Scale, points: Floats, gradients: Floats) -> bool:
    """Whether a window found the scale about right, and the posterior nearly normal in it."""
    points, gradients = (a.reshape(-1, a.shape[-1]) for a in (points, gradients))
    if len(points) < ENOUGH_DRAWS or not np.isfinite(gradients).all():
        return False
    # For a standard normal the two cancel, in every draw of every chain.
    misfit = _whitened(scale, points - points[0]) + gradients
    misfit -= misfit.mean(axis=0)
    return bool(((misfit @ _leading(misfit, 1)) ** 2).mean() < NEARLY_NORMAL)


def _whitened(scale: Scale, displacements: Floats) -> Floats:
    if scale.axes is None:
        return np.asarray(np.linalg.solve(scale.base, displacements.T).T)
    return _stretched(displacements / scale.base, scale.axes, 1 / scale.stretches)


def _diagonal_and_axes(scale: Scale, positions: Floats, gradients: Floats) -> Scale:
    """A few ridges would spoil the diagonal's estimate, so the two are fitted in turn."""
    base, axes, stretches = scale
    gradients = _stretched(gradients, axes, 1 / stretches)
    for _ in range(2):
        change = _balance(
            _stretched(positions, axes, 1 / stretches), _stretched(gradients, axes, stretches)
        )
        base, positions, gradients = base * change, positions / change, gradients * change
        # The chains' first drift looks like a ridge, so the shortest window is not searched.
        if len(positions) < ENOUGH_DRAWS or not np.isfinite(gradients).all():
            return Scale.of(base)
        axes, stretches = _ridges(positions, gradients, len(axes))
        if (np.abs(np.log(stretches)) > np.log(FAR_OUT)).all():
            axes, stretches = _ridges(positions, gradients, min(HIGH_RANK, len(base)))
    return Scale(base, axes, stretches)


def _ridges(positions: Floats, gradients: Floats, rank: int) -> tuple[Floats, Floats]:
    """The `rank` axes that most need stretching, one to a row, and by how much."""
    size = positions.shape[1]
    # Where the scale is right the two cancel, so their sum shows the ridges without the noise.
    within = np.eye(size) if rank == size else _leading(positions + gradients, rank)
    variances, rotation = _matched(positions @ within, gradients @ within)
    is_noise = np.abs(np.log(variances)) < 2 * np.log(WORTHWHILE)
    return (within @ rotation).T, np.where(is_noise, 1, np.sqrt(variances))


def _stretched(vectors: Floats, axes: Floats, stretches: Floats) -> Floats:
    return vectors + (vectors @ axes.T * (stretches - 1)) @ axes


def _leading(sample: Floats, count: int) -> Floats:
    """The sample's widest directions, by subspace iteration. One worth having stands far out."""
    axes = sample[np.linspace(0, len(sample) - 1, count, dtype=int)].T
    for _ in range(4):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return axes


def _balance(positions: Floats, gradients: Floats) -> Floats:
    """The best stretch of each coordinate alone."""
    with np.errstate(all="ignore"):
        stretch = (positions.var(axis=0) / gradients.var(axis=0)) ** 0.25
    return np.where(np.isfinite(stretch) & (stretch > 0), stretch, 1)


def _unit(sample: Floats) -> Floats:
    return np.asarray(sample / np.sqrt(max(float(np.mean(sample**2)), 1e-300)))


def _matched(positions: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """The variances and axes of the geometric mean of one covariance and the other's inverse."""

    def powers(matrix: Floats, *exponents: float) -> list[Floats]:
        values, vectors = np.linalg.eigh(matrix)
        return [vectors * np.maximum(values, 1e-12) ** each @ vectors.T for each in exponents]

    ridge = 1e-6 * np.eye(positions.shape[1])
    of_positions, of_gradients = (a.T @ a / len(a) + ridge for a in (positions, gradients))
    root, inverse_root = powers(of_gradients, 0.5, -0.5)
    target = inverse_root @ powers(root @ of_positions @ root, 0.5)[0] @ inverse_root
    variances, axes = np.linalg.eigh(target)
    return np.maximum(variances, 1e-12), axes
