"""The arrays that a design gives at its training rows, or at new ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from bayeswork.errors import ModelError, listed, nearest
from bayeswork.formulas.columns import as_text
from bayeswork.formulas.design import Design, Grouping, Term
from bayeswork.formulas.syntax import is_call


@dataclass(frozen=True)
class Inputs:
    """Each term's columns, each grouping's codes, and the response, at some rows."""

    rows: pd.Index
    matrices: dict[str, np.ndarray]
    codes: dict[str, np.ndarray]
    response: np.ndarray
    #: As `Response.kind`.
    kind: str

    def __post_init__(self) -> None:
        for name, matrix in self.matrices.items():
            if not (finite := np.isfinite(matrix).all(axis=1)).all():
                raise ModelError(
                    f"The term {name} is undefined or infinite in row {self.rows[~finite][0]}, "
                    "as the logarithm of zero would be. Change the term, or remove the row.",
                    [name],
                )


def groups_of(grouping: Grouping, design: Design) -> pd.MultiIndex:
    """The groups in the training data, in order."""
    return grouping.keys(design.frame).unique().sort_values()


def at_training_rows(design: Design) -> Inputs:
    """The inputs that the model is fitted to."""
    frame, response = design.frame, design.response
    codes = {g.name: groups_of(g, design).get_indexer(g.keys(frame)) for g in design.groupings}
    matrices = {term.name: term.matrix for term in design.terms}
    return Inputs(frame.index, matrices, codes, response.data, response.kind)


def at_new_rows(design: Design, new: pd.DataFrame, new_groups: bool) -> Inputs:
    """The inputs at new rows, with the levels, knots and groups of training."""
    if not isinstance(new, pd.DataFrame) or not len(new):
        raise ModelError("New data for a formula must be a DataFrame with at least one row.")
    old = design.frame
    fixed = design.columns([each for term in design.terms for each in term.components])
    groups = design.columns([each for grouping in design.groupings for each in grouping.components])
    columns = {name: _like(old[name], new, is_group=False) for name in fixed}
    for name in set(groups) - set(fixed):
        columns[name] = _like(old[name], new, is_group=True, may_be_new=new_groups)
    # New rows are evaluated beneath the old. That supplies every level, and shows up a function
    # that looks at the whole column, and so would mean something else among other rows.
    both = pd.DataFrame(columns, pd.RangeIndex(len(old) + len(new)))

    matrices = {term.name: _matrix(term, both, len(old)) for term in design.terms}
    codes = {}
    for grouping in design.groupings:
        keys = grouping.keys(both)[len(old) :]
        found = groups_of(grouping, design).get_indexer(keys)
        if (found < 0).any() and not new_groups:
            raise _unseen(grouping.name, ":".join(map(str, keys[found < 0][0])), is_group=True)
        codes[grouping.name] = np.maximum(found, 0)
    kind = "truncated" if design.response.kind == "truncated" else "plain"
    return Inputs(new.index, matrices, codes, _placeholder(design, new), kind)


def _like(
    old: pd.Series, new: pd.DataFrame, *, is_group: bool, may_be_new: bool = False
) -> pd.Series:
    """A training column with the new rows' values beneath it, of the same type."""
    name = str(old.name)
    if name not in new and not may_be_new:
        hint = " To ask about new groups, pass groups='new'." if is_group else ""
        raise ModelError(f"The new data have no column {name!r}.{nearest(name, new)}{hint}", [name])
    values = new[name] if name in new else pd.Series(None, new.index, object)
    if values.isna().any() and not may_be_new:
        raise ModelError(
            f"Row {values.index[values.isna()][0]} of the new data has no {name}.", [name]
        )
    if types.is_numeric_dtype(old) and not is_group:
        values = values.infer_objects()
        if not types.is_numeric_dtype(values):
            raise ModelError(f"The column {name!r} of the new data must hold numbers.", [name])
        return pd.concat(
            [old, values.astype(bool if old.dtype == bool else float)], ignore_index=True
        )
    levels = old.drop_duplicates()
    # Exact matches come first, for declared levels that differ only by spaces.
    spellings = {label: i for text in (as_text, pd.Series) for i, label in enumerate(text(levels))}
    found = values.astype(object).map(spellings).fillna(as_text(values).map(spellings))
    if found.isna().any() and not may_be_new:
        unseen = str(values[found.isna().to_numpy()].iloc[0])
        raise _unseen(name, unseen, is_group, list(levels.astype(str)))
    return pd.concat([old, levels.iloc[found.fillna(0).astype(int)]], ignore_index=True)


def _unseen(name: str, level: str, is_group: bool, known: list[str] | None = None) -> ModelError:
    advice = (
        "To ask about new groups, pass groups='new'."
        if is_group
        else f"It has no coefficient. The levels are {listed(map(repr, known or []), 20)}."
    )
    return ModelError(f"The level {level!r} of {name} was not in the fitted data. {advice}", [name])


def _matrix(term: Term, both: pd.DataFrame, count: int) -> np.ndarray:
    try:
        with np.errstate(all="ignore"):
            matrix = np.asarray(term.source.eval_new_data(both), float).reshape(len(both), -1)
    except ValueError as error:
        raise ModelError(f"Cannot evaluate {term.name} at the new data: {error}") from error
    if not np.allclose(matrix[:count], term.matrix, rtol=1e-9, atol=1e-12 * abs(term.matrix).max()):
        raise ModelError(
            f"The term {term.name} depends on all the rows at once, so it would mean something "
            "else at new ones. Use center(x) or scale(x), which remember the fitted data, or "
            "compute the column beforehand.",
            [term.name],
        )
    return matrix[count:]


def _placeholder(design: Design, new: pd.DataFrame) -> np.ndarray:
    """A response for the new rows. It matters only for its trials or its limits."""
    response, component = design.response, design.response.component
    if response.kind != "truncated" and (response.values.ndim == 1 or not is_call(component)):
        return np.repeat(response.values[:1], len(new), axis=0)
    names = design.columns([component])
    given = new.reindex(columns=names).astype(float).reset_index(drop=True)
    outcome = str(component.call.args[0])
    if outcome in given:
        given[outcome] = given[outcome].fillna(0)
    if not given.isna().any(axis=None):
        value = component.call.eval(given, component.env)
        return np.asarray(value.eval() if component.kind == "proportion" else value)
    if response.kind == "truncated":
        raise ModelError(f"The new data need the limits in {component.name}.", names)
    return np.repeat(np.eye(response.data.shape[1], dtype=int)[-1:], len(new), axis=0)  # one trial
