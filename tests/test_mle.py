"""Maximum likelihood on inputs where the obvious route returns a wrong number."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import bayeswork as bw
import cases
from cases import FIVE, LINE_X, LINE_Y, close, codes, line, logistic, regression, with_intercept


def test_line_counts_sigma_and_uses_the_observed_information():
    fit = bw.mle(line())
    close(fit.summary()["estimate"], [1.206667, 0.945714, 0.263553])
    close(fit.summary()["se"], [0.245355, 0.063001, 0.076081])
    close([fit.loglik, fit.k, fit.aic], [-0.512632, 3, 7.025264])
    close([fit.aicc, fit.bic], [7.025264 + 12, 1.025264 + 3 * np.log(6)])
    X = with_intercept(LINE_X)
    close(fit.cov.loc[["a", "b"], ["a", "b"]], 0.263553**2 * np.linalg.inv(X.T @ X))


def test_standard_error_is_natural_and_the_interval_stays_in_the_support():
    with pm.Model() as model:
        p = pm.Uniform("p", 0, 1)
        pm.Deterministic("odds", p / (1 - p))
        pm.Deterministic("log_odds", pm.math.logit(p))
        pm.Binomial("y", 20, p, observed=7)
    table = bw.mle(model).summary()
    close(table.loc["p", ["estimate", "se"]], [0.35, 0.106654])
    logits = special.logit(0.35) + stats.norm.ppf([0.025, 0.975]) * np.sqrt(1 / 7 + 1 / 13)
    close(table[["lower", "upper"]], [special.expit(logits), np.exp(logits), logits])


def test_wide_priors_are_removed_not_kept():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1000), pm.HalfNormal("s", 1000), observed=1000 * FIVE)
    close(bw.mle(model).summary()["estimate"], [12300, 772.010], 3)


@pytest.mark.parametrize(("offset", "digits"), [(2000, 6), (1e9, 5)])
def test_an_offset_covariate_changes_only_the_intercept(offset, digits):
    fit = bw.mle(line(x=LINE_X + offset))
    close(fit.summary().loc["b", ["estimate", "se"]], [0.945714, 0.063001], digits)
    close([fit.estimate["sigma"], fit.loglik], [0.263553, -0.512632], digits)


@pytest.mark.parametrize("seed", range(12))
def test_any_units_give_least_squares(seed):
    rng = np.random.default_rng(seed)
    X = with_intercept(*rng.normal(size=(2, 15)))
    y = X @ rng.normal(size=3) + rng.normal(size=15)
    x_units, y_unit = 10.0 ** rng.integers(-9, 10, size=3), 10.0 ** rng.integers(-12, 13)
    beta, [rss], *_ = np.linalg.lstsq(X, y)
    sigma = np.sqrt(rss / 15)
    se = sigma * np.sqrt([*np.diag(np.linalg.inv(X.T @ X)), 1 / 30])

    order = rng.permutation(15)
    fit = bw.mle(regression((X * x_units)[order], (y * y_unit)[order]))
    table = fit.summary().div(y_unit / np.append(x_units, 1), axis=0)
    close(table["estimate"] / se, np.append(beta, sigma) / se)
    close(table["se"] / se, 1, 5)
    close(fit.loglik, stats.norm.logpdf(y, X @ beta, sigma).sum() - 15 * np.log(y_unit), 8)
    assert fit.findings == []


def test_the_highest_of_several_maxima_wins_and_the_other_is_reported():
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("mu", 0, 10), 1, observed=[-0.3, 0.4, 9.6, 10, 10.5])
    fit = bw.mle(model)
    close([fit.estimate["mu"], fit.loglik], [9.930806, -15.293241])
    assert codes(fit) == ["multiple_maxima"]
    assert "mu = 0.271" in fit.findings[0].message


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Uniform("mu", 0, 10),
        lambda: pm.TruncatedNormal("mu", 0, 5, upper=10),
        lambda: pm.Uniform("mu", 0, 10, default_transform=None),
    ],
)
def test_a_binding_prior_bound_is_kept_and_named(prior):
    with pm.Model() as model:
        pm.Normal("y", prior(), pm.HalfNormal("sigma", 10), observed=FIVE)
    fit = bw.mle(model)
    assert fit.estimate["mu"] == 10
    close([fit.estimate["sigma"], fit.loglik], [2.426108, -11.526134])
    assert fit.summary().loc["mu", ["se", "lower", "upper"]].isna().all()
    close(fit.se["sigma"], 2.426108 / np.sqrt(10), 5)
    assert (codes(fit), fit.findings[0].variables) == (["boundary"], ("mu",))


def test_no_successes_put_p_on_its_boundary():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=np.zeros(12))
    fit = bw.mle(model)
    assert fit.estimate["p"] == 0
    assert np.isnan(fit.se["p"])
    close(fit.loglik, 0, 9)
    close(fit.interval(method="profile")["p"], [0, 0.147908])


@pytest.mark.slow
def test_underdispersed_counts_reach_the_poisson_limit():
    with pm.Model() as model:
        mean, alpha = pm.HalfNormal("mean", 10), pm.Exponential("alpha", 1)
        pm.NegativeBinomial("y", mean, alpha, observed=[3, 4, 3, 5, 4, 3, 4, 4])
    fit = bw.mle(model)
    assert fit.estimate["alpha"] == np.inf
    close([fit.estimate["mean"], fit.se["mean"], fit.loglik], [3.75, 0.684653, -13.222310])
    assert codes(fit) == ["boundary"]
    lower, upper = fit.interval(method="profile")["alpha"].to_numpy()
    at_lower = stats.nbinom.logpmf([3, 4, 3, 5, 4, 3, 4, 4], lower, lower / (lower + 3.75)).sum()
    close([2 * (fit.loglik - at_lower), upper], [3.841459, np.inf], 4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_a_shape_near_its_limit_loses_no_digits(seed):
    rng = np.random.default_rng(seed)
    counts, values = rng.poisson(4, 100), rng.normal(size=100)
    with pm.Model() as negative_binomial:
        pm.NegativeBinomial("y", pm.HalfNormal("mu"), pm.HalfNormal("shape"), observed=counts)
    with pm.Model() as student:
        pm.StudentT("y", pm.HalfNormal("shape"), mu=0, sigma=pm.HalfNormal("s"), observed=values)

    fit = bw.mle(negative_binomial)
    shape, mean = fit.estimate["shape"].item(), counts.mean()
    assert np.isfinite(shape) == (counts.var() > mean)
    law = stats.nbinom(shape, shape / (shape + mean)) if shape < np.inf else stats.poisson(mean)
    close(fit.loglik, law.logpmf(counts).sum(), 8)

    fit = bw.mle(student)
    shape, scale = fit.estimate["shape"].item(), fit.estimate["s"].item()
    assert np.isfinite(shape) == (np.mean(values**4) > 3 * np.mean(values**2) ** 2)
    close(fit.loglik, stats.t.logpdf(values, shape, scale=scale).sum(), 8)


def test_an_empty_category_is_zero_and_leaves_the_others_their_errors():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=[0] * 6 + [2] * 4)
    table = bw.mle(model).summary()
    close(table["estimate"], [0.6, 0, 0.4])
    close(table["se"], [np.sqrt(0.024), np.nan, np.sqrt(0.024)], 5)


def test_two_empty_categories_are_both_zero():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(4)), observed=[0] * 6 + [2] * 4)
    close(bw.mle(model).estimate["p"], [0.6, 0, 0.4, 0])


@pytest.mark.parametrize("x", [LINE_X, [1, 2, 3, 3, 4, 5], 1e6 * LINE_X, 2000 + LINE_X])
def test_separation_is_refused_by_name(x):
    with pytest.raises(bw.EstimationError, match=r"beta\[0\] and beta\[1\].*separation"):
        bw.mle(logistic(with_intercept(x), [0, 0, 0, 1, 1, 1]))


@pytest.mark.parametrize("family", ["logit", "probit", "poisson"])
def test_only_the_separated_coefficient_is_blamed(family):
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=300), np.arange(300) < 4
    y = np.where(rare, 0, rng.random(300) < special.expit(x))
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * x + pm.Normal("rare") * rare
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        else:
            link = pm.math.invlogit if family == "logit" else pm.math.invprobit
            pm.Bernoulli("y", link(eta), observed=y)
    with pytest.raises(bw.EstimationError, match="separation") as error:
        bw.mle(model)
    assert error.value.variables == ("rare",)


@pytest.mark.parametrize(
    ("slope", "blamed"),
    [
        (lambda b, c: b + 2 * c, {"b", "c"}),
        (lambda b, c: b / 3 + 1e7 * c, {"b", "c"}),
        (lambda b, c: b * c, {"b", "c"}),
        (lambda b, c: b + pm.math.exp(c), {"b", "c"}),
        (lambda b, c: b, {"c"}),
        (lambda b, c: b + np.zeros(6) * c, {"c"}),
    ],
)
def test_what_the_data_cannot_identify_is_refused_by_name(slope, blamed):
    with pm.Model() as model:
        mean = pm.Normal("a") + slope(pm.Normal("b"), pm.Normal("c")) * LINE_X
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=LINE_Y)
    with pytest.raises(bw.EstimationError, match="cannot identify") as error:
        bw.mle(model)
    assert set(error.value.variables) == blamed


@pytest.mark.parametrize(
    "slope", [lambda b, c: b + c**3, lambda b, c: b**2 + c**2, lambda b, c: b + pm.math.exp(c)]
)
def test_a_level_ridge_that_curves_is_never_taken_for_a_maximum(slope):
    for seed, (origin, spread) in enumerate([(0, 1), (2000, 1), (0, 10), (5, 0.01)]):
        rng = np.random.default_rng(seed)
        x, z = origin + spread * rng.normal(size=30), rng.normal(size=30)
        y = 3 + 2.5 * stats.zscore(x) + rng.normal(size=30)
        with pm.Model() as model:
            mean = pm.Normal("a") + z * pm.Normal("d") + slope(pm.Normal("b"), pm.Normal("c")) * x
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        with pytest.raises(bw.EstimationError, match="cannot identify") as error:
            bw.mle(model)
        assert set(error.value.variables) == {"b", "c"}


def test_the_dummy_variable_trap_names_the_columns_in_it():
    rng = np.random.default_rng(0)
    X = with_intercept(rng.normal(size=30), *np.eye(3)[np.arange(30) % 3].T)
    with pytest.raises(bw.EstimationError, match=r"beta\[0\], beta\[2\], beta\[3\] and beta\[4\]:"):
        bw.mle(regression(X, rng.normal(size=30)))


SQUARE = np.array([[1.0, 0, 2], [0, 1, 1], [1, 1, 0]])


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (SQUARE, [1.0, 2, 4]),
        (with_intercept(LINE_X), 0.3 + 0.7 * LINE_X),
        (with_intercept(LINE_X), np.zeros(6)),
        (with_intercept(LINE_X), np.full(6, 1e7)),
    ],
)
def test_a_perfect_fit_is_unbounded(X, y):
    with pytest.raises(bw.EstimationError, match="unbounded") as error:
        bw.mle(regression(X, y))
    assert error.value.variables == ("sigma",)


def test_equal_axis_lengths_and_an_undefined_aicc():
    with pm.Model() as model:
        pm.Normal("y", SQUARE @ pm.Normal("b", shape=3), 1, observed=[1.0, 2, 4])
    fit = bw.mle(model)
    close(fit.summary()[["estimate", "se"]].T, [[5 / 3, 7 / 3, -1 / 3], [1, 0.816497, 0.577350]])
    assert np.isnan(fit.aicc)
    assert codes(fit) == ["aicc_undefined"]


def test_a_potential_needs_its_role():
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("pull", -(mu**2) / 2)
        pm.Normal("y", mu, 1, observed=FIVE)
    with pytest.raises(bw.ModelError, match="pull"):
        bw.mle(model)
    close(bw.mle(model, potentials={"pull": "prior"}).estimate["mu"], 12.3)
    close(bw.mle(model, potentials={"pull": "likelihood"}).estimate["mu"], 10.25)
    with pytest.raises(bw.ModelError, match="no data can be drawn"):
        bw.bootstrap(model, kind="parametric", potentials={"pull": "likelihood"})


def test_a_simplex_counts_its_free_dimensions():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=np.repeat([0, 1, 2], [5, 3, 2]))
    fit = bw.mle(model)
    close(fit.summary()[["estimate", "se"]].T, [[0.5, 0.3, 0.2], [0.158114, 0.144914, 0.126491]])
    close([fit.loglik, fit.k, fit.aic], [-10.296530, 2, 24.593060])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_responses_are_left_out():
    with pm.Model() as model:
        y = np.append(FIVE, [np.nan] * 3)
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=y)
    fit = bw.mle(model)
    close([*fit.summary()["estimate"], fit.n, fit.k, fit.aic], [12.3, 0.772010, 5, 2, 15.601812])


def test_censoring_and_truncation():
    times = np.array([2.0, 3, 5, 7, 6, 10, 10])
    with pm.Model() as censored:
        limit = np.where(np.arange(7) < 4, np.inf, times)
        pm.Censored("y", pm.Exponential.dist(pm.HalfNormal("rate")), None, limit, observed=times)
    with pm.Model() as truncated:
        counts = pm.Poisson.dist(pm.HalfNormal("rate"))
        pm.Truncated("y", counts, lower=1, observed=[1, 1, 2, 1, 3, 2, 1, 4])
    fits = [bw.mle(censored), bw.mle(truncated)]
    close(
        [[fit.estimate["rate"], fit.se["rate"], fit.loglik] for fit in fits],
        [[4 / 43, 0.046512, -13.499623], [1.423262, 0.496301, -10.242676]],
    )


def test_multivariate_rows_count_once():
    rows = np.array([[1.0, 2], [2, 1], [3, 4], [4, 3], [5, 7], [6, 4]])
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", 0, 10, shape=2), chol=chol, observed=rows)
    fit = bw.mle(model)
    close([*fit.estimate["mu"], *fit.estimate["L_stds"] ** 2], [3.5, 3.5, 2.916667, 3.583333])
    close([fit.estimate["L_corr"][0, 1], fit.loglik, fit.k, fit.n], [0.695978, -22.080280, 5, 6])
    # A correlation's interval is Fisher's.
    fisher = np.tanh(np.arctanh(0.695978) + stats.norm.ppf([0.025, 0.975]) / np.sqrt(6))
    close(fit.interval()["L_corr"][0, 1], fisher, 5)


def test_a_dose_of_zero_does_not_spoil_a_power_law():
    dose = np.repeat([0.0, 1, 2, 4, 8, 16], 5)
    y = 5 * dose**2 / (9 + dose**2) + np.random.default_rng(0).normal(0, 0.2, 30)
    with pm.Model() as model:
        top, half, hill = pm.Normal("top", 0, 10), pm.HalfNormal("half", 10), pm.HalfNormal("hill")
        mean = top * (dose / half) ** hill / (1 + (dose / half) ** hill)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    expected = optimize.least_squares(
        lambda t: t[0] * dose ** t[2] / (t[1] ** t[2] + dose ** t[2]) - y,
        [5, 3, 2],
        xtol=1e-15,
        ftol=1e-15,
        gtol=1e-15,
    )
    close(bw.mle(model).summary()["estimate"][:3], expected.x)


def test_a_probability_above_one_has_no_density():
    # Without PyMC's parameter check, the likelihood of these data would grow for ever with b.
    with pm.Model() as model:
        p = pm.Normal("b", 0.1) * pt.as_tensor([1.0, 1, 1, 2])
        pm.Bernoulli("y", p, observed=[0, 0, 0, 1])
    close(bw.mle(model).estimate["b"], 0.25)


@pytest.mark.parametrize("bound", [100, 1000])
def test_a_wide_uniform_prior_does_not_hide_separation(bound):
    with pm.Model() as model:
        a, b = pm.Uniform("a", -bound, bound), pm.Uniform("b", -bound, bound)
        pm.Bernoulli("y", logit_p=a + b * LINE_X, observed=[0, 0, 0, 1, 1, 1])
    with pytest.raises(bw.EstimationError, match="a and b go to infinity"):
        bw.mle(model)


def test_a_wide_uniform_prior_does_not_bend_a_collinear_ridge():
    data = cases.load("longley")
    with pm.Model() as model:
        mean = cases.design(data, "longley_lm", ["sigma"]) @ pm.Uniform("b", -1e7, 1e7, shape=7)
        pm.Normal("y", mean, pm.Uniform("sigma", 0, 100), observed=data["Employed"])
    close(bw.mle(model).loglik, cases.ANSWERS["longley_lm"]["loglik"])


def test_a_nonlinear_mean_is_found_from_priors_centred_on_a_plateau():
    data = cases.load("puromycin")
    conc = data["conc"].to_numpy()
    with pm.Model() as model:
        mean = pm.Flat("Vm") * conc / (pm.Flat("K") + conc)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=data["rate"])
    close(bw.mle(model).loglik, cases.ANSWERS["puromycin_nls"]["loglik"])


@pytest.mark.parametrize(("y", "b"), [(FIVE, 0.64), (FIVE[:4], 0.75)])
def test_a_kink_has_an_estimate_and_no_curvature(y, b):
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=y)
    fit = bw.mle(model)
    close([fit.estimate["b"], fit.loglik], [b, -len(y) * (1 + np.log(2 * b))])
    close(np.abs(y - fit.estimate["mu"].item()).mean(), b)
    assert fit.summary()[["se", "lower", "upper"]].isna().all(axis=None)
    assert codes(fit) == ["kinked_likelihood"]
    for limit in fit.interval(method="profile")["mu"].to_numpy():
        close(2 * len(y) * np.log(np.abs(y - limit).mean() / b), 3.841459, 3)


@pytest.mark.slow
def test_quantile_regression_is_the_linear_programme():
    rng = np.random.default_rng(0)
    X = with_intercept(rng.normal(2000, 10, 200), *rng.normal(size=(3, 200)))
    y = X @ [-500, 0.3, 1, 2, 3] + rng.standard_t(3, 200)
    with pm.Model() as model:
        pm.AsymmetricLaplace(
            "y", q=0.75, mu=X @ pm.Flat("beta", shape=5), b=pm.HalfFlat("b"), observed=y
        )
    dual = optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(5), bounds=(-0.25, 0.75))
    np.testing.assert_allclose(bw.mle(model).estimate["beta"], -dual.eqlin.marginals, rtol=1e-5)
    replicates = bw.bootstrap(model, draws=100, random_seed=0)
    assert replicates.failed == 0
    assert 0.08 < replicates.se["beta"][2] < 0.2


def test_a_support_that_depends_on_the_parameter():
    y = [0.8, 2.3, 3.1, 4.7, 1.6]
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("theta", 1), observed=y)
    fit = bw.mle(model)
    close([fit.estimate["theta"], fit.loglik, fit.se["theta"]], [4.7, -7.737813, np.nan])
    with pytest.raises(bw.EstimationError, match="bootstrap is not valid"):
        bw.bootstrap(model)
    with pm.Model() as both_ends:
        pm.Uniform("y", pm.Normal("a"), pm.Normal("b", 10), observed=y)
    with pytest.raises(bw.EstimationError, match=r"Uniform\(a, b\)"):
        bw.mle(both_ends)


def test_a_changepoint_is_maximised_over_by_enumeration():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.where(np.arange(60) < 25, 3, 1))
    with pm.Model() as model:
        rates, change = pm.Exponential("rate", 1, shape=2), pm.DiscreteUniform("change", 1, 59)
        pm.Poisson("y", pm.math.switch(np.arange(60) < change, rates[0], rates[1]), observed=y)
    by_change = [
        sum(stats.poisson.logpmf(part, part.mean()).sum() for part in (y[:i], y[i:]))
        for i in range(1, 60)
    ]
    fit = bw.mle(model)
    close(
        [fit.estimate["change"], fit.loglik, fit.k], [np.argmax(by_change) + 1, max(by_change), 3]
    )
    assert np.isnan(fit.se["change"])
    assert codes(fit) == ["discrete_parameter"]


def test_a_step_function_has_no_delta_method_error():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Deterministic("above", mu > 12)
        pm.Normal("y", mu, 1, observed=FIVE)
    fit = bw.mle(model)
    close([fit.estimate["above"], fit.se["above"]], [1, np.nan])
    assert codes(fit) == ["step_function"]


def test_a_kink_is_never_taken_for_separation():
    y = np.random.default_rng([0, 1, 7, 0]).normal(size=7)
    with pm.Model() as median:
        pm.Laplace("y", pm.Normal("mu"), 1, observed=y)
    assert bw.mle(median).estimate["mu"] == pytest.approx(np.median(y))


@pytest.mark.parametrize(("centre", "spread"), [(2000, 3), (1e6, 10)])
def test_a_bounded_slope_is_found_on_a_covariate_far_from_zero(centre, spread):
    rng = np.random.default_rng(0)
    x = rng.normal(centre, spread, 80)
    y = rng.normal(1.5 * (x - centre) / spread, 4)
    line = stats.linregress(x, y)
    for lowest in (0, 0.9 * line.slope, 1.1 * line.slope):
        with pm.Model() as model:
            mean = pm.Flat("a") + pm.Uniform("b", pm.Data("lowest", float(lowest)), 20) * x
            pm.Normal("y", mean, pm.HalfNormal("sd", 10), observed=y)
        fit = bw.mle(model)
        assert fit.estimate["b"] == pytest.approx(max(line.slope, lowest), 1e-7)
        if lowest < line.slope:
            assert fit.se["b"] == pytest.approx(line.stderr * np.sqrt(78 / 80), 1e-4)
