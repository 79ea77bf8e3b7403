"""Reaction times over ten days of little sleep: a line, and an intercept for each of 18 people."""

import pandas as pd
import pymc as pm

from bayeswork.models import load


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the columns Reaction, Days and Subject."""
    data = load("sleepstudy") if data is None else data
    subject, subjects = pd.factorize(data["Subject"].astype(str))
    with pm.Model(coords={"subject": subjects}) as model:
        intercept, slope = pm.Normal("intercept", 250, 100), pm.Normal("slope", 0, 50)
        between, sigma = pm.HalfNormal("between", 100), pm.HalfNormal("sigma", 100)
        level = pm.Normal("level", intercept, between, dims="subject")
        mu = level[subject] + slope * data["Days"].to_numpy(float)
        pm.Normal("Reaction", mu, sigma, observed=data["Reaction"])
    return model
