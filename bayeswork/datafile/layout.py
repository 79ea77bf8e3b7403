"""Finds the table among a file's rows: its header and its body."""

import re
from collections import Counter
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd

from bayeswork.datafile.cells import DECIMAL_COMMA, NUMBER
from bayeswork.errors import ModelError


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
