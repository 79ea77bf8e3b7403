from functools import partial

import matplotlib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import special, stats

import bayeswork as bw
import cases
from bayeswork import forecaster
from bayeswork.graph.compiled import read
from cases import FIVE, LINE_X, LINE_Y, close, codes, with_intercept

matplotlib.use("Agg")
NEW = np.linspace(0, 9, 14)


def named_line(transform=lambda x: x, x=LINE_X):
    with pm.Model(coords={"row": list("abcdef")}) as model:
        x = transform(pm.Data("x", x, dims="row"))
        mu = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * x
        pm.Normal("y", mu, pm.HalfNormal("sigma", 10), observed=LINE_Y, dims="row")
    return model


def test_a_lines_bands_are_the_textbook_ones(monkeypatch):
    fit, exact = bw.mle(named_line()), sm.OLS(LINE_Y, with_intercept(LINE_X)).fit()
    frame = pd.DataFrame({"x": NEW, "unused": "text"}, index=NEW)
    table = fit.predict(frame, random_seed=0).summary()
    theirs = exact.get_prediction(with_intercept(NEW))
    close(table["mean"], theirs.predicted_mean)
    close(table["upper"] - table["mean"], 1.959964 * theirs.se_mean * np.sqrt(4 / 6))
    np.testing.assert_allclose(table["new_upper"] - table["mean"], 1.96 * 0.263553, rtol=0.03)
    close(table.index, NEW)
    close(fit.predict().summary()["mean"], exact.fittedvalues)
    close(fit.predict({"x": 7}).summary()["mean"], [7.826667])
    monkeypatch.setattr(forecaster, "BLOCK_CELLS", 4 * 4000)  # blocks of four rows
    close(fit.predict(frame).summary().iloc[:, :4], table.iloc[:, :4], 10)


def test_plugging_in_leaves_out_what_the_posterior_carries():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.math.exp(pm.Flat("log_sigma")), observed=FIVE)
    analysis = bw.analyze(model, methods=["mle", "bootstrap", "nuts"], draws=5000, random_seed=0)
    prediction = analysis.predict(random_seed=0)
    table = prediction.summary().groupby(level="method").mean()
    np.testing.assert_allclose(table.loc["mle"][-2:], [10.7869, 13.8131], atol=0.02)
    np.testing.assert_allclose(table.loc["nuts"][-2:], [9.6748, 14.9252], atol=0.12)
    np.testing.assert_allclose(table.loc["nuts"][2:4], [11.2283, 13.3717], atol=0.08)
    assert table.loc["bootstrap", "se"] == pytest.approx(0.345254, rel=0.05)
    legend = [text.get_text() for text in prediction.plot().legends[0].get_texts()]
    assert legend == ["MLE (plug-in)", "Bootstrap", "NUTS"]


def test_standardising_in_the_graph_keeps_the_training_mean_and_sd():
    fit = bw.mle(named_line(lambda x: (x - x.mean()) / x.std()))
    close(fit.predict({"x": [7, 8]}).summary()["mean"], [7.826667, 8.772381])
    rebuilt = named_line(lambda x: (x - x.mean()) / x.std(), LINE_X + 6)
    close(fit.predict(rebuilt).summary()["mean"][:2], [7.826667, 8.772381])


def test_a_covariate_that_was_whole_may_take_fractions():
    prediction = bw.mle(named_line(x=LINE_X.astype(int))).predict({"x": [2.5, 7]})
    close(prediction.summary()["mean"], 1.206667 + 0.945714 * np.array([2.5, 7]), 5)
    lines = [line.split()[:3] for line in repr(prediction.beside(prediction)).splitlines()[4:]]
    assert [line[-1] for line in lines[::2]] == ["2.5", "7"]  # a row's methods stand together


def test_codes_and_trials_take_only_whole_numbers():
    with pm.Model() as model:
        chance = pm.Beta("p", 1, 1, shape=2)[pm.Data("arm", [0, 0, 1, 1])]
        pm.Binomial("y", pm.Data("n", [5, 6, 7, 8]), chance, observed=[1, 2, 3, 4])
    fit = bw.mle(model)
    for name in ("arm", "n"):
        with pytest.raises(bw.ModelError, match=f"uses {name} as a code or a count"):
            fit.predict({"arm": 1, "n": 3} | {name: 0.5})


