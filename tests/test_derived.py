"""Derived conditionals, against exact posteriors."""

import jax
import numpy as np
import pymc as pm
import pytest
from scipy import sparse, stats

import bayeswork as bw
from bayeswork.graph.compiled import read
from bayeswork.methods.gibbs import steps_of
from bayeswork.numerics.gaussian import rotated
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sparsity import partition
from cases import FIVE, LINE_X, LINE_Y, codes


def draws(fit, name):
    values = fit.tree["posterior"][name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def assert_law(sample, exact):
    assert stats.kstest(sample, exact.cdf).pvalue > 1e-3


def assert_moments(fit, label, mean, sd, rel=0.04):
    row = fit.summary().loc[label]
    assert abs(row["estimate"] - mean) < 4 * row["mcse_mean"]
    assert row["se"] == pytest.approx(sd, rel=rel)


def test_each_family_has_its_exact_posterior():
    squares = ((FIVE - 12) ** 2).sum()
    with pm.Model() as model:
        pm.Normal("a", pm.Normal("mean", 10, tau=0.25), 2, observed=FIVE)
        pm.Normal("b", 12, tau=pm.Gamma("precision", 2, 3), observed=FIVE)
        pm.Normal("c", 12, pm.math.sqrt(pm.InverseGamma("variance", 2, 3)), observed=FIVE)
        pm.Poisson("d", pm.Exponential("rate", 2, shape=2) * [1, 4], observed=[0, 7])
        pm.Binomial("e", 20, pm.Uniform("p", 0, 1), observed=7)
        pm.Categorical("f", pm.Dirichlet("shares", [0.5, 1, 2]), observed=[0, 0, 2, 2, 2])
    fit = bw.gibbs(model, draws=5000, tune=1, random_seed=0)
    families = "Normal", "Gamma", "InverseGamma", "Gamma", "Beta", "Dirichlet"
    assert fit.steps == {rv.name: f"derived {f}" for rv, f in zip(model.free_RVs, families)}  # noqa: B905
    assert_law(draws(fit, "mean"), stats.norm((FIVE.sum() + 10) / 6, np.sqrt(4 / 6)))
    assert_law(draws(fit, "precision"), stats.gamma(4.5, scale=1 / (3 + squares / 2)))
    assert_law(draws(fit, "variance"), stats.invgamma(4.5, scale=3 + squares / 2))
    assert_law(draws(fit, "rate")[:, 0], stats.gamma(1, scale=1 / 3))
    assert_law(draws(fit, "rate")[:, 1], stats.gamma(8, scale=1 / 6))
    assert_law(draws(fit, "p"), stats.beta(8, 14))
    for share, a in zip(draws(fit, "shares").T, (2.5, 1, 5), strict=True):
        assert_law(share, stats.beta(a, 8.5 - a))

    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        listener := lambda event, *_, **__: compiled.append(event)
    )
    again = bw.gibbs(model, draws=5000, tune=1, random_seed=0)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert again.tree.equals(fit.tree)
    assert not [event for event in compiled if "backend_compile" in event]


def test_flat_priors_give_the_t_interval_and_a_ridge_is_drawn_as_a_block():
    x = LINE_X + 2000
    with pm.Model() as model:
        pm.Normal("five", pm.Flat("mu"), pm.math.exp(pm.Flat("log_sigma")), observed=FIVE)
        pm.Normal("line", pm.Flat("a") + pm.Flat("b") * x, 0.3, observed=LINE_Y)
    fit = bw.gibbs(model, draws=20_000, random_seed=0)
    assert fit.steps["a"] == "derived MvNormal, jointly with mu and b"
    np.testing.assert_allclose(fit.interval()["mu"], [11.2283, 13.3717], atol=0.025)
    predicted = np.random.default_rng(0).normal(draws(fit, "mu"), np.exp(draws(fit, "log_sigma")))
    np.testing.assert_allclose(np.quantile(predicted, [0.025, 0.975]), [9.6748, 14.9252], atol=0.06)
    assert_law(draws(fit, "b"), stats.norm(0.9457143, 0.3 / np.sqrt(17.5)))
    assert fit.summary().loc["a", "ess_bulk"] > 70_000


