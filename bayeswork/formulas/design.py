"""What Bambi made of a formula, as plain data that can be pickled and evaluated at new rows."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulae.environment import Environment

from bayeswork.errors import ModelError
from bayeswork.formulas.syntax import is_call, names_in


@dataclass(frozen=True)
class Term:
    """Some columns of a design matrix, and the prior of their coefficients."""

    name: str
    #: The parser's term, which remembers its levels and knots.
    source: Any
    prior: Any = None
    #: A label for each column; None for a single number.
    labels: list[Any] | None = None

    @property
    def components(self) -> list[Any]:
        """The variables and calls that are multiplied together; an intercept has none."""
        return list(getattr(self.source, "components", []))

    @property
    def matrix(self) -> np.ndarray:
        """The columns at the training rows."""
        return np.asarray(self.source.data, float).reshape(len(self.source.data), -1)


@dataclass(frozen=True)
class Grouping:
    """The effects that vary over one set of groups: one term's, or a correlated set."""

    name: str
    components: list[Any]
    terms: list[Term]
    is_noncentred: bool
    is_correlated: bool

    def keys(self, frame: pd.DataFrame) -> pd.MultiIndex:
        """The group of each row. Of nested factors, only the pairs that occur are groups."""
        values = [
            c.call.eval(frame, c.env) if is_call(c) else frame[c.name] for c in self.components
        ]
        return pd.MultiIndex.from_arrays([v.data if hasattr(v, "contrast") else v for v in values])


@dataclass(frozen=True)
class Predictor:
    """The linear predictor of one of the likelihood's parameters."""

    name: str
    intercept: Term | None
    #: Whether the intercept's prior is for the point where every column is at its mean.
    is_centred: bool
    fixed: list[Term]
    offsets: list[Term]
    groupings: list[Grouping]

    @property
    def terms(self) -> Iterator[Term]:
        """Every term that has columns."""
        yield from [self.intercept] if self.intercept else []
        yield from [*self.fixed, *self.offsets]
        yield from (term for grouping in self.groupings for term in grouping.terms)


@dataclass(frozen=True)
class Response:
    """The left of the formula."""

    name: str
    component: Any
    data: np.ndarray
    #: "censored", "truncated" or "weighted", whose data have further columns; or "plain".
    kind: str
    levels: list[Any] | None
    #: The dim, if any, along which each coefficient has a value for each level.
    coords: dict[str, list[Any]]

    @property
    def values(self) -> np.ndarray:
        """The data without any limits or weights."""
        return self.data if self.kind == "plain" else self.data[:, 0]


@dataclass(frozen=True)
class Design:
    """Everything needed to build the model. Dicts are keyed by the likelihood's parameters."""

    formulas: list[str]
    family: Any
    response: Response
    predictors: dict[str, Predictor]
    #: The name and the prior, or fixed value, of each parameter that has no predictor.
    constants: dict[str, tuple[str, Any]]
    potentials: Sequence[Any]
    #: The training rows of the columns in use.
    frame: pd.DataFrame

    @property
    def terms(self) -> list[Term]:
        """Every term that has columns."""
        return [term for predictor in self.predictors.values() for term in predictor.terms]

    @property
    def groupings(self) -> list[Grouping]:
        """Every set of effects."""
        return [each for predictor in self.predictors.values() for each in predictor.groupings]

    def columns(self, components: Sequence[Any]) -> list[str]:
        """The columns that some components use."""
        return [name for name in self.frame if name in names_in(*components)]


