"""Makes a formula's columns mean what the user thinks they mean, or says why they cannot."""

from collections.abc import Collection, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api import types

from bayeswork.datafile.cells import NUMBER, QUANTITY, Unreadable
from bayeswork.errors import Finding, ModelError, listed, nearest

#: With more distinct values that begin with a digit, a column of text holds measurements or dates.
MAX_NUMBERED_LEVELS = 12
NAMED_DATE = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\W+\d"  # as Jan-20
MAX_LEVELS = 2000
MAX_ROWS = 10**7
#: What surveys and instruments write for a missing value, when it is far from every true one.
MISSING_CODES = [sign * (10**digits - 1) for digits in range(2, 8) for sign in (1, -1)]


def complete_rows(frame: pd.DataFrame) -> tuple[np.ndarray, list[Finding]]:
    """Which rows have every value, and a finding that counts the others."""
    gaps = frame.isna()
    for name, values in frame.items():
        if not types.is_numeric_dtype(values):
            gaps[name] |= values.astype(str).str.strip().eq("").to_numpy(bool, na_value=False)
    complete, counts = ~gaps.any(axis=1).to_numpy(), gaps.sum()
    if complete.all() and len(frame):
        return complete, []
    where = listed(f"{count} in {name}" for name, count in counts[counts > 0].items())
    if not complete.any():
        raise ModelError(f"No row has all its values. Missing are {where or 'all the rows'}.")
    message = (
        f"{(~complete).sum()} of {len(frame)} rows were left out for missing values ({where}), "
        f"so {complete.sum()} were used."
    )
    return complete, [Finding("dropped_rows", tuple(counts.index[counts > 0]), message)]


def cleaned(values: pd.Series, *, as_labels: bool) -> tuple[pd.Series, list[Finding]]:
    """A column with no gaps, as plain numbers or as a factor with its levels in order."""
    name = str(values.name)
    if isinstance(values.dtype, pd.CategoricalDtype):
        factor = values.cat.remove_unused_categories().cat.as_ordered()
        return factor, lookalike_findings(name, factor.cat.categories)
    if isinstance(values.iloc[0], Unreadable) and not as_labels:
        raise ModelError(values.iloc[0].finding.message, [name])
    values = values.infer_objects()
    if types.is_numeric_dtype(values):
        return _numbers(values, as_labels), []
    if not as_labels:
        require_labels(values)

    raw = values.astype(str)
    spellings = {each: _spaced(each) for each in raw.unique()}
    levels = sorted(set(spellings.values()), key=lambda level: (level.casefold(), level))
    if twins := _lookalikes(levels):
        raise _misspelt(name, twins)
    factor = raw.map(spellings).astype(pd.CategoricalDtype(levels, ordered=True))
    if len(levels) == len(spellings):
        return factor, []
    message = (
        f"In {name}, {listed(map(repr, _lookalikes(list(spellings))))} differ only by spaces or "
        "in how an accent is stored, and count as one level."
    )
    return factor, [Finding("levels_merged", (name,), message)]


def require_labels(values: pd.Series) -> None:
    """Refuse to take for a factor what was meant as numbers or dates."""
    name, text = str(values.name), values.astype(str).str.strip()
    distinct = text.drop_duplicates()
    numeric = distinct.str.fullmatch(f"{NUMBER}|{QUANTITY}")
    whole = distinct.str.fullmatch("-?(?:0|[1-9][0-9]*)")
    numbered = distinct[distinct.str.match(rf"\W?\d|{NAMED_DATE}")]
    way_out = (
        f"Write numbers as 1234.5 and leave gaps empty or, if these are labels, use C({name})."
    )
    if max(numeric.mean(), text.isin(distinct[numeric]).mean()) >= 0.5 and not whole.all():
        # A word is the likeliest culprit, then a decimal comma.
        plain = distinct.str.fullmatch(NUMBER)
        strays = pd.concat([distinct[~numeric], distinct[~plain], distinct[~whole]])
        raise ModelError(
            f"The column {name!r} looks numeric but is text: row {strays.index[0]} has "
            f"{strays.iloc[0]!r}. {way_out}",
            [name],
        )
    if len(numbered) > MAX_NUMBERED_LEVELS or types.is_datetime64_any_dtype(values):
        raise ModelError(
            f"The column {name!r} is not numeric, and has {len(distinct)} values such as "
            f"{numbered.iloc[0]!r}, each of which would get a coefficient. {way_out}",
            [name],
        )


def require_factor(values: pd.Series, *, may_name_rows: bool) -> None:
    """Refuse a factor whose levels cannot each have a coefficient."""
    name, count = str(values.name), values.nunique()
    if count > MAX_LEVELS or (count > 2 and count >= 0.9 * len(values) and not may_name_rows):
        raise ModelError(
            f"The column {name!r} has {count} levels in {len(values)} rows, so it looks like an "
            f"ID, and cannot be a factor. Leave it out or, if rows share its levels, write "
            f"(1|{name}).",
            [name],
        )


