import gc
import weakref

import arviz_stats as az
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from jax.tree_util import Partial
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import bayeswork as bw
from bayeswork.graph.compiled import read
from bayeswork.numerics.hamiltonian import nuts_chains, tuned_draws
from bayeswork.numerics.threads import one_blas_thread
from bayeswork.numerics.whitening import Scale, cheapest, improved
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
    tails = np.linspace(0, 0.1, 1000)
    shortest = (exact.ppf(tails + 0.9) - exact.ppf(tails)).min()  # 7% below the equal-tailed one
    assert upper - lower == pytest.approx(shortest, rel=0.03)
    assert exact.cdf(upper) - exact.cdf(lower) == pytest.approx(0.9, abs=0.01)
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


@pytest.mark.slow
def test_a_funnel_is_sampled_in_its_non_centred_form():
    with pm.Model() as model:
        pm.Normal("x", 1, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    fit = bw.nuts(model, random_seed=0)
    assert (fit.steps, fit.findings) == ({"v": "NUTS", "x": "NUTS, non-centred"}, [])
    v, x = (fit.tree["posterior"][name].to_numpy()[:, ::2] for name in ("v", "x"))
    assert stats.kstest(v.ravel(), stats.norm(0, 3).cdf).pvalue > 0.001
    assert stats.kstest(((x[..., 0] - 1) / np.exp(v / 2)).ravel(), "norm").pvalue > 0.001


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


def test_a_posterior_against_the_bound_of_a_wide_uniform_does_not_diverge():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", -1000, 1000), 1, observed=[999.5, 1000.5, 1001, 999])
    exact = stats.truncnorm(-np.inf, 0, 1000, 0.5)
    for seed in range(3):
        fit = bw.nuts(model, draws=2000, random_seed=seed)
        assert_mean_and_sd(fit, exact.mean(), exact.std())
        assert fit.divergences == 0


def test_a_few_ridges_among_many_parameters_are_found():
    rng = np.random.default_rng(0)
    sds, axes = np.geomspace(0.01, 100, 500), np.linalg.qr(rng.normal(size=(500, 2)))[0]
    root = sds[:, None] * (np.eye(500) + axes * [30, -0.97] @ axes.T)
    scale = Scale.of(sds * rng.uniform(0.5, 2, 500))
    for _ in range(3):
        noise = rng.normal(size=(4, 80, 500))
        gradients = -noise @ np.linalg.solve(
            root, np.array([scale.times(e) for e in np.eye(500)]).T
        )
        scale = improved(scale, noise @ root.T, gradients)
    found = np.array([scale.times(each) for each in np.eye(500)]).T
    assert np.linalg.cond(np.linalg.solve(found, root)) < 10  # the best diagonal leaves 1,000


def test_a_mild_ridge_is_found_from_fewer_draws_than_parameters():
    rng, axis = np.random.default_rng(0), np.full(500, 500**-0.5)
    root, noise = np.eye(500) + 1.2 * np.outer(axis, axis), rng.normal(size=(4, 25, 500))
    scale = improved(Scale.of(np.ones(500)), noise @ root, -noise @ np.linalg.inv(root))
    found = np.array([scale.times(each) for each in np.eye(500)]).T
    assert np.linalg.cond(np.linalg.solve(found, root)) < 1.3  # from 2.2


def test_more_axes_are_stretched_where_there_are_many_ridges():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(400, 20)))[0]
    root, scale = np.eye(400) - 0.95 * axes @ axes.T, Scale.of(np.ones(400))
    for _ in range(3):
        noise, found = rng.normal(size=(4, 100, 400)), np.array([*map(scale.times, np.eye(400))]).T
        scale = improved(scale, noise @ root, -noise @ np.linalg.solve(root, found))
    found = np.array([*map(scale.times, np.eye(400))]).T
    assert np.linalg.cond(np.linalg.solve(found, root)) < 3  # from 20