def test_the_same_model_at_other_inputs_serves_for_bare_arrays():
    table = bw.mle(cases.line()).predict(cases.line(np.array([7.0, 8]), np.zeros(2))).summary()
    close(table["mean"], [7.826667, 8.772381])


@pytest.mark.parametrize(
    ("build", "data", "message"),
    [
        (cases.line, {"x": NEW}, "named with pm.Data.*same model at the new inputs"),
        (named_line, {"X": NEW}, "Did you mean 'x'"),
        (lambda: named_line(pm.math.log), {"x": [1, -2]}, "undefined in row 1.* x is -2"),
        (lambda: named_line(lambda x: x + (LINE_X == 3)), {"x": LINE_X}, "more than x"),
        (lambda: named_line(lambda x: x.cumsum()), {"x": NEW}, "more than x"),
        (lambda: named_line(lambda x: x * pm.Data("z", LINE_Y**2)), {"x": NEW}, "for z too"),
        (named_line, {"x": [1, np.nan]}, "missing in row 1"),
        (named_line, {"x": ["seven"]}, "must hold numbers"),
        (named_line, {"x": np.ones((3, 2))}, "shape"),
    ],
)
def test_inputs_that_cannot_be_replaced_are_refused(build, data, message):
    with pytest.raises(bw.ModelError, match=message):
        bw.mle(build()).predict(data)


def test_a_probabilitys_band_is_formed_on_the_logit_scale():
    rng = np.random.default_rng(0)
    X, new = with_intercept(rng.normal(size=80)), with_intercept(NEW / 2)
    y = rng.random(80) < special.expit(X[:, 1])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Data("X", X) @ pm.Normal("beta", shape=2), observed=y)
    theirs = sm.GLM(y, X, sm.families.Binomial()).fit(tol=1e-12).get_prediction(new)
    close(bw.mle(model).predict({"X": new}).summary().iloc[:, :4], theirs.summary_frame())


def test_a_rare_level_loses_only_its_own_band():
    y, level = [1, 2, 1.5, 2.5, 4, 5, 4.5, 3.5, 5.5, 9], np.repeat([0, 1, 2], [4, 5, 1])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", shape=3)[pm.Data("level", level)], 1, observed=y)
    fit = bw.bootstrap(model, draws=500, random_seed=0)
    prediction = fit.predict({"level": [0, 1, 2]})
    close(prediction.summary()["mean"], [1.75, 4.5, 9])
    np.testing.assert_allclose(prediction.summary()["se"], fit.se["mean"])
    assert codes(prediction) == ["no_band"]
    with pytest.raises(bw.ModelError, match="indexes nothing"):
        fit.predict({"level": [3]})
    with pytest.raises(bw.ModelError, match="value -1"):
        fit.predict({"level": [0, -1]})
    kept = bw.bootstrap(model, strata="level", draws=100).predict({"level": [0, 1, 2]}).summary()
    assert kept["se"].isna().tolist() == [False, False, True]


