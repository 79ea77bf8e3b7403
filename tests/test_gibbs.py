import re

import arviz_stats as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayeswork as bw
from bayeswork.models import exponential, linear
from bayeswork.numerics import exchange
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


def test_a_conditional_of_no_variable_is_refused(normal_model):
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


@pytest.mark.slow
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


def normal_draw(variance, y, rng, **slip):
    return rng.normal(*mu_moments(variance, y, **slip))


NUMPY = {
    "mu": lambda variance, y, rng: normal_draw(variance, y, rng),
    "variance": lambda mu, y, rng: scale(mu, y) / rng.gamma(2 + N / 2),
}
WRONG_DRAWS = {
    "n for n/2": ("variance", lambda mu, y, rng: scale(mu, y) / rng.gamma(2 + N)),
    "shape off by a half": ("variance", lambda mu, y, rng: scale(mu, y) / rng.gamma(1.5 + N / 2)),
    "rate for scale": ("variance", lambda mu, y, rng: 1 / rng.gamma(2 + N / 2, scale(mu, y))),
    "sd for variance": ("variance", lambda mu, y, rng: NUMPY["variance"](mu, y, rng) ** 0.5),
    "negative": ("variance", lambda rng: rng.normal()),
    "prior dropped": (
        "mu",
        lambda variance, y, rng: normal_draw(variance, y, rng, prior_precision=0),
    ),
    "too narrow": (
        "mu",
        lambda variance, y, rng: np.clip(normal_draw(variance, y, rng), 11.8, 12.8),
    ),
    "wrong tails": (
        "mu",
        lambda variance, y, rng: np.dot(mu_moments(variance, y), [1, rng.laplace() / 2**0.5]),
    ),
    "no noise": ("mu", lambda variance, y, rng: mu_moments(variance, y)[0]),
    "own generator": (
        "mu",
        lambda variance, y, rng: normal_draw(variance, y, np.random.default_rng()),
    ),
}


@pytest.mark.parametrize("slip", WRONG_DRAWS)
def test_a_wrong_numpy_conditional_is_refused_by_name(normal_model, slip):
    name, conditional = WRONG_DRAWS[slip]
    with pytest.raises(bw.ConditionalError, match=f"conditional of {name} is wrong"):
        bw.gibbs(normal_model, {name: conditional})


def test_a_refusal_shows_the_claimed_conditional_beside_the_true_one(normal_model):
    with pytest.raises(bw.ConditionalError) as error:
        bw.gibbs(normal_model, {"variance": WRONG["n for n/2"][1]})
    pattern = r"mu = (\S+):\n.*claimed mean (\S+),.*true mean about (\S+),.*\n.*InverseGamma, "
    found = re.search(pattern + r"with alpha = (\S+), beta = (\S+)\.", str(error.value))
    mu, claimed, true, alpha, beta = map(float, found.groups())
    assert (alpha, beta) == pytest.approx((4.5, scale(mu, FIVE)), rel=0.01)
    assert (claimed, true) == pytest.approx((beta / 6, beta / 3.5), rel=0.08)


def test_numpy_and_derived_conditionals_mix_and_a_seed_repeats_them(normal_model):
    fit, again = (
        bw.gibbs(normal_model, {"variance": NUMPY["variance"]}, tune=20, random_seed=1)
        for _ in "12"
    )
    assert fit.steps == {"variance": "hand-written NumPy function", "mu": "derived Normal"}
    assert fit.tree.equals(again.tree)
    long = bw.gibbs(normal_model, RIGHT, draws=20_000, random_seed=0).summary()
    assert (np.abs(fit.summary() - long)["estimate"] < 4 * fit.summary()["mcse_mean"]).all()


def test_the_statistical_check_keeps_its_level_and_has_power():
    def chance(shift, seed):
        rng = np.random.default_rng(seed)
        pilot, sample = rng.gamma(0.5, size=(2, 400, 2)) * (1 + shift)
        logp = lambda x: stats.gamma.logpdf(x, 0.5).sum(axis=1)  # noqa: E731
        moved = exchange.walked(logp, sample, pilot, np.zeros(2, bool), np.ones(2, bool), rng)[0]
        t, tests = exchange.asymmetry(sample, moved)
        return 2 * tests * np.exp(-(t**2) / 2)

    assert np.mean([chance(0, seed) < 0.1 for seed in range(100)]) <= 0.1
    assert all(chance(1, seed) < 0.01 for seed in range(10))


@pytest.fixture(scope="module")
def line_block():
    X = np.column_stack([LINE_X**0, LINE_X])
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * LINE_X, 0.3, observed=LINE_Y)
    return model, np.linalg.lstsq(X, LINE_Y)[0], 0.09 * np.linalg.inv(X.T @ X)


