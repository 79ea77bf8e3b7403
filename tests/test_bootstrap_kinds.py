"""Each kind and interval of the bootstrap, against exact values and SciPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import special, stats

import bayeswork as bw
import cases
from bayeswork.errors import UndefinedIntervalWarning
from bayeswork.numerics import bootstrap_intervals
from cases import FIVE, LINE_X, LINE_Y, codes, logistic, regression, with_intercept

N = 60
SKEWED = np.random.default_rng(0).exponential(size=N)
X = with_intercept(np.random.default_rng(1).normal(size=N))
NOISY = X @ [1, 2] + X[:, 1] * np.random.default_rng(2).normal(size=N)


def mean_of(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=y)
    return model


def replicates(fit, name):
    return fit.tree["posterior"][name].to_numpy()[0]


def run(model, draws=10_000, **options):
    return bw.bootstrap(model, draws=draws, random_seed=0, **options)


def test_the_bayesian_bootstrap_of_a_mean_has_its_exact_sd():
    fit = run(mean_of(FIVE), 40_000, kind="bayesian")
    assert fit.se["mu"] == pytest.approx(0.315172, rel=0.012)
    with pytest.raises(bw.ModelError, match="a posterior"):
        fit.interval(method="bca")


def test_strata_clusters_and_blocks_have_their_exact_variances():
    y = np.cumsum(SKEWED - 1) / 3
    model, label = mean_of(y), np.arange(N) // 6
    table = y.reshape(10, 6)
    within, between = np.sqrt(table.var(axis=1).mean() / N), table.mean(axis=1).std() / np.sqrt(10)
    assert run(model, strata=label).se["mu"] == pytest.approx(within, rel=0.025)
    assert run(model, groups=label).se["mu"] == pytest.approx(between, rel=0.025)
    assert run(model, kind="wild", groups=label).se["mu"] == pytest.approx(between, rel=0.025)
    smooth = run(model, kind="bayesian", groups=label.astype(str))
    assert smooth.se["mu"] == pytest.approx(between * np.sqrt(10 / 11), rel=0.025)

    runs = [sum(np.roll(y, -i) for i in range(length)) for length in (7, 4)]  # 60 = 8 * 7 + 4
    blocks = run(model, block=7)
    assert blocks.se["mu"] == pytest.approx(
        np.sqrt(8 * runs[0].var() + runs[1].var()) / N, rel=0.025
    )
    assert abs(blocks.bias["mu"]) < 0.04 * blocks.se["mu"]
    assert blocks.refinements.pivots[1]["mu"] == pytest.approx(blocks.se["mu"].item(), rel=0.025)
    assert blocks.unit == "run of 7 rows of y"


def test_residual_and_wild_bootstraps_reach_the_wald_and_sandwich_errors():
    model, exact = regression(X, NOISY), sm.OLS(NOISY, X).fit()
    wald = exact.bse * np.sqrt((N - 2) / N)
    np.testing.assert_allclose(run(model, kind="residual").se["beta"], wald, rtol=0.025)
    wild = run(model, kind="wild")
    np.testing.assert_allclose(wild.se["beta"], exact.HC0_se, rtol=0.025)
    np.testing.assert_allclose(wild.refinements.pivots[1]["beta"], exact.HC0_se, rtol=1e-5)
    assert np.isnan(wild.se["sigma"])
    assert codes(wild) == ["spread_not_resampled"]


def test_residuals_are_centred_when_there_is_no_intercept():
    fit = run(regression(LINE_X[:, None], LINE_Y + 3), kind="residual")
    assert fit.estimate["beta"].item() == pytest.approx(1.916484, abs=1e-6)
    assert abs(fit.bias["beta"].item()) < 0.01  # uncentred, it would be 0.187


@pytest.mark.parametrize("method", ["percentile", "basic", "bca"])
def test_intervals_agree_with_scipy(method):
    fit = run(mean_of(SKEWED), 20_000)
    theirs = stats.bootstrap([SKEWED], np.mean, n_resamples=200_000, method=method, rng=0)
    gaps = fit.interval(method=method)["mu"] - np.array(theirs.confidence_interval)
    assert (abs(gaps) < 3.5 * fit.mcse(method=method)["mu"]).all()


def test_studentized_and_normal_intervals_agree_with_their_definitions():
    fit = run(mean_of(SKEWED), 20_000)
    resamples = np.random.default_rng(5).choice(SKEWED, (200_000, N))
    ratios = (resamples.mean(axis=1) - SKEWED.mean()) / resamples.std(axis=1)
    exact = {
        "studentized": SKEWED.mean() - SKEWED.std() * np.quantile(ratios, [0.975, 0.025]),
        "normal": stats.norm.interval(0.95, SKEWED.mean(), SKEWED.std() / np.sqrt(N)),
    }
    for method, limits in exact.items():
        gaps = fit.interval(method=method)["mu"] - np.array(limits)
        assert (abs(gaps) < 3.5 * fit.mcse(method=method)["mu"]).all()


def test_the_stated_monte_carlo_errors_are_the_limits_own_spread():
    runs, centre = np.random.default_rng(0).gamma(8, size=(1500, 2000)), np.full(1500, 8.0)
    for limits, errors in [
        bootstrap_intervals.percentile(runs, 0.95),
        bootstrap_intervals.basic(runs, centre, 0.95),
        bootstrap_intervals.normal(runs, centre, 0.95),
        bootstrap_intervals.bca(runs, centre, np.full(1500, 0.04), 0.95),
    ]:
        np.testing.assert_allclose(errors.mean(axis=0), limits.std(axis=0), rtol=0.12)


def test_parametric_bca_and_studentized_limits_of_a_rate_are_the_exact_ones():
    fit = run(cases.aircondit_exponential(), 20_000, kind="parametric")
    exact = stats.gamma(12, scale=fit.estimate["rate"].item() / 12).interval(0.95)
    for method in ("bca", "studentized"):
        np.testing.assert_allclose(fit.interval(method=method)["rate"], exact, rtol=0.035)


def test_bca_on_many_rows_takes_few_refits(monkeypatch):
    y = np.random.default_rng(0).lognormal(size=20_000)
    fit, counts = run(mean_of(y), 100), []
    replication = fit.refinements.replication
    solve = replication.solve
    monkeypatch.setattr(replication, "solve", lambda data: counts.append(data.count) or solve(data))
    exact = stats.skew(y) / 6 / np.sqrt(len(y))
    assert fit.refinements.acceleration["mu"] == pytest.approx(exact, abs=0.003)
    assert sum(counts) == 500


def test_a_tied_median_has_no_bca_interval_and_says_so():
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), 1, observed=[2, 3, 3, 3, 3, 3, 8])
    fit = run(model, 200)
    with pytest.warns(UndefinedIntervalWarning, match="tied median"):
        assert fit.interval(method="bca")["mu"].isnull().all()
    assert "interval_undefined" in codes(fit)


def test_a_statistic_gets_every_interval_that_a_parameter_does():
    fit = run(regression(X, NOISY), 500, statistic=lambda e: {"twice": 2 * e["beta"][1]})
    for method in fit.INTERVALS:
        table = fit.summary(method=method)
        np.testing.assert_allclose(table.loc["twice"], 2 * table.loc["beta[1]"], rtol=1e-6)
    with pytest.raises(bw.ModelError, match="beta and sigma"):
        run(regression(X, NOISY), statistic=lambda e: e["slope"])


def test_a_missing_level_spoils_only_what_depends_on_it():
    y, level = [1, 2, 1.5, 2.5, 4, 5, 4.5, 3.5, 5.5, 9], np.repeat([0, 1, 2], [4, 5, 1])
    # The rare level is the baseline, so no coefficient survives it, but two of the means do.
    design = with_intercept(level == 0, level == 1)
    options = {"statistic": lambda e: {"means": e["beta"][0] + np.append(e["beta"][1:], 0)}}
    fit = run(regression(design, y), 2000, **options)
    assert fit.missing["means"][2] / 2000 == pytest.approx(0.3487, abs=0.035)
    np.testing.assert_array_equal(fit.se["means"].isnull(), [False, False, True])
    assert fit.se["beta"].isnull().all()
    lone = replicates(fit, "means")[:, 2]
    np.testing.assert_allclose(lone[~np.isnan(lone)], 9, atol=1e-3)
    assert codes(fit) == ["too_many_failed_replicates"]
    assert "strata=" in fit.findings[0].message

    rows = np.random.default_rng(0).integers(10, size=(50_000, 10))
    first = pd.DataFrame(np.where(level[rows] == 0, np.array(y)[rows], np.nan)).mean(axis=1)
    assert fit.se["means"][0] == pytest.approx(first.std(), rel=0.06)

    kept = run(regression(design, y), 2000, strata=level, **options)
    assert kept.failed == 0
    assert kept.se["means"][0] == pytest.approx(np.std(y[:4]) / 2, rel=0.06)
    assert np.isnan(kept.se["means"][2])  # and not 0
    assert codes(kept) == ["rests_on_one_unit"]
    for kind in ("bayesian", "wild"):
        fit = run(regression(design, y), 200, kind=kind, **options)
        np.testing.assert_array_equal(fit.se["means"].isnull(), [False, False, True])


def test_separation_by_a_rare_level_leaves_the_other_coefficients_exact():
    rng = np.random.default_rng(0)
    design = with_intercept(rng.normal(size=150), np.arange(150) < 4, rng.normal(size=150))
    y = np.r_[[0, 0, 1, 1], rng.random(146) < special.expit(design[4:, 1])]
    fit = run(logistic(design, y), 128)
    replication = fit.refinements.replication
    weights = replication.data(replication.jobs[0]).weights.astype(int)
    for counts, ours in zip(weights, replicates(fit, "beta"), strict=True):
        assert np.isnan(ours[2]) == (not (counts[:2].any() and counts[2:4].any()))
        if np.isnan(ours[2]):
            rows = np.repeat(np.arange(4, 150), counts[4:])
            exact = sm.Logit(y[rows], design[rows][:, [0, 1, 3]]).fit(disp=0).params
            np.testing.assert_allclose(ours[[0, 1, 3]], exact, atol=2e-4)


def test_a_level_that_lives_in_one_cluster_is_missed_with_it():
    rng, cluster = np.random.default_rng(0), np.arange(5000) // 250
    design = with_intercept(rng.normal(size=5000), cluster == 0)
    fit = run(regression(design, rng.normal(size=5000)), 200, groups=cluster)
    assert fit.missing["beta"][2] / 200 == pytest.approx(0.95**20, abs=0.1)
    np.testing.assert_array_equal(fit.missing["beta"][:2], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "residual"}, "Exponential, and not a location"),
        ({"kind": "wild"}, "Exponential, and not a location"),
        ({"groups": [1, 2]}, "each of the 12 observed rows"),
        ({"groups": np.ones(12)}, "only one unit"),
        ({"strata": [None] + [1] * 11}, "no label in row 0"),
        ({"groups": np.arange(12) // 2, "strata": np.arange(12) % 2}, "splits a unit"),
        ({"block": 7}, "at most half"),
        ({"kind": "parametric", "block": 2}, "takes no block"),
        ({"select": "aic"}, "name: model"),
        ({"executor": "cluster"}, "concurrent.futures"),
    ],
)
def test_what_is_not_valid_is_refused_with_the_reason(options, message):
    with pytest.raises((bw.ModelError, ValueError), match=message):
        bw.bootstrap(cases.aircondit_exponential(), **options)