def require_no_missing_code(values: pd.Series) -> None:
    """Refuse a value such as -999 that stands far outside the rest of its column."""
    name, is_code = str(values.name), values.isin(MISSING_CODES)
    if not is_code.any() or (rest := values[~is_code]).nunique() < 2:
        return
    codes, low, high = values[is_code], rest.min(), rest.max()
    # Skewed data have long gaps at the top, but stay positive.
    is_far = np.maximum(low - codes, codes - high) > 3 * (high - low)
    if (found := codes[is_far | ((codes < 0) & (low >= 0))]).size:
        raise ModelError(
            f"The column {name!r} has {found.iloc[0]:.0f} in row {found.index[0]}, which looks "
            f"like a code for a missing value: the rest lie between {low:g} and {high:g}. Leave "
            f"such cells empty or, if they are true values, write I({name}) in the formula.",
            [name],
        )


def lookalike_findings(name: str, levels: Collection[Any]) -> list[Finding]:
    """For levels that the user declared, and that are therefore kept apart."""
    if not (twins := _lookalikes(levels)):
        return []
    message = (
        f"In {name}, the levels {listed(map(repr, twins))} differ only by case or spaces. They "
        "were declared as levels, so they are kept apart; if they are one, spell them alike."
    )
    return [Finding("similar_levels", (name,), message)]


def in_order(values: pd.Series, levels: Sequence[Any]) -> pd.Series:
    """A factor with these levels first. They are matched as text, so "1" finds 1."""
    text = as_text(values)
    present, wanted = list(text.dropna().unique()), list(dict.fromkeys(map(str, levels)))
    for level in wanted:
        if level not in present:
            raise ModelError(
                f"The column {values.name!r} has no level {level!r}.{nearest(level, present)} "
                f"Its levels are {listed(map(repr, present), 20)}.",
                [str(values.name)],
            )
    others = sorted(set(present) - {*wanted, ""}, key=str.casefold)
    text = text.mask(text.eq(""))
    # Only levels that were both declared are known to differ.
    if twins := _lookalikes([*{_bare(level): level for level in wanted}.values(), *others]):
        raise _misspelt(str(values.name), twins)
    return text.astype(pd.CategoricalDtype(wanted + others, ordered=not others))


def as_text(values: pd.Series) -> pd.Series:
    """Labels as text, in which 1 and 1.0 are the same."""
    text = values.astype(str)
    return (text.str.removesuffix(".0") if types.is_float_dtype(values) else text).map(
        _spaced, na_action="ignore"
    )


def repeats(weights: pd.Series) -> np.ndarray:
    """Frequency weights as the number of times that each row occurs."""
    counts = pd.to_numeric(weights.astype(str), errors="coerce")
    if (wrong := ~((counts >= 0) & (counts % 1 == 0))).any():
        raise ModelError(
            f"The weights {weights.name!r} count how often each row occurred, but row "
            f"{weights.index[wrong][0]} has {weights[wrong].iloc[0]}. Give whole numbers.",
            [str(weights.name)],
        )
    if not 0 < counts.sum() <= MAX_ROWS:
        raise ModelError(f"The weights {weights.name!r} must add up to between 1 and {MAX_ROWS:,}.")
    return np.asarray(counts, int)


def _misspelt(name: str, twins: list[Any]) -> ModelError:
    return ModelError(
        f"The column {name!r} has the levels {listed(map(repr, twins))}, which differ only by "
        "case, spaces or a final point. Spell them alike. If they really differ, list them "
        "with --levels, or make the column a pandas Categorical.",
        [name],
    )


def _numbers(values: pd.Series, as_labels: bool) -> pd.Series:
    numbers = values.astype(float)  # small integer types would overflow in x**2
    if not (finite := np.isfinite(numbers)).all():
        raise ModelError(
            f"The column {values.name!r} is infinite in row {values.index[~finite][0]}.",
            [str(values.name)],
        )
    if as_labels and (numbers % 1 == 0).all():
        return values.astype(bool if types.is_bool_dtype(values) else np.int64)
    return numbers


def _spaced(text: str) -> str:
    return " ".join(normalize("NFC", text).split())


def _bare(level: object) -> str:
    return "".join(normalize("NFKC", str(level)).split()).rstrip(".").casefold()


def _lookalikes(levels: Collection[Any]) -> list[Any]:
    """The first set of levels that are spelt alike but for case and spaces."""
    alike: dict[str, list[Any]] = {}
    for level in levels:
        alike.setdefault(_bare(level), []).append(level)
    return next((each for each in alike.values() if len(each) > 1), [])
