"""The motorcycle spline, where every method's band has a closed form."""

import arviz_stats as az
import numpy as np
import pytest
from scipy import stats

import bayeswork as bw
import cases
from bayeswork.models import spline

DATA = cases.load("mcycle")
B, Y = cases.spline_basis(DATA["times"]), DATA["accel"].to_numpy()
FITTED = B @ np.linalg.lstsq(B, Y)[0]
RSS = ((Y - FITTED) ** 2).sum()
SE = np.sqrt(RSS / 133 * np.diag(B @ np.linalg.solve(B.T @ B, B.T)))
BAND = FITTED[:, None] + SE[:, None] * stats.norm.ppf([0.025, 0.975])


def gap(fit, band):
    """The largest distance between two bands, in least-squares standard errors."""
    return np.abs((fit.interval()["mu"].to_numpy() - band) / SE[:, None]).max()


@pytest.fixture(scope="module")
def analysis():
    model = spline.build()
    return bw.analyze(model, spline.conditionals(model), random_seed=1)


def test_the_wald_band_is_the_least_squares_band():
    assert gap(bw.mle(spline.build(), var_names="mu"), BAND) < 1e-6


def test_the_parametric_bootstrap_band_is_the_least_squares_band():
    fit = bw.bootstrap(
        spline.build(), kind="parametric", draws=20_000, var_names="mu", random_seed=0
    )
    # A 2.5% quantile of 20,000 normal draws has a Monte Carlo error of 0.019 SD.
    assert gap(fit, BAND) < 4 * 0.019
    np.testing.assert_allclose(fit.se["mu"], SE, rtol=0.02)


def test_the_posterior_band_approaches_both_as_the_prior_widens():
    fits = []
    for prior_sd in (10, 50, 1e4):
        model = spline.build(prior_sd=prior_sd)
        options = {"draws": 5000, "var_names": "mu", "random_seed": 0}
        fits.append(bw.gibbs(model, spline.conditionals(model), **options))
    gaps = [gap(fit, BAND) for fit in fits]
    assert gaps[0] > 3 * gaps[1] > 9 * gaps[2]
    # The flat-prior limit is Student's band: sigma is uncertain, so it stays 4.6% wider.
    student = SE[:, None] * np.sqrt(133 / 124) * stats.t.ppf([0.025, 0.975], 124)
    assert gap(fits[2], FITTED[:, None] + student) < 4 * 0.02


def test_gibbs_and_nuts_agree_within_monte_carlo_error(analysis):
    nuts, gibbs = (analysis.fits[method].summary() for method in ("nuts", "gibbs"))
    error = np.hypot(nuts["mcse_mean"], gibbs["mcse_mean"])
    assert (np.abs(nuts["estimate"] - gibbs["estimate"]) < 3.5 * error).all()
    np.testing.assert_allclose(nuts["se"], gibbs["se"], rtol=0.08)


def test_the_analysis_has_every_method_and_finds_the_uneven_noise(analysis):
    table = analysis.summary()
    assert list(table.loc["sigma"].index) == ["mle", "bootstrap", "nuts", "gibbs"]
    assert table[["estimate", "se", "lower", "upper"]].notna().all(axis=None)
    assert {"wrong_variance", "predictive_misfit"} <= set(cases.codes(analysis))
    assert "samplers_differ" not in cases.codes(analysis)


def test_the_criteria_share_one_scale(analysis):
    value = analysis.criteria["value"]
    assert value["aic"] == pytest.approx(cases.ANSWERS["mcycle_bspline"]["aic"])
    np.testing.assert_allclose(value[["waic", "loo"]], value["aic"], atol=3)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_stock_arviz_reads_the_joint_tree(analysis):
    ours = bw.loo(analysis.fits["nuts"], refit=False)
    assert az.loo(analysis.tree).elpd == pytest.approx(ours.elpd)
    assert {"mle", "bootstrap", "gibbs", "posterior_predictive"} <= set(analysis.tree.children)
    shapes = {tree["posterior"]["beta"].shape for tree in analysis.trees.values()}
    assert shapes == {(1, 2000 - analysis.fits["bootstrap"].failed, 9)}


def test_the_curve_holds_each_band_along_time(analysis):
    bands, first_rows = analysis.curve.bands, np.unique(DATA["times"], return_index=True)[1]
    assert list(bands.index.unique("method")) == ["mle", "bootstrap", "nuts", "gibbs"]
    np.testing.assert_allclose(bands.loc["mle"].index, DATA["times"][first_rows])
    np.testing.assert_allclose(bands.loc["mle"][["lower", "upper"]], BAND[first_rows], atol=1e-5)
