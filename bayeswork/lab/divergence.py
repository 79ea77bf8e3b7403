"""Kullback-Leibler divergence, entropy and cross-entropy, in nats."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayeswork.assess.validation import around_of
from bayeswork.errors import ModelError, listed
from bayeswork.graph.at_values import response_at
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.density import Density
from bayeswork.graph.marginal import marginal_of
from bayeswork.graph.opened import Opened
from bayeswork.graph.with_data import with_data
from bayeswork.lab.study import mean_and_error
from bayeswork.lab.truth import Truth, as_truth, same
from bayeswork.methods.options import Seed, require_count
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.expectations import Integrand, expectation
from bayeswork.numerics.objective import Objective
from bayeswork.results import Fit, LikelihoodFit

METHODS = ("sum", "quadrature", "monte carlo")


@dataclass(frozen=True, repr=False, eq=False)
class Information:
    """A number of nats for one observation. `float(it)` is its `value`."""

    value: float
    #: A Monte Carlo standard error, or an estimate of the error of a sum or a quadrature.
    error: float
    #: "sum", "quadrature" or "monte carlo".
    method: str
    #: For an array of distributions, or a model's rows, each one's own. `value` is their mean.
    pointwise: xr.DataArray

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"{self.value:.8g} ± {self.error:.1g} nats, by {self.method}"


def kl_divergence(
    p: Any, q: Any, *, method: str | None = None, draws: int = 20_000, random_seed: Seed = None
) -> Information:
    """KL(p ‖ q) = E_p[log p - log q]: what is lost by using `q` when `p` is true. Order matters.

    Each is a distribution such as `pm.Normal.dist(0, 1)`, a `Truth`, or an MLE fit, which stands
    for its model at the estimate. For models it is the mean over the rows, at q's covariates. It is
    infinite if p can produce what q cannot. `method` is "sum", "quadrature" or "monte carlo", which
    takes `draws` and `random_seed`; by default, the exact one wherever it applies.

    >>> round(bw.lab.kl_divergence(pm.Normal.dist(0, 1), pm.Normal.dist(1, 1)).value, 6)
    0.5
    """
    return _information(p, q, True, method, draws, random_seed)


def cross_entropy(
    p: Any, q: Any, *, method: str | None = None, draws: int = 20_000, random_seed: Seed = None
) -> Information:
    """-E_p[log q], which is entropy plus divergence. The arguments are `kl_divergence`'s."""
    return _information(p, q, False, method, draws, random_seed)


def entropy(
    p: Any, *, method: str | None = None, draws: int = 20_000, random_seed: Seed = None
) -> Information:
    """-E_p[log p]; for a density, the differential entropy. See `kl_divergence`."""
    return _information(p, p, False, method, draws, random_seed)


@dataclass(frozen=True)
class _AtValues:
    """A model with values for all but the variables that are integrated out of `model`."""

    joint: CompiledModel
    model: CompiledModel
    values: dict[str, Any]

    @property
    def is_plain(self) -> bool:
        return (
            not self.model.integrated
            and list(self.model.rows.shapes) == [*self.joint.responses][:1]
        )

    def loglik(self, responses: list[Any]) -> Floats:
        model, count = self.model, len(responses[0])
        replicated = dict(zip(model.responses, responses, strict=True))
        length = len(model.likelihood_rows().of_term)
        objective = Objective(model.loglik, length, replicated=replicated, overhead=model.overhead)
        point = np.asarray(model.space.unconstrain(self.values))
        return objective.values(np.tile(point, (count, 1)), np.arange(count))


def _information(
    p: Any, q: Any, relative: bool, method: str | None, draws: int, random_seed: Seed
) -> Information:
    if method not in (None, *METHODS):
        raise ValueError(f"method must be one of {listed(map(repr, METHODS))}; got {method!r}.")
    require_count("draws", draws, 2)
    rng, second = np.random.default_rng(random_seed), _operand(q, None)
    first = second if p is q else _operand(p, second)
    if isinstance(first, _AtValues) and isinstance(second, _AtValues):
        _require_same_rows(first.joint, second.joint)
        if not (first.is_plain and second.is_plain) and method in (None, "monte carlo"):
            return _of_whole_data_sets(first, second, relative, draws, rng)
    one, other = map(_density, (first, second))
    shapes = [each.shape[len(each.shape) - each.value_axes :] for each in (one, other)]
    try:
        integrand = Integrand(one, other, relative)
    except ValueError:
        shapes = [one.shape, other.shape]
    if shapes[0] != shapes[1]:
        raise ModelError(f"The two distributions' values differ in shape: {listed(shapes)}.")
    if (found := expectation(integrand, method, draws, rng)) is None:
        raise ModelError(f"The {method} does not apply to this distribution. Leave method out.")
    value = (
        np.maximum(found.value, 0) if relative and found.method != "monte carlo" else found.value
    )
    # Elements that share their draws have correlated errors, and no correlation can exceed this.
    error = found.error.mean()
    if found.method == "monte carlo" and one.shape == integrand.shape:
        error = np.linalg.norm(found.error.ravel()) / found.error.size
    return Information(float(value.mean()), float(error), found.method, xr.DataArray(value))


