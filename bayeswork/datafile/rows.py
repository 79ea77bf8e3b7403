"""A file's rows as they stand, in text. Readers that return a table drop or pad ragged rows."""

import csv
import io
from pathlib import Path
from unicodedata import normalize

import clevercsv
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from bayeswork.errors import ModelError, listed

SEPARATORS = [",", ";", "\t", "|"]  # left free, the sniffer would split one column at its spaces
SNIFFED_CHARACTERS = 50_000  # enough to tell the separator, and quick


def of_text(path: Path) -> list[list[str]]:
    """The rows of a UTF-8 file with any usual separator."""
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


def of_workbook(path: Path, sheet: str | None) -> list[list[str]]:
    """The rows of the named sheet, or of the only one that shows data."""
    merges = path.suffix.lower() != ".ods"  # which the library cannot tell there
    try:
        with CalamineWorkbook.from_path(path) as book:
            page = book.get_sheet_by_name(
                _chosen_sheet(book, sheet, path), load_merged_cells=merges
            )
            rows = [list(map(_text, row)) for row in page.to_python(False, preserve_errors=True)]
    except (CalamineError, OSError) as error:
        raise ModelError(f"Cannot read {path} as a workbook: {error}.") from error
    # A label that is merged down several rows is stored in the first alone, and meant for all.
    for (top, column), (bottom, _) in page.merged_cell_ranges if merges else []:
        for row in rows[top + 1 : bottom + 1]:
            if any(row) and column < len(row):
                row[column] = rows[top][column]
    return rows


def _chosen_sheet(book: CalamineWorkbook, sheet: str | None, path: Path) -> str:
    names = book.sheet_names
    if sheet is None:
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        pages = (book.get_sheet_by_name(name, load_merged_cells=False) for name in shown)
        # Beside a sheet with numbers, one of text alone is a note.
        ranks = {page.name: (_has_numbers(page), page.height > 0) for page in pages}
        names = [name for name, rank in ranks.items() if rank == max(ranks.values())]
        sheet = names[0] if len(names) == 1 else None
    if sheet is None or sheet not in names:
        raise ModelError(
            f"{path} has the sheets {listed(map(repr, names), 30)}. Choose one with --sheet "
            "(in Python, sheet=)."
        )
    return sheet


def _has_numbers(page: CalamineSheet) -> bool:
    return any(isinstance(cell, int | float) for row in page.to_python(nrows=100) for cell in row)


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return normalize("NFC", repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell))
