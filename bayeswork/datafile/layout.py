"""Finds the table among a file's rows: its header, its body, and any row of totals."""

import re
from collections import Counter
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd

from bayeswork.datafile.cells import DECIMAL_COMMA, NUMBER
from bayeswork.errors import Finding, ModelError

SUMMARY = r"(?i)(?:grand )?(?:totals?|totale?|totaal|totaux|sum|summe|gesamt|mean|average)\W*"


def table(rows: list[list[str]], path: Path) -> pd.DataFrame:
    """The cells under the header, indexed by their row as a spreadsheet numbers it."""
    cells = {number: [cell.strip() for cell in row] for number, row in enumerate(rows, 1)}
    widths = {number: _width(row) for number, row in cells.items() if any(row)}
    if len(widths) < 2:
        raise ModelError(f"{path} has no data. It needs a row of column names, and rows below it.")
    usual = mode(reversed(widths.values()))
    top = next(number for number in widths if widths[number] >= usual)  # a title is narrower
    header, body = cells[top][: widths[top]], [number for number in widths if number > top]
    for number in body:
        if not widths[number] <= len(header) <= len(cells[number]):
            raise ModelError(
                f"Row {number} of {path} is {cells[number]}, which does not line up with the "
                f"column names {header} in row {top}. Remove any note from around the table, and "
                "put double quotes around a name or value that holds the separator."
            )
    names = _names(header, f"Row {top} of {path}")
    frame = pd.DataFrame([cells[number][: len(names)] for number in body], body, names, dtype=str)
    return frame.loc[:, frame.ne("").any() | np.array(header, bool)]  # a margin is no column


def _width(row: list[str]) -> int:
    """How far the filled cells reach."""
    return len(row) - next(i for i, cell in enumerate(reversed(row)) if cell)


def _names(header: list[str], place: str) -> list[str]:
    if any(re.fullmatch(f"{NUMBER}|{DECIMAL_COMMA}", name) for name in header):
        raise ModelError(
            f"{place} should name the columns, but it holds numbers: {header}. Give every column "
            "a name that is not a number. In a file of one column, write decimals with a point."
        )
    names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ModelError(f"{place} names {count} columns {name!r}. Give each its own name.")
    return names


def without_totals(cells: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, list[Finding]]:
    """Leave out a last row that is labelled as a total and adds up. Refuse one that may be."""
    above, last = cells.iloc[:-1], cells.iloc[-1]
    labels = last[last.str.fullmatch(SUMMARY)]
    is_labelled = any(not above[name].eq(label).any() for name, label in labels.items())
    numbers = last[last.str.fullmatch(f"{NUMBER}|{DECIMAL_COMMA}")]
    sums = (_adds_up(cells[name]) for name in numbers.index)
    place = f"Row {last.name} of {path}"
    if is_labelled and any(sums):
        message = f"{place} holds the totals of the rows above it, and was left out."
        return above, [Finding("totals_row", (), message)]
    # One column can add up by chance; that its neighbours do too, or are empty, cannot.
    if is_labelled or (len(last) > 1 and len(numbers) == last.ne("").sum() and all(sums)):
        raise ModelError(
            f"{place} is {last.tolist()}, which looks like a summary of the rows above it. "
            "Remove it or, if it is data, move it up."
        )
    return cells, []


def _adds_up(text: pd.Series) -> bool:
    *parts, total = pd.to_numeric(text.str.replace(",", "."), errors="coerce").fillna(0)
    return bool(np.count_nonzero(parts) > 2 and total and np.isclose(sum(parts), total, 1e-3, 0))