def test_a_block_may_be_one_vector_or_a_chain_of_distributions_or_a_draw(line_block):
    model, mean, cov = line_block

    def chained():
        b = pm.Normal.dist(mean[1], cov[1, 1] ** 0.5)
        return pm.Normal.dist((LINE_Y - b * LINE_X).mean(), 0.3 / 6**0.5), b

    root = np.linalg.cholesky(cov)
    for block in (
        lambda: pm.MvNormal.dist(mean, cov),
        chained,
        lambda rng: tuple(mean + root @ rng.normal(size=2)),
    ):
        fit = bw.gibbs(model, {("a", "b"): block}, tune=0, random_seed=0)
        sample = fit.tree["posterior"].to_dataset().to_dataarray().to_numpy().reshape(2, -1)
        white = np.linalg.solve(root, sample - mean[:, None])
        np.testing.assert_allclose(white @ white.T / 4000, np.eye(2), atol=0.08)
        assert fit.steps["a"].endswith("jointly with b")


def test_a_block_that_ignores_its_correlation_is_refused(line_block):
    model, mean, cov = line_block
    sds = np.sqrt(np.diag(cov))
    for block in (lambda: pm.Normal.dist(mean, sds), lambda rng: rng.normal(mean, sds)):
        with pytest.raises(bw.ConditionalError, match="conditional of a and b is wrong"):
            bw.gibbs(model, {("a", "b"): block})
    with pytest.raises(bw.ConditionalError, match="more than one conditional for a"):
        bw.gibbs(model, {("a", "b"): block, "a": block})


def bounded_model():
    """`inner` is stored relative to `end`, so a step on `end` must store it anew."""
    with pm.Model() as model:
        end = pm.Pareto("end", 6, 1)
        pm.Normal("y", pm.Uniform("inner", 0, end), 1, observed=pm.Data("seen", [2.0, 3.0]))
    return model, lambda inner: pm.Pareto.dist(7, pm.math.maximum(inner, 1))


def test_a_gibbs_step_handles_transforms_and_can_be_pickled():
    model, conditional = bounded_model()
    step = cloudpickle.loads(cloudpickle.dumps(bw.GibbsStep("end", conditional, model=model)))
    step.setup_chain(np.random.default_rng(0), 0, 500)
    point = {"end_interval__": np.log(np.array(3.0)), "inner_interval__": np.array(0.0)}  # 4 and 2
    points = pd.DataFrame([step.step(point)[0] for _ in range(500)], dtype=float)
    assert list(points) == list(point)
    end = 1 + np.exp(points["end_interval__"])
    np.testing.assert_allclose(end * special.expit(points["inner_interval__"]), 2)
    assert stats.kstest(end, stats.pareto(7, scale=2).cdf).pvalue > 0.01

    with model:
        step = bw.GibbsStep(model["end"], conditional)
        pm.set_data({"seen": [1.0, 1.0]})
        with pytest.raises(bw.ConditionalError, match="data seen changed"):
            step.setup_chain(np.random.default_rng(0), 0, 500)
        with pytest.raises(bw.ConditionalError, match="conditional of end is wrong"):
            bw.GibbsStep("end", lambda inner: pm.Pareto.dist(6, pm.math.maximum(inner, 1)))


@pytest.mark.slow
def test_gibbs_steps_run_beside_pymcs_nuts_on_two_cores(normal_model):
    exact = bw.gibbs(normal_model, draws=50_000, random_seed=0).summary()
    options = {"draws": 2000, "tune": 300, "chains": 2, "cores": 2, "random_seed": 0, "quiet": True}
    with normal_model:
        for steps in (
            [bw.GibbsStep("variance", RIGHT["variance"])],
            [bw.GibbsStep(name, conditional) for name, conditional in NUMPY.items()],
        ):
            table = az.summary(pm.sample(step=steps, **options), round_to="none").loc[exact.index]
            assert (np.abs(table["mean"] - exact["estimate"]) < 4 * table["mcse_mean"]).all()
            assert (np.abs(table["sd"] - exact["se"]) < 4 * table["mcse_sd"]).all()