@pytest.mark.slow
def test_groups_of_effects_have_the_exact_mean_and_covariance():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    x, y = rng.normal(size=(2, 90))
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu", 1, 3), 2, shape=30)
        slope = pm.Normal("b", 0, 4) + 0.5 * pm.Normal("z", shape=29)
        pm.Normal("y", level[group] + pm.math.concatenate([slope, [0]])[group] * x, 1, observed=y)
    fit = bw.gibbs(model, draws=5000, tune=1, random_seed=0)

    # (mu, level, b, z) = root @ standard normals + centre.
    root = np.diag([3.0] + [2] * 30 + [4] + [1] * 29)
    root[1:31, 0], centre = 3, np.r_[np.ones(31), np.zeros(30)]
    slopes = np.eye(30)[group, :29] * x[:, None]
    X = np.column_stack([np.zeros(90), np.eye(30)[group], slopes.sum(axis=1), 0.5 * slopes])
    prior = np.linalg.inv(root @ root.T)
    precision = prior + X.T @ X
    sample = np.column_stack([draws(fit, name) for name in ("mu", "level", "b", "z")])
    white = (sample - np.linalg.solve(precision, prior @ centre + X.T @ y)) @ np.linalg.cholesky(
        precision
    )
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=0.03)
    np.testing.assert_allclose(np.cov(white.T), np.eye(61), atol=0.04)


def test_a_regression_has_the_exact_normal_inverse_gamma_posterior():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 5)) + rng.normal(size=(40, 1)), rng.normal(size=40)
    with pm.Model() as model:
        sd = pm.InverseGamma("variance", 3, 2) ** 0.5
        pm.Normal("y", X @ pm.Normal("beta", 0, 0.2 * sd, shape=5), sd, observed=y)
    fit = bw.gibbs(model, draws=10_000, random_seed=0)
    precision = X.T @ X + 25 * np.eye(5)
    mean = np.linalg.solve(precision, X.T @ y)
    variance = stats.invgamma(23, scale=2 + (y @ y - mean @ precision @ mean) / 2)
    assert_law(draws(fit, "variance")[::5], variance)
    white = (draws(fit, "beta") - mean) @ np.linalg.cholesky(precision / variance.mean())
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(5), atol=0.025)


def test_a_partition_shares_few_elements_and_keeps_groups_apart():
    rng = np.random.default_rng(0)
    columns = np.column_stack([rng.integers(500, size=4000), rng.integers(500, 510, size=4000)])
    rows = np.repeat(np.arange(4000), 2)
    shared, local = partition(sparse.csr_array((np.ones(8000, bool), (rows, columns.ravel()))))
    assert (sorted(shared), local.shape) == (list(range(500, 510)), (500, 1))

    # Some levels of the smaller factor are now rarer than most of the larger one's.
    uneven = [rng.choice(n, 4000, p=rng.dirichlet(np.ones(n))) for n in (100, 40)]
    columns = np.column_stack([uneven[0], 100 + uneven[1]])
    shared, local = partition(sparse.csr_array((np.ones(8000, bool), (rows, columns.ravel()))))
    assert len(shared) + local.shape[1] <= 41


def test_one_nonlinear_coefficient_leaves_the_others_their_steps():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=600), rng.integers(40, size=600)
    y = 1 + 2 * x + rng.normal(size=40)[group] + rng.normal(size=600)
    with pm.Model() as model:
        a, b, u = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10), pm.Normal("u", shape=40)
        # The bump is too narrow for the first look, and lies where the posterior does.
        slope = b + 0.06 * pm.math.exp(-(((b - 2) / 0.03) ** 2))
        pm.Normal("y", a + slope * x + u[group], 1, observed=y)
    assert [step.names for step in steps_of(model, read(model), None, None)] == [("a",), ("u",)]


def test_near_conjugate_variables_are_never_taken_for_conjugate():
    def normal(mean=12.0, **spread):
        pm.Normal(f"y{len(model.observed_RVs)}", mean, **spread or {"sigma": 1}, observed=FIVE)

    with pm.Model() as model:
        normal(pm.TruncatedNormal("truncated", 12, 1, lower=-1e6))
        normal(pm.Uniform("uniform", -1e9, 1e9))
        normal(twice := pm.Normal("twice", 12, 1), sigma=pm.math.sqrt(1 + twice**2))
        normal((bent := pm.Normal("bent", 12, 1)) + 1e-9 * bent**2)
        normal(pm.math.maximum(pm.Normal("floored"), -1e12))
        normal(pm.StudentT("heavy", 1e4, mu=12))
        normal(walled := pm.Normal("walled"))
        pm.Potential("wall", pm.math.switch(walled < 1e12, 0, -np.inf))
        normal(sigma=pm.Gamma("gamma_sd", 2, 1))
        normal(sigma=pm.HalfNormal("half_normal_sd", 1e6))
        normal(tau=pm.Gamma("shifted", 2, 1) + 1e-6)
        pm.Bernoulli("coin", 0.999 * pm.Beta("scaled", 2, 2), observed=[0, 1])
        pm.Uniform("spread", 0, pm.InverseGamma("end", 2, 1, initval=20), observed=FIVE)
        product = pm.Normal("product", 1, 1, shape=2)
        normal(product[0] * product[1])
        normal(pm.Normal("empty", shape=0).sum())  # the slopes of a polynomial of degree 0
    assert [step.names for step in steps_of(model, read(model), None, None)] == []


