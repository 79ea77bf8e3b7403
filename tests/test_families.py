"""The rest of PyMC: each way of writing a likelihood, against SciPy or a closed form."""

import math

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

import bayeswork as bw
import cases
from bayeswork.graph.stable_densities import _log_gamma_ratio
from bayeswork.graph.to_jax import to_jax
from cases import FIVE, LINE_X, LINE_Y, close, with_intercept


def assert_maximises(fit, loglik):
    """The estimate and its errors are those that a generic optimiser finds for SciPy's density."""
    table = fit.summary()
    options = {"xatol": 1e-9, "fatol": 1e-11, "maxfev": 9999}
    best = optimize.minimize(
        lambda t: -loglik(*t), 1.1 * table["estimate"], method="Nelder-Mead", options=options
    )
    close(fit.loglik, -best.fun)
    close(table["estimate"] / table["se"], best.x / table["se"], 4)
    hessian = approx_hess(best.x, lambda t: loglik(*t))
    np.testing.assert_allclose(table["se"], np.sqrt(np.diag(np.linalg.inv(-hessian))), rtol=1e-3)


@pytest.mark.slow
def test_censored_gamma_and_t_need_derivatives_that_jax_lacks():
    rng = np.random.default_rng(0)
    y, z = np.minimum(rng.gamma(3, 1, 80), 4), np.minimum(rng.standard_t(3, 200), 1.5)
    with pm.Model() as gamma:
        law = pm.Gamma.dist(pm.HalfNormal("a"), pm.HalfNormal("b"))
        pm.Censored("y", law, None, 4, observed=y)
    with pm.Model() as student:
        law = pm.StudentT.dist(pm.HalfNormal("nu", 5), sigma=pm.HalfNormal("s"))
        pm.Censored("y", law, None, 1.5, observed=z)

    def censored(law, values, limit):
        return np.where(values < limit, law.logpdf(values), law.logsf(limit)).sum()

    assert_maximises(bw.mle(gamma), lambda a, b: censored(stats.gamma(a, scale=1 / b), y, 4))
    assert_maximises(bw.mle(student), lambda nu, s: censored(stats.t(nu, scale=s), z, 1.5))


@pytest.mark.slow
def test_zero_inflation_and_hurdles():
    rng = np.random.default_rng(0)
    y = rng.poisson(3, 150) * (rng.random(150) < 0.7)
    with pm.Model() as inflated:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pm.HalfNormal("mu"), observed=y)
    with pm.Model() as hurdle:
        pm.HurdlePoisson("y", pm.Beta("psi", 1, 1), pm.HalfNormal("mu"), observed=y)

    def loglik(psi, mu):
        return np.log((1 - psi) * (y == 0) + psi * stats.poisson.pmf(y, mu)).sum()

    assert_maximises(bw.mle(inflated), loglik)
    assert_maximises(bw.em(inflated), loglik)
    assert_maximises(bw.mle(hurdle), lambda psi, mu: loglik(psi / -np.expm1(-mu), mu))


@pytest.mark.slow
def test_an_op_that_only_python_can_run():
    @pytensor.wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])
    def curve(t):
        return t[0] * LINE_X ** t[1]

    with pm.Model() as model:
        pm.Normal("y", curve(pm.Normal("t", 1, 1, shape=2)), pm.HalfNormal("s"), observed=LINE_Y)
    assert_maximises(
        bw.mle(model), lambda a, b, s: stats.norm.logpdf(LINE_Y, a * LINE_X**b, s).sum()
    )


def test_a_special_function_that_jax_lacks():
    y = stats.rice.rvs(3, size=40, random_state=0)
    with pm.Model() as model:
        pm.Rice("y", nu=pm.HalfNormal("nu", 3), sigma=pm.HalfNormal("s"), observed=y)
    assert_maximises(bw.mle(model), lambda nu, s: stats.rice.logpdf(y, nu / s, scale=s).sum())


def test_custom_distributions_by_density_and_by_construction():
    with pm.Model() as by_density:
        rate = pm.HalfNormal("rate", initval=0.5)
        pm.CustomDist("y", rate, logp=lambda y, rate: pt.log(rate) - rate * y, observed=FIVE)
    with pm.Model() as built:

        def reciprocal(rate, size):
            return pm.Exponential.dist(1, size=size) / rate

        pm.CustomDist("y", pm.HalfNormal("rate"), dist=reciprocal, observed=FIVE)
    for model in (by_density, built):
        close(bw.mle(model).summary()[["estimate", "se"]], [[1 / 12.3, 1 / 12.3 / np.sqrt(5)]], 9)
    with pytest.raises(bw.ModelError, match="cannot draw y"):
        bw.bootstrap(by_density, kind="parametric")


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_named_dims():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(6), "term": ["one", "x"]}) as model:
        X = pmd.Data("X", with_intercept(LINE_X), dims=("row", "term"))
        mu = pmd.Deterministic("mu", X.dot(pmd.Normal("beta", 0, 10, dims="term")))
        y = pmd.Data("values", LINE_Y, dims="row")
        pmd.Normal("y", mu, pmd.HalfNormal("sigma", 1), observed=y)
    fit = bw.mle(model)
    assert list(fit.summary().index) == ["beta[one]", "beta[x]", "sigma"]
    close(fit.summary()["se"], [0.245355, 0.063001, 0.076081])
    replicates = bw.bootstrap(model, kind="parametric", random_seed=0)
    np.testing.assert_allclose(replicates.se["beta"], fit.se["beta"], rtol=0.06)


