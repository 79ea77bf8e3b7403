"""Tells rows of totals and other summaries from rows of data."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from bayeswork.datafile.cells import DECIMAL_COMMA, MISSING, NUMBER, ungrouped
from bayeswork.errors import Finding, ModelError

TOTAL = r"(?:sub-?)?totals?|totale|totaal|totaux|sum|suma|summe|somme|gesamt|insgesamt"
MEAN = r"means?|averages?|avg|mittelwert|moyenne"
#: A label that says nothing else.
SUMMARY = rf"(?i)(?:grand )?(?:{TOTAL}|mean|average)\W*"
#: A label such as "North total" or "Mean (n = 20)", which counts only if the numbers agree.
MENTION = rf"(?i)(?<![a-z])(?:{TOTAL}|{MEAN}|overall|all)(?![a-z])"


def without_totals(cells: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, list[Finding]]:
    """Leave out a last row that is labelled as a total and adds up. Refuse any that may be one."""
    above, last = cells.iloc[:-1], cells.iloc[-1]
    labels = last[last.str.fullmatch(SUMMARY)]
    is_labelled = any(not above[name].eq(label).any() for name, label in labels.items())
    filled = last.index[[not np.isnan(_numbers(cells[name].tail(1))[0]) for name in cells]]
    # Lazy, since in most files the first column of numbers settles it.
    sums = (_adds_up(x[:-1], x[-1]) for x in (_numbers(cells[name]) for name in filled))
    is_dropped = is_labelled and any(sums)
    if (row := _named_summary(above if is_dropped else cells)) is not None:
        raise _doubt(cells.iloc[row], path)
    if is_dropped:
        message = (
            f"Row {last.name} of {path} holds the totals of the rows above it, and was left out."
        )
        return above, [Finding("totals_row", (), message)]
    # One column can add up by chance; that its neighbours do too, or are empty, cannot.
    is_alone = len(last) > 1 and len(filled) == last.ne("").sum()
    if is_labelled or ((len(filled) > 1 or is_alone) and all(sums)):
        raise _doubt(last, path)
    return cells, []


def _named_summary(cells: pd.DataFrame) -> int | None:
    """The first row that mentions a total or a mean, and is that of the rows before or after."""
    for _, text in cells.items():
        if not re.search("[A-Za-z]{3}", "\n".join(text.tolist())):
            continue
        distinct = text.drop_duplicates()
        mentions = text.isin(distinct[distinct.str.contains(MENTION)]).to_numpy()
        if not mentions.any():
            continue
        # Only the first can be checked against plain data, and one is enough to refuse the file.
        row = int(mentions.argmax())
        numbers = np.column_stack([_numbers(column) for _, column in cells.items()])
        parts, own = numbers[:row] if row else numbers[~mentions], numbers[row]
        filled = ~np.isnan(own)
        is_mean = _is_mean(parts, own)[filled]
        if 2 * _adds_up(parts, own)[filled].sum() >= max(filled.sum(), 1) or (
            # A level called "average" is likely to be near the mean, but stands among the data.
            mentions.sum() == 1 and row >= len(cells) - 6 and len(is_mean) and is_mean.all()
        ):
            return row
    return None


def _numbers(text: pd.Series) -> np.ndarray:
    plain = ungrouped(text[~text.isin(MISSING) & text.str.contains("[0-9]")])
    plain = plain[plain.str.fullmatch(f"{NUMBER}|{DECIMAL_COMMA}")]
    return np.asarray(plain.str.replace(",", ".").astype(float).reindex(text.index))


def _adds_up(parts: np.ndarray, total: np.ndarray) -> np.ndarray:
    parts = np.nan_to_num(parts, posinf=0, neginf=0)
    agrees = np.isclose(parts.sum(axis=0), total, 1e-3, 0)
    return np.asarray(agrees & (np.count_nonzero(parts, axis=0) > 2) & (total != 0))


def _is_mean(parts: np.ndarray, mean: np.ndarray) -> np.ndarray:
    known = np.ma.masked_invalid(parts)
    agrees = abs(known.mean(axis=0) - mean) < 0.05 * known.std(axis=0)
    return np.asarray(np.ma.filled(agrees, False) & (known.count(axis=0) > 2))


def _doubt(row: pd.Series, path: Path) -> ModelError:
    return ModelError(
        f"Row {row.name} of {path} is {row.tolist()}, which looks like a summary of other rows. "
        "Remove it and any like it or, if it is data, move it up or rename it."
    )
