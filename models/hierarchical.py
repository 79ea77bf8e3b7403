"""Reaction times over ten days of little sleep: a line, and an intercept for each of 18 people."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

from bayeswork.models import load

INTERCEPT, INTERCEPT_SD, SLOPE_SD, SCALE = 250.0, 100.0, 50.0, 100.0  # the priors


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the columns Reaction, Days and Subject."""
    data = load("sleepstudy") if data is None else data
    codes, subjects = pd.factorize(data["Subject"].astype(str))
    with pm.Model(coords={"subject": subjects}) as model:
        who, days = pm.Data("who", codes), pm.Data("days", data["Days"].to_numpy(float))
        intercept = pm.Normal("intercept", INTERCEPT, INTERCEPT_SD)
        slope = pm.Normal("slope", 0, SLOPE_SD)
        between, sigma = pm.HalfNormal("between", SCALE), pm.HalfNormal("sigma", SCALE)
        level = pm.Normal("level", intercept, between, dims="subject")
        pm.Normal("Reaction", level[who] + slope * days, sigma, observed=data["Reaction"])
    return model


def conditionals(model: pm.Model) -> dict[str, Callable[..., Any]]:
    """The means' conditionals are PyMC's normals. PyMC lacks the SDs', so those take `rng`."""

    def level(intercept: Any, slope: Any, between: Any, sigma: Any, **data: Any) -> Any:
        count, days, total = (
            np.bincount(data["who"], each) for each in (None, data["days"], data["Reaction"])
        )
        precision = count / sigma**2 + 1 / between**2
        pull = (total - slope * days) / sigma**2 + intercept / between**2
        return pm.Normal.dist(pull / precision, precision**-0.5)

    def intercept(level: Any, between: Any) -> Any:
        precision = level.size / between**2 + 1 / INTERCEPT_SD**2
        pull = level.sum() / between**2 + INTERCEPT / INTERCEPT_SD**2
        return pm.Normal.dist(pull / precision, precision**-0.5)

    def slope(level: Any, sigma: Any, who: Any, days: Any, Reaction: Any) -> Any:
        precision = (days**2).sum() / sigma**2 + 1 / SLOPE_SD**2
        pull = (days * (Reaction - level[who])).sum() / sigma**2
        return pm.Normal.dist(pull / precision, precision**-0.5)

    def between(level: Any, intercept: Any, rng: np.random.Generator) -> Any:
        return _sd(level - intercept, rng)

    def sigma(level: Any, slope: Any, who: Any, days: Any, Reaction: Any, rng: Any) -> Any:
        return _sd(Reaction - level[who] - slope * days, rng)

    return {each.__name__: each for each in (level, intercept, slope, between, sigma)}


def _sd(residuals: Any, rng: np.random.Generator) -> Any:
    """Under a half-normal prior on an SD, the variance is generalised inverse Gaussian."""
    length = np.linalg.norm(residuals)
    standard = stats.geninvgauss.rvs((1 - len(residuals)) / 2, length / SCALE, random_state=rng)
    return np.sqrt(length * SCALE * standard)
