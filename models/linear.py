"""Stopping distance against speed for 50 cars: a straight line with normal errors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.models import load

PRIOR_SD = 100.0  # beta ~ Normal(0, PRIOR_SD)
A, B = 0.01, 0.01  # variance ~ InverseGamma(A, B)


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the columns speed and dist."""
    data = load("cars") if data is None else data
    with pm.Model(coords={"term": ["intercept", "speed"]}) as model:
        speed = pm.Data("speed", data["speed"].astype(float))
        beta = pm.Normal("beta", 0, PRIOR_SD, dims="term")
        variance = pm.InverseGamma("variance", A, B)
        sigma = pm.Deterministic("sigma", pm.math.sqrt(variance))
        mu = pm.Deterministic("mu", beta[0] + beta[1] * speed)
        pm.Normal("dist", mu, sigma, observed=data["dist"])
    return model


def conditionals(model: pm.Model) -> dict[str, Callable[..., Any]]:
    """The coefficients are drawn as one block: one at a time, they would crawl along a ridge."""

    def beta(variance: Any, speed: Any, dist: Any) -> Any:
        X = np.column_stack([np.ones_like(speed), speed])
        cov = pm.math.matrix_inverse(X.T @ X / variance + np.eye(2) / PRIOR_SD**2)
        return pm.MvNormal.dist(cov @ (X.T @ dist) / variance, cov)

    def variance(mu: Any, dist: Any) -> Any:
        return pm.InverseGamma.dist(A + len(dist) / 2, B + ((dist - mu) ** 2).sum() / 2)

    return {"beta": beta, "variance": variance}
