"""Has Bambi code a formula's terms, around the faults of its parser."""

from collections.abc import Mapping
from copy import deepcopy
from types import SimpleNamespace
from typing import Any, Self

import bambi as bmb
import pandas as pd
from bambi.model_components import DistributionalComponent
from bambi.transformations import transformations_namespace
from bambi.utils import remove_common_intercept
from formulae.matrices import DesignMatrices
from formulae.terms import Intercept, Model

from bayeswork.errors import ModelError, listed, nearest
from bayeswork.formulas.families import ORDINAL
from bayeswork.formulas.grammar import respelt
from bayeswork.formulas.syntax import Syntax, is_call, names_in


class _Names(dict[str, Any]):
    """The parser copies terms with all that they can see, and a module cannot be copied."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def specification(
    syntax: Syntax,
    frame: pd.DataFrame,
    family: Any,
    link: str | None,
    priors: Mapping[str, Any],
    namespace: Mapping[str, Any],
) -> Any:
    """A `bambi.Model` whose default priors are yet to be scaled."""
    parent, priors = family.likelihood.parent, deepcopy(dict(priors))
    spec = bmb.Model(
        f"{respelt(syntax.text).partition('~')[0]} ~ 1",
        frame,
        family,
        {name: priors.pop(name) for name in family.auxiliary_parameters if name in priors},
        link,
        auto_scale=False,
        extra_namespace=dict(namespace),
    )
    names = SimpleNamespace(namespace=_Names(transformations_namespace | dict(namespace)))
    if is_call(syntax.response):  # Bambi has just read it with the unmended parser
        left = spec.response_term.term
        left.components[0].call = deepcopy(syntax.response.call)
        left.set_type(frame, names)
        left.set_data(True)
    # Each term codes a factor in its own way, so none may share an object with another.
    terms = [deepcopy(term) for term in syntax.description.terms]
    is_ordinal = family.name in ORDINAL  # its thresholds are the intercept
    description = Model(*[Intercept()] * (is_ordinal and Intercept() not in terms), *terms)
    matrices = DesignMatrices(description, _without_group_labels(frame, syntax), names)
    matrices = remove_common_intercept(matrices) if is_ordinal else matrices

    spec.formula, spec.auto_scale = syntax.text, True
    spec.parameters[parent] = part = DistributionalComponent(parent, matrices, priors, spec, True)
    known = [*part.terms, *spec.marginal_parameters, "common", "group_specific"]
    for name in priors.keys() - set(known):
        raise ModelError(
            f"There is a prior for {name!r}, which is not in the model.{nearest(name, known)} "
            f"Priors can be given for {listed(known, 30)}.",
            [name],
        )
    part.build_priors()
    return spec


def _without_group_labels(frame: pd.DataFrame, syntax: Syntax) -> pd.DataFrame:
    """The parser would make a dense matrix of rows by groups, which is never needed."""
    calls = filter(is_call, syntax.groupings)
    only = names_in(*syntax.groupings) - names_in(*syntax.predictors, *calls)
    return frame.assign(**dict.fromkeys(only, 0))
