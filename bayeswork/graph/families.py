"""What prediction and the residual bootstrap need to know of a response's distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymc.distributions.censored import CensoredRV
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import ancestors
from pytensor.tensor import broadcast_to, zeros
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayeswork.errors import ModelError
from bayeswork.graph.snapshot import Snapshot, family_of, substitute


@dataclass(frozen=True)
class LocationScale:
    """Where the location and the scale stand among a distribution's parameters."""

    location: int
    scale: int
    is_symmetric: bool = True


LOCATION_SCALE = {
    "Normal": LocationScale(0, 1),
    "StudentT": LocationScale(1, 2),
    "Laplace": LocationScale(0, 1),
    "Logistic": LocationScale(0, 1),
    "Cauchy": LocationScale(0, 1),
    "Gumbel": LocationScale(0, 1, is_symmetric=False),
    "Moyal": LocationScale(0, 1, is_symmetric=False),
    "SkewNormal": LocationScale(0, 1, is_symmetric=False),
    "SkewStudentT": LocationScale(2, 3, is_symmetric=False),
}


def distribution(snapshot: Snapshot, name: str) -> Any:
    """One random variable, given the placeholders of all the others."""
    rv = (snapshot.free | snapshot.observed)[name]
    return snapshot.given({name: rv}, [each for each in snapshot.values if each != name])[name]


def parameters_of(rv: Any) -> list[Any]:
    """A plain distribution's parameters, in PyMC's order."""
    inputs = rv.owner.inputs
    return list(rv.owner.op.dist_params(rv.owner) if len(inputs) > 2 else inputs)


def uncensored(rv: Any) -> Any:
    """The variable before any censoring."""
    return rv.owner.inputs[0] if isinstance(rv.owner.op, CensoredRV) else rv


def mean_of(rv: Any, shape: tuple[int, ...]) -> Any | None:
    """The mean, if it has a formula. A categorical variable's is each level's probability.

    A symmetric family's centre stands in for a mean that its tails leave undefined.
    """
    family = family_of(rv)
    if family == "Categorical":
        [chances] = parameters_of(rv)
        return broadcast_to(chances, (*shape, chances.shape[-1]))
    if family in LOCATION_SCALE and LOCATION_SCALE[family].is_symmetric:
        return broadcast_to(parameters_of(rv)[LOCATION_SCALE[family].location], shape)
    try:
        graph = mean(rv)
    except NotImplementedError, UndefinedMomentException:
        return None
    # PyMC's formulas refer to the variable itself for its shape.
    graph = substitute({"mean": graph}, {rv: zeros(shape, rv.dtype)})["mean"]
    is_random = any(isinstance(each.type, RandomType) for each in ancestors([graph]))
    return None if is_random else broadcast_to(graph, shape)


def with_missing_rows(snapshot: Snapshot, name: str) -> tuple[Any, NDArray[Any]]:
    """A response's distribution and values, with the rows that PyMC split off put back as NaN."""
    rv, y = distribution(snapshot, name), snapshot.responses[name]
    whole = name.removesuffix("_observed")
    if (missing := f"{whole}_unobserved") not in snapshot.free or whole == name:
        return rv, y
    refusal = f"Prediction cannot follow the missing values of {whole}. Drop those rows."
    if not isinstance(rv.owner.op, RandomVariable) or rv.owner.op.ndim_supp:
        raise ModelError(refusal, [whole])
    # The Deterministic that joins the two parts shows where each one's rows belong.
    marks = {snapshot.values[each]: snapshot.values[each].zeros_like() for each in (name, missing)}
    marks[snapshot.values[name]] += 1
    marks = {value: mark.astype(value.dtype) for value, mark in marks.items()}
    is_seen = snapshot.at_start(substitute(snapshot.deterministics, marks)[whole]) == 1
    values = np.full(is_seen.shape, np.nan)
    values[is_seen] = y

    def unmasked(parameter: Any) -> Any:
        node = parameter.owner
        if node and isinstance(node.op, AdvancedSubtensor) and node.inputs[-1].dtype == "bool":
            return node.inputs[0]
        if not all(parameter.type.broadcastable[:1]):
            raise ModelError(refusal, [whole])
        return parameter[0]

    node = rv.owner.op.make_node(
        rv.owner.inputs[0], values.shape, *map(unmasked, parameters_of(rv))
    )
    return node.outputs[1], values
