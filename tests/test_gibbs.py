import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayeswork as bw
from bayeswork.models import exponential, linear
from cases import FIVE, LINE_X, LINE_Y, codes

N = len(FIVE)


@pytest.fixture(scope="module")
def normal_model():
    with pm.Model() as model:
        mu, variance = pm.Normal("mu", 10, 3), pm.InverseGamma("variance", 2, 1)
        pm.Normal("y", mu, pm.math.sqrt(variance), observed=FIVE)
    return model


def mu_moments(variance, y, prior_precision=1 / 9):
    precision = N / variance + prior_precision
    return (y.sum() / variance + 10 * prior_precision) / precision, precision**-0.5


def scale(mu, y):
    return 1 + ((y - mu) ** 2).sum() / 2


RIGHT = {
    "mu": lambda variance, y: pm.Normal.dist(*mu_moments(variance, y)),
    "variance": lambda mu, y: pm.InverseGamma.dist(2 + N / 2, scale(mu, y)),
}


def test_right_conditionals_give_the_posterior_found_by_quadrature(normal_model):
    mu, variance = np.meshgrid(np.linspace(6, 18, 600), np.linspace(0.02, 40, 4000))
    density = stats.norm.pdf(mu, 10, 3) * stats.invgamma.pdf(variance, 2)
    density *= stats.norm.pdf(FIVE[:, None, None], mu, np.sqrt(variance)).prod(axis=0)
    exact = [np.average(each, weights=density) for each in (mu, variance)]
    fit = bw.gibbs(normal_model, RIGHT, draws=20_000, random_seed=0)
    table = fit.summary()
    assert (np.abs(table["estimate"] - exact) < 4 * table["mcse_mean"]).all()
    exact_sd = np.sqrt(np.average((mu - exact[0]) ** 2, weights=density))
    assert fit.se["mu"] == pytest.approx(exact_sd, rel=0.015)
    assert fit.steps == {"mu": "hand-written Normal", "variance": "hand-written InverseGamma"}
    assert fit.findings == []


def truncated(variance, y):
    mean, sd = mu_moments(variance, y)
    return pm.TruncatedNormal.dist(mean, sd, lower=0)


def variance_for_sd(variance, y):
    mean, sd = mu_moments(variance, y)
    return pm.Normal.dist(mean, sd**2)


WRONG = {
    "n for n/2": ("variance", lambda mu, y: pm.InverseGamma.dist(2 + N, scale(mu, y))),
    "shape off by one": ("variance", lambda mu, y: pm.InverseGamma.dist(3 + N / 2, scale(mu, y))),
    "rate for scale": ("variance", lambda mu, y: pm.InverseGamma.dist(2 + N / 2, 1 / scale(mu, y))),
    "gamma": ("variance", lambda mu, y: pm.Gamma.dist(2 + N / 2, scale(mu, y))),
    "ignores mu": ("variance", lambda y: pm.InverseGamma.dist(2 + N / 2, scale(y.mean(), y))),
    "negative scale": ("variance", lambda mu, y: pm.InverseGamma.dist(2 + N / 2, -scale(mu, y))),
    "too wide": ("variance", lambda: pm.Normal.dist(1, 1)),
    "prior dropped": ("mu", lambda variance, y: pm.Normal.dist(*mu_moments(variance, y, 0))),
    "variance for sd": ("mu", variance_for_sd),
    "too narrow": ("mu", truncated),
}


@pytest.mark.parametrize("slip", WRONG)
def test_a_wrong_conditional_is_refused_by_name(normal_model, slip):
    name, conditional = WRONG[slip]
    with pytest.raises(bw.ConditionalError, match=f"conditional of {name} is wrong") as error:
        bw.gibbs(normal_model, RIGHT | {name: conditional})
    assert error.value.variables == (name,)


