"""What prediction and the residual bootstrap need to know of a response's distribution."""

from dataclasses import dataclass
from typing import Any

from pymc.distributions.censored import CensoredRV
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph import ancestors
from pytensor.tensor import broadcast_to, zeros
from pytensor.tensor.random.type import RandomType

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
    except (NotImplementedError, UndefinedMomentException):
        return None
    # PyMC's formulas refer to the variable itself for its shape.
    graph = substitute({"mean": graph}, {rv: zeros(shape, rv.dtype)})["mean"]
    is_random = any(isinstance(each.type, RandomType) for each in ancestors([graph]))
    return None if is_random else broadcast_to(graph, shape)
