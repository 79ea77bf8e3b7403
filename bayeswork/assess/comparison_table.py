"""From each model's criteria to their differences, standard errors and weights."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import arviz_stats as az
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDData
from scipy.special import softmax

from bayeswork.numerics.batching import Floats
from bayeswork.numerics.information import PENALISED

CRITERIA = ("aic", "aicc", "bic", "tic", "waic", "loo", "cv")


@dataclass
class Tally:
    """One model's figures, by column of the table. All but the counts are deviances."""

    totals: dict[str, float] = field(default_factory=dict)
    #: Each unit's part of a criterion, which gives its differences their standard errors.
    by_unit: dict[str, Floats] = field(default_factory=dict)

    def add_log_jacobian(self, by_unit: Floats) -> None:
        """Move to the response's own scale: y has the density of t(y) times the slope of t."""
        self.by_unit = {name: each - 2 * by_unit for name, each in self.by_unit.items()}
        for name in self.totals.keys() & {"deviance", *CRITERIA}:
            self.totals[name] -= 2 * by_unit.sum()


def comparison_table(tallies: Mapping[str, Tally]) -> pd.DataFrame:
    """A row for each model. `Comparison.summary` explains the columns."""
    columns = ["deviance", "k", "n", *CRITERIA, "p_tic", "p_waic", "p_loo", "p_cv"]
    rows = [tally.totals for tally in tallies.values()]
    table = pd.DataFrame(rows, pd.Index(tallies, name="model"), columns, dtype=float)

    for name in CRITERIA:
        parts = {model: tally.by_unit.get(name, np.nan) for model, tally in tallies.items()}
        ranked = table[name] if table[name].count() > 1 else np.nan * table[name]
        best = parts[table[name].fillna(np.inf).idxmin()]
        table[f"se_{name}"] = [_error_of_sum(each) for each in parts.values()]
        table[f"d_{name}"] = ranked - ranked.min()
        table[f"dse_{name}"] = 0 * ranked + [_error_of_sum(each - best) for each in parts.values()]
    for name in PENALISED:
        known = table[name].dropna()
        table[f"weight_{name}"] = pd.Series(
            softmax(-known / 2) if len(known) > 1 else np.nan, known.index, float
        )
    table["weight_stacking"] = _stacking(tallies, stacked_by(table))
    return table


def _error_of_sum(by_unit: Floats | float) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.sqrt(np.size(by_unit)) * np.std(by_unit, ddof=np.size(by_unit) > 1))


def stacked_by(table: pd.DataFrame) -> str:
    """LOO, unless more of the models have a cross-validated MLE than a posterior."""
    return "loo" if table["loo"].count() >= table["cv"].count() else "cv"


def _stacking(tallies: Mapping[str, Tally], criterion: str) -> pd.Series:
    """The weights whose mixture of the models' predictions does best on the units left out."""
    results = {
        name: ELPDData(
            elpd=elpd.sum(),
            se=0,
            p=0,
            n_samples=1,
            n_data_points=len(elpd),
            scale="log",
            warning=False,
            good_k=0.7,
            elpd_i=xr.DataArray(elpd, dims="row"),
        )
        for name, tally in tallies.items()
        if np.isfinite(elpd := -tally.by_unit.get(criterion, np.array(np.nan)) / 2).all()
    }
    if len(results) < 2:
        return pd.Series(np.nan, list(tallies))
    # The weights ignore what all models share, and a whole group's density would underflow.
    top = np.max([each.elpd_i for each in results.values()], axis=0)
    results = {name: replace(each, elpd_i=each.elpd_i - top) for name, each in results.items()}
    with warnings.catch_warnings(action="ignore"):  # about ArviZ's other columns
        return az.compare(results, round_to="none")["weight"].astype(float)