@pytest.mark.slow
def test_what_a_switch_hides_at_the_start_is_not_taken_for_conjugate():
    with pm.Model() as model:
        effect = pm.Bernoulli("is_used", 0.001) * pm.Normal("effect")
        pm.Poisson("counts", pm.math.exp(effect), observed=[1, 0, 2])
        hinge = pm.math.maximum(LINE_X - pm.Uniform("knot", 0, 100), 0)
        pm.Normal("y", pm.Normal("level") + pm.HalfNormal("slope") * hinge, observed=LINE_Y)
    found = [step.names for step in steps_of(model, read(model), None, {"is_used": 0})]
    assert found == [("is_used",), ("level",)]
    for prior in (lambda: pm.Normal.dist(), lambda rng: rng.normal()):
        with pytest.raises(bw.ConditionalError, match="conditional of effect is wrong"):
            bw.gibbs(model, {"effect": prior}, initvals={"is_used": 0})


@pytest.mark.slow
def test_coefficients_follow_a_spread_that_depends_on_covariates():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 4)), rng.normal(size=20)
    with pm.Model() as model:
        sd = pm.math.exp(pm.Normal("fan") * X[:, 0])
        pm.Normal("y", X @ pm.Normal("beta", shape=4), sd, observed=y)
    [step] = steps_of(model, read(model), None, None)
    weighted = X.T * np.exp(-3 * X[:, 0])
    found = step.parameters({"fan": np.array(1.5), "beta": np.zeros(4)})["mu"]
    np.testing.assert_allclose(found, np.linalg.solve(weighted @ X + np.eye(4), weighted @ y))


def test_counts_with_a_fixed_total_are_refused_since_they_could_never_move():
    with pm.Model() as model:
        pm.Poisson("y", 1 + pm.Multinomial("split", 10, [0.2, 0.3, 0.5]), observed=[9, 1, 2])
    with pytest.raises(bw.ConditionalError, match="split have a fixed total"):
        bw.gibbs(model)


@pytest.mark.slow
def test_many_labels_have_diagnostics_only_if_they_are_asked_for():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=101)
        pm.Normal("y", z + pm.Normal("w"), observed=np.linspace(-1, 2, 101))
    fit = bw.gibbs(model, draws=50, tune=10, random_seed=0)
    assert fit.summary()["ess_bulk"].dropna().index.tolist() == ["w"]
    assert fit.summary()["estimate"].notna().all()
    assert fit.with_variables("z").summary()["ess_bulk"].notna().all()


@pytest.mark.slow
def test_what_is_not_conjugate_is_updated_by_nuts_whatever_its_units():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfCauchy("sd", 1), observed=1e9 * FIVE)
    fit = bw.gibbs(model, draws=5000, random_seed=0)
    assert fit.steps == {"mu": "derived Normal", "sd": "NUTS"}
    # This far out the prior is 1 / sd², so the variance is inverse gamma.
    exact = stats.invgamma(2.5, scale=2.5e18 * FIVE.var())
    assert_law(draws(fit, "sd")[::10] ** 2, exact)
    assert_law(draws(fit, "mu")[::10], stats.t(5, 12.3e9, 1e9 * FIVE.std() / np.sqrt(5)))
    assert "sample_stats" in fit.tree.children


def test_labels_that_depend_on_one_another_have_their_exact_law():
    y = np.array([-0.3, 1.2, 2.4, 0.6, 1.9])
    with pm.Model() as model:
        z = pm.Categorical("z", [0.5, 0.3, 0.2], shape=5)
        pm.Potential("sticky", 1.5 * pm.math.eq(z[1:], z[:-1]))
        pm.Normal("y", z, 1, observed=y)
        pm.Binomial("seen", pm.Poisson("count", 30), 0.4, observed=9)
    fit = bw.gibbs(model, draws=10_000, random_seed=0)
    assert fit.steps == {"z": "derived Categorical", "count": "Metropolis"}
    ways = np.array(list(np.ndindex((3,) * 5)))
    weights = (np.array([0.5, 0.3, 0.2])[ways] * stats.norm.pdf(y, ways)).prod(axis=1)
    weights *= np.exp(1.5 * (np.diff(ways) == 0).sum(axis=1))
    found = np.bincount(np.ravel_multi_index(draws(fit, "z").T, (3,) * 5), minlength=243) / 40_000
    np.testing.assert_allclose(found, weights / weights.sum(), atol=0.012)
    assert_moments(fit, "count", 9 + 18, np.sqrt(18))


