"""Head acceleration after a simulated motorcycle crash: a cubic B-spline in time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.interpolate import BSpline

from bayeswork.models import load

KNOTS = [15, 20, 25, 30, 40]  # milliseconds after impact
A, B = 0.01, 0.01  # variance ~ InverseGamma(A, B)


def build(data: pd.DataFrame | None = None, prior_sd: float = 200.0) -> pm.Model:
    """`data` has the columns times and accel. Knots outside its range are dropped."""
    data = load("mcycle") if data is None else data
    times = data["times"].to_numpy(float)
    inner = [knot for knot in KNOTS if times.min() < knot < times.max()]
    knots = [times.min()] * 4 + inner + [times.max()] * 4
    with pm.Model(coords={"spline": range(1, len(inner) + 5)}) as model:
        pm.Data("times", times)  # naming the covariate lets bayeswork draw the curve along it
        basis = pm.Data("basis", BSpline.design_matrix(times, knots, 3).toarray())
        beta = pm.Normal("beta", 0, pm.Data("prior_sd", float(prior_sd)), dims="spline")
        variance = pm.InverseGamma("variance", A, B)
        sigma = pm.Deterministic("sigma", pm.math.sqrt(variance))
        pm.Normal("accel", pm.Deterministic("mu", basis @ beta), sigma, observed=data["accel"])
    return model


def conditionals(model: pm.Model) -> dict[str, Callable[..., Any]]:
    """The two conjugate updates of a normal linear model."""

    def beta(variance: Any, basis: Any, accel: Any, prior_sd: Any) -> Any:
        precision = basis.T @ basis / variance + np.eye(basis.shape[1]) / prior_sd**2
        cov = pm.math.matrix_inverse(precision)
        return pm.MvNormal.dist(cov @ (basis.T @ accel) / variance, cov)

    def variance(mu: Any, accel: Any) -> Any:
        return pm.InverseGamma.dist(A + len(accel) / 2, B + ((accel - mu) ** 2).sum() / 2)

    return {"beta": beta, "variance": variance}
