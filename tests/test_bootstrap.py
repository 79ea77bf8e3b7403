import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import special, stats

import bayeswork as bw
import cases
from bayeswork.numerics import batching
from bayeswork.numerics.summit import Status
from cases import FIVE, LINE_X, codes, logistic, refits_of, regression, with_intercept


@pytest.mark.parametrize("kind", ["cases", "parametric"])
@pytest.mark.parametrize("n", [150, 3000])
def test_each_logistic_replicate_is_within_a_thousandth_of_an_se(kind, n):
    rng = np.random.default_rng(n)
    X = with_intercept(rng.normal(2000, 10, n), rng.exponential(1e-4, n), rng.random(n) < 0.3)
    y = rng.random(n) < special.expit(X @ [-100, 0.05, 5e3, -1])
    model = logistic(X, y)
    se = bw.mle(model).se["beta"].to_numpy()
    replicates, refits = refits_of(model, kind, 100)
    assert (refits.status == Status.INTERIOR).all()
    for i, point in enumerate(refits.point):
        if kind == "cases":
            rows = np.repeat(np.arange(n), replicates.weights[i].astype(int))
            exact = sm.Logit(y[rows], X[rows]).fit(disp=0, tol=1e-10).params
        else:
            exact = sm.Logit(replicates.replicated["y"][i], X).fit(disp=0, tol=1e-10).params
        assert np.abs((point - exact) / se).max() < 1e-3


def test_each_ill_conditioned_replicate_is_least_squares_or_has_none():
    data = cases.load("longley")
    X, y = cases.design(data, "longley_lm", ["sigma"]), data["Employed"].to_numpy()
    model = regression(X, y)
    se = bw.mle(model).se["beta"].to_numpy()
    replicates, refits = refits_of(model, "cases", 400)
    has_residuals = (replicates.weights > 0).sum(axis=1) > 7
    assert 0 < (~has_residuals).sum() < 20
    np.testing.assert_array_equal(refits.status == Status.INTERIOR, has_residuals)
    for weights, point in zip(
        replicates.weights[has_residuals], refits.point[has_residuals], strict=True
    ):
        root = np.sqrt(weights.astype(float))
        exact = np.linalg.lstsq(X * root[:, None], y * root)[0]
        assert np.abs((point[:7] - exact) / se).max() < 1e-3


def test_exactly_the_separated_resamples_fail():
    y = np.array([0, 0, 1, 0, 1, 1])
    model = logistic(with_intercept(LINE_X), y)
    replicates, refits = refits_of(model, "cases", 500)

    def overlaps(drawn):
        zeros, ones = LINE_X[drawn & (y == 0)], LINE_X[drawn & (y == 1)]
        return len(zeros) and len(ones) and zeros.max() > ones.min() and ones.max() > zeros.min()

    expected = [bool(overlaps(weights > 0)) for weights in replicates.weights]
    np.testing.assert_array_equal(refits.status == Status.INTERIOR, expected)

    fit = bw.bootstrap(model, draws=1000, random_seed=0)
    assert fit.failed / 1000 == pytest.approx(0.5833, abs=0.05)
    assert fit.tree["posterior"].sizes["draw"] == 1000 - fit.failed
    assert fit.summary()[["se", "lower", "upper"]].isna().all(axis=None)
    assert codes(fit) == ["too_many_failed_replicates"]


def test_a_level_missing_from_a_large_resample_is_never_recorded_as_an_estimate():
    rng = np.random.default_rng(0)
    X = with_intercept(rng.normal(size=5000), np.arange(5000) < 2)
    replicates, refits = refits_of(regression(X, rng.normal(size=5000)), "cases", 200)
    present = replicates.weights[:, :2].any(axis=1)
    assert not present.all()
    np.testing.assert_array_equal(refits.status, np.where(present, Status.INTERIOR, Status.FLAT))


def test_the_se_of_a_mean_is_the_exact_bootstrap_value():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=FIVE)
    fit = bw.bootstrap(model, draws=20_000, random_seed=0)
    assert (fit.kind, fit.unit, fit.failed) == ("cases", "row of y", 0)
    assert fit.estimate["mu"] == pytest.approx(12.3)
    assert fit.se["mu"] == pytest.approx(0.345254, rel=0.015)


def test_the_parametric_bootstrap_of_a_rate_has_its_exact_distribution():
    fit = bw.bootstrap(cases.aircondit_exponential(), kind="parametric", draws=5000, random_seed=0)
    exact = stats.invgamma(12, scale=12 * float(fit.estimate["rate"]))
    assert stats.kstest(fit.tree["posterior"]["rate"][0], exact.cdf).pvalue > 0.01


def test_replicates_on_a_boundary_are_kept_at_it():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.arange(10) < 1)
    fit = bw.bootstrap(model, random_seed=0)
    assert fit.failed == 0
    assert (fit.tree["posterior"]["p"] == 0).mean() == pytest.approx(0.9**10, abs=0.035)
    assert fit.se["p"] == pytest.approx(np.sqrt(0.009), rel=0.06)
    assert codes(fit) == ["replicates_on_boundary"]


@pytest.mark.parametrize(
    ("dims", "sd"), [(("row", "row"), 0), ((None, None), np.sqrt(2) * 0.345254)]
)
def test_variables_are_resampled_together_only_if_they_share_a_dim(dims, sd):
    with pm.Model(coords={"row": range(5)}) as model:
        a, b = pm.Normal("a"), pm.Normal("b")
        pm.Deterministic("change", b - a)
        pm.Normal("before", a, 1, observed=FIVE, dims=dims[0])
        pm.Normal("after", b, 1, observed=FIVE + 1, dims=dims[1])
    assert bw.bootstrap(model, random_seed=0).se["change"] == pytest.approx(sd, rel=0.05, abs=1e-3)


def test_a_single_joint_term_is_simulated_and_never_resampled():
    with pm.Model() as model:
        pm.Multinomial("y", 100, pm.Dirichlet("p", np.ones(3)), observed=[50, 30, 20])
    with pytest.raises(bw.ModelError, match="no rows to resample"):
        bw.bootstrap(model, kind="cases")
    fit = bw.bootstrap(model, random_seed=0)
    assert fit.kind == "parametric"
    np.testing.assert_allclose(fit.se["p"], np.sqrt([0.25, 0.21, 0.16]) / 10, rtol=0.06)


def test_the_parametric_bootstrap_obeys_censoring():
    y = np.minimum(np.random.default_rng(0).exponential(1, 400), 0.5)
    with pm.Model() as model:
        pm.Censored("y", pm.Exponential.dist(pm.HalfNormal("rate")), None, 0.5, observed=y)
    fit = bw.bootstrap(model, kind="parametric", random_seed=0)
    assert fit.se["rate"] == pytest.approx(
        fit.estimate["rate"].item() / np.sqrt((y < 0.5).sum()), rel=0.07
    )


def test_one_seed_gives_one_result_whatever_the_threads(monkeypatch):
    model = cases.cars_lm()

    def replicates(seed):
        return bw.bootstrap(model, random_seed=seed).tree["posterior"]["beta"].to_numpy()

    usual = replicates(3)
    for cores in (1, 5):
        monkeypatch.setattr(batching.os, "sched_getaffinity", lambda _, n=cores: range(n), False)
        np.testing.assert_array_equal(replicates(3), usual)
    assert not np.array_equal(replicates(4), usual)


@pytest.mark.parametrize("options", [{"kind": "jackknife"}, {"draws": 0}, {"draws": 10.5}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        bw.bootstrap(cases.line(), **options)
