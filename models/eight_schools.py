"""The effect of coaching in eight schools: a hierarchy whose MLE lies on its boundary."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import pymc as pm

from bayeswork.models import load

MU_SD, TAU_SD = 20.0, 10.0  # the priors' scales


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the columns school, effect and se."""
    data = load("eight_schools") if data is None else data
    with pm.Model(coords={"school": data["school"]}) as model:
        mu, tau = pm.Normal("mu", 0, MU_SD), pm.HalfNormal("tau", TAU_SD)
        se = pm.Data("se", data["se"].to_numpy(float), dims="school")
        z = pm.Normal("z", dims="school")
        theta = pm.Deterministic("theta", mu + tau * z, dims="school")
        pm.Normal("effect", theta, se, observed=data["effect"])
    return model


def conditionals(model: pm.Model) -> dict[Any, Callable[..., Any]]:
    """Non-centred, tau is a slope on z, so its conditional is a normal cut off at zero."""

    def mu_and_z(tau: Any, effect: Any, se: Any) -> Any:
        # A block as p(mu) p(z | mu). With z integrated out, each effect has variance se² + tau².
        weight = 1 / (se**2 + tau**2)
        precision = weight.sum() + 1 / MU_SD**2
        mu = pm.Normal.dist((weight * effect).sum() / precision, precision**-0.5)
        return mu, pm.Normal.dist(tau * weight * (effect - mu), se * weight**0.5)

    def tau(mu: Any, z: Any, effect: Any, se: Any) -> Any:
        precision = (z**2 / se**2).sum() + 1 / TAU_SD**2
        mean = (z * (effect - mu) / se**2).sum() / precision
        return pm.TruncatedNormal.dist(mean, precision**-0.5, lower=0)

    return {("mu", "z"): mu_and_z, "tau": tau}