@pytest.mark.parametrize(("first", "loglik"), [(pm.Flat, -6.195322), (pm.Normal, -9.421845)])
def test_a_time_series_is_one_term(first, loglik):
    y = [1, 1.4, 0.9, 1.1, 0.3, -0.2, -0.7, -0.4, -0.9, -0.1]
    with pm.Model() as model:
        start = first.dist() if first is pm.Flat else first.dist(0, 10)
        pm.AR("y", [pm.Normal("rho")], pm.HalfNormal("sigma"), init_dist=start, observed=y)
    fit = bw.mle(model)
    close(
        [*fit.summary()["estimate"], fit.se["rho"], fit.loglik],
        [0.729072, 0.481635, 0.187904, loglik],
    )
    with pytest.raises(bw.ModelError, match="no rows to resample"):
        bw.bootstrap(model, kind="cases")
    with pytest.raises(bw.ModelError, match="one joint term"):
        fit.interval(method="sandwich")


def test_a_gaussian_process_marginal():
    x = np.linspace(0, 6, 30)
    y = np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.2, 30)
    with pm.Model() as model:
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.ExpQuad(1, pm.HalfNormal("length"))
        gp = pm.gp.Marginal(cov_func=kernel)
        gp.marginal_likelihood("y", x[:, None], y, sigma=pm.HalfNormal("s"), jitter=0)

    def loglik(eta, length, s):
        cov = eta**2 * np.exp(-((x[:, None] - x) ** 2) / 2 / length**2) + s**2 * np.eye(30)
        return stats.multivariate_normal.logpdf(y, cov=cov)

    assert_maximises(bw.mle(model), loglik)


def test_two_observed_variables_and_a_potential_alone():
    with pm.Model() as two:
        mu = pm.Normal("mu")
        pm.Normal("a", mu, 1, observed=[4, 5, 6, 5])
        pm.Normal("b", mu, 2, observed=[7, 9])
    fit = bw.mle(two)
    close(
        [fit.estimate["mu"], fit.se["mu"], fit.loglik, fit.n], [5.333333, 0.471405, -10.149926, 6]
    )
    with pm.Model() as alone:
        pm.Potential("terms", pm.logp(pm.Normal.dist(pm.Flat("mu"), 1), FIVE))
    fit = bw.mle(alone, potentials={"terms": "likelihood"})
    close([fit.loglik, fit.n], [stats.norm.logpdf(FIVE, 12.3).sum(), 5])


@pytest.mark.parametrize(
    ("prior", "k"),
    [
        (lambda: pm.ZeroSumNormal("x", shape=3), 2),
        (lambda: pm.ZeroSumNormal("x", shape=(3, 4), n_zerosum_axes=2), 6),
    ],
)
def test_constraints_reduce_the_count_of_parameters(prior, k):
    with pm.Model() as model:
        x = prior()
        pm.Normal("y", x, 1, observed=np.random.default_rng(0).normal(size=(2, *x.type.shape)))
    assert bw.mle(model).k == k


def test_clustered_errors_match_statsmodels():
    rng = np.random.default_rng(0)
    cluster = rng.integers(25, size=300)
    X = with_intercept(rng.normal(size=25)[cluster])
    y = rng.normal(size=25)[cluster] + rng.normal(size=300) > 0
    options = {"groups": cluster, "use_correction": False}
    theirs = sm.Logit(y, X).fit(disp=0, cov_type="cluster", cov_kwds=options).bse * np.sqrt(25 / 24)
    fit = bw.mle(cases.logistic(X, y))
    labels = [f"site {each}" for each in cluster]
    close(fit.summary(method="sandwich", cluster=labels)["se"], theirs)
    limits = fit.interval(method="sandwich", cluster=labels)["beta"]
    close(limits.diff("ci_bound")[:, 0], 2 * 1.959964 * theirs)
    with pytest.raises(bw.ModelError, match="a label for each of the 300"):
        fit.interval(method="sandwich", cluster=labels[1:])


@pytest.mark.parametrize("weights", [[1, 2], [1, 1, 1, 1, 1, -1], [0.5] * 6, [0] * 6])
def test_bad_weights_are_refused(weights):
    with pytest.raises(bw.ModelError, match="weights"):
        bw.mle(cases.line(), weights=weights)