@pytest.mark.slow
def test_numpy_labels_pass_though_they_underflow_far_from_the_data():
    y = np.random.default_rng(0).normal(np.repeat([100, 103], 40))
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=80)
        pm.Normal("y", pm.Normal("mu", 0, 100, shape=2)[z], 1, observed=y)

    def labels(w, mu, y, rng):
        low, high = np.exp(-((y - mu[:, None]) ** 2) / 2)
        return rng.binomial(1, w * high / (w * high + (1 - w) * low))

    def means(z, y, rng):
        precision = np.bincount(z, minlength=2) + 1e-4
        return rng.normal(np.bincount(z, y, 2) / precision, precision**-0.5)

    fit = bw.gibbs(model, {"z": labels, "mu": means}, draws=200, tune=50, random_seed=0)
    np.testing.assert_allclose(fit.estimate["mu"], y.reshape(2, 40).mean(axis=1), atol=0.5)
    bw.GibbsStep("z", labels, model=model)
    slip = {"z": lambda w, mu, y, rng: labels(w / (2 - w), mu, y, rng)}
    with pytest.raises(bw.ConditionalError, match="conditional of z is wrong"):
        bw.gibbs(model, slip)


def test_a_support_that_only_a_transform_sets_is_part_of_the_conditional():
    transforms = pm.distributions.transforms
    with pm.Model() as model:
        pm.Normal("low", 1, 1, transform=transforms.Interval(None, 0), initval=-1)
        pair = pm.Normal("pair", shape=2, transform=transforms.ordered, initval=[-1, 1])
        pm.Normal("y", pair, 1, observed=[0, 0])
    right = {
        "low": lambda: pm.TruncatedNormal.dist(1, 1, upper=0),
        "pair": lambda rng: np.sort(rng.normal(0, 0.5**0.5, 2)),
    }
    found = bw.gibbs(model, right, tune=0, random_seed=0).summary()
    exact = [stats.truncnorm.mean(-np.inf, -1, 1), *np.array([-1, 1]) * np.sqrt(0.5 / np.pi)]
    assert (np.abs(found["estimate"] - exact) < 4 * found["mcse_mean"]).all()
    for name, wrong in [
        ("low", lambda: pm.Normal.dist(1, 1)),
        ("low", lambda rng: rng.normal(1, 1)),
        ("pair", lambda: pm.Normal.dist(0, 0.5**0.5, shape=2)),
    ]:
        with pytest.raises(bw.ConditionalError, match=f"{name} is wrong.*the model rules out"):
            bw.gibbs(model, right | {name: wrong})


@pytest.mark.slow
def test_a_wishart_is_judged_rightly_though_some_probes_are_nearly_singular():
    Y = np.random.default_rng(2).normal(size=(10, 3))
    scale = np.linalg.inv(np.eye(3) + Y.T @ Y)
    with pm.Model() as model:
        pm.MvNormal("Y", np.zeros(3), tau=pm.Wishart("P", 4, np.eye(3)), observed=Y)
    fit = bw.gibbs(model, {"P": lambda: pm.Wishart.dist(14, scale)}, draws=200, random_seed=0)
    found = fit.summary()
    assert (np.abs(found["estimate"] - 14 * scale.ravel()) < 4 * found["mcse_mean"]).all()
    with pytest.raises(bw.ConditionalError, match="P is wrong"):
        bw.gibbs(model, {"P": lambda: pm.Wishart.dist(14, 1.001 * scale)})


def test_a_block_built_on_a_distribution_that_it_keeps_to_itself_is_explained():
    def block():
        precision = pm.Gamma.dist(2, 3)
        return pm.Normal.dist(0, tau=precision), 1 / precision

    with pm.Model() as model:
        pm.Normal("mu", 0, pm.InverseGamma("v", 2, 3) ** 0.5)
    with pytest.raises(bw.ConditionalError, match="that it does not return"):
        bw.gibbs(model, {("mu", "v"): block})


@pytest.mark.slow
def test_nuts_within_a_sweep_follows_a_bound_that_another_step_moves():
    with pm.Model() as model:
        top = pm.Pareto("top", 3, 1, initval=10)
        pm.Uniform("seen", 0, top, observed=[8, 3, 5])
        pm.Normal("y", pm.Uniform("x", 0, top), 0.7, observed=4.5)
    conditional = {"top": lambda x: pm.Pareto.dist(7, pm.math.maximum(x, 8))}
    found = bw.gibbs(model, conditional, random_seed=0).summary()
    assert (np.abs(found["estimate"] - [8 * 7 / 6, 4.5]) < 4 * found["mcse_mean"]).all()


@pytest.mark.parametrize(("correlation", "burn_in"), [(0.1, 100), (0.9, 500)])
def test_the_default_burn_in_is_short_only_for_chains_that_forget_quickly(correlation, burn_in):
    sd = np.sqrt(1 - correlation**2)
    with pm.Model() as model:
        pm.Normal("b", correlation * pm.Normal("a"), sd)
    conditional = {"a": lambda b: pm.Normal.dist(correlation * b, sd)}
    default, given = (bw.gibbs(model, conditional, tune=t, random_seed=0) for t in (None, burn_in))
    assert default.tree["posterior"].equals(given.tree["posterior"])
