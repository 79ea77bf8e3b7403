"""Low birth weight in 189 babies: a logistic regression on five facts about the mother."""

import pandas as pd
import pymc as pm

from bayeswork.models import load

# Age in years, weight in pounds, smoking, hypertension, and uterine irritability.
PREDICTORS = ["age", "lwt", "smoke", "ht", "ui"]


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the column low (0 or 1) and the predictors."""
    data = load("birthwt") if data is None else data
    X = data[PREDICTORS].to_numpy(float)
    with pm.Model(coords={"predictor": PREDICTORS}) as model:
        intercept = pm.Normal("intercept", 0, 10)
        beta = pm.Normal("beta", 0, 2.5, dims="predictor")
        pm.Bernoulli("low", logit_p=intercept + X @ beta, observed=data["low"])
    return model
