"""NUTS's preconditioner, and how a window of warm-up improves it.

Each update gives positions and gradients the same covariance. That minimises the Fisher divergence
from a standard normal, the criterion of nutpie. If the scale is already right the gradient is minus
the position, so even a short window leaves it alone, where a sample covariance would add noise.
"""

from typing import Any, NamedTuple

import numpy as np

from bayeswork.numerics.batching import Floats

# Past this many parameters, a dense preconditioner costs more than it saves.
MAX_DENSE = 300
# A diagonal one may then stretch this many axes, if any is out by more than this factor.
RANK, WORTHWHILE = 12, 3.0


class Scale(NamedTuple):
    """`base` is a matrix or a diagonal. It comes after a stretch along some orthonormal axes."""

    base: Any
    axes: Any = None
    stretches: Any = None

    def times(self, position: Any) -> Any:
        """The displacement that a whitened position stands for."""
        if self.axes is not None:
            position = _stretched(position, self.axes, self.stretches)
        return self.base * position if self.base.ndim == 1 else self.base @ position


def improved(scale: Scale, points: Floats, gradients: Floats) -> Scale:
    """`points` and their whitened `gradients` have the axes (chain, draw, coordinate)."""
    # Centring each chain on itself keeps chains in different modes from stretching the scale.
    points, gradients = (
        (a - a.mean(axis=1, keepdims=True)).reshape(-1, a.shape[-1]) for a in (points, gradients)
    )
    if scale.base.ndim == 1:
        return _diagonal_and_axes(scale, points / scale.base, gradients)
    positions = np.linalg.solve(scale.base, points.T).T
    stretch = _balance(positions, gradients)
    variances, axes = _matched(_unit(positions / stretch), _unit(gradients * stretch))
    variances = np.where((variances > 0.5) & (variances < 2), 1, variances)  # mostly noise
    return Scale(scale.base * stretch @ (axes * np.sqrt(variances) @ axes.T))


def _diagonal_and_axes(scale: Scale, positions: Floats, gradients: Floats) -> Scale:
    """A few ridges would spoil the diagonal's estimate, so the two are fitted in turn."""
    base, axes, stretches = scale
    if axes is not None:
        gradients = _stretched(gradients, axes, 1 / stretches)
    for _ in range(2):
        if axes is None:
            change = _balance(positions, gradients)
        else:
            change = _balance(
                _stretched(positions, axes, 1 / stretches), _stretched(gradients, axes, stretches)
            )
        base, positions, gradients = base * change, positions / change, gradients * change
        if min(positions.shape) < 3 * RANK or not np.isfinite(gradients).all():
            return Scale(base)
        # The widest directions show in the positions, and the stiffest in the gradients.
        within = np.linalg.qr(np.hstack([_leading(positions), _leading(gradients)]))[0]
        variances, rotation = _matched(positions @ within, gradients @ within)
        axes, stretches = within @ rotation, np.sqrt(variances)
        if np.abs(np.log(stretches)).max() < np.log(WORTHWHILE):
            return Scale(base)
        stretches = np.where(np.abs(np.log(stretches)) < np.log(1.5), 1, stretches)
    return Scale(base, axes, stretches)


def _stretched(vectors: Any, axes: Any, stretches: Any) -> Any:
    return vectors + (vectors @ axes * (stretches - 1)) @ axes.T


def _leading(sample: Floats) -> Floats:
    thinned = sample[:: 1 + len(sample) // 256]
    return np.asarray(thinned.T @ np.linalg.eigh(thinned @ thinned.T)[1][:, -RANK // 2 :])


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
