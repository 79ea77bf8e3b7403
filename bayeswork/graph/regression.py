"""Recognises a normal linear regression, whose replicates have their MLE in closed form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.graph.compiled import CompiledModel, once_per_model
from bayeswork.graph.interpret import python_function
from bayeswork.graph.normal import NormalResponse, normal_response
from bayeswork.graph.smoothness import is_smooth
from bayeswork.numerics.batching import Floats, map_draws
from bayeswork.numerics.least_squares import LeastSquares
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.packing import Shapes, unflattened
from bayeswork.numerics.partial import Partial

# With more coefficients, the general refit's few gradients cost less than the normal equations.
MAX_COEFFICIENTS = 40

#: The SD -> the value of the one variable that sets it, or no column if it is known.
type _Spread = Callable[[Floats], Floats]


class Regression:
    """Gives each replicate's maximum as a point; NaN where there is none inside the support."""

    def __init__(
        self,
        model: CompiledModel,
        response: NormalResponse,
        variables: Sequence[Any],
        spread: _Spread,
    ) -> None:
        space, [(self._name, y)] = model.space, model.responses.items()
        table = response.errors.matrix.toarray()
        self._solver = LeastSquares(table[:, :-1], -table[:, -1])
        self._spread, self._spreads = spread, response.spreads
        self._fitted = y.ravel() - self._solver.residuals * response.spreads
        shapes = tuple((each.name, each.type.shape) for each in variables)
        self._to_point = Partial(_PointIfInside(shapes), space.constrain, space.unconstrain)

    def __call__(self, replicates: Objective) -> Floats | None:
        """None unless the replicates differ in just their weights or just their responses."""
        if (replicates.weights is None) != bool(replicates.replicated):
            return None
        if replicates.weights is None:
            responses = replicates.replicated[self._name]
            residuals = responses.reshape(len(responses), -1) - self._fitted
            residuals /= self._spreads
            coefficients, variances = self._solver.of_residuals(residuals)
        else:
            coefficients, variances = self._solver.weighted(replicates.weights)
        is_solved = np.isfinite(coefficients.sum(axis=1) + variances)
        inputs = np.column_stack([coefficients, self._spread(np.sqrt(variances))])
        return np.where(is_solved[:, None], map_draws(self._to_point, inputs), np.nan)


@once_per_model
def regression_of(model: CompiledModel) -> Regression | None:
    """None unless the mean is linear in some variables, and the SD known or set by the last one."""
    space, names = model.space, list(model.likelihood_terms())
    if model.integrated or len(names) > 1 or names != list(model.responses):
        return None
    if space.size > MAX_COEFFICIENTS or not (response := normal_response(model, names[0], 0)):
        return None
    if any(len(source) > 1 for source in response.errors.sources):
        return None
    scales = [space.values[name] for name in model.snapshot.uses([response.scale])]
    variables = [*(each for (each,) in response.errors.sources), *scales]
    sizes = [math.prod(each.type.shape) for each in variables]
    # Each variable has one part to play, and no constraint ties its elements together.
    if sorted(each.name for each in variables) != sorted(space.values) or sum(sizes) != space.size:
        return None
    spread = _inverse(response.scale, scales) if scales else lambda sds: np.empty((len(sds), 0))
    return spread and Regression(model, response, variables, spread)


def _inverse(scale: Any, variables: Sequence[Any]) -> _Spread | None:
    """Undoes an SD that is a power of one scalar, as of a variance, or an exponential of it."""
    shape, logs = variables[0].type.shape, np.array([0.0, 1.0, -9.3, 7.7, -60.1, 60.3])
    if (
        len(variables) > 1
        or math.prod(shape) > 1
        or not is_smooth([scale], variables, positive=True)
    ):
        return None
    function = python_function(variables, [scale])
    for link in (np.exp, np.asarray):
        with np.errstate(all="ignore"):
            found = np.log([function(np.full(shape, link(each)))[0] for each in logs])
            level, slope = found[0], found[1] - found[0]
            if slope and np.abs(level + slope * logs - found).max() < 1e-11:
                return lambda sds: link((np.log(sds) - level) / slope)
    return None


@dataclass(frozen=True)
class _PointIfInside:
    """Outside its support a value has no point, or one that leads back to another value."""

    shapes: Shapes

    def __call__(self, constrain: Partial, unconstrain: Partial, flat: jax.Array) -> Any:
        values = unflattened(self.shapes, flat)
        again = constrain(point := unconstrain(values))
        is_same = [jnp.allclose(again[name], values[name], rtol=1e-6, atol=0) for name in values]
        return jnp.where(jnp.array(is_same).all(), point, jnp.nan)