def test_weights_reproduce_a_resample_of_rows():
    fit = bw.mle(cases.line(), weights=[1, 0, 1, 2, 0, 2])
    close([fit.estimate["a"], fit.estimate["b"], fit.n], [1.394444, 0.872222, 6])


def test_a_deterministic_has_the_profile_of_what_it_transforms_and_the_plot_shows_it():
    with pm.Model() as model:
        rate = pm.HalfNormal("rate")
        pm.Deterministic("mean", 1 / rate)
        pm.Exponential("y", rate, observed=FIVE)
    fit = bw.mle(model)
    limits = fit.interval(0.9, "profile")
    close(limits["mean"], 1 / limits["rate"][::-1], 3)

    [panel] = fit.plot_profile("rate", figure=Figure()).axes
    (x, profile), (_, quadratic) = (line.get_data() for line in panel.lines[:2])
    close(profile, 10 * (12.3 * x - 1 - np.log(12.3 * x)))
    close(quadratic, 5 * (12.3 * x - 1) ** 2)


@pytest.mark.slow
def test_correlation_and_covariance_matrices_count_their_free_elements():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), 0.5 + np.eye(3) / 2, 40)
    with pm.Model() as covariance:
        chol, _, _ = pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", np.zeros(3), chol=chol, observed=rows)
    with pm.Model() as correlation:
        pm.MvNormal("y", np.zeros(3), chol=pm.LKJCorr("R", n=3, eta=2), observed=rows)
    fit = bw.mle(covariance)
    close(
        [fit.k, fit.loglik],
        [6, stats.multivariate_normal.logpdf(rows, cov=rows.T @ rows / 40).sum()],
    )

    def loglik(r):
        matrix = [[1, r[0], r[1]], [r[0], 1, r[2]], [r[1], r[2], 1]]
        return stats.multivariate_normal.logpdf(rows, cov=matrix).sum()

    best = optimize.minimize(lambda r: -loglik(r), [0.5] * 3, method="Nelder-Mead", tol=1e-9)
    fit = bw.mle(correlation)
    close([fit.k, fit.loglik], [3, -best.fun])


def test_standardising_in_the_graph_keeps_the_training_mean_in_a_resample():
    with pm.Model() as model:
        x = pm.Data("x", LINE_X)
        mean = pm.Normal("a") + pm.Normal("b") * (x - x.mean()) / x.std()
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=LINE_Y)
    close(bw.mle(model).summary()["estimate"][:2], [4.516667, 1.615115])
    resampled = bw.mle(model, weights=[1, 0, 1, 2, 0, 2]).summary()["estimate"][:2]
    close(resampled, [1.394444 + 3.5 * 0.872222, 0.872222 * LINE_X.std()], 5)


def test_a_binomial_count_is_one_row():
    with pm.Model() as model:
        pm.Binomial("y", [10, 10, 12], pm.Beta("p", 1, 1), observed=[1, 4, 9])
    fit = bw.mle(model)
    close([fit.estimate["p"], fit.se["p"], fit.aic, fit.n], [0.4375, 0.087695, 19.773469, 3])


def test_the_profile_of_a_square_stops_at_zero():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Deterministic("square", mu**2)
        pm.Normal("y", mu, 1, observed=FIVE - 12)
    close(
        bw.mle(model).interval(method="profile")["square"], [0, (0.3 + 1.959964 / 5**0.5) ** 2], 4
    )


@pytest.mark.parametrize("rows", [2, 5])
def test_each_row_of_a_multivariate_normal_may_have_its_own_precision(rows):
    Y = np.random.default_rng(0).normal(size=(rows, 2))
    precisions = np.arange(1, rows + 1)[:, None, None] * np.array([[2, 1], [1, 3.0]])
    with pm.Model() as model:
        pm.MvNormal("Y", np.zeros((rows, 2)), tau=pm.HalfFlat("k") * precisions, observed=Y)
    squares = np.vecdot(Y, np.matvec(precisions, Y)).sum()
    assert bw.mle(model).estimate["k"] == pytest.approx(Y.size / squares)


@pytest.mark.parametrize("x", [1e-30, 1e-3, 0.4, 1, 6.5, 99, 1e4, 1e15])
def test_the_ratio_of_gammas_is_its_finite_product_at_any_shape(x):
    counts, shape = np.array([0, 1, 2, 9, 150, 100_000]), pt.dscalar()
    ratio = _log_gamma_ratio(shape, pt.constant(counts))
    function = to_jax([shape], ratio)
    factors = [x + np.arange(count, dtype=float) for count in counts]
    logs, slopes = ([math.fsum(f(each)) for each in factors] for f in (np.log, np.reciprocal))
    np.testing.assert_allclose(function(float(x)), logs, rtol=1e-13, atol=1e-12)
    np.testing.assert_allclose(jax.jacfwd(function)(float(x)), slopes, rtol=1e-10)
