"""Disasters in British coal mines from 1851 to 1961: a Poisson rate that changes once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from bayeswork.models import load

A, B = 1.0, 0.5  # each rate ~ Gamma(A, B)


def build(data: pd.DataFrame | None = None) -> pm.Model:
    """`data` has the columns year and disasters. `change` is the first year at the late rate."""
    data = load("coal") if data is None else data
    with pm.Model() as model:
        year = pm.Data("year", data["year"].to_numpy(float))
        change = pm.DiscreteUniform("change", data["year"].min() + 1, data["year"].max())
        early, late = pm.Gamma("early", A, B), pm.Gamma("late", A, B)
        pm.Poisson(
            "disasters", pm.math.where(year < change, early, late), observed=data["disasters"]
        )
    return model


def conditionals(model: pm.Model) -> dict[str, Callable[..., Any]]:
    """Each rate is a gamma given the change, and the change is drawn by trying every year."""

    def early(change: Any, year: Any, disasters: Any) -> Any:
        before = year < change
        return pm.Gamma.dist(A + (before * disasters).sum(), B + before.sum())

    def late(change: Any, year: Any, disasters: Any) -> Any:
        after = year >= change
        return pm.Gamma.dist(A + (after * disasters).sum(), B + after.sum())

    def change(early: Any, late: Any, year: Any, disasters: Any, rng: np.random.Generator) -> Any:
        candidates = np.arange(year.min() + 1, year.max() + 1)
        gains = disasters * np.log(early / late) - (early - late)  # of a year's being early
        log_odds = (year < candidates[:, None]) @ gains
        return candidates[np.argmax(log_odds + rng.gumbel(size=len(candidates)))]

    return {"early": early, "late": late, "change": change}
