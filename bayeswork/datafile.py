"""Reads a CSV or TSV file into a DataFrame whose numeric columns can be trusted."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import NoReturn
from unicodedata import normalize

import clevercsv
import numpy as np
import pandas as pd

from bayeswork.errors import Finding, ModelError

# "None" and "-" are absent on purpose: they stand for a level or for zero as often as for a gap.
MISSING = ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"]
TRUTH = {"true": True, "false": False}

NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
DECIMAL_COMMA = r"[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]+)?"
THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234 and 1.234 can each be read two ways
# Meant as a number, as $1,200.50, 12% and <5 are, but the date 31.01.2024 is not.
QUANTITY = r"\W*\d+(?:[\s.,']\d{3})*(?:[.,]\d+)?\W*"
CODE = r"0[0-9]+|[0-9]{16,}"  # as numbers, these would lose their zeros or their last digits

SEPARATORS = [",", ";", "\t", "|"]  # left free, the sniffer would split one column at its spaces
SNIFFED_CHARACTERS = 50_000  # enough to tell the separator, and quick


@dataclass(frozen=True)
class DataFile:
    """A file's table, and a finding for each column that looks numeric but is not."""

    path: Path
    frame: pd.DataFrame
    findings: list[Finding]


class Unreadable:
    """A cell of a column that looks numeric but is not.

    As text, the column could become a factor unnoticed; refused outright, it would block models
    that never use it. So it raises when it is used, and `str` gives its text to those who ask.
    """

    def __init__(self, text: str, finding: Finding) -> None:
        self._text, self._finding = text, finding

    def __repr__(self) -> str:
        return self._text

    def _refuse(self, *operands: object) -> NoReturn:
        raise ModelError(self._finding.message, self._finding.variables)

    __float__ = __int__ = __bool__ = __hash__ = __neg__ = __pow__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse


def read(path: Path) -> DataFile:
    """Read a UTF-8 file with any usual separator. No row of its table is ever skipped."""
    cells = _table(_rows(path), path)
    columns = {name: text[~text.isin(MISSING)] for name, text in cells.items()}
    decimal_commas = any(map(_has_decimal_commas, columns.values()))

    frame, findings = {}, []
    for name, text in columns.items():
        values = _typed(text, decimal_commas)
        if isinstance(values, Finding):
            findings.append(values)
            values = pd.Series([Unreadable(each, values) for each in text], text.index)
        frame[name] = values.reindex(cells.index)
    return DataFile(path, pd.DataFrame(frame).reset_index(drop=True), findings)


def _rows(path: Path) -> list[list[str]]:
    """Every row as it stands. Readers that return a table guess at ragged rows, and drop some."""
    rows: list[list[str]] = []
    try:
        text = path.read_bytes().decode("utf-8-sig")
        dialect = clevercsv.Detector().detect(text[:SNIFFED_CHARACTERS], SEPARATORS)
        separator = (dialect and dialect.delimiter) or ","  # one column needs none
        lines = io.StringIO(normalize("NFC", text), newline="")  # so that é has one spelling
        rows.extend(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except (UnicodeError, clevercsv.Error) as error:  # the sniffer stops at a zero byte
        raise ModelError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except csv.Error as error:
        raise ModelError(
            f"Cannot read {path} from row {len(rows) + 1} on: {error}. Is a quote left open?"
        ) from error
    return rows


def _table(rows: list[list[str]], path: Path) -> pd.DataFrame:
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
    return pd.DataFrame([cells[number][: len(names)] for number in body], body, names, dtype=str)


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


def _has_decimal_commas(text: pd.Series) -> bool:
    """Whether a column of numbers has a comma that cannot be marking thousands."""
    commas = text[text.str.contains(",", regex=False)]
    return bool(
        not commas.str.fullmatch(THOUSANDS).all()
        and text.str.fullmatch(f"{DECIMAL_COMMA}|[+-]?[0-9]+").all()
    )


def _typed(text: pd.Series, decimal_commas: bool) -> pd.Series | Finding:
    """A column's filled cells as numbers, truth values or text, or why they are none of these."""
    if _has_decimal_commas(text):
        return text.str.replace(",", ".").astype(float)
    numeric = text.str.fullmatch(NUMBER)
    if not numeric.all():
        if text.str.lower().isin(TRUTH).all():
            return text.str.lower().map(TRUTH)
        if (numeric | text.str.fullmatch(QUANTITY)).mean() < 0.5:
            return text
        # A decimal comma is not the culprit where a word stands beside it.
        strays = text[~numeric].sort_values(
            key=lambda cells: cells.str.fullmatch(DECIMAL_COMMA), kind="stable"
        )
        return _doubt(strays, "is not a plain number")
    if text.str.fullmatch(CODE).any():
        return text
    fractional = text[~text.str.fullmatch("[+-]?[0-9]{1,15}")]
    if fractional.empty:
        return text.astype(np.int64)
    if decimal_commas and fractional.str.fullmatch(THOUSANDS).all():
        return _doubt(fractional, "may be in thousands, since other columns have decimal commas")
    return text.astype(float)


def _doubt(cells: pd.Series, reason: str) -> Finding:
    message = (
        f"The column {cells.name!r} looks numeric, but row {cells.index[0]} of the data file has "
        f"{cells.iloc[0]!r}, which {reason}. Write numbers as 1234.5 and missing values as NA, or, "
        f"if the column holds labels, use data[{cells.name!r}].astype(str)."
    )
    return Finding("unreadable_column", (str(cells.name),), message)
