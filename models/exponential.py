"""Hours between failures of an air conditioner: an exponential rate from 12 observations."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import pymc as pm

from bayeswork.models import load

A, B = 0.5, 1.0  # rate ~ Gamma(A, B): as much as half a failure, seen in one hour


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the column hours."""
    data = load("aircondit") if data is None else data
    with pm.Model() as model:
        rate = pm.Gamma("rate", A, B)
        pm.Deterministic("mean", 1 / rate)
        pm.Exponential("hours", rate, observed=data["hours"])
    return model


def conditionals(model: pm.Model) -> dict[str, Callable[..., Any]]:
    """With one parameter, the full conditional is the posterior itself."""

    def rate(hours: Any) -> Any:
        return pm.Gamma.dist(A + len(hours), B + hours.sum())

    return {"rate": rate}
