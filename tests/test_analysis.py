import gc
import weakref
from functools import partial

import jax
import numpy as np
import pymc as pm
import pytest

import bayeswork as bw
from bayeswork.models import linear
from bayeswork.present.tables import number
from cases import FIVE, LINE_X, codes, logistic, regression, with_intercept


def test_a_method_that_cannot_answer_leaves_its_reason_and_the_others_go_on():
    analysis = bw.analyze(logistic(with_intercept(LINE_X), [0, 0, 0, 1, 1, 1]), random_seed=0)
    assert list(analysis.fits) == ["nuts"]
    rows = analysis.summary().loc["beta[1]"]
    assert rows.loc["nuts", "estimate"] > 0
    assert np.isnan(rows.loc["mle", "estimate"])
    assert "separation" in rows.loc["mle", "reason"]
    assert codes(analysis).count("no_answer") == 1
    assert list(analysis.criteria.index) == ["waic", "loo"]


def test_the_error_is_raised_when_no_method_can_answer():
    with pytest.raises(bw.EstimationError):
        bw.analyze(logistic(with_intercept(LINE_X), [0, 0, 0, 1, 1, 1]), methods=["mle"])
    with pytest.raises(ValueError, match="methods must be among"):
        bw.analyze(linear.build(), methods=["map"])


def test_a_strong_prior_is_found():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 0.5), 1, observed=FIVE)
    conditionals = {"mu": lambda y: pm.Normal.dist(y.sum() / 9, 1 / 3)}
    analysis = bw.analyze(model, conditionals, ["mle", "gibbs"], random_seed=0)
    assert "prior_moves_estimate" in codes(analysis)
    assert "methods_agree" not in codes(analysis)


@pytest.mark.parametrize(("power", "code"), [(0, "methods_agree"), (2, "wrong_variance")])
def test_unequal_variances_part_the_bootstrap_from_wald(power, code):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    model = regression(with_intercept(x), x + x**power * noise)
    for groups in (None, np.arange(500) // 2):  # clusters that mean nothing do not take the blame
        analysis = bw.analyze(model, methods=["mle", "bootstrap"], groups=groups, random_seed=0)
        assert code in codes(analysis)
        assert "design_effect" not in codes(analysis)


def test_clustered_rows_get_their_own_bootstrap_even_after_saving(tmp_path):
    # Each row occurs four times, so the right SEs are twice those that the model believes.
    x, noise = np.repeat(np.random.default_rng(0).normal(size=(2, 125)), 4, axis=1)
    model = regression(with_intercept(x), x + noise)
    patients = [f"Ann {i // 4}" for i in range(500)]
    run = partial(bw.analyze, model, methods=["mle", "bootstrap"], random_seed=0)
    analysis = run(groups=patients)
    se = analysis.summary()["se"].unstack()
    np.testing.assert_allclose(se["bootstrap"] / se["mle"], 2, rtol=0.15)
    assert "too narrow" in analysis.findings[codes(analysis).index("design_effect")].message
    assert not {"methods_differ", "methods_agree", "wrong_variance"} & set(codes(analysis))
    assert "unit: cluster of rows of y" in repr(analysis)

    path = analysis.save(tmp_path / "analysis.nc")
    assert b"Ann 1" not in path.read_bytes()
    fits = [each.fits["bootstrap"] for each in (bw.load(path, model=model), analysis)]
    np.testing.assert_allclose(fits[0].with_variables("sigma").se["sigma"], fits[1].se["sigma"])
    with pytest.raises(bw.ModelError, match="a label for each of the 500"):
        run(groups=patients[1:])
    with pytest.raises(ValueError, match="block applies to the bootstrap"):
        run(block=5, methods=["mle"])


def test_the_mle_is_drawn_with_the_interval_of_its_table():
    analysis = bw.analyze(linear.build(), methods=["mle", "bootstrap"], random_seed=0)
    fit, drawn = analysis.fits["mle"], analysis.trees["mle"]["posterior"].to_dataset()
    for name, limits in fit.interval().items():
        found = drawn[name].quantile([0.025, 0.975], ["chain", "draw"], method="hazen")
        np.testing.assert_allclose(found.T, limits, rtol=1e-4)
    slope = fit.cov.iloc[0, 1] / fit.cov.iloc[0, 0]
    assert np.polyfit(*drawn["beta"][0].T, 1)[0] == pytest.approx(slope, rel=0.03)


def test_the_recorded_seed_repeats_a_method_whatever_ran_beside_it():
    model = linear.build()
    first = bw.analyze(model, methods=["mle", "bootstrap"])
    second = bw.analyze(model, methods=["bootstrap"], random_seed=first.random_seed)
    assert first.fits["bootstrap"].tree.equals(second.fits["bootstrap"].tree)


@pytest.mark.parametrize(("other", "drawn"), [(0, "mean"), (1, None)])
def test_a_curve_is_the_mean_of_the_response_and_of_one_covariate_only(other, drawn):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 80))
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * (pm.Data("x", x) + other * w)
        mean = pm.Deterministic("mean", pm.math.exp(pm.Deterministic("eta", eta)))
        pm.Poisson("y", mean, observed=rng.poisson(np.exp(2 + (x + other * w) / 2)))
    analysis = bw.analyze(model, methods=["mle"], random_seed=0)
    if drawn is None:
        assert analysis.curve is None
    else:
        expected = analysis.fits["mle"].with_variables(drawn).estimate[drawn][np.argsort(x)]
        np.testing.assert_allclose(analysis.curve.bands["estimate"], expected)


