"""A regression's replicates in closed form, against NumPy's and SciPy's solvers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize

import bayeswork as bw
from bayeswork.graph.compiled import read
from bayeswork.graph.regression import regression_of
from bayeswork.methods.reporting import natural
from bayeswork.numerics import least_squares
from bayeswork.numerics.summit import Status
from cases import refits_of, with_intercept

RNG = np.random.default_rng(0)
X = with_intercept(RNG.normal(2000, 3, 80), RNG.exponential(1e-5, 80))
OFFSET, SPREADS = RNG.normal(size=80), RNG.uniform(1, 4, 80)
Y = RNG.normal(X @ [-1000, 0.5, 1e5] + OFFSET, 2 * SPREADS)

SDS = {
    "sd": lambda: pm.HalfNormal("s", 10),
    "bounded sd": lambda: pm.Uniform("s", 0, 100),
    "precision": lambda: 3 * pm.Gamma("s", 1, 1) ** -0.5,
    "log": lambda: pt.exp(pm.Flat("s") / 2),
}


def weighted_regression(sd, mean=lambda: X @ pm.Flat("beta", shape=3)):
    with pm.Model() as model:
        pm.Normal("y", mean() + OFFSET, pm.Deterministic("sd", sd()) * SPREADS, observed=Y)
    return model


def data_sets(replicates):
    """Each replicate's design and response, scaled so that ordinary least squares fits it."""
    if replicates.weights is None:
        return [(X / SPREADS[:, None], (y - OFFSET) / SPREADS) for y in replicates.replicated["y"]]
    roots = np.sqrt(replicates.weights.astype(float)) / SPREADS
    return [(X * root[:, None], (Y - OFFSET) * root) for root in roots]


@pytest.mark.parametrize("name", SDS)
def test_each_replicate_is_weighted_least_squares(name):
    model = weighted_regression(SDS[name])
    for kind in ("cases", "bayesian", "wild"):
        replicates, refits = refits_of(model, kind, 20)
        np.testing.assert_array_equal(regression_of(read(model))(replicates), refits.point)
        found = read(model).quantities(["beta", "sd"])
        found = found.evaluate(natural(read(model).space, refits.point))
        for own, (design, y) in zip(found, data_sets(replicates), strict=True):
            beta = np.linalg.lstsq(design * [1, 1, 1e5], y)[0] * [1, 1, 1e5]
            np.testing.assert_allclose(
                own, [*beta, np.sqrt(np.mean((y - design @ beta) ** 2))], 1e-6
            )


@pytest.mark.parametrize("intercept", [pm.Flat, lambda name: -pm.HalfFlat(name)])
def test_a_replicate_that_would_leave_the_support_stops_at_its_edge(intercept):
    lowest = np.linalg.lstsq(X / SPREADS[:, None], (Y - OFFSET) / SPREADS)[0][1] - 0.05

    def mean():
        return X @ pt.stack([intercept("a"), pm.Uniform("b", lowest, 5), pm.Flat("c")])

    model = weighted_regression(SDS["sd"], mean)
    replicates, refits = refits_of(model, "cases", 30)
    assert regression_of(read(model)) is not None
    assert 5 < (refits.status == Status.EDGE).sum() < 25
    assert (refits.status <= Status.EDGE).all()
    slopes = natural(read(model).space, refits.point)["b"]
    for own, (design, y) in zip(slopes, data_sets(replicates), strict=True):
        bounds = [-np.inf, lowest, -np.inf], np.inf
        exact = optimize.lsq_linear(design * [1, 1, 1e5], y, bounds, method="bvls").x
        assert own == pytest.approx(exact[1], abs=1e-4)


@pytest.mark.parametrize(
    ("sd", "mean"),
    [
        (SDS["sd"], lambda: X @ pt.exp(pm.Flat("beta", shape=3))),
        (SDS["sd"], lambda: X[:, 1] * pm.Flat("a") * pm.Flat("b")),
        (SDS["sd"], lambda: X @ pm.Dirichlet("beta", np.ones(3))),
        (SDS["sd"], lambda: X @ pm.ZeroSumNormal("beta", shape=3)),
        (lambda: 1 + pm.HalfNormal("s"), lambda: pm.Flat("mu")),
        (lambda: pt.minimum(pm.HalfNormal("s"), 1e9), lambda: pm.Flat("mu")),
        (lambda: pm.HalfNormal("s") * pm.HalfNormal("t"), lambda: pm.Flat("mu")),
        (lambda: pm.modelcontext(None)["mu"], lambda: pm.HalfNormal("mu")),
    ],
)
def test_a_near_regression_is_left_to_the_general_refit(sd, mean):
    assert regression_of(read(weighted_regression(sd, mean))) is None


def test_replicates_keep_the_sign_of_a_scale_that_has_two():
    model = weighted_regression(lambda: pm.Normal("root", -1) ** 2)
    fit = bw.bootstrap(model, draws=20, random_seed=0)
    assert (fit.tree["posterior"]["root"] * fit.estimate["root"] > 0).all()
    assert fit.estimate["root"] < 0


def test_a_formula_is_recognised_and_a_lost_level_is_still_counted():
    table = pd.DataFrame({"y": Y, "x": X[:, 1], "g": ["rare", "rare", *["a", "b"] * 39]})
    model = bw.formula("y ~ x + g", table)
    replicates, refits = refits_of(model, "cases", 100)
    has_level = replicates.weights[:, :2].any(axis=1)
    is_solved = np.isfinite(regression_of(read(model))(replicates)).all(axis=1)
    assert not has_level.all()
    np.testing.assert_array_equal(is_solved, has_level)
    np.testing.assert_array_equal(refits.status == Status.INTERIOR, has_level)


@pytest.mark.parametrize("cells", [1, 10**6])
def test_cross_products_are_the_same_by_either_route(monkeypatch, cells):
    monkeypatch.setattr(least_squares, "MAX_CELLS", cells)
    weights = np.random.default_rng(0).random((5, 80))
    expected = np.einsum("ri,ij,ik->rjk", weights, X, X)
    np.testing.assert_allclose(least_squares.CrossProducts(X)(weights), expected, 1e-12)