def test_with_nothing_conjugate_nuts_is_shown_once():
    with pm.Model() as model:
        pm.Poisson("y", pm.LogNormal("rate"), observed=[0, 2, 0])
    analysis = bw.analyze(model, methods=["nuts", "gibbs"], random_seed=0)
    assert (list(analysis.fits), analysis.skipped, analysis.race) == (["nuts"], {}, None)
    assert "nothing_conjugate" in codes(analysis)
    assert bw.gibbs(model).steps == {"rate": "NUTS"}
    with pytest.raises(bw.ModelError, match="nothing to race"):
        bw.race(model)


@pytest.mark.slow
def test_whole_sweeps_keep_the_joint_distribution():
    """Geweke (2004): if the data are redrawn after every sweep, the chain's law is the prior."""
    x, group = np.linspace(-1, 1, 6), np.arange(6) % 3

    def mean(b, u, z):
        return b * x + u[group] + z

    with pm.Model() as model:
        precision, between = pm.Gamma("precision", 4, 4), pm.HalfNormal("between")
        b, u = pm.Normal("b", 1, tau=2 * precision), between * pm.Normal("offset", shape=3)
        z = pm.Bernoulli("z", pm.Beta("w", 2, 3), shape=6)
        pm.Normal("y", pm.Deterministic("mu", mean(b, u, z)), tau=precision)
    redraw = {"y": lambda mu, precision: pm.Normal.dist(mu, tau=precision)}
    fit = bw.gibbs(
        model, redraw, draws=10_000, var_names=[rv.name for rv in model.free_RVs], random_seed=0
    )
    assert {how.split(",")[0] for how in fit.steps.values()} == {
        *(f"derived {family}" for family in ("MvNormal", "Gamma", "Beta", "Bernoulli")),
        *("hand-written Normal", "NUTS"),
    }
    priors = {
        "precision": stats.gamma(4, scale=1 / 4),
        "between": stats.halfnorm(),
        "w": stats.beta(2, 3),
        "b": stats.t(8, 1, np.sqrt(0.5)),
    }
    for name, prior in priors.items():
        assert_law(draws(fit, name)[::40], prior)
        assert_moments(fit, name, prior.mean(), prior.std(), rel=0.03)
    between, offset, b, z = (draws(fit, name) for name in ("between", "offset", "b", "z"))
    residuals = draws(fit, "y") - (b[:, None] * x + between[:, None] * offset[:, group] + z)
    assert_law((residuals[:, 0] * np.sqrt(draws(fit, "precision")))[::10], stats.norm())
    assert z.mean() == pytest.approx(0.4, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("sites", "unit"), [(40, 1e3), (16, 1e20)])
def test_a_tie_that_is_lost_in_rounding_at_the_start_still_counts(sites, unit):
    rng, upstream = np.random.default_rng(3), np.roll(np.arange(sites), 1)
    distance = unit * rng.uniform(0.5, 1.5, sites)

    def design(reach):
        return np.eye(sites) + np.exp(-distance / reach)[:, None] * np.eye(sites)[upstream]

    y = design(unit) @ rng.normal(0, 2, sites) + rng.normal(size=sites)
    with pm.Model() as model:
        reach = pm.LogNormal("reach", np.log(unit), 0.3, initval=1)
        u = pm.Normal("u", 0, 2, shape=sites)
        pm.Normal("y", u + pm.math.exp(-distance / reach) * u[upstream], 1, observed=y)
    fit = bw.gibbs(model, random_seed=0)

    logs = np.linspace(-1.5, 1.5, 61)
    designs = [design(unit * np.exp(each)) for each in logs]
    laws = [stats.multivariate_normal(cov=4 * A @ A.T + np.eye(sites)) for A in designs]
    weights = stats.norm.pdf(logs, 0, 0.3) * [law.pdf(y) for law in laws]
    means = [np.linalg.solve(A.T @ A + np.eye(sites) / 4, A.T @ y) for A in designs]
    found = fit.with_variables("u").summary()
    gaps = found["estimate"] - np.average(means, axis=0, weights=weights)
    assert (np.abs(gaps) < 4 * found["mcse_mean"]).all()
    assert fit.steps == {"u": "derived MvNormal", "reach": "NUTS"}


def test_a_regression_is_rotated_even_if_two_states_are_alike():
    X = np.random.default_rng(0).normal(size=(20, 5))

    def joint(state):
        return -((X @ state["b"]) ** 2).sum() / state["variance"] - (state["b"] ** 2).sum()

    states = [{"b": np.zeros(5), "variance": np.array(v)} for v in (0.01, 0.01, 1, 1e6)]
    basis = rotated(Partial(joint), (("b", (5,)),), states).basis
    for matrix in (basis.T @ basis, basis.T @ X.T @ X @ basis):
        np.testing.assert_allclose(matrix, np.diag(np.diag(matrix)), atol=1e-12)
