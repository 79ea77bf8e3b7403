"""Survival of 228 patients with lung cancer: a Weibull regression with right censoring."""

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.models import load

PREDICTORS = ["age", "sex"]  # sex is 1 for men and 2 for women


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the columns time, event (1 for a death, 0 if censored) and the predictors."""
    data = load("lung") if data is None else data
    time = data["time"].to_numpy(float)
    # When a patient who died would have been censored is unknown: at the latest, the study's end.
    limit = np.where(data["event"] == 1, time.max() + 1, time)
    with pm.Model(coords={"predictor": PREDICTORS}) as model:
        intercept, beta = pm.Normal("intercept", 6, 5), pm.Normal("beta", 0, 1, dims="predictor")
        scale = pm.math.exp(intercept + data[PREDICTORS].to_numpy(float) @ beta)
        lifetime = pm.Weibull.dist(pm.HalfNormal("shape", 3), scale)
        pm.Censored("time", lifetime, lower=None, upper=limit, observed=time)
    return model
