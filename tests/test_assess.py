"""Predictive checks, WAIC and LOO, mostly on posteriors that can be drawn from exactly."""

import arviz_stats as az
import jax
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import special, stats
from scipy.special import logsumexp

import bayeswork as bw
import cases
from bayeswork.assess import pointwise
from bayeswork.assess.smoothing import smoothed_loo
from bayeswork.graph.compiled import read
from cases import codes, logistic, regression, with_intercept


def tree_of(**draws):
    posterior = {name: (("chain", "draw"), each.reshape(4, -1)) for name, each in draws.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior)})


@pytest.fixture(scope="module")
def slope():
    """y ~ Normal(b x, 1) under a flat prior. No parameter affects the row where x is 0."""
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=39), 0)
    y = x + rng.normal(size=40)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("b") * x, 1, observed=y)
    b = rng.normal(x @ y / (x @ x), (x @ x) ** -0.5, 8000)
    return model, tree_of(b=b), x, y, stats.norm.logpdf(y, b[:, None] * x)


def test_waic_is_its_definition(slope):
    model, tree, _, _, loglik = slope
    penalty = loglik.var(axis=0, ddof=1)
    pointwise = np.log(np.exp(loglik).mean(axis=0)) - penalty
    result = bw.waic(tree, model=model)
    np.testing.assert_allclose(result.elpd_i, pointwise)
    assert (result.elpd, result.p) == pytest.approx((pointwise.sum(), penalty.sum()))
    assert result.se == pytest.approx(np.sqrt(40) * pointwise.std(ddof=1))


def test_loo_is_exact_leave_one_out_in_blocks_of_any_size(slope, monkeypatch):
    model, tree, x, y, _ = slope
    sxx, sxy = x @ x - x**2, x @ y - x * y
    exact = stats.norm.logpdf(y, x * sxy / sxx, np.sqrt(1 + x**2 / sxx))
    whole = bw.loo(tree, model=model)
    np.testing.assert_allclose(whole.elpd_i, exact, atol=0.015)
    monkeypatch.setattr(pointwise, "BLOCK_CELLS", 8000 * 15)
    np.testing.assert_allclose(bw.loo(tree, model=model).elpd_i, whole.elpd_i)


def test_loo_equals_arviz():
    y = np.array([1.0, 3, 2, 9, 4, 1, 2, 30])
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", 1, 1), observed=y)
    rate = np.random.default_rng(0).gamma(9, 1 / 53, 4000)
    tree = tree_of(rate=rate)
    ours = bw.loo(tree, model=model, refit=False)
    loglik = stats.expon.logpdf(y, scale=1 / rate.reshape(4, -1, 1))
    tree["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "row"), loglik)})
    theirs = az.loo(tree, pointwise=True)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k)


def test_a_posterior_that_lacks_a_variable_is_refused():
    with pytest.raises(bw.ModelError, match="lacks the model's b"):
        bw.check(tree_of(a=np.arange(400.0)), model=cases.line())


def test_a_time_series_has_no_rows_to_leave_out():
    with pm.Model() as model:
        start = pm.Normal.dist(0, 10)
        pm.AR("y", [pm.Normal("rho")], 1, init_dist=start, observed=cases.LINE_Y)
    with pytest.raises(bw.ModelError, match="one joint term"):
        bw.loo(tree_of(rho=np.random.default_rng(0).normal(size=400)), model=model)


def test_tail_probabilities_state_their_ties_and_find_overdispersion():
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=[0, 0, 0, 0, 0, 1, 9, 14])
    tree = tree_of(rate=np.random.default_rng(0).gamma(25, 1 / 8, 40_000))
    check = bw.check(tree, model=model, random_seed=0)
    table = check.summary().loc["y"]
    shares = table.loc["mean", ["p_greater_equal", "p_greater"]]
    np.testing.assert_allclose(shares, [0.557, 0.500], atol=4 * table.loc["mean", "mcse"])
    assert table.loc["zeros", "p_greater_equal"] < 0.001
    assert table.loc["variance", "p_greater_equal"] < 0.0005
    assert codes(check) == ["predictive_misfit"]
    assert check.tree["posterior_predictive"]["y"].shape == (4, 10_000, 8)


def test_the_plug_in_predictive_is_the_fitted_normal():
    fit = bw.mle(regression(np.ones((5, 1)), cases.FIVE))
    check = bw.check(fit, draws=20_000, random_seed=0)
    limits = np.quantile(check.tree["posterior_predictive"]["y"], [0.025, 0.975])
    np.testing.assert_allclose(limits, [10.7869, 13.8131], atol=0.025)
    assert check.kind == "plug-in"


X = np.linspace(-2, 2, 400)


@pytest.mark.parametrize(
    ("make", "respond", "statistic"),
    [
        (regression, lambda rng: X + rng.normal(size=400), None),
        (regression, lambda rng: X + np.exp(X / 2) * rng.normal(size=400), "unevenness of spread"),
        (regression, lambda rng: X + X**2 / 2 + rng.normal(size=400), "miscalibration"),
        (regression, lambda rng: 9 * X + rng.exponential(size=400), "residual skewness"),
        (logistic, lambda rng: rng.random(400) < special.expit(X), None),
        (logistic, lambda rng: rng.random(400) < special.expit(X + X**2 - 1), "miscalibration"),
    ],
)
def test_a_planted_misfit_is_named_and_a_right_model_passes(make, respond, statistic):
    fit = bw.mle(make(with_intercept(X), respond(np.random.default_rng(0))))
    findings = bw.check(fit, random_seed=0).findings
    assert statistic in findings[0].message if statistic else findings == []


def test_a_block_of_rows_computes_only_its_own():
    X = with_intercept(np.linspace(-1, 1, 500))
    block = read(logistic(X, np.arange(500) % 2)).loglik_of_rows(["y"], slice(100, 120))
    program = jax.make_jaxpr(block)({"beta": np.zeros(2)})
    shapes = {result.aval.shape for step in program.eqns for result in step.outvars}
    assert (20,) in shapes
    assert (500,) not in shapes
    eta = X[100:120] @ [0.5, 2]
    expected = stats.bernoulli.logpmf(np.arange(20) % 2, special.expit(eta))
    np.testing.assert_allclose(block({"beta": np.array([0.5, 2])}), expected)


@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1.0), (1000, 0.1), (4000, 1.3)])
def test_smoothing_all_units_at_once_is_arvizs_smoothing_of_each(draws, efficiency):
    spreads = np.geomspace(1e-4, 300, 40)[:, None]
    loglik = -3 - spreads * np.random.default_rng(0).normal(0.5, size=(40, draws)) ** 2
    with np.errstate(all="ignore"):
        log_weights, k = array_stats.psislw(loglik, efficiency)
    found = smoothed_loo(loglik, efficiency)
    np.testing.assert_allclose(found, [logsumexp(log_weights + loglik, axis=1), k], atol=1e-8)
    assert np.isnan(k).sum() < 10
