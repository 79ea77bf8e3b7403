"""New rows that vary one predictor at a time, to draw what a formula has fitted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from bayeswork.errors import listed
from bayeswork.formulas.design import Design
from bayeswork.formulas.syntax import factor_column

POINTS = 60
MAX_LEVELS = 12


@dataclass(frozen=True, eq=False)
class Profile:
    """One predictor over its range, with the others held at typical values."""

    column: str
    rows: pd.DataFrame
    #: What is held, in words.
    held: str
    #: The data as `x` and `y`, if both are numbers.
    observed: pd.DataFrame

    @property
    def is_curve(self) -> bool:
        """Whether the rows are a grid of numbers, and not levels."""
        return len(self.rows) == POINTS


def profiles(design: Design, most: int) -> list[Profile]:
    """For the first few predictors. Numbers are held at their median, and factors at their mode."""
    frame, response = design.frame, design.response
    components = [each for term in design.terms for each in term.components]
    factors = {factor_column(each) for each in components}
    grids, typical, curves = {}, {}, set()
    for name in design.columns(components):
        values = frame[name]
        if types.is_numeric_dtype(values) and name not in factors and values.nunique() > 2:
            grids[name] = pd.Series(np.linspace(values.min(), values.max(), POINTS))
            typical[name] = values.median()
            curves.add(name)
        else:
            grids[name], typical[name] = values.drop_duplicates().sort_values(), values.mode()[0]

    fixed = [c for p in design.predictors.values() for term in p.fixed for c in term.components]
    in_order = dict.fromkeys(name for each in fixed for name in design.columns([each]))
    shown = [n for n in in_order if n in curves or len(grids[n]) <= MAX_LEVELS][:most]
    y = response.data
    if response.component.kind == "proportion":  # new rows have one trial
        y = y[:, 0] / np.maximum(y[:, 1], 1)
    return [
        Profile(
            column=name,
            rows=pd.DataFrame(typical | {name: grids[name].to_numpy()}),
            held=listed(f"{n} = {_short(value)}" for n, value in typical.items() if n != name),
            observed=pd.DataFrame(
                {"x": frame[name].to_numpy(), "y": y} if y.ndim == 1 and name in curves else {}
            ),
        )
        for name in shown
    ]


def _short(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else str(value)
