import numpy as np
import pytest

import bayeswork as bw
import cases
from cases import ANSWERS


def values(mapping):
    return np.array(list(mapping.values()), float)


SLOW = (cases.sleepstudy_slope, cases.cbpp_nagq1, cases.cbpp_nagq25, cases.lung_weibull)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.__name__, marks=[pytest.mark.slow] * (case in SLOW))
        for case in cases.PLAIN_CASES + cases.LATENT_CASES
    ],
)
def test_mle_matches_r(case):
    nodes = 1 if case is cases.cbpp_nagq1 else None
    assert_matches(bw.mle(case(), quadrature_nodes=nodes), ANSWERS[case.__name__])


def test_frequency_weights_stand_for_repeated_rows():
    model, counts = cases.housing_ordinal(expand=False), cases.load("housing")["Freq"]
    answer = ANSWERS["housing_ordinal"]
    assert_matches(bw.mle(model, weights=counts), answer)
    replicates = bw.bootstrap(model, weights=counts, random_seed=0)
    np.testing.assert_allclose(replicates.summary()["se"], values(answer["hc0"]), rtol=0.06)


def assert_matches(fit, answer):
    table, se = fit.summary(), values(answer["se"])
    np.testing.assert_allclose(table["estimate"] / se, values(answer["estimate"]) / se, 0, 1e-6)
    np.testing.assert_allclose(table["se"], se, rtol=1e-5)
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-7)
    assert (fit.k, fit.n) == (answer["k"], answer["n"])
    assert (fit.aic, fit.bic) == pytest.approx((answer["aic"], answer["bic"]), abs=1e-6)
    assert fit.findings == []

    limits = fit.summary(method="profile")[["lower", "upper"]]
    np.testing.assert_allclose(
        limits / se[:, None], values(answer["profile"]) / se[:, None], 0, 1e-3
    )
    if answer["hc0"]:
        np.testing.assert_allclose(
            fit.summary(method="sandwich")["se"], values(answer["hc0"]), 1e-5
        )


@pytest.mark.parametrize(
    "case",
    [cases.aircondit_exponential, cases.cars_lm, cases.birthwt_logistic],
    ids=lambda case: case.__name__,
)
def test_cases_bootstrap_matches_r_within_monte_carlo_error(case):
    answer = ANSWERS[case.__name__]["bootstrap"]
    fit = bw.bootstrap(case(), kind="cases", draws=answer["R"], random_seed=1)
    table = fit.summary().join(fit.summary(method="bca").add_suffix("_bca"))
    accelerations = np.hstack([a.to_numpy().ravel() for a in fit.refinements.acceleration.values()])
    np.testing.assert_allclose(
        accelerations, values(answer["acceleration"])[: len(table)], atol=2e-4
    )
    for ours, name in zip(table.itertuples(), answer["se"], strict=False):
        # Both runs have R's Monte Carlo error; allow 3.5 SDs of their difference.
        error = {key: 3.5 * np.sqrt(2) * np.array(v) for key, v in answer["mc_se"][name].items()}
        assert abs(ours.se - answer["se"][name]) < error["se"]
        gaps = np.array([ours.lower, ours.upper]) - answer["percentile"][name]
        assert (np.abs(gaps) < error["percentile"]).all()
        gaps = np.array([ours.lower_bca, ours.upper_bca]) - answer["bca"][name]
        noise = np.hypot([ours.mcse_lower_bca, ours.mcse_upper_bca], answer["mc_se"][name]["bca"])
        assert (np.abs(gaps) < 3.5 * noise).all()
    assert abs(fit.failed - answer["n_failed"]) <= 3.5 * np.sqrt(2 * answer["n_failed"])
