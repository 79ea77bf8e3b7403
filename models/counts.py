"""Days absent from school for 146 children: a negative binomial regression."""

import pandas as pd
import pymc as pm

from bayeswork.models import load

FACTORS = ["Eth", "Sex", "Age", "Lrn"]  # each one's first level is its baseline


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the column Days and the factors."""
    data = load("quine") if data is None else data
    X = pd.get_dummies(data[FACTORS].astype(str), drop_first=True, dtype=float)
    with pm.Model(coords={"level": X.columns}) as model:
        intercept, beta = pm.Normal("intercept", 0, 5), pm.Normal("beta", 0, 2, dims="level")
        mu = pm.math.exp(intercept + X.to_numpy() @ beta)
        pm.NegativeBinomial("Days", mu, pm.HalfNormal("alpha", 5), observed=data["Days"])
    return model
