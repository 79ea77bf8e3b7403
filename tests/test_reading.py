"""What is read from a PyMC model, and what is refused."""

import gc
import weakref

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayeswork as bw
from bayeswork.graph.compiled import read
from bayeswork.graph.printing import model_text
from cases import FIVE, LINE_X, LINE_Y, line, logistic, with_intercept

GROUP = np.repeat(np.arange(3), 2)


def effects(make):
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma")
        pm.Normal("y", make(sigma), sigma, observed=LINE_Y)
    return model


def z():
    return pm.Normal("u", shape=3)


def tau():
    return pm.HalfNormal("tau")


def mean_corrected(scale):
    return pm.Normal("u", 0, scale, shape=3) - scale**2 / 2


def two_effects(scales):
    return scales[0] * z()[GROUP] + scales[1] * pm.Normal("v", shape=6)


def kernel():
    return tau() ** 2 * pm.gp.cov.ExpQuad(1, pm.HalfNormal("length"))


@pytest.mark.parametrize(
    ("make", "latent"),
    [
        (lambda sigma: pm.Normal("u", pm.Normal("mu"), tau(), shape=3)[GROUP], ["u"]),
        (lambda sigma: (z() * tau())[GROUP], ["u"]),
        (lambda sigma: tau() * LINE_X * z()[GROUP], ["u"]),
        (lambda sigma: np.eye(3)[GROUP] @ z() * pm.math.exp(pm.Normal("log_tau")), ["u"]),
        (lambda sigma: 2 * pm.Bernoulli("u", pm.Beta("w", 1, 1), shape=6), ["u"]),
        (lambda sigma: tau() * pt.repeat(z(), 2), ["u"]),
        (lambda sigma: tau() * (z()[GROUP] + pm.Normal("v", shape=6)), ["u", "v"]),
        (lambda sigma: two_effects(pm.math.exp(pm.Normal("log_tau", shape=2))), ["u", "v"]),
        (lambda sigma: pm.math.exp(pm.Normal("b") * 1e9 * LINE_X + tau() * z()[GROUP]), ["u"]),
        (lambda sigma: pm.Normal("a") + mean_corrected(tau())[GROUP], ["u"]),
        (
            lambda sigma: pm.gp.Latent(cov_func=kernel()).prior("f", LINE_X[:, None] / 50),
            ["f_rotated_"],
        ),
        (lambda sigma: pm.Normal("a") + np.ones((6, 3)) @ z(), []),
        (lambda sigma: pm.Normal("u", 0, 10 * sigma, shape=3)[GROUP], []),
        (lambda sigma: (10 * sigma * z())[GROUP], []),
        (lambda sigma: z()[GROUP] * pm.math.exp(pm.Normal("b") * LINE_X), []),
        (lambda sigma: pm.Normal("a") * pm.math.exp(pm.Normal("b") * LINE_X), []),
    ],
)
def test_latent_variables_are_told_from_parameters(make, latent):
    assert list(read(effects(make)).latent) == latent


def test_priors_are_printed_with_their_numbers_and_names():
    with pm.Model() as model:
        shape = pm.Gamma("shape", 2, 4)
        b = pm.Normal("b", [0, 1], pm.Exponential("tau", 0.5))
        scale = pm.Deterministic("scale", pm.math.exp(b[0] + b[1] * pm.Data("x", LINE_X)))
        pm.Censored("y", pm.Weibull.dist(shape, scale), None, 6.6, observed=LINE_Y)
        pm.Potential("penalty", -b[0])
    assert model_text(model).splitlines() == [
        "shape ~ Gamma(alpha=2, scale=0.25)",
        "tau ~ Exponential(mu=2)",
        "b ~ Normal(mu=[0, 1], sigma=tau)",
        "scale = f(b, x)",
        "y ~ Censored(Weibull(alpha=shape, beta=scale), -inf, 6.6)",
        "penalty = Potential(f(b))",
    ]


def test_a_nan_covariate_is_refused_with_its_row():
    model = line(x=np.where(np.arange(6) == 4, np.nan, LINE_X))
    for method in (bw.mle, bw.nuts):
        with pytest.raises(bw.ModelError, match=r"row 4 .*NaN"):
            method(model)


def test_an_impossible_response_is_refused_with_its_row():
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfNormal("rate"), observed=[1.0, -2, 3])
    with pytest.raises(bw.ModelError, match="y is zero or undefined in row 1 "):
        bw.mle(model)


