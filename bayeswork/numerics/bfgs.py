"""BFGS without a line search, for a batch of problems that are nearly quadratic.

It needs only gradients, each a small part of a Hessian's cost, but vouches for nothing.
"""

import numpy as np

from bayeswork.numerics.batching import Floats, Indices, Mask
from bayeswork.numerics.objective import Objective

MAX_ITERATIONS = 30


@np.errstate(all="ignore")
def coast(
    objective: Objective,
    starts: Floats,
    which: Indices,
    basis: Floats,
    tolerance: float,
    *,
    reach: float = np.inf,
    contraction: float = 2.0,
    gradient: Floats | None = None,
    inverse: Floats | None = None,
) -> tuple[Floats, Mask]:
    """Where each problem ends, and whether its error there is bounded by `tolerance`.

    Lengths are along the columns of `basis`, as are the first `gradient` and `inverse` curvature,
    if they are known. No step is longer than `reach`. `contraction` is the most that the error
    after a step can be, over the step.
    """
    count, size = starts.shape
    offsets, solved, active = np.zeros((count, size)), np.zeros(count, bool), np.arange(count)

    def gradients(rows: Indices) -> Floats:
        return objective.gradients(starts[rows] + offsets[rows] @ basis.T, which[rows]) @ basis

    gradient = gradients(active) if gradient is None else gradient
    inverse = np.tile(np.eye(size), (count, 1, 1)) if inverse is None else inverse
    previous = np.full(count, np.nan)
    for _ in range(MAX_ITERATIONS):
        step = np.matvec(inverse, gradient)
        length = np.linalg.norm(step, axis=1)
        step *= np.minimum(1, reach / length)[:, None]
        offsets[active] += step
        length = np.maximum(length, np.linalg.norm(gradient, axis=1))
        done = length * np.fmax(contraction, np.minimum(3 * length / previous, 2)) < tolerance
        solved[active[done]] = True
        if not (going := ~done & np.isfinite(length)).any():
            break
        active, previous = active[going], length[going]
        step, before, inverse = step[going], gradient[going], inverse[going]
        gradient = gradients(active)
        update_inverse(inverse, step, before - gradient)
    return starts + offsets @ basis.T, solved


def update_inverse(inverse: Floats, step: Floats, change: Floats) -> None:
    """The BFGS update, in place. Upward curvature gives NaN, which ends that problem's run."""
    curvature = np.vecdot(step, change)
    step = step / np.where(curvature > 0, curvature, np.nan)[:, None]
    mapped = np.matvec(inverse, change)
    half = (curvature + np.vecdot(change, mapped))[:, None] / 2 * step - mapped
    inverse += np.stack([half, step], axis=2) @ np.stack([step, half], axis=1)
