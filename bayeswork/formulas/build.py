"""Writes a design's variables into the PyMC model in context, under Bambi's names.

Bambi's own graph differs in three ways that matter here: its intercept is the centred one, its
effects are never correlated, and its rows cannot be replaced.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import combinations
from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi.backend import PyMCModel
from bambi.backend.utils import get_distribution_from_prior, get_linkinv, make_weighted_distribution

from bayeswork.errors import ModelError
from bayeswork.formulas.design import Design, Grouping, Predictor, Term
from bayeswork.formulas.families import ORDINAL
from bayeswork.formulas.inputs import Inputs, groups_of

ROWS = "__obs__"
# Bambi's versions clip near 0 and 1, which would hide a likelihood that has no maximum.
INVERSE_LINKS = PyMCModel.INVLINKS | {
    "logit": pt.sigmoid,
    "probit": lambda eta: pt.erfc(-eta / np.sqrt(2)) / 2,
    "cloglog": lambda eta: -pt.expm1(-pt.exp(eta)),
}
#: The argument that shifts each prior.
LOCATIONS = {"Normal": "mu", "StudentT": "mu", "Laplace": "mu", "Logistic": "mu", "Cauchy": "alpha"}


def build(model: pm.Model, design: Design, inputs: Inputs) -> None:
    """Add the priors, the linear predictors and the response."""
    rows, response, family = inputs.rows, design.response, design.family
    is_plain = rows.is_unique and (rows.dtype.kind == "i" or isinstance(rows.dtype, pd.StringDtype))
    model.add_coords({ROWS: rows if is_plain else range(len(rows)), **response.coords})
    by_level: tuple[str, ...] = ()
    if family.name in ORDINAL or response.coords:
        by_level = _dim(f"{response.name}_dim", response.levels)

    etas = {key: _eta(each, design, inputs) for key, each in design.predictors.items()}
    arguments: dict[str, Any] = {"observed": inputs.response}
    for key, (name, prior) in design.constants.items():
        dims: tuple[str, ...] = ()
        if family.name in ORDINAL:
            levels = response.levels or []
            dims = _dim(f"{name}_dim", list(map("{}|{}".format, levels, levels[1:], strict=False)))
        arguments[key] = _variable(name, prior, dims)
    for key, eta in etas.items():
        if key == family.likelihood.parent and hasattr(family, "transform_backend_eta"):
            eta = family.transform_backend_eta(eta, arguments)
        value = get_linkinv(family.link[key], INVERSE_LINKS)(eta)
        # An ordinal family's parameter is a step towards its probabilities, and has one fewer.
        name = design.predictors[key].name
        is_step = family.name in ORDINAL
        arguments[key] = value if is_step else pm.Deterministic(name, value, dims=(ROWS, *by_level))
    if hasattr(family, "transform_backend_kwargs"):
        arguments = family.transform_backend_kwargs(arguments)
    if family.name in ORDINAL:
        pm.Deterministic(design.predictors["p"].name, arguments["p"], dims=(ROWS, *by_level))
    _observe(design, inputs.kind, arguments, by_level)

    for number, (names, constraint) in enumerate(design.potentials):
        names = [names] if isinstance(names, str) else names
        values = [model.named_vars.get(f"{name}_centred", model[name]) for name in names]
        pm.Potential(f"pot_{number}", constraint(*values))
    # An intercept is made after its slopes, but is read before them.
    first = {
        p.intercept.name: p.fixed[0].name
        for p in design.predictors.values()
        if p.intercept and p.fixed
    }
    order = {rv.name: float(i) for i, rv in enumerate(model.free_RVs)}
    order |= {name: order.get(slope, 0) - 0.5 for name, slope in first.items()}
    model.free_RVs.sort(key=lambda rv: order[rv.name])


def _observe(design: Design, kind: str, arguments: dict[str, Any], by_level: Sequence[str]) -> None:
    name, distribution = design.response.name, get_distribution_from_prior(design.family.likelihood)
    data = np.atleast_1d(arguments.pop("observed"))
    if kind == "plain":
        distribution(name, **arguments, observed=data, dims=(ROWS, *by_level)[: data.ndim])
        return
    y, *extra = data.T
    if kind == "weighted":
        make_weighted_distribution(distribution)(name, extra[0], **arguments, observed=y, dims=ROWS)
    elif kind == "censored":
        lower, upper = np.where(extra[0] == -1, y, -np.inf), np.where(extra[0] == 1, y, np.inf)
        pm.Censored(
            name,
            distribution.dist(**arguments),
            _limit(lower),
            _limit(upper),
            observed=y,
            dims=ROWS,
        )
    else:
        pm.Truncated(
            name, distribution.dist(**arguments), *map(_limit, extra), observed=y, dims=ROWS
        )


def _limit(values: np.ndarray) -> np.ndarray | None:
    return None if np.isinf(values).all() else values


def _eta(predictor: Predictor, design: Design, inputs: Inputs) -> Any:
    by_level = tuple(design.response.coords)
    shape = [len(levels) for levels in design.response.coords.values()]
    terms = list(predictor.fixed)
    values = [_variable(t.name, t.prior, _term_dims(t) + by_level) for t in terms]
    coefficients = [
        value if term.labels else value[None] for term, value in zip(terms, values, strict=True)
    ]
    if predictor.intercept:
        shift = None
        if predictor.is_centred:
            means = np.concatenate([term.matrix.mean(axis=0) for term in terms])
            shift = pt.dot(means, pt.concatenate(coefficients))
        coefficients.insert(0, _intercept(predictor.intercept, shift, by_level)[None])
        terms.insert(0, predictor.intercept)

    parts = [inputs.matrices[t.name].reshape(-1, *[1] * len(shape)) for t in predictor.offsets]
    if terms:
        matrix = np.hstack([inputs.matrices[term.name] for term in terms])
        parts.append(pt.dot(matrix, pt.concatenate(coefficients)))
    for grouping in predictor.groupings:
        for term, effects in zip(grouping.terms, _effects(grouping, design), strict=True):
            own, matrix = effects[inputs.codes[grouping.name]], inputs.matrices[term.name]
            matrix = matrix.reshape(*matrix.shape, *[1] * len(shape))
            if term.labels:
                parts.append((own * matrix).sum(axis=1))
            else:
                parts.append(own * matrix[:, 0] if term.components else own)
    if not parts:
        return pt.zeros((len(inputs.rows), *shape))
    return reduce(pt.add, map(pt.as_tensor, parts))


def _intercept(term: Term, shift: Any, dims: tuple[str, ...]) -> Any:
    """The value at zero of every column, under a prior that is for the value at their means."""
    prior = term.prior
    if shift is None or prior.name == "Flat":
        return _variable(term.name, prior, dims)
    if prior.name in LOCATIONS and prior.dist is None:
        location = LOCATIONS[prior.name]
        return _variable(term.name, prior, dims, **{location: prior.args.get(location, 0) - shift})
    centred = _variable(f"{term.name}_centred", prior, dims)
    return pm.Deterministic(term.name, centred - shift, dims=dims or None)


def _effects(grouping: Grouping, design: Design) -> list[Any]:
    """Each term's effects, a row for each group."""
    labels = [":".join(map(str, key)) for key in groups_of(grouping, design)]
    groups, terms = _dim(f"{grouping.name}__factor_dim", labels), grouping.terms
    inner = [_term_dims(term) + tuple(design.response.coords) for term in terms]
    arguments = [
        {
            key: _variable(f"{term.name}_{key}", value, dims)
            for key, value in term.prior.args.items()
        }
        for term, dims in zip(terms, inner, strict=True)
    ]
    is_normal = all(t.prior.name == "Normal" and "sigma" in t.prior.args for t in terms)
    if grouping.is_correlated:
        if not is_normal:
            raise ModelError(
                f"The effects of {grouping.name} are correlated, so their priors must be Normal "
                "with a sigma. For others, give each its own brackets: (1|g) + (0 + x|g)."
            )
        standard = _correlated(grouping, groups)
    elif is_normal and grouping.is_noncentred:
        standard = [pm.Normal(f"{terms[0].name}_offset", dims=groups + inner[0])]
    else:
        return [_variable(terms[0].name, terms[0].prior, groups + inner[0], **arguments[0])]
    effects = []
    for term, z, given, dims in zip(terms, standard, arguments, inner, strict=True):
        mean, value = given.get("mu", 0), z * given["sigma"]
        is_zero = not isinstance(mean, pt.TensorVariable) and not np.any(mean)
        effects.append(
            pm.Deterministic(term.name, value if is_zero else mean + value, dims=groups + dims)
        )
    return effects


