"""Reads the components of a `pm.Mixture`, and the values that a discrete variable can take."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.distribution import DiracDeltaRV

from bayeswork.errors import ModelError
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.snapshot import Snapshot, family_of


def is_mixture(rv: Any) -> bool:
    """Whether a variable is a `pm.Mixture`. PyMC writes zero inflation as one too."""
    return isinstance(rv.owner.op, pm.Mixture.rv_type)


def mixes_components(rv: Any) -> bool:
    """Whether it is a mixture with no point mass, so that its components can be confused."""
    parts = [each.owner.op for each in rv.owner.inputs if each.owner]
    return is_mixture(rv) and not any(isinstance(op, DiracDeltaRV) for op in parts)


def complete_density(
    snapshot: Snapshot, terms: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> Any | None:
    """log p(row, label), a row for each term and a column for each component; None if no mixture.

    A term that is no mixture stands in the first column.
    """
    mixtures = [name for name, rv in snapshot.observed.items() if is_mixture(rv)]
    if not mixtures:
        return None
    columns = {name: term.reshape((-1, 1)) for name, term in terms.items()}
    for name in mixtures:
        others = [each for each in snapshot.values if each != name]
        _, weights, *components = snapshot.given({name: snapshot.observed[name]}, others)[
            name
        ].owner.inputs
        value = snapshot.values[name]
        if len(components) > 1:
            densities = pt.stack([pm.logp(each, value) for each in components], axis=-1)
        else:  # one variable holds them all, along the axis before its own
            axis = -components[0].owner.op.ndim_supp - 1
            densities = pm.logp(components[0], pt.expand_dims(value, axis))
        # The mixture's own term carries the check that the weights are valid.
        joint = pt.where(pt.isneginf(terms[name])[..., None], -np.inf, pt.log(weights) + densities)
        columns[name] = joint.reshape((math.prod(shapes[name]), -1))

    widths = {name: int(snapshot.at_start(graph.shape[1])) for name, graph in columns.items()}
    padding = {
        name: np.full((math.prod(shapes[name]), max(widths.values()) - width), -np.inf)
        for name, width in widths.items()
    }
    return pt.concatenate([pt.concatenate([columns[n], padding[n]], axis=1) for n in columns])


def levels_of(snapshot: Snapshot, name: str) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each element's lowest value, and how many whole numbers from there up it can take."""
    rv, family = snapshot.free[name], family_of(snapshot.free[name])
    if family not in ("Bernoulli", "Categorical", "Binomial", "DiscreteUniform"):
        raise ModelError(
            f"{name} is discrete, and its values cannot be listed. Only Bernoulli, Categorical, "
            "Binomial and DiscreteUniform variables can be summed or maximised over.",
            [name],
        )
    first, *rest = snapshot.given(dict(enumerate(rv.owner.op.dist_params(rv.owner)))).values()
    ends: list[Any]
    if family == "Categorical":
        ends = [0, snapshot.at_start(first.shape[-1]) - 1]
    else:
        ends = {"Bernoulli": [0, 1], "Binomial": [0, first], "DiscreteUniform": [first, *rest]}[
            family
        ]
        ends = [pt.as_tensor(end) for end in ends]
        if snapshot.uses(ends):
            raise ModelError(f"The range of {name} must not depend on other variables.", [name])
        ends = evaluate(ends)
    lowest, highest = (np.broadcast_to(end, snapshot.initial[name].shape).ravel() for end in ends)
    return lowest.astype(int), (highest - lowest + 1).astype(int)