def design_of(
    spec: Any, frame: pd.DataFrame, y: np.ndarray, brackets: Sequence[Sequence[str]] | None = None
) -> Design:
    """Read a `bambi.Model`, and leave it as it was.

    Given `brackets`, it is read as R would: effects that share a pair are correlated, and a prior
    that the user chose for the intercept is for the intercept itself.
    """
    term = spec.response_term
    component = _detached(term.term).components[0]
    kinds = {"censored": term.is_censored, "weighted": term.is_weighted}
    kinds["truncated"] = term.is_truncated or term.is_constrained
    kind = next((kind for kind, applies in kinds.items() if applies), "plain")
    name = _name(term)
    if brackets is not None and (kind != "plain" or component.kind == "proportion"):
        name = _safe(str(component.call.args[0]))
    coords = {_safe(dim): list(levels) for dim, levels in term.coords.items()}
    response = Response(name, component, y, kind, term.levels, coords)

    terms = [each for part in spec.conditional_parameters.values() for each in part.terms.values()]
    taken = {name, *map(_name, terms)}

    def unique(parameter: Any) -> str:  # a column may be called p, or sigma
        return f"{_name(parameter)}_" if _name(parameter) in taken else _name(parameter)

    return Design(
        formulas=spec.formula.get_all_formulas(),
        family=spec.family,
        response=response,
        predictors={
            key: _predictor(unique(part), part, spec, brackets)
            for key, part in spec.conditional_parameters.items()
        },
        constants={key: (unique(p), p.prior) for key, p in spec.marginal_parameters.items()},
        potentials=spec.potentials or [],
        frame=frame,
    )


def _predictor(name: str, part: Any, spec: Any, brackets: Sequence[Sequence[str]] | None) -> Any:
    if part.hsgp_terms:
        raise ModelError("hsgp() is not supported in a formula. Use bs(), or write a PyMC model.")
    may_correlate = brackets is not None and not spec.response_term.coords
    pairs = {name: i for i, names in enumerate(brackets or []) for name in names if may_correlate}
    together: dict[object, list[Any]] = {}
    for term in part.group_specific_terms.values():
        key = pairs.get(term.name, term.name), term.term.factor.name
        together.setdefault(key, []).append(term)
    default = spec.noncentered
    default = default.get(part.name, True) if isinstance(default, dict) else default
    groupings = []
    for first, *others in together.values():
        terms = [_term(each, each.term.expr) for each in (first, *others)]
        grouping = Grouping(
            name=_safe(first.term.factor.name),
            components=_detached(first.term.factor).components,
            terms=terms,
            is_noncentred=default if first.prior.noncentered is None else first.prior.noncentered,
            is_correlated=may_correlate and (bool(others) or len(terms[0].labels or []) > 1),
        )
        groupings.append(grouping)
    intercept = part.intercept_term
    is_centred = bool(intercept and part.common_terms and spec.center_predictors)
    return Predictor(
        name=name,
        intercept=intercept and _term(intercept, intercept.term),
        is_centred=is_centred and (brackets is None or intercept.prior.auto_scale),
        fixed=[_term(term, term.term) for term in part.common_terms.values()],
        offsets=[_term(term, term.term) for term in part.offset_terms.values()],
        groupings=groupings,
    )


def _term(term: Any, source: Any) -> Term:
    width = np.reshape(source.data, (len(source.data), -1)).shape[1]
    is_factor = any(each.kind == "categoric" for each in getattr(source, "components", []))
    labels = list(source.levels) if is_factor else list(range(width)) if width > 1 else None
    if labels and len(labels) != width:
        raise ModelError(
            f"Bambi has coded the term {term.name} wrongly. Write out each term, as in f + f:x, "
            "or use bw.formula."
        )
    return Term(_name(term), _detached(source), term.prior, labels)


def _name(part: Any) -> str:
    return _safe(part.alias or part.name)


def _safe(name: str) -> str:
    """ArviZ keeps two names for itself, and xarray takes a slash for a path."""
    return f"{name}_" if name in ("chain", "draw") else name.replace("/", "\N{DIVISION SLASH}")


def _detached(term: Any) -> Any:
    """A copy whose calls know only the names that they use, and not Bambi's stack frame."""
    term = copy(term)
    if hasattr(term, "components"):
        term.components = [copy(component) for component in term.components]
        for component in filter(is_call, term.components):
            known = component.env.namespace
            # The frame's own variables, such as `self`, are among the known names.
            names = {*re.findall(r"(\w+)[\w.]*\(", component.name), *names_in(component)} - {"self"}
            component.env = Environment([{name: known[name] for name in names if name in known}])
    return term