def test_a_curve_through_few_distinct_values_is_followed_between_them():
    x = np.repeat([0, 1, 2, 4, 8], 4)
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.math.exp(pm.Normal("b") * pm.Data("x", x)))
        pm.Poisson("y", mean, observed=np.random.default_rng(0).poisson(np.exp(0.4 * x)))
    analysis = bw.analyze(model, methods=["mle"], random_seed=0)
    band, b = analysis.curve.bands.loc["mle"], analysis.fits["mle"].estimate["b"].item()
    assert np.diff(band.index).max() < 0.2
    np.testing.assert_allclose(band["estimate"], np.exp(b * band.index))


def test_names_stay_text_in_every_view():
    with pm.Model(coords={"level": ["<b>x</b>", "[red]\x1b[2J"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="level")[[0, 0, 1, 1, 1]], 1, observed=FIVE)
    fit = bw.mle(model)
    assert r"mu[[red]\x1b[2J]" in repr(fit)
    assert "mu[&lt;b&gt;x&lt;/b&gt;]" in fit._repr_html_()


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (80.0912, 0.523, "80.091"),
        (123456.7, 2100, "123457"),
        (-1e-9, 0.5, "0.000"),
        (2.63553e-10, 7.6e-11, "2.636e-10"),
        (np.inf, 1, "inf"),
        (np.nan, 1, "n/a"),
    ],
)
def test_numbers_are_shown_to_the_digits_of_their_error(value, error, text):
    assert number(value, error) == text


@pytest.mark.slow
def test_new_data_of_the_same_shape_compile_nothing_and_old_models_are_freed(monkeypatch):
    monkeypatch.setattr("bayeswork.numerics.cache._programs", set())  # far from being emptied
    events, models = [], weakref.WeakSet()

    def listen(event, seconds, **details):
        events.append(event)

    for seed in range(2):
        x, noise = np.random.default_rng(seed).normal(size=(2, 500))
        models.add(model := regression(with_intercept(x), x + noise))
        events.clear()
        jax.monitoring.register_event_duration_secs_listener(listen)
        bw.analyze(model, draws=200, bootstrap_draws=200, random_seed=0)
        jax.monitoring.unregister_event_duration_listener(listen)
        assert any("compile" in event for event in events)  # the listener hears tracing, at least
    assert not [event for event in events if "backend_compile" in event]
    del model
    gc.collect()
    assert not models