def _correlated(grouping: Grouping, groups: tuple[str, ...]) -> list[Any]:
    """Standard normal effects with free correlations, split by term."""
    names = [term.name.rpartition("|")[0] or term.name for term in grouping.terms]
    labels = [
        name if label is None else f"{name}[{label}]"
        for name, term in zip(names, grouping.terms, strict=True)
        for label in term.labels or [None]
    ]
    stem, size = f"{'+'.join(names)}|{grouping.name}", len(labels)
    below = np.triu_indices(size, 1)[::-1]
    # Any partial correlations in (-1, 1) give a valid matrix. Of two effects, there is just one.
    if size == 2:
        partial = pm.Uniform(f"{stem}_corr", -1, 1)[None]
    else:
        pairs = _dim(f"{stem}_pair_dim", [", ".join(pair) for pair in combinations(labels, 2)])
        partial = pm.Uniform(f"{stem}_partial_corr", -1, 1, dims=pairs)
    shares = pt.zeros((size, size))[below].set(partial)
    logs = pt.log1p(-(shares**2)) / 2
    cholesky = (shares + np.eye(size)) * pt.exp(logs.cumsum(axis=1) - logs)
    if size > 2:
        pm.Deterministic(f"{stem}_corr", (cholesky @ cholesky.T)[below], dims=pairs)

    z = pm.Normal(f"{stem}_offset", dims=groups + _dim(f"{stem}_effect_dim", labels)) @ cholesky.T
    starts = np.cumsum([0, *(len(term.labels or [None]) for term in grouping.terms)]).tolist()
    return [
        z[:, start:end] if term.labels else z[:, start]
        for term, start, end in zip(grouping.terms, starts, starts[1:], strict=False)
    ]


def _variable(name: str, prior: Any, dims: tuple[str, ...], **replaced: Any) -> Any:
    """A prior's variable, or the fixed value that stands in place of a prior."""
    if not isinstance(prior, bmb.Prior):
        return prior
    arguments = prior.args | replaced
    if len(dims) == 2 and not replaced:  # a value for each column serves every response level
        arguments = {k: v[:, None] if np.ndim(v) == 1 else v for k, v in arguments.items()}
    return get_distribution_from_prior(prior)(name, **arguments, dims=dims or None)


def _term_dims(term: Term) -> tuple[str, ...]:
    return _dim(f"{term.name}_dim", term.labels) if term.labels else ()


def _dim(name: str, labels: Any) -> tuple[str, ...]:
    pm.modelcontext(None).add_coord(name, labels)
    return (name,)