def test_a_dense_scale_is_kept_unless_a_diagonal_would_do():
    rng, sds = np.random.default_rng(0), np.geomspace(1e-3, 1e3, 100)
    rotation = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    np.testing.assert_allclose(cheapest(sds[:, None] * rotation), sds)
    correlated = rotation * np.geomspace(1, 5, 100)
    assert cheapest(correlated) is correlated


def run_on(terms, size, seed, tune=None):
    """The draws from a density, and how many warm-up transitions each chain made."""
    rng, done = np.random.default_rng(seed), []
    chains = nuts_chains(Partial(terms), rng.normal(size=(4, size)), rng, done.append)
    return tuned_draws(chains, np.ones(size), tune, 200, None), sum(done) / 4 - 200


def standard_normal(x, _):
    return -(x**2) / 2


def test_trajectories_do_not_run_in_circles():
    # In this many dimensions the tuned step is near 0.43, at which 7 steps just miss the U-turn.
    for seed in range(8):
        drawn, _ = run_on(standard_normal, 130, seed)
        assert drawn["n_steps"].max() <= 15
        assert drawn["acceptance_rate"].mean() > 0.75
        assert drawn["point"].var() == pytest.approx(1, abs=0.03)


def test_only_a_nearly_normal_posterior_ends_the_default_warm_up_early():
    assert run_on(standard_normal, 130, 0)[1] < 200
    assert run_on(standard_normal, 130, 0, tune=500)[1] == 500
    assert run_on(lambda x, _: x - jnp.exp(x), 3, 0)[1] >= 500


def test_blas_gets_its_threads_back_after_overlapping_runs():
    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() == {1}
        second.__exit__(None, None, None)
        assert threads() == {2}


@pytest.mark.slow
def test_a_thousand_effects_in_large_units_agree_with_gibbs():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(1000), 3)
    y = 1e6 + 1e4 * (rng.normal(size=1000)[group] + rng.normal(size=3000))
    with pm.Model() as model:
        level = pm.Normal("level", pm.Flat("mu"), tau=pm.Gamma("between", 1, 1), shape=1000)
        pm.Normal("y", level[group], tau=pm.Gamma("within", 1, 1), observed=y)
    table = bw.race(model, var_names=["mu", "between", "within"], chains=2, random_seed=0).summary()
    assert (table[["gap", "sd_gap"]].abs() < 4).all(axis=None)
    assert table["ess_nuts"].min() > 400


@pytest.mark.slow
def test_heavy_tails_have_their_quantiles():
    with pm.Model() as model:
        pm.StudentT("x", 2, sigma=[1e-3, 1e3])
    x = bw.nuts(model, draws=10_000, random_seed=0).tree["posterior"]["x"] / [1e-3, 1e3]
    shares = [(x < stats.t.ppf(q, 2)).mean(["chain", "draw"]) for q in (0.025, 0.5, 0.975)]
    np.testing.assert_allclose(np.transpose(shares), [[0.025, 0.5, 0.975]] * 2, atol=0.012)


@pytest.mark.slow
def test_stock_pymc_is_an_independent_reference(skewed):
    fit = bw.nuts(skewed[0], sampler="pymc", draws=2000, chains=2, random_seed=0)
    assert_mean_and_sd(fit, 0.75, np.sqrt(3) / 4)
    assert fit.steps == {"rate": "PyMC's NUTS"}
    assert "perf_counter_diff" in fit.tree["sample_stats"]
    with pytest.raises(ValueError, match="sampler must be"):
        bw.nuts(skewed[0], sampler="stan")


def test_a_sampled_model_is_not_kept_alive():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[1, 0, 4])
    bw.nuts(model, draws=20, tune=20)
    bw.gibbs(model, draws=20, tune=20)
    reading = weakref.ref(read(model))
    del model
    for _ in range(3):  # each collection frees one layer of caches
        gc.collect()
    assert reading() is None