def _operand(given: Any, other: Any) -> Any:
    if isinstance(given, Fit):
        if not isinstance(given, LikelihoodFit):
            raise ModelError(
                f"A fit must be an MLE, which is one distribution; got {given.method}."
            )
        values = {name: each[0] for name, each in given.source.draws.items()}
        return _AtValues(around_of(given).joint, given.source.model, values)
    if callable(given) and not isinstance(given, pm.Model):
        raise ModelError("A function that generates data has no density. Pass a bw.lab.Truth.")
    if not isinstance(given, Truth | tuple | pm.Model):
        return given
    truth = as_truth(given)
    assert isinstance(truth, Truth)
    model, values = truth.model, dict(truth.values or {})
    if truth.inputs:
        if not isinstance(other, _AtValues):
            raise ModelError("The truth draws its covariates afresh, so compare it with a fit.")
        known = other.joint.snapshot.data | other.joint.responses
        needed = [*truth.inputs(np.random.default_rng(0), 2), *(y.name for y in model.observed_RVs)]
        if missing := [name for name in needed if name not in known]:
            raise ModelError(
                f"The truth needs the fit's {listed(missing)}, under that name.", missing
            )
        model = with_data(model, {name: known[name] for name in needed})
    joint = read(model, truth.potentials)
    return _AtValues(
        joint, marginal_of(joint, [n for n in joint.space.values if n not in values]), values
    )


def _density(operand: Any) -> Density:
    if not isinstance(operand, _AtValues):
        return Density(operand)
    if not operand.is_plain:
        raise ModelError(
            "A model with latent variables or several responses can be compared only with another "
            "model, by Monte Carlo."
        )
    return Density(response_at(operand.model, operand.values))


def _require_same_rows(first: CompiledModel, second: CompiledModel) -> None:
    shapes = [[y.shape for y in each.responses.values()] for each in (first, second)]
    if shapes[0] != shapes[1]:
        raise ModelError(f"The two models' responses differ in shape: {listed(shapes)}.")
    ours, theirs, observed = first.snapshot.data, second.snapshot.data, first.responses.values()
    for name in ours.keys() & theirs.keys():
        is_response = any(np.array_equal(ours[name], y) for y in observed)
        has_rows = (
            ours[name].shape[:1] == shapes[0][0][:1] and ours[name].shape == theirs[name].shape
        )
        if has_rows and not is_response and not same(ours[name], theirs[name]):
            raise ModelError(
                f"The two models have different values of {name}, so their rows are not the same "
                "observations. Build both on the same covariates, or give the Truth inputs=.",
                [name],
            )


def _of_whole_data_sets(
    p: _AtValues, q: _AtValues, relative: bool, draws: int, rng: np.random.Generator
) -> Information:
    """`draws` counts rows, since each data set holds many."""
    opened, rows = Opened(p.joint), p.joint.rows.n
    simulator, needs = opened.simulator(p.values, list(p.joint.responses))
    arguments = [np.asarray(each)[None] for each in needs(p.values, opened.arguments)]
    drawn = simulator.draw(rng, arguments, max(draws // rows, 200))
    responses = [drawn[name] for name in p.joint.responses]
    kinds = [[y.dtype.kind == "f" for y in each.joint.responses.values()] for each in (p, q)]
    value, error = np.array(np.inf), np.array(0.0)
    if kinds[0] == kinds[1] and np.isfinite(scores := q.loglik(responses)).all():
        value, error = mean_and_error(((p.loglik(responses) if relative else 0) - scores) / rows)
    return Information(float(value), float(error), "monte carlo", xr.DataArray(value))
