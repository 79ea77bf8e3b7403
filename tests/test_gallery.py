"""The gallery's models that have latent variables or censoring."""

import numpy as np
import pytest
from scipy import special

import bayeswork as bw
from bayeswork import models
from bayeswork.models import changepoint, eight_schools, hierarchical, mixture, survival
from cases import ANSWERS, codes

pytestmark = pytest.mark.slow


def assert_hand_written_agree(module, model, nuts):
    by_hand = bw.gibbs(model, module.conditionals(model), draws=500, tune=50, random_seed=0)
    assert all(how.startswith("hand-written") for how in by_hand.steps.values())
    assert (bw.race(nuts, by_hand).summary()[["gap", "sd_gap"]].abs() < 4).all(axis=None)


@pytest.mark.parametrize(
    ("module", "case", "unit"),
    [(mixture, "faithful_mixture", "row of waiting"), (survival, "lung_weibull", "row of time")],
)
def test_every_method_answers_in_one_unit(module, case, unit, tmp_path):
    analysis = bw.analyze(model := module.build(), bootstrap_draws=200, random_seed=1)
    gibbs = ["gibbs"] if module is mixture else []
    assert ("nothing_conjugate" in codes(analysis)) == (not gibbs)
    assert (list(analysis.fits), analysis.skipped) == (["mle", "bootstrap", "nuts", *gibbs], {})
    assert {analysis.fits["bootstrap"].unit, *analysis.criteria["unit"]} == {unit}
    assert not {"high_r_hat", "too_many_failed_replicates"} & set(codes(analysis))
    value = analysis.criteria["value"]
    assert abs(value["loo"] - value["aic"]) < 8
    assert value["aic"] == pytest.approx(ANSWERS[case]["aic"], abs=1e-5)
    table = analysis.summary()
    mle, nuts = (table.xs(method, level="method") for method in ("mle", "nuts"))
    assert (np.abs(nuts["estimate"] - mle["estimate"]) < mle["se"]).all()
    assert unit in analysis.report(tmp_path / "report.html").read_text()
    if gibbs:
        assert_hand_written_agree(module, model, analysis.fits["nuts"])


@pytest.mark.parametrize("module", [hierarchical, eight_schools])
def test_a_hierarchys_hand_written_conditionals_pass_and_agree_with_nuts(module):
    model = module.build()
    assert_hand_written_agree(module, model, bw.nuts(model, random_seed=0))


def test_every_sampler_finds_the_changepoints_exact_posterior():
    counts = models.load("coal")["disasters"].to_numpy()
    years, before = np.arange(1, 111), np.cumsum(counts)[:-1]
    alphas = changepoint.A + np.array([before, 191 - before])
    betas = changepoint.B + np.array([years, 111 - years])
    weights = special.softmax((special.gammaln(alphas) - alphas * np.log(betas)).sum(axis=0))
    model = changepoint.build()
    for fit in (
        bw.nuts(model, random_seed=0),
        bw.gibbs(model, random_seed=0),
        bw.gibbs(model, changepoint.conditionals(model), tune=50, random_seed=0),
    ):
        table, drawn = fit.summary().loc[["early", "late"]], fit.tree["posterior"]["change"]
        assert (np.abs(table["estimate"] - alphas / betas @ weights) < 4 * table["mcse_mean"]).all()
        shares = np.bincount(drawn.to_numpy().ravel() - 1852, minlength=110) / drawn.size
        np.testing.assert_allclose(shares, weights, atol=0.025)
