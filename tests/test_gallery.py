"""The whole analysis of each gallery model that has latent variables or censoring."""

from importlib import import_module

import numpy as np
import pytest

import bayeswork as bw
from cases import ANSWERS, codes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "case", "unit"),
    [
        ("mixture", "faithful_mixture", "row of waiting"),
        ("hierarchical", "sleepstudy_intercept", "group of rows of Reaction that share level"),
        ("counts", "quine_negbin", "row of Days"),
        ("survival", "lung_weibull", "row of time"),
        ("eight_schools", None, "row of effect"),
    ],
)
def test_every_method_answers_in_one_unit(name, case, unit, tmp_path):
    analysis = bw.analyze(import_module(f"bayeswork.models.{name}").build(), random_seed=1)
    gibbs = [] if name in ("counts", "survival") else ["gibbs"]
    assert ("nothing_conjugate" in codes(analysis)) == (not gibbs)
    assert (list(analysis.fits), analysis.skipped) == (["mle", "bootstrap", "nuts", *gibbs], {})
    assert {analysis.fits["bootstrap"].unit, *analysis.criteria["unit"]} == {unit}
    assert not {"high_r_hat", "too_many_failed_replicates"} & set(codes(analysis))
    value = analysis.criteria["value"]
    assert abs(value["loo"] - value["aic"]) < 8
    if case:
        assert value["aic"] == pytest.approx(ANSWERS[case]["aic"], abs=1e-5)
        table = analysis.summary()
        mle, nuts = (table.xs(method, level="method") for method in ("mle", "nuts"))
        assert (np.abs(nuts["estimate"] - mle["estimate"]) < mle["se"]).all()
    assert unit in analysis.report(tmp_path / "report.html").read_text()
