"""The effect of coaching in eight schools: a hierarchy whose MLE lies on its boundary."""

import pandas as pd
import pymc as pm

from bayeswork.models import load


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the columns school, effect and se."""
    data = load("eight_schools") if data is None else data
    with pm.Model(coords={"school": data["school"]}) as model:
        mu, tau = pm.Normal("mu", 0, 20), pm.HalfNormal("tau", 10)
        z = pm.Normal("z", dims="school")
        theta = pm.Deterministic("theta", mu + tau * z, dims="school")
        pm.Normal("effect", theta, data["se"].to_numpy(float), observed=data["effect"])
    return model
