"""Bambi's default priors, put on the scale of the link, and priors written as text."""

import ast
import inspect
from collections.abc import Mapping
from typing import Any

import bambi as bmb
import numpy as np
import pymc as pm
from bambi.priors import PriorScaler

from bayeswork.errors import ModelError, listed, nearest

#: The parameters that are in the response's units, by family.
SPREADS = {"laplace": ["b"], "exgaussian": ["sigma", "nu"], "gaussian": ["sigma"], "t": ["sigma"]}


class LinkScaler(PriorScaler):
    """Bambi measures only a normal or t response, and takes its link to be the identity.

    Elsewhere its priors suppose units near 1, and overwhelm data that are in thousands.
    """

    def __init__(self, spec: Any, y: np.ndarray) -> None:
        super().__init__(spec)
        family = spec.family
        link = family.link[family.likelihood.parent]
        self.y = y = np.log(y[y > 0]) if family.name.endswith("lognormal") else y
        self.response_mean, self.response_std = 0.0, 1.0
        if link.name in ("identity", "inverse", "inverse_squared") and y.ndim == 1:
            self.response_mean = link.link(y.mean())
            slope = 1 if link.name == "identity" else abs(self.response_mean / y.mean())
            self.response_std = slope * y.std()
        elif link.name == "log" and y.ndim == 1 and y.mean() > 0:
            offsets = sum(term.data for term in self.parent_component.offset_terms.values())
            self.response_mean = np.log(y.mean() / np.mean(np.exp(offsets)))

    def scale_response(self) -> None:
        for name in SPREADS.get(self.model.family.name, []):
            parameter = self.model.parameters[name]
            if getattr(parameter.prior, "auto_scale", False):
                parameter.prior = bmb.Prior("HalfStudentT", nu=4, sigma=self.y.std())

    def scale_threshold(self) -> None:
        # Thresholds are intercepts at zero of every column, and need an intercept's room.
        threshold = self.model.parameters.get("threshold")
        if threshold and threshold.prior.auto_scale:
            super().scale_threshold()
            threshold.prior.update(sigma=self.get_intercept_stats()[1])

    def get_slope_sigma(self, x: np.ndarray) -> float:
        return float(self.STD * self.response_std / (np.std(x) or 1))

    def scale_common(self, term: Any) -> None:
        # Bambi's own rule for a binary response fails on a term of several columns.
        family = self.model.family
        is_binary = family.name in ("bernoulli", "binomial")
        sigma = np.apply_along_axis(self.get_slope_sigma, 0, term.data)
        if is_binary and family.link["p"].name in ("logit", "probit"):
            are_factors = all(each.kind == "categoric" for each in term.term.components)
            sigma = np.ones_like(sigma) if are_factors else sigma / self.STD
        self.priors[term.name] = {"sigma": sigma}
        term.prior.update(mu=0, sigma=np.asarray(sigma))


def parsed(priors: Mapping[str, Any]) -> dict[str, Any]:
    """Priors as Bambi takes them. Text such as "Normal(0, 1)" is read, and not run."""
    found = dict(priors)
    for name, text in priors.items():
        if isinstance(text, str):
            try:
                found[name] = _prior(ast.parse(text.strip(), mode="eval").body)
            except (SyntaxError, TypeError, ValueError) as error:
                raise ModelError(
                    f"The prior {text!r} of {name} is not of the form Normal(0, 1): {error}",
                    [name],
                ) from error
        elif not isinstance(text, bmb.Prior | int | float):
            raise ModelError(f"The prior of {name} must be a bambi.Prior, or text: 'Normal(0, 1)'.")
    return found


def _prior(node: ast.expr) -> Any:
    if not isinstance(node, ast.Call):
        value = ast.literal_eval(node)
        return np.array(value, float) if isinstance(value, list) else value
    if (name := ast.unparse(node.func)) not in pm.distributions.__all__:
        hint = nearest(name, pm.distributions.__all__)
        raise ValueError(f"PyMC has no distribution {name}.{hint}")
    signature = inspect.signature(getattr(pm, name).dist)
    given = signature.bind(
        *map(_prior, node.args), **{str(each.arg): _prior(each.value) for each in node.keywords}
    )
    if extra := given.arguments.keys() & {"args", "kwargs"}:
        raise ValueError(f"{name} takes {listed(signature.parameters.keys() - extra)}")
    return bmb.Prior(name, **given.arguments)


def in_words(prior: Any) -> str:
    """A prior, or one of its arguments, as it would be typed."""
    if isinstance(prior, bmb.Prior):
        arguments = [f"{k}={in_words(v)}" for k, v in prior.args.items() if k != "transform"]
        return f"{prior.name}({', '.join(arguments)})"
    if np.asarray(prior).dtype.kind not in "if":
        return str(prior)
    values = [f"{value:.4g}" for value in np.ravel(prior)]
    if len(set(values)) == 1:
        return values[0]
    return f"[{', '.join(values if len(values) <= 10 else [*values[:8], '…'])}]"
