"""Which transform takes each free variable to the unconstrained scale."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform
from pymc.util import UNSET
from pytensor.graph import Constant, ancestors

from bayeswork.graph.interpret import evaluate
from bayeswork.graph.named_dims import LoweredTransform, has_named_dims


class StraightInterval:
    """An interval about zero, mapped by a straight line that bends only near the two ends.

    Uniform(-1000, 1000) is meant as a flat prior for a coefficient. A logit would bend the long
    ridge between an intercept and a slope, which neither Newton's method nor NUTS could follow.
    """

    name, ndim_supp = "interval", 0

    def __init__(self, lower: float, upper: float) -> None:
        self.slope = min(-lower, upper) / 40
        #: Where the line ends, on the unconstrained scale. Each bend covers two units of it.
        self.ends = lower / self.slope + 2, upper / self.slope - 2

    def forward(self, value: Any, *inputs: Any) -> Any:
        straight, beyond = self._split(value / self.slope)
        return straight + 2 * pt.arctanh(beyond / 2)

    def backward(self, value: Any, *inputs: Any) -> Any:
        straight, beyond = self._split(value)
        return self.slope * (straight + 2 * pt.tanh(beyond / 2))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        beyond = self._split(value)[1]
        return np.log(4 * self.slope) - beyond - 2 * pt.softplus(-beyond)

    def _split(self, value: Any) -> tuple[Any, Any]:
        straight = pt.clip(value, *self.ends)
        return straight, value - straight


def transform_of(model: pm.Model, rv: Any) -> Any:
    """The model's own transform, or its family's if that was switched off: the support remains."""
    transform = model.rvs_to_transforms[rv] or _family_transform(rv)
    if transform and has_named_dims(rv):
        return LoweredTransform(transform, rv.dims)
    if (bounds := fixed_bounds(transform, rv)) is not None:
        lower, upper = bounds
        # A correlation, from -1 to 1, really is nearer normal on the logit scale.
        if 1 < max(-lower, upper) <= 3 * min(-lower, upper) < np.inf:
            return StraightInterval(lower, upper)
    return transform


def may_narrow(transform: Any, rv: Any) -> bool:
    """Whether a transform may rule out values that the density allows, as `ordered` does."""
    is_own = transform is None or type(transform) is type(_family_transform(rv))
    return not is_own or isinstance(transform, IntervalTransform)


def _family_transform(rv: Any) -> Any:
    """PyMC tells a family's transform only to a model, so a spare one is asked."""
    spare = pm.Model(model=None)
    spare.create_value_var(rv, default_transform=UNSET, transform=UNSET)
    return spare.rvs_to_transforms[rv]


def fixed_bounds(transform: Any, rv: Any) -> tuple[float, float] | None:
    """An interval transform's bounds, if they are the same two constants for every element."""
    if not isinstance(transform, IntervalTransform):
        return None
    bounds = [pt.as_tensor(each) for each in transform.get_a_and_b(rv.owner.inputs)[:2]]
    if not all(each.owner or isinstance(each, Constant) for each in ancestors(bounds)):
        return None
    lower, upper = (np.unique(each) for each in evaluate(bounds))
    return (float(lower[0]), float(upper[0])) if len(lower) == len(upper) == 1 else None


def edges_of(transform: Any, rv: Any) -> tuple[float, float]:
    """How low and how high a coordinate must be for the variable to be near an end of its range."""
    if isinstance(transform, StraightInterval):
        return transform.ends[0] - 2, transform.ends[1] + 2
    has_two_ends = np.isfinite(fixed_bounds(transform, rv) or np.inf).all()
    return (-3, 3) if has_two_ends else (np.inf, -np.inf)
