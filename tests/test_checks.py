"""The kinds of predictive check, and a user's own discrepancies."""

import matplotlib
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayeswork as bw
from cases import FIVE, codes, regression, with_intercept

matplotlib.use("Agg")


@pytest.fixture(scope="module")
def analysis():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100), 1, observed=FIVE)
    return bw.analyze(model, methods=["mle", "bootstrap", "nuts"], random_seed=0)


def test_the_kinds_stand_side_by_side_with_their_exact_spreads(analysis):
    checks = bw.check(analysis, random_seed=0)
    spreads = {kind: each.replicated["y", "mean"].std() for kind, each in checks.checks.items()}
    variances = {"posterior": 0.4, "bootstrap": 0.2 + 0.345254**2, "plug-in": 0.2, "prior": 100**2}
    assert spreads == pytest.approx({kind: v**0.5 for kind, v in variances.items()}, rel=0.05)
    assert checks.summary().loc["y", "mean"].index.tolist() == list(variances)
    assert "plug-in" in repr(checks)
    assert len(checks.plot().subfigs) == 4


def test_a_discrepancy_of_data_and_parameters_is_compared_draw_by_draw(analysis):
    own = {"chi-square": lambda y, at: ((y - at["mu"]) ** 2).sum(), "median": np.median}
    check = bw.check(analysis.fits["nuts"], discrepancies=own, random_seed=0)
    table = check.summary().loc["y"]
    exact = stats.chi2(1).expect(lambda extra: stats.chi2.sf(5 * FIVE.var() + extra, 5))
    assert table.loc["chi-square", "p_greater"] == pytest.approx(exact, abs=0.03)
    assert table.loc["median", "observed"] == pytest.approx(12.1)
    assert len(check.plot(kind="statistics").get_viz("figure").axes) == len(table)


def test_loo_pit_is_drawn_for_a_posterior_alone():
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    model = regression(with_intercept(x), x + noise)
    plot = bw.check(bw.nuts(model, random_seed=0), random_seed=0).plot(kind="loo_pit")
    assert plot.get_viz("figure").axes[0].lines
    with pytest.raises(bw.ModelError, match="needs a posterior"):
        bw.check(bw.mle(model)).plot(kind="loo_pit")


def test_the_prior_predictive_obeys_an_ordering_and_needs_proper_priors():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", shape=2, transform=ordered, initval=[-1, 1])
        pm.Normal("y", mu[1] - mu[0], 0.01, observed=FIVE)
    check = bw.check(model, random_seed=0)
    assert check.replicated["y", "mean"].mean() == pytest.approx(2 / np.sqrt(np.pi), abs=0.06)
    assert codes(check) == ["prior_data_conflict"]
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("mu"), observed=FIVE)
    with pytest.raises(bw.ModelError, match="flat prior"):
        bw.check(flat)


def test_survival_data_are_replicated_with_their_share_of_censoring():
    lifetime, limit = np.random.default_rng(0).exponential(size=(2, 400))
    time = np.minimum(lifetime, limit)
    with pm.Model() as model:
        upper = np.where(lifetime < limit, np.inf, time)
        pm.Censored("time", pm.Exponential.dist(pm.HalfNormal("rate")), None, upper, observed=time)
    check = bw.check(bw.mle(model), draws=300, random_seed=0)
    share = check.replicated["time", "share censored"].mean()
    assert share == pytest.approx(np.mean(limit < lifetime), abs=0.04)  # 0.33 with no new limits
    assert codes(check) == []
    with pytest.raises(bw.ModelError, match="too many events"):
        bw.bootstrap(model, kind="parametric")


@pytest.mark.slow
def test_one_odd_group_shows_only_among_new_groups():
    rng, group = np.random.default_rng(0), np.arange(200) // 5
    y = np.append(15, rng.normal(size=39))[group] + rng.normal(size=200)
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 5), shape=40)
        pm.Normal("y", u[group], pm.HalfNormal("sigma"), observed=y)
    for fit in (bw.nuts(model, random_seed=0), bw.mle(model)):
        shares = {
            groups: bw.check(fit, groups=groups, draws=500, random_seed=0).summary()["p_greater"]
            for groups in ("same", "new")
        }
        assert shares["same"]["y", "most extreme group mean"] > 0.05
        assert shares["new"]["y", "most extreme group mean"] < 0.005


def test_columns_fitted_as_independent_are_found_correlated():
    y = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 0.7], [0.7, 1]], 60)
    with pm.Model(coords={"site/plot": ["a", "b"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="site/plot"), 1, observed=y)
    [finding] = bw.check(bw.mle(model), random_seed=0).findings
    assert "residual correlation" in finding.message
