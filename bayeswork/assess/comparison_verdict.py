"""Reads a comparison's table aloud: which model is best, and whether the criteria agree."""

import numpy as np
import pandas as pd

from bayeswork.assess.comparison_table import CRITERIA
from bayeswork.errors import Finding, listed
from bayeswork.present.tables import criterion_title

# A lead is clear beyond this much deviance, and beyond two of its own standard errors.
CLEAR_LEAD = 4


def verdict(table: pd.DataFrame) -> list[Finding]:
    """Judge by LOO, cross-validation or AIC: the first that ranks as many models as any does."""
    counts = table[list(CRITERIA)].count()
    judges = [name for name in ("loo", "cv", "aic") if counts[name] == counts.max() > 1]
    if not judges:
        return []
    best = table[judges[0]].idxmin()
    return [
        _lead(table, judges[0], best),
        *_left_out(table, counts),
        *_dissent(table, counts, best),
    ]


def _lead(table: pd.DataFrame, criterion: str, best: str) -> Finding:
    second = table[criterion].drop(best).idxmin()
    gap, error = table.loc[second, [f"d_{criterion}", f"dse_{criterion}"]]
    margin = f"{gap:.1f}" + ("" if np.isnan(error) else f" ± {error:.1f}")
    advice = (
        "That is a clear lead."
        if gap > np.fmax(CLEAR_LEAD, 2 * error)
        else "The data cannot tell them apart: take the simpler, or average with predict()."
    )
    message = (
        f"By {criterion_title(criterion)}, {best} predicts best, and {second} is {margin} "
        f"behind. {advice}"
    )
    return Finding("best_model", (), message)


def _left_out(table: pd.DataFrame, counts: pd.Series) -> list[Finding]:
    partial = counts.index[(counts > 0) & (counts < len(table))]
    if partial.empty:
        return []
    lacking = table.index[table[partial].isna().any(axis=1)]
    message = (
        f"{listed(map(criterion_title, partial))} cannot rank or weight {listed(lacking)}, which "
        "has no value for that. Read the criteria that every model has."
    )
    return [Finding("models_left_out", (), message)]


def _dissent(table: pd.DataFrame, counts: pd.Series, best: str) -> list[Finding]:
    winners = table[counts.index[counts == counts.max()]].idxmin()
    others = winners[winners != best]
    if others.empty:
        return []
    choices = "; ".join(
        f"by {listed(map(criterion_title, own.index))}, {model} is best"
        for model, own in others.groupby(others, sort=False)
    )
    reason = (
        "BIC seeks the true model and not the best predictions, so it charges more for size."
        if list(others.index) == ["bic"]
        else "The criteria differ in how far they trust the model, its priors and a large n."
    )
    return [Finding("criteria_disagree", (), f"But {choices}. {reason}")]
