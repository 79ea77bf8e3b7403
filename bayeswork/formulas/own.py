"""Reads a user's own `bambi.Model`, with the posterior that Bambi would give it."""

import weakref
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayeswork.errors import Finding
from bayeswork.formulas import columns, families, notes
from bayeswork.formulas.design import design_of
from bayeswork.formulas.model import FormulaModel, model_of
from bayeswork.formulas.syntax import factor_column, is_call, parse

SYMMETRIC = ("Normal", "StudentT", "Laplace", "Cauchy", "Flat")

_models: weakref.WeakKeyDictionary[Any, tuple[object, FormulaModel]] = weakref.WeakKeyDictionary()


def from_bambi(spec: Any) -> FormulaModel:
    """The PyMC model, which is made again only if priors or aliases have changed."""
    parts = [*_terms(spec), *spec.parameters.values(), spec.response_term]
    # The model keeps its priors alive, so a new prior cannot have an old one's id.
    state = str(spec), [(part.alias, id(getattr(part, "prior", None))) for part in parts]
    if spec not in _models or _models[spec][0] != state:
        _models[spec] = state, _converted(spec)
    return _models[spec][1]


def _converted(spec: Any) -> FormulaModel:
    used = {name for part in spec.conditional_parameters.values() for name in part.design.data}
    frame = spec.data[[name for name in spec.data if name in used]]
    complete, findings = columns.complete_rows(frame)
    frame, syntax = frame[complete], parse(spec.formula.main)
    for component in syntax.predictors:
        name = factor_column(component) if is_call(component) else component.name
        if name in frame and (is_call(component) or not types.is_numeric_dtype(frame[name])):
            if not is_call(component) and not _is_declared(frame[name]):
                columns.require_labels(frame[name])
            columns.require_factor(
                frame[name], may_name_rows=spec.family.name in families.WITH_TRIALS
            )
    for name, values in frame.items():
        if not types.is_numeric_dtype(values):
            findings += columns.lookalike_findings(str(name), values.unique())
    term = spec.response_term
    if term.categorical and term.levels and term.name in frame:
        values = frame[term.name]
        families.require_labelled_response(values, spec.family, is_in_order=_is_declared(values))

    y = np.asarray(term.data)
    if spec.family.name == "bernoulli":
        y, finding = _event(spec, y)
        findings.append(finding)
    design = design_of(spec, frame, y)
    return model_of(design, findings + notes.uncorrelated_findings(design, syntax.brackets))


def _is_declared(values: pd.Series) -> bool:
    """Bambi makes a Categorical of any text, but not an ordered one, nor one of numbers."""
    dtype = values.dtype
    return isinstance(dtype, pd.CategoricalDtype) and (
        dtype.ordered or types.is_numeric_dtype(dtype.categories)
    )


def _event(spec: Any, y: np.ndarray) -> tuple[np.ndarray, Finding]:
    """Bambi models "no". Where modelling "yes" only turns the signs, that is done instead."""
    term = spec.response_term
    yes = families.affirmative(term.levels or [])
    if yes is None or yes == term.success:
        return y, notes.event_finding(term.name, repr(term.success))
    priors = [each.prior for each in _terms(spec) if hasattr(each.prior, "args")]
    is_symmetric = spec.family.link["p"].name in ("logit", "probit") and all(
        prior.name in SYMMETRIC and not np.any(prior.args.get("mu", prior.args.get("alpha", 0)))
        for prior in priors
    )
    if is_symmetric and not spec.potentials and not spec.parameters["p"].offset_terms:
        advice = f" Bambi's own fit is for {term.success!r}, and has the opposite signs."
        return 1 - y, notes.event_finding(term.name, repr(yes), advice)
    advice = f" That is Bambi's choice, and the priors were set for it. For {yes!r}, write "
    return y, notes.event_finding(
        term.name, repr(term.success), f"{advice}{term.name}[{yes}] ~ ..."
    )


def _terms(spec: Any) -> list[Any]:
    return [term for part in spec.conditional_parameters.values() for term in part.terms.values()]
