"""Counted coverage and alarm rates over many simulated data sets."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayeswork as bw
from cases import logistic, regression, with_intercept

pytestmark = pytest.mark.slow
RUNS = 200


def covers(fit, name, truth):
    lower, upper = np.moveaxis(fit.interval()[name].to_numpy(), -1, 0)
    return (lower < truth) & (truth < upper)


def is_nominal(hits):
    return stats.binomtest(int(np.sum(hits)), len(hits), 0.95).pvalue > 0.002


def test_only_the_cases_bootstrap_covers_when_variances_are_unequal():
    rng, wald, cases = np.random.default_rng(0), [], []
    for _ in range(RUNS):
        x, noise = rng.normal(size=(2, 400))
        model = regression(with_intercept(x), 1 + 2 * x + x * noise)
        wald.append(covers(bw.mle(model, draws=1), "beta", [1, 2])[1])
        cases.append(covers(bw.bootstrap(model, draws=500, random_seed=rng), "beta", [1, 2])[1])
    assert is_nominal(cases)
    # The true SE is sqrt(3) times Wald's, which makes its coverage 74%.
    assert np.mean(wald) == pytest.approx(0.742, abs=0.09)


def test_wald_and_the_parametric_bootstrap_cover_a_right_model_which_raises_few_alarms():
    rng, wald, parametric, alarms = np.random.default_rng(1), [], [], 0
    for _ in range(RUNS):
        X = with_intercept(rng.normal(size=300))
        model = logistic(X, rng.random(300) < special.expit(X @ [-0.5, 1]))
        fit = bw.mle(model, draws=1)
        replicates = bw.bootstrap(model, kind="parametric", draws=500, random_seed=rng)
        wald.append(covers(fit, "beta", [-0.5, 1])[1])
        parametric.append(covers(replicates, "beta", [-0.5, 1])[1])
        alarms += bool(bw.check(fit, draws=1000, random_seed=rng).findings)
    assert is_nominal(wald)
    assert is_nominal(parametric)
    assert alarms < 0.1 * RUNS


def test_nuts_ranks_the_truth_uniformly_when_it_is_drawn_from_the_prior():
    rng, ranks = np.random.default_rng(2), []
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu"), pm.HalfNormal("sigma")
        pm.Normal("y", mu, sigma, observed=pm.Data("values", np.zeros(6)))
    for _ in range(RUNS):
        truth = {"mu": rng.normal(), "sigma": abs(rng.normal())}
        pm.set_data({"values": rng.normal(truth["mu"], truth["sigma"], 6)}, model=model)
        posterior = bw.nuts(model, draws=300, tune=200, chains=2, random_seed=rng).tree["posterior"]
        ranks.append([(posterior[name] < value).mean().item() for name, value in truth.items()])
    assert (stats.kstest(ranks, "uniform").pvalue > 0.002).all()


def test_every_bootstrap_interval_covers_a_slope():
    rng, hits = np.random.default_rng(3), []
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=2)
        mu = beta[0] + beta[1] * pm.Data("x", np.zeros(100))
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=pm.Data("values", np.zeros(100)))
    for _ in range(RUNS):
        x = rng.uniform(-1, 1, 100)
        pm.set_data({"x": x, "values": 2 * x + (0.3 + x**2) * rng.normal(size=100)}, model=model)
        fit = bw.bootstrap(model, draws=384, random_seed=rng)
        limits = {method: fit.interval(method=method)["beta"][1] for method in fit.INTERVALS}
        hits.append([lower < 2 < upper for lower, upper in limits.values()])
    assert all(map(is_nominal, np.transpose(hits)))
