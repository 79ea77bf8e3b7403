"""Comparing, averaging and testing models, against closed forms and statsmodels."""

import matplotlib
import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats

import bayeswork as bw
import cases
from cases import LINE_X, LINE_Y, close, codes, line, regression, with_intercept

matplotlib.use("Agg")
N = 30
X, NOISE = np.random.default_rng(0).normal(size=(2, N))
Y = X + 0.25 * X**2 + NOISE
Y[0] += 9 * np.sign(NOISE[0])
X[0] = 4.0


def polynomial(degree, y=Y):
    with pm.Model() as model:
        x, beta = pm.Data("x", X), pm.Flat("beta", shape=degree + 1)
        pm.Normal("y", sum(beta[i] * x**i for i in range(degree + 1)), 1, observed=y)
    return model


def least_squares(degree):
    return sm.OLS(Y, np.vander(X, degree + 1, increasing=True)).fit()


@pytest.fixture(scope="module")
def comparison():
    return bw.compare({f"degree {d}": polynomial(d) for d in (0, 1)}, random_seed=0)


def test_every_criterion_is_its_closed_form(comparison):
    table, deviances = comparison.summary(), []
    for degree, row in enumerate(table.itertuples()):
        fit = least_squares(degree)
        residuals, leverages = fit.resid, fit.get_influence().hat_matrix_diag
        deviances.append(-2 * stats.norm.logpdf(residuals))
        deviance, k, left_out = deviances[-1].sum(), degree + 1, residuals / (1 - leverages)
        close([row.deviance, row.aic, row.bic], deviance + k * np.array([0, 2, np.log(N)]))
        close(row.p_tic, leverages @ residuals**2)
        assert row.cv == pytest.approx(-2 * stats.norm.logpdf(left_out).sum(), abs=0.02)
        exact = -2 * stats.norm.logpdf(left_out, scale=(1 - leverages) ** -0.5).sum()
        assert row.loo == pytest.approx(exact, abs=1)
    close(table["dse_aic"].max(), np.sqrt(N) * np.std(np.subtract(*deviances), ddof=1))
    close(table["weight_bic"], special.softmax(-table["bic"] / 2))
    assert "loo_refitted" in codes(comparison)
    assert "high_pareto_k" not in codes(comparison)
    assert "AICc" in repr(comparison)
    assert [label.get_text() for label in comparison.plot().axes[0].get_yticklabels()] == list(
        table.index
    )


def test_a_bad_pareto_k_is_mended_by_refitting():
    y = np.array([1.0, 3, 2, 9, 4, 1, 2, 40])
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", 1, 1), observed=y)
    fit = bw.nuts(model, random_seed=0)
    exact = stats.lomax.logpdf(y, 8, scale=1 + y.sum() - y)
    assert bw.loo(fit, refit=False).warning
    mended = bw.loo(fit)
    assert not mended.warning
    np.testing.assert_allclose(mended.elpd_i, exact, atol=0.15)


def test_stacking_maximises_the_left_out_density_and_the_average_mixes_the_models():
    y = 0.4 * X + NOISE
    fits = {d: bw.mle(polynomial(d, y), random_seed=0) for d in (0, 1)}
    comparison = bw.compare(fits)
    exact = [sm.OLS(y, np.vander(X, d + 1, increasing=True)).fit() for d in (0, 1)]
    densities = [stats.norm.pdf(f.resid / (1 - f.get_influence().hat_matrix_diag)) for f in exact]
    loss = lambda w: -np.log(w * densities[0] + (1 - w) * densities[1]).sum()  # noqa: E731
    best = optimize.minimize_scalar(loss, bounds=(0, 1)).x
    assert comparison.summary()["weight_stacking"].iloc[0] == pytest.approx(best, abs=0.01)

    weights, new = comparison.summary()["weight_bic"].to_numpy(), {"x": [-2.0, 3]}
    assert 0.05 < weights[0] < 0.95
    own = fits[1].predict(new).summary()
    means = np.array([np.full(2, y.mean()), own["mean"]])
    variances = np.array([np.full(2, 1 / N), own["se"] ** 2])
    average = comparison.predict(new, weights="bic", random_seed=0).summary()
    close(average["mean"], weights @ means)
    total = weights @ (variances + (means - weights @ means) ** 2)
    np.testing.assert_allclose(average["se"], np.sqrt(total), rtol=0.04)


def test_a_declared_transformation_brings_its_jacobian():
    models = {"y": line(), "log y": line(y=np.log(LINE_Y))}
    with pytest.raises(bw.ModelError, match="different values"):
        bw.compare(models)
    with pytest.raises(bw.ModelError, match="not the declared function"):
        bw.compare(models, transformed={"log y": np.sqrt})
    table = bw.compare(models, methods="mle", transformed={"log y": np.log}).summary()
    close(table["aic"], [7.025264, 12.524516])

    def standard(y):
        return (y - y.mean()) / y.std(ddof=1)

    models = {"y": line(), "z": line(y=standard(LINE_Y))}
    close(bw.compare(models, methods="mle", transformed={"z": standard}).summary()["aic"], 7.025264)


