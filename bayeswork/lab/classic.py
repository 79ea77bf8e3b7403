"""The classic experiment on overfitting: y ~ N(0.15 x1 - 0.4 x2, 1), with 1 to 5 coefficients."""

from typing import Any

import numpy as np
import pymc as pm

from bayeswork.lab.truth import Data

COVARIATES = ("x1", "x2", "x3", "x4")


def truth(rng: np.random.Generator, n: int) -> Data:
    """Four independent standard normal covariates, of which two matter."""
    *x, noise = rng.standard_normal((5, n))
    return dict(zip(COVARIATES, x, strict=True)) | {"y": 0.15 * x[0] - 0.4 * x[1] + noise}


def models(sigma: float | None = 1.0) -> dict[int, pm.Model]:
    """The regressions by their number of coefficients. With `sigma=None`, it is estimated."""

    def regression(k: int) -> pm.Model:
        with pm.Model() as model:
            beta = pm.Normal("beta", 0, 10, shape=k)
            mean: Any = beta[0]
            for place, name in enumerate(COVARIATES[: k - 1], 1):
                mean = mean + beta[place] * pm.Data(name, np.zeros(2))
            pm.Normal("y", mean, sigma or pm.HalfNormal("sigma", 10), observed=np.zeros(2))
        return model

    return {k: regression(k) for k in range(1, 6)}