@pytest.mark.slow
def test_old_groups_are_shrunk_and_new_ones_vary_as_groups_do():
    y = np.array([1, 2, 3, 4, 5, 6, 2, 4, 3, 7, 6, 8.0])
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=4)
        pm.Normal("y", u[pm.Data("g", np.arange(12) // 3)], pm.HalfNormal("sigma"), observed=y)
    fit, shrinkage = bw.mle(model), 1.831438**2 / (1.831438**2 + 1 / 3)
    same = fit.predict({"g": [0, 3]}, random_seed=0).summary()
    close(same["mean"], 4.25 + shrinkage * (np.array([2, 7]) - 4.25), 5)
    half_width = (same["new_upper"] - same["new_lower"]) / 2
    np.testing.assert_allclose(half_width, 1.96 * np.sqrt(1 + shrinkage / 3), rtol=0.05)
    new = fit.predict({"g": [9]}, groups="new", random_seed=0).summary().iloc[0]
    close(new[["mean", "se"]], [4.25, 0.960143], 5)
    assert new["new_upper"] - new["new_lower"] == pytest.approx(3.92 * np.hypot(1.831438, 1), 0.05)


@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize("covariate", [[1.0, 1, 1], [1.0, 0, 0]])
def test_a_new_group_borrows_no_known_groups_covariate(is_centred, covariate):
    with pm.Model() as model:
        mu, tau = pm.Normal("a") + pm.Normal("b") * np.array(covariate), pm.HalfNormal("tau")
        u = pm.Normal("u", mu, tau) if is_centred else mu + tau * pm.Normal("u", shape=3)
        pm.Normal("y", u[pm.Data("g", np.arange(6) // 2)], 1, observed=LINE_Y)
    ask = partial(forecaster.Forecaster, read(model), response=None, groups="new", rng=None)
    assert ask({"g": [1]}).inputs["g"].tolist() == [1]
    if len(set(covariate)) == 1:
        assert ask({"g": [3]}).inputs["g"].tolist() == [3]
    else:
        with pytest.raises(bw.ModelError, match="differ by more than their effects"):
            ask({"g": [3]})


@pytest.mark.slow
def test_other_families_have_their_own_means():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=200), np.array([-1.0, 0, 1])
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("b") * pm.Data("x", x))
        counts = rng.poisson(np.exp(x)) * (rng.random(200) < 0.7)
        pm.ZeroInflatedPoisson("counts", pm.Beta("psi", 1, 1), rate, observed=counts)
        pm.OrderedLogistic(
            "level", pm.math.log(rate), np.array([-1.0, 1]), observed=rng.integers(3, size=200)
        )
        times = np.minimum(rng.exponential(np.exp(-x)), 2)
        pm.Censored("time", pm.Exponential.dist(rate), None, 2, observed=times)
        pm.TruncatedNormal("size", rate, 1, lower=0, observed=times)
    fit = bw.mle(model)
    rate = np.exp(fit.estimate["b"].item() * new)

    def mean(response):
        return fit.predict({"x": new}, response=response, random_seed=0).summary()["mean"]

    close(mean("counts"), fit.estimate["psi"].item() * rate)
    close(mean("time"), 1 / rate)
    close(mean("level").unstack()[0], special.expit(-1 - np.log(rate)))
    np.testing.assert_allclose(mean("size"), stats.truncnorm.mean(-rate, np.inf, rate), atol=0.05)
    with pytest.raises(bw.ModelError, match="response="):
        fit.predict()


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_rows_with_a_missing_response_are_predicted_too():
    y = np.insert(LINE_Y, 2, np.nan)
    with pm.Model() as model:
        mu = pm.Normal("a") + pm.Normal("b") * pm.Data("x", np.insert(LINE_X, 2, 7))
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
    fit = bw.mle(model)
    close(fit.predict().summary()["mean"][2], 7.826667)
    close(fit.predict({"x": np.arange(7) + 2}, response="y").summary()["mean"][5], 7.826667)


def test_rows_that_depend_on_one_another_are_refused():
    with pm.Model() as model:
        pm.MvNormal("y", np.zeros(5), pm.HalfNormal("s") * (np.eye(5) + 1), observed=FIVE)
    with pytest.raises(bw.ModelError, match="depend on one another"):
        bw.mle(model).predict()


@pytest.mark.slow
def test_a_formula_says_what_it_dropped_and_is_drawn_along_a_factor():
    data = pd.DataFrame({"y": [np.nan, *LINE_Y, 40], "f": list("ab$ab$ab")}, index=range(2, 10))
    model = bw.formula("y ~ f", data)
    fit = bw.bootstrap(model, kind="bayesian", strata="f", draws=50, random_seed=0)
    assert "dropped_rows" in codes(fit)
    panel = fit.predict(pd.DataFrame({"f": ["$", "a"]})).plot().axes[1]
    assert [label.get_text() for label in panel.get_xticklabels()] == ["$", "a"]


def test_a_categorys_chances_are_named_by_its_levels():
    y = np.repeat([0, 1, 2], [5, 3, 2])
    with pm.Model(coords={"row": range(10), "colour": ["red", "green", "blue"]}) as model:
        shares = pm.Dirichlet("shares", np.ones(3))
        chances = pm.Deterministic("p", shares * np.ones((10, 1)), dims=("row", "colour"))
        pm.Categorical("y", chances, observed=y)
    means = bw.mle(model).predict().summary().loc[0, "mean"]
    assert means.to_dict() == pytest.approx({"red": 0.5, "green": 0.3, "blue": 0.2})
