"""Turns a column of text into numbers, truth values or labels, and never guesses between them."""

import re
from collections.abc import Collection
from typing import NoReturn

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
UNBROKEN = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"  # between digits, these only group
GROUPINGS = [
    (",", "[.]"),
    ("[.]", ","),
    ("[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", "[.,]"),
]
# As numbers, these would lose their zeros or their last digits, and 01.2024 its meaning.
CODE = r"0[0-9]+|[0-9]{16,}|0[1-9]\.(?:19|20)[0-9]{2}"


class Unreadable:
    """A cell of a column that looks numeric but is not.

    As text, the column could become a factor unnoticed; refused outright, it would block models
    that never use it. So it raises when it is used, and `str` gives its text to those who ask.
    """

    def __init__(self, text: str, finding: Finding) -> None:
        self._text, self.finding = text, finding

    def __repr__(self) -> str:
        return self._text

    def _refuse(self, *operands: object) -> NoReturn:
        raise ModelError(self.finding.message, self.finding.variables)

    __float__ = __int__ = __bool__ = __hash__ = __neg__ = __pow__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _refuse


def ungrouped(text: pd.Series) -> pd.Series:
    """Numbers as a spreadsheet displays them, where a cell such as 1.234,5 leaves no doubt."""
    whole, signed = "\n".join(text.tolist()), text  # one search is quicker than one for each cell
    if "\N{MINUS SIGN}" in whole:
        signed = text.str.replace("^\N{MINUS SIGN}(?=[0-9.,])", "-", regex=True)
    for mark, point in GROUPINGS:
        digits = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+)"
        if (
            re.search(f"{mark}[0-9]{{3}}(?:{point}|{mark}[0-9]{{3}}|(?<={UNBROKEN}...))", whole)
            and signed.str.fullmatch(f"[+-]?{digits}(?:{point}[0-9]+)?").all()
        ):
            return signed.str.replace(mark, "", regex=True)
    return signed


def has_decimal_commas(text: pd.Series) -> bool:
    """Whether a column of numbers has a comma that cannot be marking thousands."""
    commas = text[text.str.contains(",", regex=False)]
    return bool(
        not commas.str.fullmatch(THOUSANDS).all()
        and text.str.fullmatch(f"{DECIMAL_COMMA}|[+-]?[0-9]+").all()
    )


def decimal_marks(columns: Collection[pd.Series]) -> set[str]:
    """The marks that some column shows, beyond doubt, to be decimal ones."""
    marks = {"," for text in columns if has_decimal_commas(text)}
    for text in columns if marks else []:  # points matter only where they contradict commas
        points = text[text.str.contains(".", regex=False)]
        if not points.str.fullmatch(THOUSANDS).all() and text.str.fullmatch(NUMBER).all():
            marks.add(".")
    return marks


def typed(text: pd.Series, marks: set[str]) -> pd.Series | Finding:
    """A column's filled cells as numbers, truth values or text, or why they are none of these."""
    has_commas = marks == {","} and text.str.fullmatch(DECIMAL_COMMA).all()
    if has_commas or has_decimal_commas(text):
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
    if fractional.str.fullmatch(THOUSANDS).all():
        if "," in marks:
            return _doubt(fractional, "may be in thousands, as other columns have decimal commas")
        # Whatever wrote 850 with no decimals would not pad 1.2 to 1.200.
        padded = fractional[fractional.str.endswith("0")]
        if len(padded) and text.str.fullmatch("[+-]?[1-9][0-9]{1,2}").any():
            return _doubt(padded, "may be in thousands, as other cells have no decimals")
    return text.astype(float)


def _doubt(cells: pd.Series, reason: str) -> Finding:
    message = (
        f"The column {cells.name!r} looks numeric, but row {cells.index[0]} of the data file has "
        f"{cells.iloc[0]!r}, which {reason}. Write numbers as 1234.5 and missing values as NA, or, "
        f"if the column holds labels, use C({cells.name}) in a formula or "
        f"data[{cells.name!r}].astype(str) in a model file."
    )
    return Finding("unreadable_column", (str(cells.name),), message)
