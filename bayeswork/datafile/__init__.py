"""Reads a CSV, TSV or Excel file into a DataFrame whose numeric columns can be trusted."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bayeswork.datafile import layout, rows, totals
from bayeswork.datafile.cells import MISSING, Unreadable, decimal_marks, typed, ungrouped
from bayeswork.errors import Finding, ModelError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class DataFile:
    """A file's table, with findings on a row of totals and on columns that only look numeric."""

    path: Path
    frame: pd.DataFrame
    findings: list[Finding]
    #: The number that a spreadsheet gives each row.
    rows: pd.Index


def read(path: Path, sheet: str | None = None) -> DataFile:
    """Read a workbook, or UTF-8 text with any usual separator. No row is skipped in silence."""
    if path.suffix.lower() in WORKBOOKS:
        raw = rows.of_workbook(path, sheet)
    elif sheet is None:
        raw = rows.of_text(path)
    else:
        raise ModelError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
    cells, findings = totals.without_totals(layout.table(raw, path), path)
    columns = {name: ungrouped(text[~text.isin(MISSING)]) for name, text in cells.items()}
    marks = decimal_marks(columns.values())

    frame = {}
    for name, text in columns.items():
        values = typed(text, marks)
        if isinstance(values, Finding):
            findings.append(values)
            values = pd.Series([Unreadable(each, values) for each in text], text.index)
        frame[name] = values.reindex(cells.index)
    return DataFile(path, pd.DataFrame(frame).reset_index(drop=True), findings, cells.index)
