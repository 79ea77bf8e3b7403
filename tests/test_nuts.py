import arviz_stats as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayeswork as bw
from cases import FIVE, LINE_X, LINE_Y, codes, with_intercept


def assert_mean_and_sd(fit, mean, sd):
    table = fit.summary()
    assert (np.abs(table["estimate"] - mean) < 4 * table["mcse_mean"]).all()
    np.testing.assert_allclose(table["se"], sd, rtol=0.08)


@pytest.fixture(scope="module")
def skewed():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=[0, 2, 0])
    return model, bw.nuts(model, draws=4000, random_seed=0)


def test_a_skewed_posterior_has_its_exact_law(skewed):
    exact, (_, fit) = stats.gamma(3, scale=1 / 4), skewed
    assert_mean_and_sd(fit, exact.mean(), exact.std())
    np.testing.assert_allclose(exact.cdf(fit.interval()["rate"]), [0.025, 0.975], atol=0.007)
    lower, upper = fit.interval(0.9, "hdi")["rate"].to_numpy()
    assert exact.pdf(lower) == pytest.approx(exact.pdf(upper), abs=0.08)
    assert fit.findings == []


def test_the_tree_is_one_that_arviz_accepts(skewed):
    _, fit = skewed
    theirs = az.summary(fit.tree, round_to="none", ci_prob=0.95).loc["rate"]
    ours = fit.summary().loc["rate"]
    for name in ("ess_bulk", "r_hat", "mcse_mean"):
        assert ours[name] == pytest.approx(theirs[name])
    assert ours["lower"] == pytest.approx(theirs["eti95_lb"])
    assert fit.tree["sample_stats"]["diverging"].shape == (4, 4000)


def test_one_seed_gives_one_result_and_short_runs_are_flagged(skewed):
    model, _ = skewed
    first, second = (bw.nuts(model, draws=30, chains=1, random_seed=1) for _ in range(2))
    assert first.tree.equals(second.tree)
    assert "low_ess" in codes(first)


def test_a_near_perfect_correlation_costs_nothing():
    X = with_intercept(LINE_X + 1e6)
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Flat("beta", shape=2), 0.3, observed=LINE_Y)
    fit = bw.nuts(model, random_seed=0)
    sd = 0.3 * np.sqrt([1 / 6 + (1e6 + 3.5) ** 2 / 17.5, 1 / 17.5])
    assert_mean_and_sd(fit, [1.206667 - 1e6 * 0.9457142857, 0.945714], sd)
    assert fit.summary()["ess_bulk"].min() > 2000
    assert fit.tree["sample_stats"]["n_steps"].mean() < 8


def test_flat_priors_give_the_t_interval():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.math.exp(pm.Flat("log_sigma")), observed=FIVE)
    fit = bw.nuts(model, draws=10_000, target_accept=0.9, random_seed=0)
    np.testing.assert_allclose(fit.interval()["mu"], [11.2283, 13.3717], atol=0.06)


def test_warm_up_finds_the_scale_when_the_mode_has_no_curvature():
    scales = np.array([1e-3, 1.0, 1e3])
    with pm.Model() as model:
        pm.Laplace("x", 0, scales)
    fit = bw.nuts(model, draws=3000, random_seed=0)
    assert_mean_and_sd(fit, 0, np.sqrt(2) * scales)
    assert fit.tree["sample_stats"]["n_steps"].mean() < 20


def test_a_funnel_is_reported():
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3)), shape=9)
    assert {"high_r_hat", "low_ess"} <= set(codes(bw.nuts(model, random_seed=0)))


def test_chains_start_in_each_mode_so_that_r_hat_can_tell():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 10) ** 2, 0.5, observed=FIVE)
    assert {"multiple_modes", "high_r_hat"} <= set(codes(bw.nuts(model, random_seed=0)))


def test_divergences_are_counted():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("wall", pm.math.switch(x > -0.5, 0, -np.inf))
    fit = bw.nuts(model, random_seed=0)
    assert fit.divergences == fit.tree["sample_stats"]["diverging"].sum() > 0
    assert "divergences" in codes(fit)
