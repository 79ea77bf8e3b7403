"""The same posterior in coordinates that have no funnel where the data are weak."""

import copy
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor.random import basic as families

from bayeswork.graph.compiled import CompiledModel, once_per_model

# Their last two inputs are a location and a scale.
LOCATION_SCALE = (families.NormalRV, families.StudentTRV, families.LaplaceRV)


class Standardised:
    """A transform that measures a variable from its prior's location, in its prior's scale."""

    name, ndim_supp = "standardised", 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - inputs[-2]) / inputs[-1]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return inputs[-2] + inputs[-1] * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(inputs[-1]) + pt.zeros_like(value)


def centred_variables(model: CompiledModel) -> list[str]:
    """The variables whose prior's scale is itself a continuous unknown."""
    snapshot, continuous = model.snapshot, set(model.space.values) - set(model.space.discrete)
    return [
        name
        for name in model.space.values
        if isinstance(snapshot.free[name].owner.op, LOCATION_SCALE)
        and snapshot.transforms[name] is None
        and snapshot.uses((inputs := snapshot.transform_inputs(name))[-1:])
        and snapshot.uses(inputs) <= continuous
    ]


@once_per_model
def noncentred(model: CompiledModel) -> CompiledModel:
    """The model with its `centred_variables` standardised. Their natural values are as before."""
    snapshot = copy.copy(model.snapshot)
    standardised = dict.fromkeys(centred_variables(model), Standardised())
    snapshot.transforms = snapshot.transforms | standardised
    return CompiledModel(snapshot, model.roles)
