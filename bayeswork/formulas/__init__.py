"""Models from formulas. Bambi parses them, codes the factors, and supplies families and priors."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from bayeswork import datafile
from bayeswork.errors import ModelError
from bayeswork.formulas import columns
from bayeswork.formulas.model import FormulaModel
from bayeswork.formulas.own import from_bambi
from bayeswork.formulas.recipe import Recipe, on_same_rows, transformations
from bayeswork.formulas.syntax import FUNCTIONS, no_column, parse

__all__ = ["FormulaModel", "formula", "from_bambi", "labels_of", "on_same_rows", "transformations"]


def formula(
    text: str,
    data: pd.DataFrame | str | PathLike[str] | datafile.DataFile,
    family: Any = "gaussian",
    link: str | None = None,
    priors: Mapping[str, Any] | None = None,
    *,
    levels: Mapping[str, Sequence[Any]] | None = None,
    weights: str | None = None,
    sheet: str | None = None,
    namespace: Mapping[str, Any] | None = None,
) -> FormulaModel:
    """The PyMC model of a formula such as "low ~ age + smoke", whose coefficients are R's.

    `data` is a DataFrame, or a CSV, TSV or Excel file (`sheet` picks among several). `family` and
    `link` take Bambi's names. `priors` maps a term to a `bambi.Prior`, or to text such as
    "Normal(0, 1)". `levels` makes a column a factor with those levels first, so the first is its
    baseline. `weights` names a column that counts how often each row occurred. `namespace` holds
    any further functions and values that the formula uses.

    Rows with missing values are left out, and counted in `model.findings`. Print the model to see
    its priors. A formula is code: use only those that you trust.
    """
    if not isinstance(text, str):
        raise ModelError("The formula must be text. For a bambi.Formula, make a bambi.Model.")
    findings = []
    if isinstance(data, str | PathLike):
        data = datafile.read(Path(data), sheet)
    if isinstance(data, datafile.DataFile):
        # An unreadable column is an error if it is used, and no matter otherwise.
        findings = [each for each in data.findings if each.code != "unreadable_column"]
        data = data.frame.set_axis(data.rows)
    if not isinstance(data, pd.DataFrame | Mapping):
        raise ModelError(f"data must be a DataFrame or a file's path, not {type(data).__name__}.")
    table = pd.DataFrame(data).rename(columns=lambda name: normalize("NFC", str(name).strip()))

    text, names = normalize("NFC", text), FUNCTIONS | dict(namespace or {})
    used = parse(text).columns(table, names)
    for name in [*(levels or {}), *([] if weights is None else [weights])]:
        if name not in table:
            raise no_column(name, table)
    table = table.loc[:, table.columns.isin([*used, weights])]
    if table.columns.has_duplicates:
        raise ModelError(
            f"Two columns are called {table.columns[table.columns.duplicated()][0]!r}."
        )
    for name in set(levels or {}) & set(used):
        table[name] = columns.in_order(table[name], (levels or {})[name]).array
    recipe = Recipe(
        text=text,
        table=table,
        family=family,
        link=link,
        priors=priors or {},
        weights=weights,
        namespace=names,
        findings=findings,
    )
    return recipe.model()


def labels_of(name: str, data: datafile.DataFile, model: FormulaModel) -> pd.Series:
    """A column of the file that a formula was built from, as labels of the rows that it kept."""
    if name not in data.frame:
        raise no_column(name, data.frame)
    values = data.frame[name].set_axis(data.rows).loc[model.design.frame.index]
    if values.isna().any():
        raise ModelError(f"The column {name!r} is empty in row {values.isna().idxmax()}.", [name])
    return columns.cleaned(values, as_labels=True)[0]
