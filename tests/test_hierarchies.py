"""Group effects are integrated out, however they are written."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, optimize, special, stats

import bayeswork as bw
import cases
from bayeswork.models import eight_schools
from cases import close, codes

Y = np.array([1.0, 2, 3, 4, 5, 6, 2, 4, 3, 7, 6, 8])
GROUP = np.repeat(np.arange(4), 3)


def one_way(y=Y, group=GROUP, centred=True, prior_sd=10):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, prior_sd), pm.HalfNormal("tau", prior_sd)
        sigma, count = pm.HalfNormal("sigma", prior_sd), int(group.max()) + 1
        if centred:
            level = pm.Normal("level", mu, tau, shape=count)
        else:
            level = pm.Deterministic("level", mu + tau * pm.Normal("z", shape=count))
        pm.Normal("y", level[group], sigma, observed=y)
    return model


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.slow
def test_both_forms_give_one_answer_whatever_the_units_order_and_priors(centred):
    fit = bw.mle(one_way(centred=centred))
    close(fit.summary()["estimate"], [4.25, 1.831438, 1])
    close(
        [fit.se["mu"], fit.loglik, fit.k, fit.n, fit.aic], [0.960143, -21.834384, 3, 12, 49.668769]
    )
    assert list(fit.integrated.values()) == ["integrated out exactly"]
    shrinkage = 1.831438**2 / (1.831438**2 + 1 / 3)
    close(fit.effects["level"], 4.25 + shrinkage * (np.array([2, 5, 3, 7]) - 4.25))

    rng = np.random.default_rng(0)
    for unit, shift in [(1e-6, 0), (1e6, 0), (1, 1e6), (30, -500)]:
        order = rng.permutation(12)
        moved = bw.mle(
            one_way((unit * Y + shift)[order], GROUP[order], centred, 10 ** rng.uniform(-2, 4))
        )
        close((moved.summary()["estimate"] - [shift, 0, 0]) / unit, [4.25, 1.831438, 1])
        close(moved.summary()["se"] / unit, fit.summary()["se"], 5)
        close(moved.loglik, -21.834384 - 12 * np.log(unit))


@pytest.mark.slow
def test_the_bootstrap_resamples_whole_groups_or_redraws_their_effects():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 5)
    y = rng.normal(0, 2, 40)[group] + rng.normal(size=200)
    model = one_way(y, group)
    by_group = y.reshape(40, 5).mean(axis=1).std() / np.sqrt(40)
    for kind in ("cases", "parametric"):
        fit = bw.bootstrap(model, kind=kind, random_seed=0)
        assert fit.unit == "group of rows of y that share level"
        assert fit.se["mu"] == pytest.approx(by_group, rel=0.05)
    close(bw.mle(model).summary(method="sandwich").loc["mu", "se"], by_group)


@pytest.mark.slow
def test_ten_thousand_groups_match_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    table = rng.normal(50, 2, (10_000, 1)) + rng.normal(0, 3, (10_000, 10))
    fit = bw.mle(one_way(table.ravel(), np.repeat(np.arange(10_000), 10), centred=False))
    within = table.var(axis=1, ddof=1).mean()
    expected = [table.mean(), np.sqrt(table.mean(axis=1).var() - within / 10), np.sqrt(within)]
    close(fit.summary()["estimate"], expected, 7)


@pytest.mark.slow
def test_eight_schools_is_on_its_boundary():
    data, fit = cases.load("eight_schools"), bw.mle(eight_schools.build())
    y, se = data["effect"], data["se"]

    def profile(tau):
        sd = np.hypot(se, tau)
        return stats.norm.logpdf(y, np.average(y, weights=sd**-2), sd).sum()

    close(fit.summary()["estimate"], [np.average(y, weights=se**-2.0), 0], 5)
    close([fit.loglik, fit.se["mu"]], [profile(0), (se**-2.0).sum() ** -0.5], 5)
    upper = optimize.brentq(lambda tau: 2 * (profile(0) - profile(tau)) - 3.841459, 1, 50)
    close(fit.interval(method="profile")["tau"], [0, upper], 3)
    assert "boundary" in codes(fit)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["nested", "crossed"])
def test_two_levels_of_effects_match_the_dense_normal(design):
    rng = np.random.default_rng(1)
    inner = np.repeat(np.arange(24), 5)
    outer = inner // 4 if design == "nested" else rng.integers(6, size=120)
    y = rng.normal(0, 2, 6)[outer] + rng.normal(size=24)[inner] + rng.normal(size=120)
    with pm.Model() as model:
        mu, sd = pm.Normal("mu"), [pm.HalfNormal("sd_a"), pm.HalfNormal("sigma")]
        a = pm.Normal("a", mu, sd[0], shape=6)
        if design == "nested":
            mean = pm.Normal("b", a[np.arange(24) // 4], pm.HalfNormal("sd_b"))[inner]
        else:
            mean = a[outer] + pm.Normal("b", 0, pm.HalfNormal("sd_b"), shape=24)[inner]
        pm.Normal("y", mean, sd[1], observed=y)

    def loglik(t):
        cov = sum(
            s**2 * (g[:, None] == g)
            for s, g in zip(t[1:], (outer, np.arange(120), inner), strict=True)
        )
        return stats.multivariate_normal.logpdf(y, np.full(120, t[0]), cov)

    fit = bw.mle(model)
    best = optimize.minimize(lambda t: -loglik(t), np.ones(4), tol=1e-8)
    close(fit.summary()["estimate"], np.abs(best.x) * [np.sign(best.x[0]), 1, 1, 1], 4)
    close(fit.loglik, -best.fun)
    assert fit.unit.startswith("group" if design == "nested" else "the whole")


@pytest.mark.slow
def test_a_beta_binomial_hierarchy_matches_its_closed_form():
    rng = np.random.default_rng(0)
    y = rng.binomial(15, rng.beta(1.5, 5, 60))
    with pm.Model() as model:
        p = pm.Beta("p", pm.HalfNormal("a"), pm.HalfNormal("b"), shape=60)
        pm.Binomial("y", 15, p, observed=y)
    fit = bw.mle(model)
    best = optimize.minimize(lambda t: -stats.betabinom.logpmf(y, 15, *t).sum(), [1, 4], tol=1e-9)
    close(fit.loglik, -best.fun, 5)
    close(fit.summary()["estimate"], best.x, 3)
    assert fit.unit == "row of y"


@pytest.mark.slow
def test_quadrature_is_refined_until_it_is_right():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(80), 3)
    y = rng.random(240) < special.expit(rng.normal(0, 4, 80)[group])
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=80)
        pm.Bernoulli("y", logit_p=u[group], observed=y)
    fit = bw.mle(model)
    law, successes = stats.norm(*fit.summary()["estimate"]), y.reshape(80, 3).sum(axis=1)
    exact = integrate.quad_vec(
        lambda u: special.expit(u) ** successes * special.expit(-u) ** (3 - successes) * law.pdf(u),
        -60,
        60,
    )[0]
    close(fit.loglik, np.log(exact).sum(), 4)


def test_latent_can_be_overridden():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("level", 4, 2, shape=4)[GROUP], pm.HalfNormal("s"), observed=Y)
    assert (bw.mle(model).k, bw.mle(model, latent=["level"]).k) == (5, 1)
    with pytest.raises(bw.ModelError, match="latent names u"):
        bw.mle(model, latent=["u"])


def test_too_many_effects_in_one_block_are_refused():
    rng = np.random.default_rng(0)
    a, b = rng.integers(3000, size=(2, 20_000))
    with pm.Model() as model:
        u, v = (pm.Normal(name, 0, pm.HalfNormal(f"sd_{name}"), shape=3000) for name in "uv")
        pm.Normal("y", u[a] + v[b], 1, observed=rng.normal(size=20_000))
    with pytest.raises(bw.ModelError, match="the limit is 2,000"):
        bw.mle(model)


@pytest.mark.slow
def test_a_calendar_year_slope_gives_one_fit_in_both_forms():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(14), 6)
    design = np.column_stack([np.ones(len(group)), rng.uniform(1997, 2003, len(group))])
    y = rng.normal((rng.normal(0, [2000, 1], (14, 2))[group] * design).sum(axis=1))

    def summary(centred):
        with pm.Model() as model:
            mean, tau = pm.Flat("mean", shape=2), pm.HalfFlat("tau", shape=2)
            if centred:
                lines = pm.Normal("lines", mean, tau, shape=(14, 2))
            else:
                lines = mean + tau * pm.Normal("lines", shape=(14, 2))
            pm.Normal("y", (lines[group] * design).sum(axis=1), pm.HalfFlat("sigma"), observed=y)
        return bw.mle(model).summary()[["estimate", "se"]]

    np.testing.assert_allclose(summary(False), summary(True), rtol=1e-3)


@pytest.mark.slow
def test_an_effect_that_decays_to_nothing_at_the_start_still_reaches_its_rows():
    rng, hours = np.random.default_rng(1), np.array([0, 1, 2, 4, 8, 12, 24, 48, 72])
    y = rng.normal(10, 2, (12, 1)) * np.exp(-0.03 * hours) + rng.normal(0, 0.3, (12, 9))
    with pm.Model() as model:
        dose = pm.Normal("dose", pm.Normal("mean", 10, 10), pm.HalfNormal("tau", 5), shape=(12, 1))
        decayed = dose * pm.math.exp(-pm.HalfNormal("rate") * hours)
        pm.Normal("y", decayed, pm.HalfNormal("sd"), observed=y)

    def loss(logs):
        mean, tau, rate, sd = np.exp(logs)
        left = np.exp(-rate * hours)
        covariance = tau**2 * np.outer(left, left) + sd**2 * np.eye(9)
        return -stats.multivariate_normal.logpdf(y, mean * left, covariance).sum()

    exact = optimize.minimize(loss, np.log([10, 2, 0.03, 0.3]))
    assert bw.mle(model).loglik == pytest.approx(-exact.fun, abs=1e-6)