@pytest.mark.parametrize(
    ("conditional", "complaint"),
    [
        (lambda sigma: pm.Normal.dist(0, sigma), "asks for sigma"),
        (lambda mu: pm.Normal.dist(mu, 1), "depends on that variable itself"),
        (lambda y: y.mean(), "must return a PyMC"),
        (lambda: pm.Normal.dist(shape=2), r"has shape \(2,\)"),
        (lambda: pm.Poisson.dist(3), "draws int64"),
        (lambda variance: float(variance), "raised TypeError"),
    ],
)
def test_a_malformed_conditional_is_explained(normal_model, conditional, complaint):
    with pytest.raises(bw.ConditionalError, match=complaint):
        bw.gibbs(normal_model, RIGHT | {"mu": conditional})


def test_every_variable_needs_exactly_one_conditional(normal_model):
    with pytest.raises(bw.ConditionalError, match="conditional for nu"):
        bw.gibbs(normal_model, RIGHT | {"nu": RIGHT["mu"]})


def test_the_gallery_exponential_has_its_exact_posterior():
    model = exponential.build()
    fit = bw.gibbs(model, exponential.conditionals(model), random_seed=0)
    exact = stats.gamma(exponential.A + 12, scale=1 / (exponential.B + 1297))
    assert stats.kstest(fit.tree["posterior"]["rate"].to_numpy().ravel(), exact.cdf).pvalue > 0.01


def test_right_conditionals_pass_on_large_and_badly_scaled_data():
    rng = np.random.default_rng(0)
    speed = rng.normal(2000, 5, 20_000)
    data = pd.DataFrame({"speed": speed, "dist": 3 + 0.1 * speed + rng.normal(0, 1e-2, 20_000)})
    model = linear.build(data)
    fit = bw.gibbs(model, linear.conditionals(model), draws=300, tune=50, random_seed=0)
    slope = np.polyfit(speed, data["dist"], 1)[0]
    assert abs(fit.estimate["beta"][1] - slope) < 0.2 * fit.se["beta"][1]


def test_discrete_labels_and_any_family_are_drawn():
    y = np.array([-0.6, 0.2, 0.9, 1.4, 1.7, 2.6, 3.3, 0.1])
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=8)
        pm.Normal("y", 2 * z, 1, observed=y)
    conditionals = {
        "w": lambda z: pm.Beta.dist(1 + z.sum(), 9 - z.sum()),
        # The closure reaches the model's own variable, where an argument would also do.
        "z": lambda y: pm.Bernoulli.dist(logit_p=pm.math.logit(model["w"]) + 2 * y - 2),
    }
    fit = bw.gibbs(model, conditionals, draws=700, tune=50, random_seed=0)
    w = np.linspace(0, 1, 2001)[:, None]
    density = (w * stats.norm.pdf(y, 2) + (1 - w) * stats.norm.pdf(y)).prod(axis=1)
    row = fit.summary().loc["w"]
    assert abs(row["estimate"] - np.average(w[:, 0], weights=density)) < 4 * row["mcse_mean"]
    assert fit.tree["posterior"]["z"].dtype.kind == "i"

    wrong = {"z": lambda w, y: pm.Bernoulli.dist(logit_p=pm.math.logit(w) + 2 * y)}
    with pytest.raises(bw.ConditionalError, match="conditional of z is wrong"):
        bw.gibbs(model, conditionals | wrong)


def test_one_at_a_time_updates_on_a_ridge_are_reported():
    x = LINE_X + 2000
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * x, 0.3, observed=LINE_Y)
    conditionals = {
        "a": lambda b, y: pm.Normal.dist((y - b * x).mean(), 0.3 / np.sqrt(6)),
        "b": lambda a, y: pm.Normal.dist(x @ (y - a) / (x @ x), 0.3 / np.sqrt(x @ x)),
    }
    assert {"high_r_hat", "low_ess"} <= set(codes(bw.gibbs(model, conditionals, random_seed=0)))
