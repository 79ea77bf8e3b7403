"""Bootstraps that repeat a choice, bagging and bumping."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import bayeswork as bw
from bayeswork.methods import procedure
from cases import FIVE, LINE_X, codes, line, logistic, with_intercept

N = 50
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.uniform(size=N)}).eval("y = sin(5 * x)")
DATA["y"] += 0.3 * RNG.normal(size=N)
GRID = np.linspace(0.1, 0.9, 5)


def polynomial(degree, y=DATA["y"]):
    with pm.Model() as model:
        x, beta = pm.Data("x", DATA["x"]), pm.Normal("beta", shape=degree + 1)
        pm.Deterministic("curve", np.vander(GRID, degree + 1, increasing=True) @ beta)
        mu = sum(beta[i] * x**i for i in range(degree + 1))
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=y)
    return model


def hinge(x, knot):
    return np.column_stack([np.ones(len(x)), x, np.maximum(x - knot, 0)])


def best_knot(data):
    knots = np.linspace(0.2, 0.8, 25)
    return knots[np.argmin([np.linalg.lstsq(hinge(data.x, k), data.y)[1][0] for k in knots])]


def broken_line(data, knot=None):
    knot = best_knot(data) if knot is None else knot
    with pm.Model() as model:
        x, beta = pm.Data("x", data["x"]), pm.Normal("beta", 0, data["y"].std(), shape=3)
        pm.Deterministic("curve", hinge(GRID, knot) @ beta)
        mu = beta[0] + beta[1] * x + beta[2] * pm.math.maximum(x - np.float64(knot), 0)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=data["y"])
    return model


def resamples_of(fit):
    replication = fit.refinements.replication
    weights = np.vstack([replication.data(job).weights for job in replication.jobs])
    return [DATA.iloc[np.repeat(np.arange(N), each.astype(int))] for each in weights]


def test_each_replicate_chooses_the_model_that_least_squares_would():
    models = {f"degree {d}": polynomial(d) for d in (2, 3)}
    fit = bw.bootstrap(models, select="bic", draws=300, random_seed=0)
    winners, curves = [], []
    for data in resamples_of(fit):
        fits = [np.polyfit(data.x, data.y, d, full=True) for d in (2, 3)]
        winners.append(np.argmin([N * np.log(f[1][0]) + len(f[0]) * np.log(N) for f in fits]))
        curves.append(np.polyval(fits[winners[-1]][0], GRID))
    assert 0 < np.mean(winners) < 1
    np.testing.assert_allclose(fit.wins, np.bincount(winners) / 300)
    np.testing.assert_allclose(fit.tree["posterior"]["curve"][0], curves, atol=2e-4)
    assert list(fit.estimate) == ["sigma", "curve"]
    assert "degree 2" in repr(fit)
    band = fit.predict({"x": GRID}).summary()[["lower", "upper"]]
    np.testing.assert_allclose(band, fit.interval()["curve"], atol=1e-9)
    assert fit.interval(method="bca")["curve"].notnull().all()
    with pytest.raises(bw.ModelError, match="different values"):
        bw.bootstrap({"y": models["degree 2"], "other": polynomial(2, -DATA["y"])})


@pytest.mark.slow
def test_bands_that_choose_the_knot_are_those_of_a_direct_simulation(monkeypatch):
    readings = []
    maximise = procedure.maximise_likelihood
    counted = lambda *a, **k: readings.append(1) or maximise(*a, **k)  # noqa: E731
    monkeypatch.setattr(procedure, "maximise_likelihood", counted)
    fit = bw.bootstrap(
        broken_line, data=DATA, statistic=lambda e: e["curve"][1], draws=96, random_seed=0
    )
    assert len(readings) == 1  # every replicate shares the original's reading

    def direct(knot_of):
        pairs = [(data, knot_of(data)) for data in resamples_of(fit)]
        return np.array([hinge(GRID, k) @ np.linalg.lstsq(hinge(d.x, k), d.y)[0] for d, k in pairs])

    chosen, fixed = direct(best_knot), direct(lambda data: best_knot(DATA))
    np.testing.assert_allclose(fit.tree["posterior"]["curve"][0], chosen, atol=1e-6)
    np.testing.assert_allclose(fit.tree["posterior"]["statistic"][0], chosen[:, 1], atol=1e-6)
    held = bw.bootstrap(broken_line(DATA), draws=96, random_seed=0)
    assert (chosen.std(axis=0) / fixed.std(axis=0)).max() > 1.2
    assert (fit.se["curve"] / held.se["curve"]).max() > 1.2
    np.testing.assert_allclose(fit.predict({"x": GRID}).summary()["se"], fit.se["curve"], 1e-6)
    pd.testing.assert_frame_equal(*(fit.predict(d).summary().iloc[:, :4] for d in (None, DATA)))


def test_levels_are_matched_by_name_when_a_resample_lists_them_in_another_order():
    data = pd.DataFrame(
        {"level": ["a", "b"] * 15, "y": np.tile([0, 100], 15) + RNG.normal(size=30)}
    )

    def build(data):
        codes, levels = pd.factorize(data["level"])
        with pm.Model(coords={"level": levels}) as model:
            pm.Normal("y", pm.Normal("mean", dims="level")[codes], 1, observed=data["y"])
        return model

    fit = bw.bootstrap(build, data=data, draws=32, random_seed=0)
    assert fit.failed == 0
    assert (fit.se["mean"] < 0.5).all()


def test_a_resample_without_the_baseline_level_is_not_measured_from_another():
    level = np.repeat(["a", "b", "c"], [2, 14, 14])
    data = pd.DataFrame({"level": level, "y": 100.0 * (level != "a") + RNG.normal(size=30)})

    def build(data):
        dummies = pd.get_dummies(data["level"], drop_first=True, dtype=float)
        with pm.Model(coords={"level": dummies.columns}) as model:
            mu = pm.Normal("a") + pm.Data("dummies", dummies) @ pm.Normal("beta", dims="level")
            pm.Normal("y", mu, 1, observed=data["y"])
        return model

    fit = bw.bootstrap(build, data=data, draws=64, random_seed=0)
    assert list(fit.failures) == ["a factor's baseline level missing"]
    assert fit.tree["posterior"]["a"].max() < 10


def test_a_models_misclassification_rate_is_that_of_its_most_probable_class():
    y = DATA["x"] + 0.3 * RNG.normal(size=N) > 0.5
    ours = bw.bag(logistic(with_intercept(DATA["x"]), y), loss="misclassified", random_seed=0)
    theirs = bw.bag(LogisticRegression(), 100 * DATA[["x"]], y.to_frame(), draws=50, random_seed=0)
    assert ours.oob_error == pytest.approx(theirs.oob_error, abs=0.05)


def test_bagging_leaves_a_linear_smoother_as_it_was():
    model = polynomial(3)
    plain = bw.mle(model).predict({"x": GRID}).summary()
    bagged = bw.bag(model, kind="residual", draws=4000, random_seed=0).predict({"x": GRID})
    assert (abs(bagged.summary()["mean"] - plain["mean"]) < 3.5 * plain["se"] / np.sqrt(4000)).all()


def test_out_of_bag_error_is_that_of_the_fits_that_did_not_see_each_row():
    fit = bw.bag(polynomial(3), random_seed=0)
    predictions = [
        pd.Series(np.polyval(np.polyfit(data.x, data.y, 3), DATA.x)).drop(data.index)
        for data in resamples_of(fit)
    ]
    unseen = pd.concat(predictions, axis=1).mean(axis=1)
    assert fit.oob_error == pytest.approx(((unseen - DATA.y) ** 2).mean(), rel=1e-4)


def test_the_bagged_median_has_its_exact_value():
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), 1, observed=FIVE)
    fit = bw.bag(model, draws=3000, random_seed=0)
    assert fit.estimate["mu"] == pytest.approx(12.27888, abs=3.5 * fit.se["mu"].item() / 3000**0.5)


def test_bagging_cuts_a_trees_test_error_and_out_of_bag_error_foretells_it():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(4400, 3))
    y = np.sin(5 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=4400)
    tree = DecisionTreeRegressor()
    bagged = bw.bag(tree, X[:400], y[:400], draws=100, random_seed=0)
    assert not hasattr(tree, "tree_")
    errors = [
        np.mean((f.predict(X[400:]) - y[400:]) ** 2) for f in (tree.fit(X[:400], y[:400]), bagged)
    ]
    assert errors[1] < 0.7 * errors[0]
    assert bagged.oob_error == pytest.approx(errors[1], rel=0.2)


def test_a_bagged_classifier_keeps_a_class_that_some_resamples_lack():
    X, y = np.arange(21.0)[:, None], np.array(["a"] + ["b"] * 10 + ["c"] * 10)
    bagged = bw.bag(DecisionTreeClassifier(), pd.DataFrame(X), y, draws=300, random_seed=0)
    chances = bagged.predict_proba(X[[0, 20]])
    np.testing.assert_allclose(chances, [[0.64, 0.36, 0], [0, 0, 1]], atol=0.08)
    with pytest.raises(bw.EstimationError, match="strata=y"):
        bw.bag(LogisticRegression(), X[:11], y[:11], draws=40, random_seed=0)


def test_bumping_rescues_a_greedy_tree_on_xor():
    rng, errors = np.random.default_rng(0), []
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    for _ in range(5):
        X = rng.uniform(-1, 1, (2400, 2))
        y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
        bumped = bw.bump(tree, X[:400], y[:400], draws=100, random_seed=0)
        greedy = tree.fit(X[:400], y[:400])
        assert bumped.original_loss == (greedy.predict(X[:400]) != y[:400]).sum()
        errors.append([(fit.predict(X[400:]) != y[400:]).mean() for fit in (greedy, bumped)])
    greedy, bumped = np.mean(errors, axis=0)
    assert bumped < 0.05 < greedy / 4


def test_bumping_rescues_a_line_from_an_outlier_only_under_another_loss():
    y = np.array([1, 2, 3, 4, 5, 20.0])
    squared = bw.bump(line(y=y), draws=50, random_seed=0)
    np.testing.assert_allclose(squared.summary()["estimate"][:2], [-4.666667, 3], atol=1e-6)
    absolute = bw.bump(line(y=y), draws=50, loss="absolute", random_seed=0)
    np.testing.assert_allclose(absolute.summary()["estimate"][:2], [0, 1], atol=1e-6)
    other = bw.bump(
        LinearRegression(), LINE_X[:, None], y, draws=50, loss="absolute", random_seed=0
    )
    for fit in (absolute, other):
        assert (fit.loss, fit.original_loss) == pytest.approx((14, 20))


@pytest.mark.slow
def test_bayesbag_adds_the_resampling_variance_to_the_posteriors():
    y = 3 * np.random.default_rng(0).normal(size=100)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=y)
    fit = bw.bag(model, posterior=True, draws=400, random_seed=0)
    assert fit.se["mu"] == pytest.approx(np.sqrt((1 + y.var()) / 100), rel=0.1)
    assert codes(fit) == []
