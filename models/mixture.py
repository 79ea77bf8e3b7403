"""Minutes between eruptions of Old Faithful: a mixture of two normals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.models import load

MEAN, MEAN_SD = 70.0, 20.0  # mean ~ Normal(MEAN, MEAN_SD)
A, B = 1.0, 25.0  # variance ~ InverseGamma(A, B): as much as two rows, each 5 from the mean


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the column waiting. Gibbs draws the labels z; other methods sum them out."""
    data = load("faithful") if data is None else data
    with pm.Model(coords={"component": ["short", "long"]}) as model:
        weight = pm.Dirichlet("weight", [1, 1], dims="component")
        mean = pm.Normal("mean", MEAN, MEAN_SD, dims="component")
        variance = pm.InverseGamma("variance", A, B, dims="component")
        sigma = pm.Deterministic("sigma", pm.math.sqrt(variance), dims="component")
        z = pm.Categorical("z", weight, shape=len(data))
        pm.Normal("waiting", mean[z], sigma[z], observed=data["waiting"])
    return model


def conditionals(model: pm.Model) -> dict[str, Callable[..., Any]]:
    """Given the labels, each component is a plain normal sample."""

    def members(z: Any) -> Any:
        return pm.math.eq(z[:, None], np.arange(2))

    def weight(z: Any) -> Any:
        return pm.Dirichlet.dist(1 + members(z).sum(axis=0))

    def mean(z: Any, variance: Any, waiting: Any) -> Any:
        precision = members(z).sum(axis=0) / variance + 1 / MEAN_SD**2
        pull = (members(z) * waiting[:, None]).sum(axis=0) / variance + MEAN / MEAN_SD**2
        return pm.Normal.dist(pull / precision, precision**-0.5)

    def variance(z: Any, mean: Any, waiting: Any) -> Any:
        squares = (members(z) * (waiting[:, None] - mean) ** 2).sum(axis=0)
        return pm.InverseGamma.dist(A + members(z).sum(axis=0) / 2, B + squares / 2)

    def z(weight: Any, mean: Any, sigma: Any, waiting: Any) -> Any:
        fit = pm.logp(pm.Normal.dist(mean, sigma), waiting[:, None])
        return pm.Categorical.dist(logit_p=pm.math.log(weight) + fit)

    return {"weight": weight, "mean": mean, "variance": variance, "z": z}
