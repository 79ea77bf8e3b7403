"""R's answers, from a file and a formula typed on the command line."""

import json
import shlex
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

from bayeswork import ModelError, cli
from cases import ANSWERS

ROOT = Path(__file__).parents[1]
COMMANDS = {
    "aircondit_exponential": "'hours ~ 1' --family exponential --link inverse",
    "cars_lm": "'dist ~ speed'",
    "longley_lm": "'Employed ~ GNP.deflator + GNP + Unemployed + Armed.Forces + Population + Year'",
    "mcycle_bspline": "'accel ~ 0 + bs(times, knots=c(15, 20, 25, 30, 40), intercept=TRUE)'",
    "birthwt_logistic": "'low ~ age + lwt + smoke + ht + ui' --family bernoulli",
    "warpbreaks_poisson": "'breaks ~ wool + tension' --family poisson --levels tension=L,M,H",
    "quine_negbin": "'Days ~ Eth + Sex + Age + Lrn' --family negativebinomial",
    "lung_weibull": "'Surv(time, event) ~ age + sex' --family weibull",
    "housing_ordinal": "'Sat ~ Infl + Type + Cont' --family cumulative --weights Freq --levels "
    "Sat=Low,Medium,High --levels Infl=Low,Medium --levels Type=Tower --levels Cont=Low",
    "sleepstudy_intercept": "'Reaction ~ Days + (1|Subject)'",
    "sleepstudy_slope": "'Reaction ~ Days + (Days|Subject)'",
    "cbpp_nagq1": "'cbind(incidence, size - incidence) ~ factor(period) + (1|herd)' "
    "--family binomial --quadrature-nodes 1",
}
QUICK = ("cars_lm", "birthwt_logistic")


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * (c not in QUICK)) for c in COMMANDS]
)
def test_the_command_line_matches_r(case, monkeypatch):
    # The predictive check has its own tests, and would take most of the time here.
    monkeypatch.setattr("bayeswork.analysis.check_fit", Mock(side_effect=ModelError("Skipped.")))
    answer = ANSWERS[case]
    folders = (ROOT / "models", ROOT / "tests" / "reference")
    data = next(path for folder in folders if (path := folder / answer["data"]).exists())
    arguments = [*shlex.split(COMMANDS[case]), "--data", str(data), "--methods", "mle", "--json"]
    result = CliRunner().invoke(cli.main, ["analyze", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    found = json.loads(result.stdout)

    estimate, se = (np.array([row[key] for row in found["summary"]]) for key in ("estimate", "se"))
    np.testing.assert_allclose(estimate / se, [*answer["estimate"].values()] / se, 0, 1e-6)
    np.testing.assert_allclose(se, [*answer["se"].values()], rtol=1e-5)
    for fact in ("loglik", "k", "n", "aic", "bic"):
        assert found["fits"]["mle"][fact] == pytest.approx(answer[fact], abs=1e-6)
