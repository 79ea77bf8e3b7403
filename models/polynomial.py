"""Stopping distance as a polynomial in speed, whose degree trades bias against variance."""

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.models import load

# Fixed numbers, not the data's own mean and SD, so that coefficients mean the same for new data.
CENTRE, SCALE = 15.0, 10.0


def build(data: pd.DataFrame | None = None, degree: int = 2) -> pm.Model:
    """`data` has the columns speed and dist."""
    data = load("cars") if data is None else data
    with pm.Model(coords={"power": range(degree + 1)}) as model:
        speed = pm.Data("speed", np.asarray(data["speed"], float))
        beta = pm.Normal("beta", 0, 100, dims="power")
        sigma = pm.HalfNormal("sigma", 50)
        powers = ((speed[:, None] - CENTRE) / SCALE) ** np.arange(degree + 1)
        pm.Normal("dist", pm.Deterministic("mu", powers @ beta), sigma, observed=data["dist"])
    return model
