"""Divergences and entropies against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayeswork as bw
from bayeswork import lab

Normal = pm.Normal.dist


def normal_kl(m1, s1, m2, s2):
    return np.log(s2 / s1) + (s1**2 + (m1 - m2) ** 2) / (2 * s2**2) - 0.5


def gamma_kl(a, b, c, d):
    return (
        (a - c) * special.psi(a)
        - special.gammaln(a)
        + special.gammaln(c)
        + c * np.log(b / d)
        + a * (d - b) / b
    )


@pytest.mark.parametrize(
    ("p", "q", "exact", "method"),
    [
        (Normal(1e6, 1e-3), Normal(1e6, 3), normal_kl(0, 1e-3, 0, 3), "quadrature"),
        (pm.Gamma.dist(0.2, 1), pm.Gamma.dist(3, 2), gamma_kl(0.2, 1, 3, 2), "quadrature"),
        (pm.Cauchy.dist(0, 1), pm.Cauchy.dist(2, 3), np.log(20 / 12), "quadrature"),
        (pm.Uniform.dist(0, 1), pm.Uniform.dist(-1, 2), np.log(3), "quadrature"),
        (pm.Beta.dist(0.5, 0.5), pm.Uniform.dist(), -np.log(np.pi / 4), "quadrature"),
        (Normal(), pm.Gumbel.dist(0, 1), np.exp(0.5) - stats.norm.entropy(), "quadrature"),
        # As PyMC writes these three q's, their densities round to zero in a tail.
        (pm.Laplace.dist(0, 1), pm.Logistic.dist(0, 1), 3 * np.log(2) - 2, "quadrature"),
        (Normal(), pm.SkewNormal.dist(alpha=1), 1 - np.log(2), "quadrature"),
        (pm.Bernoulli.dist(0.5), pm.Bernoulli.dist(logit_p=40), 20 - np.log(2), "sum"),
        (pm.Poisson.dist(3), pm.Poisson.dist(5), 3 * np.log(3 / 5) + 2, "sum"),
        (pm.Bernoulli.dist(1), pm.Bernoulli.dist(0.25), np.log(4), "sum"),
    ],
)
def test_divergence_has_its_closed_form(p, q, exact, method):
    found = lab.kl_divergence(p, q, random_seed=0)
    assert (float(found), found.method) == (pytest.approx(exact, abs=1e-6), method)
    assert found.error < 1e-5


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (Normal(100, 1), pm.Exponential.dist(1)),  # no draw would ever show it
        (pm.Poisson.dist(1), pm.Binomial.dist(100, 0.01)),
        (pm.StudentT.dist(2), Normal()),  # the same support, but no variance
        (pm.Exponential.dist(1), pm.InverseGamma.dist(2, 1)),  # E[1 / x]
        (pm.StudentT.dist(30), pm.Gumbel.dist(0, 1)),  # E[exp(-x)]
        (pm.Laplace.dist(0, 1.5), pm.Gumbel.dist(0, 1)),
        (pm.Poisson.dist(3), Normal(3, 2)),
        (pm.Censored.dist(Normal(), lower=0, upper=None), Normal()),
    ],
)
def test_divergence_is_infinite_where_it_must_be(p, q):
    assert lab.kl_divergence(p, q, draws=500, random_seed=0).value == np.inf


def test_arrays_of_random_normals_and_the_identity_with_entropy():
    rng = np.random.default_rng(0)
    (m1, m2), (s1, s2) = rng.normal(size=(2, 12)), rng.lognormal(size=(2, 12))
    p, q = Normal(m1, s1), Normal(m2, s2)
    found = lab.kl_divergence(p, q)
    np.testing.assert_allclose(found.pointwise, normal_kl(m1, s1, m2, s2), rtol=1e-9)
    assert lab.entropy(p).value == pytest.approx(stats.norm(m1, s1).entropy().mean())
    assert lab.cross_entropy(p, q).value == pytest.approx(lab.entropy(p).value + found.value)
    assert lab.entropy(pm.Poisson.dist(40)).value == pytest.approx(stats.poisson(40).entropy())


def test_monte_carlo_reports_its_own_error():
    p, q = (pm.MvNormal.dist(np.full(2, mean), np.eye(2)) for mean in (0.0, 1.0))
    found = lab.kl_divergence(p, q, draws=2000, random_seed=0)
    assert found.method == "monte carlo"
    assert found.error == pytest.approx(np.sqrt(2 / 2000), rel=0.1)
    assert abs(found.value - 1) < 4 * found.error


def test_draws_that_round_to_a_pole_do_not_make_a_divergence_infinite():
    spike = stats.beta(2, 0.1)
    logs = special.psi([2, 0.1]).sum() - 2 * special.psi(2.1)
    for p, q, exact in [
        (pm.Gamma.dist(0.01, 1), pm.Gamma.dist(1, 1), gamma_kl(0.01, 1, 1, 1)),
        (pm.Beta.dist(2, 0.1), pm.Beta.dist(2, 2), -spike.entropy() - np.log(6) - logs),
    ]:
        found = lab.kl_divergence(p, q, random_seed=0)
        assert abs(found.value - exact) < 3 * found.error < exact / 2


def test_bad_arguments_are_named():
    with pytest.raises(bw.ModelError, match="Expected a distribution"):
        lab.entropy(3.0)
    with pytest.raises(bw.ModelError, match="parameters are random"):
        lab.entropy(Normal(Normal(), 1))
    with pytest.raises(bw.ModelError, match="parameters are invalid"):
        lab.kl_divergence(Normal(), Normal(0, -1))
    with pytest.raises(bw.ModelError, match="sum does not apply"):
        lab.entropy(Normal(), method="sum")


@pytest.mark.slow
def test_the_mle_of_a_wrong_model_converges_to_the_closest_member():
    """The lognormal that is closest to a gamma has the mean and SD of its log."""
    truth, rng = pm.Gamma.dist(3, 2), np.random.default_rng(1)
    mu, sigma = special.psi(3) - np.log(2), np.sqrt(special.polygamma(1, 3))
    least = lab.kl_divergence(truth, pm.LogNormal.dist(mu, sigma)).value
    assert least == pytest.approx(
        stats.lognorm(sigma, 0, np.exp(mu)).entropy() - stats.gamma(3, 0, 0.5).entropy()
    )

    def build(data):
        with pm.Model() as model:
            pm.LogNormal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=data["y"])
        return model

    def generate(rng, n):
        return {"y": rng.gamma(3, 0.5, n)}

    excess = [
        lab.kl_divergence(truth, bw.mle(build(generate(rng, n)))).value - least
        for n in (20, 20_000)
    ]
    assert 0 < excess[1] < min(excess[0], 10 / 20_000)
    study = lab.coverage(build, generate, n=200, simulations=2, methods="wald", random_seed=0)
    np.testing.assert_allclose(study.runs["true"], [mu, sigma], atol=4 * sigma / 2**10)
    # The closest values are estimates too, so their error is part of the bias's.
    assert (study.dataset["bias_mcse"] > 1.00001 * study.dataset["sd"] / np.sqrt(2)).all()


@pytest.mark.slow
def test_divergence_between_hierarchies_integrates_the_effects_out():
    group = np.repeat(np.arange(10), 4)
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=10)
        pm.Normal("y", level[group], 1, observed=np.zeros(40))
    found = lab.kl_divergence(
        (model, {"mu": 0, "tau": 1}), (model, {"mu": 1, "tau": 2}), random_seed=0
    )
    # Only a group's mean differs between the two.
    exact = normal_kl(0, np.sqrt(1.25), 1, np.sqrt(4.25)) / 4
    assert abs(found.value - exact) < 4 * found.error < 0.01