def test_fractional_counts_are_refused():
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfNormal("rate"), observed=pm.Data("counts", [1, 2.9, 0.6]))
    with pytest.raises(bw.ModelError, match=r"row 1 of its data is 2\.9"):
        bw.mle(model)


def test_a_column_broadcast_against_a_row_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * LINE_X, 1, observed=LINE_Y[:, None])
    with pytest.raises(bw.ModelError, match=r"shape \(6, 1\)"):
        bw.mle(model)


def test_things_that_are_not_models_of_data_are_refused():
    with pm.Model() as prior_only:
        pm.Normal("mu")
    with pytest.raises(bw.ModelError, match="no observed variable"):
        bw.mle(prior_only)
    with pytest.raises(bw.ModelError, match=r"Expected a pm\.Model"):
        bw.mle("y ~ x")


def test_too_many_parameters_are_refused_before_any_work():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=50_000), 1, observed=np.zeros(50_000))
    with pytest.raises(bw.ModelError, match="limited to 2000"):
        bw.mle(model)


def test_names_dims_and_coords_are_kept_and_row_values_come_on_request():
    with pm.Model(coords={"term": ["one", "x"], "row": list("abcdef")}) as model:
        beta = pm.Normal("beta", dims="term")
        pm.Deterministic("doubled", 2 * beta, dims="term")
        mu = pm.Deterministic("mu", with_intercept(LINE_X) @ beta, dims="row")
        pm.Normal("y", mu, 1, observed=LINE_Y, dims="row")
    fit = bw.mle(model)
    assert list(fit.summary().index) == ["beta[one]", "beta[x]", "doubled[one]", "doubled[x]"]
    assert fit.interval()["beta"].dims == ("term", "ci_bound")
    assert fit.se["doubled"].sel(term="x") == pytest.approx(2 / np.sqrt(17.5))
    fitted = fit.with_variables(["mu"]).estimate["mu"]
    assert fitted.sel(row="f") == pytest.approx(1.206667 + 6 * 0.945714, abs=1e-5)
    with pytest.raises(bw.ModelError, match="nu"):
        bw.mle(model, var_names=["nu"])


def test_set_data_is_seen_and_an_earlier_fit_keeps_its_own_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=pm.Data("values", FIVE))
    before = bw.mle(model)
    pm.set_data({"values": [1.0, 3.0]}, model=model)
    assert bw.mle(model).estimate["mu"] == pytest.approx(2)
    assert bw.check(before).observed["y", "mean"] == pytest.approx(12.3)


def test_a_covariate_equal_to_the_response_is_not_replaced_with_it():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * LINE_X, 1, observed=LINE_X)
    fit = bw.bootstrap(model, kind="parametric", random_seed=0)
    assert fit.se["b"] == pytest.approx(1 / np.sqrt(91), rel=0.06)


def test_the_model_is_left_as_it_was_and_is_not_kept_alive():
    with pm.Model() as model:
        rate = pm.HalfNormal("rate", initval=2.0)
        y = pm.Censored("y", pm.Exponential.dist(rate), None, 13, observed=np.minimum(FIVE, 13))
    names, drawn = list(model.named_vars), pm.draw(y, random_seed=1, mode="FAST_COMPILE")
    generator = rate.owner.inputs[0].get_value().bit_generator.state
    bw.check(bw.bootstrap(model, kind="parametric", draws=20), draws=20)
    assert rate.owner.inputs[0].get_value().bit_generator.state == generator
    assert list(model.named_vars) == names
    np.testing.assert_array_equal(pm.draw(y, random_seed=1, mode="FAST_COMPILE"), drawn)

    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.slow
def test_new_data_of_the_same_shape_compile_nothing(monkeypatch):
    monkeypatch.setattr("bayeswork.numerics.cache._programs", set())  # far from being emptied

    def fit(seed):
        rng = np.random.default_rng(seed)
        X, y = with_intercept(rng.normal(size=61)), rng.integers(2, size=61)
        return bw.bootstrap(logistic(X, y), draws=50, random_seed=0).se["beta"].to_numpy()

    compilations = []

    def count(event, duration, **details):
        compilations.extend([event] if "backend_compile" in event else [])

    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        first, at_first = fit(0), len(compilations)
        second = fit(1)
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    assert len(compilations) == at_first > 0
    assert (first != second).all()
