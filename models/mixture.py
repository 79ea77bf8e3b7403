"""Minutes between eruptions of Old Faithful: a mixture of two normals."""

import pandas as pd
import pymc as pm

from bayeswork.models import load


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the column waiting."""
    data = load("faithful") if data is None else data
    with pm.Model(coords={"component": ["short", "long"]}) as model:
        weight = pm.Dirichlet("weight", [1, 1], dims="component")
        mean = pm.Normal("mean", 70, 20, dims="component")
        sigma = pm.HalfNormal("sigma", 20, dims="component")
        pm.NormalMixture("waiting", weight, mean, sigma, observed=data["waiting"])
    return model
