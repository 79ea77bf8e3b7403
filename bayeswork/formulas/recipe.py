"""From a formula and a table to a model, by way of Bambi."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayeswork.errors import BayesworkError, Finding, ModelError, listed, nearest
from bayeswork.formulas import columns, families, notes, priors
from bayeswork.formulas.algebra import with_logical_factors
from bayeswork.formulas.coding import specification
from bayeswork.formulas.design import design_of
from bayeswork.formulas.model import FormulaModel, model_of
from bayeswork.formulas.syntax import Syntax, factor_column, is_call, names_in, parse


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """The arguments of `formula`, with only the columns that it uses."""

    text: str
    table: pd.DataFrame
    family: Any
    link: str | None
    priors: Mapping[str, Any]
    weights: str | None
    namespace: Mapping[str, Any]
    #: What was found in reading the table.
    findings: Sequence[Finding]

    def model(self, others: pd.DataFrame | None = None) -> FormulaModel:
        """The model of the rows that are complete, in the columns of `others` too."""
        syntax = parse(self.text)
        if name := factor_column(syntax.response):
            raise ModelError(
                f"Write the response as {name} alone: the families bernoulli, categorical and "
                "cumulative take it as a factor. Choose its order with --levels (levels=).",
                [name],
            )
        logical = {str(n) for n, v in self.table.items() if types.infer_dtype(v) == "boolean"}
        with_logical_factors(syntax.description, logical)
        family = families.chosen(self.family, self.link, syntax.response)
        complete, findings = columns.complete_rows(self.table if others is None else others)
        frame = self.table[complete]
        if self.weights is not None:
            frame = frame.iloc[np.repeat(range(len(frame)), columns.repeats(frame[self.weights]))]
        frame, cleaning = _cleaned(frame, syntax, family)
        findings = [*self.findings, *findings, *cleaning]

        with _as_model_error(self.text):
            given = priors.parsed(self.priors)
            spec = specification(syntax, frame, family, self.link, given, self.namespace)
            term, y = spec.response_term, np.asarray(spec.response_term.data)
            if family.name == "bernoulli":
                event = term.success
                if term.levels:  # as in R, the second of two; Bambi takes the first
                    event = families.affirmative(term.levels) or term.levels[-1]
                    y = term.term.data[:, term.levels.index(event)]
                findings.append(notes.event_finding(term.name, repr(event)))
            y = y.astype(int) if y.dtype == bool else y
            priors.LinkScaler(spec, design_of(spec, frame, y).response.values).scale()
            design = design_of(spec, frame, y, syntax.brackets)
            model = model_of(
                design, findings + notes.uncorrelated_findings(design, syntax.brackets)
            )
        model.recipe = self
        return model


def on_same_rows[Model](models: Mapping[str, Model]) -> dict[str, Model | FormulaModel]:
    """Formulas of one table, each on the rows that are complete for all. Others pass through."""
    recipes = {n: m.recipe for n, m in models.items() if isinstance(m, FormulaModel) and m.recipe}
    tables = [recipe.table for recipe in recipes.values()]
    if len(tables) < 2 or not all(table.index.equals(tables[0].index) for table in tables):
        return dict(models)
    joined = pd.concat(tables, axis=1)
    joined = joined.loc[:, ~joined.columns.duplicated()]
    shared = columns.complete_rows(joined)[0]
    return dict(models) | {
        name: recipe.model(joined)
        for name, recipe in recipes.items()
        if (columns.complete_rows(recipe.table)[0] != shared).any()
    }


def transformations(models: Mapping[str, Any]) -> dict[str, Callable[[Any], Any]]:
    """For each formula whose response is a function of one column, that function."""
    found: dict[str, Callable[[Any], Any]] = {}
    for name, model in models.items():
        if isinstance(model, FormulaModel) and is_call(left := model.design.response.component):
            used = model.design.columns([left])
            if len(used) == 1 and model.design.response.data.ndim == 1:
                found[name] = partial(_evaluated, left, used[0])
    return found


def _evaluated(component: Any, column: str, values: Any) -> Any:
    return component.call.eval({column: values}, component.env)


def _cleaned(
    frame: pd.DataFrame, syntax: Syntax, family: Any
) -> tuple[pd.DataFrame, list[Finding]]:
    response = syntax.response
    factors = {name for each in syntax.predictors if (name := factor_column(each))}
    bare = {each.name for each in syntax.predictors if not is_call(each)}
    if response.name in bare:
        raise ModelError(f"{response.name} is on both sides of the formula.", [response.name])
    labels = (factors | names_in(*syntax.groupings)) - bare
    if family.name in families.LABELLED or getattr(response, "reference", None) is not None:
        labels.add(response.name)

    written = " ".join(each.name for each in (response, *syntax.predictors))
    measured = {n for n in names_in(response, *syntax.predictors) if f"I({n})" not in written}

    cleaned, findings = {}, []
    for name, values in frame.items():
        column, found = columns.cleaned(values, as_labels=name in labels)
        if name in factors | bare | {response.name} and column.nunique() == 1:
            role = "there is nothing to explain" if name == response.name else "it explains nothing"
            raise ModelError(f"{name} is {values.iloc[0]} in every row, so {role}.", [name])
        if name in factors or (name in bare and not types.is_numeric_dtype(column)):
            columns.require_factor(column, may_name_rows=family.name in families.WITH_TRIALS)
        elif types.is_float_dtype(column) and name in measured - labels:
            columns.require_no_missing_code(column)
        if name == response.name:
            column = _response(column, values, response.reference, family)
        cleaned[name] = column.array
        findings += found
    return pd.DataFrame(cleaned, frame.index), findings


def _response(values: pd.Series, raw: pd.Series, event: str | None, family: Any) -> pd.Series:
    if event is not None:
        values = columns.as_text(values).astype("category").cat.as_ordered()
        if event not in (levels := list(values.cat.categories)):
            raise ModelError(
                f"The response {values.name} has no level {event!r}.{nearest(event, levels)} "
                f"Its levels are {listed(map(repr, levels))}."
            )
    elif not types.is_numeric_dtype(values):
        is_in_order = isinstance(raw.dtype, pd.CategoricalDtype) and raw.dtype.ordered
        families.require_labelled_response(values, family, is_in_order=is_in_order)
    elif family.name in families.LABELLED:
        values = values.astype("category").cat.as_ordered()
    else:
        families.require_support(str(values.name), values.to_numpy(), family, values.index)
    if family.name in families.LABELLED:
        columns.require_factor(values, may_name_rows=False)
    return values


@contextmanager
def _as_model_error(text: str) -> Iterator[None]:
    """A formula is the user's code, so whatever it raises is the user's to mend."""
    try:
        # The parser prints as it fails, and what Bambi warns of is checked here or is harmless.
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except BayesworkError, MemoryError:
        raise
    except Exception as error:
        raise ModelError(f"Cannot build {text!r} from these data: {error}") from error