def test_a_criterion_that_one_model_alone_has_prefers_nothing(comparison):
    fits = {
        "mle only": comparison.fits["degree 1"]["mle"],
        "posterior only": comparison.fits["degree 0"]["nuts"],
    }
    mixed = bw.compare(fits)
    assert mixed.summary().filter(regex="^(weight|d)_").isna().all(axis=None)
    assert "best_model" not in codes(mixed)


def test_other_rows_or_another_measure_are_refused():
    def model_of(family, observed, *arguments):
        with pm.Model() as model:
            family("y", *arguments, pm.Beta("p", 1, 1), observed=observed)
        return model

    pairs = {
        "rows differ": (line(), line(LINE_X[:5], LINE_Y[:5])),
        "3 against 32": (
            model_of(pm.Binomial, [1, 4, 9], [10, 10, 12]),
            model_of(pm.Bernoulli, np.arange(32) < 14),
        ),
        "a density where": (model_of(pm.Poisson, [1, 4, 9]), model_of(pm.Exponential, [1, 4, 9])),
    }
    for message, pair in pairs.items():
        with pytest.raises(bw.ModelError, match=message):
            bw.compare(dict(enumerate(pair)))


@pytest.mark.slow
def test_a_plain_model_is_scored_by_the_hierarchys_groups():
    data = cases.load("sleepstudy")
    design, y = with_intercept(data["Days"]), data["Reaction"].to_numpy()
    models = {"pooled": regression(design, y), "by subject": cases.sleepstudy_intercept()}
    comparison = bw.compare(models, methods="mle")
    table, held_out = comparison.summary(), 0
    for own in (data["Subject"] == each for each in data["Subject"].unique()):
        fit = sm.OLS(y[~own], design[~own]).fit()
        held_out -= (
            2 * stats.norm.logpdf(y[own], design[own] @ fit.params, np.sqrt(fit.ssr / 170)).sum()
        )
    assert table.loc["pooled", "cv"] == pytest.approx(held_out, abs=0.05)
    close(table.loc["by subject", "aic"], cases.ANSWERS["sleepstudy_intercept"]["aic"], 4)
    assert "group of rows" in comparison.unit


def test_the_bootstrap_likelihood_ratio_test_is_the_exact_f_test():
    rng = np.random.default_rng(1)
    design = with_intercept(*rng.normal(size=(2, 10)))
    y = design[:, 1] + rng.normal(size=10)
    models = regression(design[:, :1], y), regression(design, y)
    test, exact = bw.lrt(*models, draws=4000, random_seed=0), sm.OLS(y, design).fit()
    close(
        [test.statistic, test.p_chi_square, test.df],
        exact.compare_lr_test(sm.OLS(y, design[:, :1]).fit()),
    )
    assert abs(test.p_bootstrap - exact.f_pvalue) < 3.5 * test.mcse
    assert abs(test.p_chi_square - exact.f_pvalue) > 3.5 * test.mcse
    assert codes(test) == ["chi_square_unreliable"]
    assert len(test.plot().axes[0].lines) == 3
    with pytest.raises(bw.ModelError, match="smaller model first"):
        bw.lrt(*models[::-1])


@pytest.mark.slow
def test_a_variance_of_zero_gets_the_exact_null_distribution():
    rng, group = np.random.default_rng(0), np.arange(40) // 5
    y = 0.5 * rng.normal(size=8)[group] + rng.normal(size=40)
    with pm.Model() as alternative:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=8)
        pm.Normal("y", u[group], pm.HalfNormal("sigma"), observed=y)
    test = bw.lrt(regression(np.ones((40, 1)), y), alternative, draws=600, random_seed=0)
    # In a balanced design the statistic rises with ANOVA's F, and is 0 below F = 8 / 7.
    assert abs(test.p_bootstrap - stats.f_oneway(*y.reshape(8, 5)).pvalue) < 3.5 * test.mcse
    assert np.mean(test.replicates < 1e-3) == pytest.approx(stats.f.cdf(8 / 7, 7, 32), abs=0.06)


@pytest.mark.slow
def test_the_number_of_components_has_the_published_null_distribution():
    y = np.random.default_rng(0).normal(size=100)
    with pm.Model() as two:
        weights = pm.Dirichlet("w", np.ones(2))
        pm.NormalMixture("y", weights, pm.Normal("mu", shape=2), pm.HalfNormal("sigma"), observed=y)
    test = bw.lrt(regression(np.ones((100, 1)), y), two, draws=200, random_seed=0)
    # Thode, Finch and Mendell (1988) found a mean of about 2.1 to 2.3 for this size.
    assert 1.7 < test.replicates.mean() < 2.8
    assert test.p_bootstrap > 0.05


@pytest.mark.slow
def test_a_row_of_high_leverage_is_refitted_though_k_may_fall_just_short():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 22)), rng.normal(size=60)
    X[0], y[0] = 10 * X[0], 30
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("b", shape=22), 1, observed=y)
    precision = np.linalg.inv(X @ X.T + np.eye(60))
    exact = stats.norm.logpdf(precision[0] @ y / precision[0, 0], 0, precision[0, 0] ** -0.5)
    fits = [bw.nuts(model, random_seed=seed) for seed in range(40)]
    near_misses = [f for f in fits if 0.55 < bw.loo(f, refit=False).pareto_k[0] < 0.7]
    assert near_misses
    for fit in near_misses[:2]:
        assert bw.loo(fit, random_seed=0).elpd_i[0] == pytest.approx(exact, abs=0.3)
