"""Mixtures, written either way, by maximum likelihood and by EM."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special, stats

import bayeswork as bw
from cases import close, codes

# Hastie, Tibshirani and Friedman, The Elements of Statistical Learning, section 8.5.
TWENTY = np.array([-0.39, 0.12, 0.94, 1.67, 1.76, 2.44, 3.72, 4.28, 4.92, 5.53])
TWENTY = np.append(TWENTY, [0.06, 0.48, 1.01, 1.68, 1.80, 3.25, 4.12, 4.60, 5.28, 6.22])
EIGHT = np.array([0.1, 0.6, 1, 1.3, 5.2, 5.9, 6.1, 6.8])


def normals(y, labelled=False, count=2):
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(count))
        mu, variance = pm.Normal("mu", 0, 10, shape=count), pm.HalfNormal("variance", shape=count)
        sd = pm.math.sqrt(variance)
        if labelled:
            z = pm.Categorical("z", w, shape=len(y))
            pm.Normal("y", mu[z], sd[z], observed=y)
        else:
            pm.NormalMixture("y", w, mu, sd, observed=y)
    return model


@pytest.mark.parametrize("labelled", [False, True])
def test_twenty_points_by_newton_and_by_em(labelled):
    model = normals(TWENTY, labelled)
    for fit in (bw.mle(model), bw.em(model)):
        table = fit.summary()
        close(table["estimate"], [0.55459, 0.44541, 1.08316, 4.65591, 0.81137, 0.81879], 5)
        close(table["se"], [0.1208, 0.1208, 0.3154, 0.3559, 0.4461, 0.4925], 4)
        close([fit.loglik, fit.k, fit.n], [-38.913372, 5, 20])
    assert (np.diff(fit.path) > 0).all()
    close(fit.path[-1], fit.loglik, 9)
    w, mu, variance = (fit.estimate[name].to_numpy() for name in ("w", "mu", "variance"))
    joint = w * stats.norm.pdf(TWENTY[:, None], mu, np.sqrt(variance))
    close(fit.responsibilities, joint / joint.sum(axis=1, keepdims=True), 9)


def test_em_takes_the_textbook_steps_from_a_given_start():
    w, mu, variance = np.array([0.5, 0.5]), np.array([0.94, 4.28]), np.full(2, TWENTY.var())
    fit = bw.em(normals(TWENTY), initvals={"w": w, "mu": mu, "variance": variance})
    for value in fit.path[:10]:
        joint = w * stats.norm.pdf(TWENTY[:, None], mu, np.sqrt(variance))
        close(value, np.log(joint.sum(axis=1)).sum(), 8)
        shares = joint / joint.sum(axis=1, keepdims=True)
        w, mu = shares.mean(axis=0), TWENTY @ shares / shares.sum(axis=0)
        variance = ((TWENTY[:, None] - mu) ** 2 * shares).sum(axis=0) / shares.sum(axis=0)


def test_a_higher_spike_is_reported_and_does_not_win():
    spike = {"w": [0.17, 0.83], "mu": [1.726, 2.9], "variance": [0.003, 4.5]}
    fit = bw.mle(normals(TWENTY), initvals=spike)
    close(fit.loglik, -38.913372)
    [finding] = [each for each in fit.findings if each.code == "spurious_maximum"]
    assert "-38.4836" in finding.message


@pytest.mark.parametrize(("unit", "shift"), [(1, 0), (1e-4, 0), (1e5, 0), (1, 1e4)])
def test_a_saddle_never_wins_at_any_scale(unit, shift):
    fit = bw.mle(normals(np.random.default_rng(0).permutation(unit * EIGHT + shift)))
    close((fit.estimate["mu"] - shift) / unit, [0.75, 6])
    close(np.sqrt(fit.estimate["variance"]) / unit, [0.45, 0.570088])
    close(fit.loglik, -11.454795 - 8 * np.log(unit))


def test_a_component_on_one_point_is_collapsed():
    with pytest.raises(bw.EstimationError, match="collapsed"):
        bw.mle(normals(np.array([0.1, 0.6, 1, 1.3, 1.9, 9])))


def test_a_small_tight_cluster_that_is_real_is_kept():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(size=100), rng.normal(8, 0.05, 6))
    close(bw.mle(normals(y)).estimate["mu"], [y[:100].mean(), y[100:].mean()], 5)


@pytest.mark.slow
def test_three_unequal_components_are_found_and_ordered():
    rng = np.random.default_rng(0)
    parts = [rng.normal(mean, 1, size) for mean, size in [(-20, 15), (0, 250), (14, 35)]]
    fit = bw.mle(normals(rng.permutation(np.concatenate(parts)), count=3))
    close(fit.estimate["mu"], [part.mean() for part in parts])
    close(fit.estimate["w"], [0.05, 250 / 300, 35 / 300])


def test_a_bernoulli_label_is_summed_out():
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=8)
        pm.Normal("y", 2 * z, 1, observed=[-0.6, 0.2, 0.9, 1.4, 1.7, 2.6, 3.3, 0.1])
    fit = bw.mle(model)
    close([fit.estimate["w"], fit.se["w"], fit.loglik, fit.k], [0.558955, 0.246211, -13.111694, 1])
    close(fit.effects["z"], [0, 0, 1, 1, 1, 1, 1, 0])


@pytest.mark.slow
def test_two_lines_through_one_intercept_keep_their_identity_in_replicates():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 200)
    y = np.where(rng.random(200) < 0.4, 2, -1) * x + rng.normal(0, 0.5, 200)
    with pm.Model() as model:
        w, sigma = pm.Beta("w", 1, 1), pm.HalfNormal("sigma")
        lines = [pm.Normal(f"a{i}") + pm.Normal(f"b{i}") * x for i in (0, 1)]
        pm.Mixture("y", [w, 1 - w], [pm.Normal.dist(line, sigma) for line in lines], observed=y)

    def loglik(t):
        first, second = (stats.norm.pdf(y, a + b * x, t[1]) for a, b in (t[2:4], t[4:]))
        return np.log(t[0] * first + (1 - t[0]) * second).sum()

    best = optimize.minimize(
        lambda t: -loglik(t),
        [0.4, 0.5, 0, 2, 0, -1],
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-10, "maxfev": 9999},
    )
    fit = bw.em(model)
    close(fit.loglik, -best.fun)
    assert fit.estimate["a0"] < fit.estimate["a1"]
    replicates = bw.bootstrap(model, draws=400, random_seed=0)
    np.testing.assert_allclose(replicates.summary()["se"], fit.summary()["se"], rtol=0.3)


@pytest.mark.slow
def test_a_label_can_belong_to_a_whole_group_of_counts():
    rng = np.random.default_rng(0)
    y = rng.poisson(rng.choice([2, 5], 40)[:, None], (40, 4))
    with pm.Model() as model:
        w, rate = pm.Dirichlet("w", [1, 1]), pm.Exponential("rate", 1, shape=2)
        pm.Poisson("y", rate[pm.Categorical("z", w, shape=40)][:, None], observed=y)

    def loglik(t):
        by_class = stats.poisson.logpmf(y[..., None], np.exp(t[1:])).sum(axis=1)
        return special.logsumexp(by_class, b=special.expit([t[0], -t[0]]), axis=1).sum()

    best, fit = optimize.minimize(lambda t: -loglik(t), [0, 0.7, 1.6]), bw.em(model)
    close([fit.loglik, *fit.estimate["rate"]], [-best.fun, *np.exp(best.x[1:])], 4)
    assert fit.responsibilities.shape == (40, 2)
    assert fit.unit == "group of rows of y that share z"


@pytest.mark.slow
def test_posterior_draws_come_back_in_one_order_from_either_sampler():
    with pm.Model() as model:
        mu = pm.Normal("mu", 3, 10, shape=2)
        pm.Normal("y", mu[pm.Bernoulli("z", 0.5, shape=8)], 0.5, observed=EIGHT)

    def means(z, y):
        member = pm.math.stack([1 - z, z])
        precision = 4 * member.sum(axis=1) + 0.01
        return pm.Normal.dist((4 * member @ y + 0.03) / precision, precision**-0.5)

    def labels(mu, y):
        return pm.Bernoulli.dist(logit_p=2 * ((y - mu[0]) ** 2 - (y - mu[1]) ** 2))

    gibbs = bw.gibbs(
        model, {"mu": means, "z": labels}, chains=6, draws=400, tune=200, random_seed=0
    )
    for fit in (bw.nuts(model, random_seed=0), gibbs, bw.gibbs(model, random_seed=0)):
        np.testing.assert_allclose(fit.estimate["mu"], [0.7514, 5.9981], atol=0.025)
        np.testing.assert_allclose(fit.se["mu"], 0.25, rtol=0.06)
        assert "high_r_hat" not in codes(fit)
        close(fit.estimate["z"], [0] * 4 + [1] * 4, 2)


def test_components_with_fixed_unequal_weights_are_not_reordered():
    with pm.Model() as model:
        pm.NormalMixture("y", [0.75, 0.25], pm.Normal("mu", shape=2), 0.5, observed=EIGHT[2:])
    close(bw.mle(model).estimate["mu"], [6, 1.15])


def test_em_refuses_a_model_without_a_mixture():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=EIGHT)
    with pytest.raises(bw.ModelError, match="no mixture"):
        bw.em(model)


def test_labels_that_form_a_chain_are_refused():
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=21)
        pm.Normal("y", pm.Normal("jump") * pm.math.neq(z[1:], z[:-1]), 1, observed=TWENTY)
    with pytest.raises(bw.ModelError, match="depend on one another"):
        bw.mle(model)


@pytest.mark.slow
def test_an_ordered_transform_does_not_trap_close_components():
    rng = np.random.default_rng(0)
    for _ in range(4):
        y = rng.normal(np.repeat([0, 0.5, 3], 70), np.repeat([1.5, 0.3, 0.6], 70))
        with pm.Model() as model:
            ordered = pm.distributions.transforms.ordered
            mu = pm.Normal("mu", 0, 10, shape=3, transform=ordered, initval=[-1, 0, 1])
            w, sigma = pm.Dirichlet("w", np.ones(3)), pm.HalfNormal("sigma", shape=3)
            pm.NormalMixture("y", w, mu, sigma, observed=y)
        close(bw.mle(model).loglik, bw.mle(normals(y, count=3)).loglik)
