"""Simulation studies against exact expectations, and against a direct fit of each data set."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import special, stats
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import bayeswork as bw
from bayeswork import cli, lab
from bayeswork.cli.lab import INTERVALS
from bayeswork.lab.candidate import Candidate, Reading
from bayeswork.lab.fitting import Fitter
from bayeswork.lab.intervals import METHODS
from bayeswork.lab.study import stream
from bayeswork.lab.truth import world_of
from bayeswork.models import polynomial
from cases import codes

N = 30


def line(x=(0.0, 1.0), y=(0.0, 0.0)):
    with pm.Model() as model:
        a, b, sigma = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10), pm.HalfNormal("sigma", 5)
        pm.Normal("y", a + b * pm.Data("x", np.array(x)), sigma, observed=np.array(y))
    return model


def straight(rng, n):
    x = rng.normal(size=n)
    return {"x": x, "y": 1 + 2 * x + rng.normal(size=n)}


def within(dataset, name, expected, errors=4):
    gaps = np.abs(dataset[name] - expected) / dataset[f"{name}_mcse"]
    assert gaps.notnull().all()
    assert gaps.max() < errors


def exact_deviances(n, k, known):
    """E[train] and E[test] in the classic experiment, with k coefficients."""
    s2 = np.array([1.1825, 1.16, 1, 1, 1])[k - 1]
    constant, inflation = n * np.log(2 * np.pi), (n + 1) * (n - 2) / (n - k - 1)
    if known:
        return constant + s2 * (n - k), constant + s2 * inflation
    base = constant + n * (np.log(2 * s2 / n) + special.psi((n - k) / 2))
    return base + n, base + n * inflation / (n - k - 2)


@pytest.mark.slow
@pytest.mark.parametrize("known", [True, False])
def test_the_classic_experiment_has_its_forty_exact_deviances(known, tmp_path):
    assert exact_deviances(20, 3, True) == pytest.approx((53.758, 60.383), abs=1e-3)
    assert exact_deviances(100, 5, False) == pytest.approx((277.602, 290.826), abs=1e-3)
    command = f"lab deviance --simulations 3000 --seed 0 --json --figure {tmp_path}/d.png"
    command += "" if known else " --estimate-sigma"
    rows = json.loads(CliRunner().invoke(cli.main, command, catch_exceptions=False).stdout)
    expected = [(n, k + (not known)) for n in (20, 100) for k in range(1, 6)]
    assert [(row["n"], row["k"]) for row in rows] == expected
    for row in rows:
        exact = exact_deviances(row["n"], row["model"], known)
        for name, value in zip(["train", "test"], exact, strict=True):
            assert abs(row[name] - value) < 4 * row[f"{name}_mcse"]
        assert row["aic"] == pytest.approx(row["train"] + 2 * row["k"])
    assert max(rows[5:], key=lambda row: row["picked_by_bic"])["model"] == 3
    assert sum(row["picked_by_aic"] for row in rows) == pytest.approx(2)
    assert (tmp_path / "d.png").read_bytes().startswith(b"\x89PNG")


def test_the_same_formulas_hold_at_another_size():
    model, options = lab.classic.models()[2], {"simulations": 3000, "criteria": ["aic"]}
    study = lab.deviance(model, lab.classic.truth, n=11, random_seed=0, **options)
    assert study.criteria == ("aic",)
    assert "aicc" not in study.dataset
    for name, exact in zip(["train", "test"], exact_deviances(11, 2, True), strict=True):
        within(study.dataset, name, exact)


def test_the_coverage_command_and_its_mistakes():
    assert INTERVALS == METHODS
    command = "lab coverage exponential --simulations 400 --methods wald --seed 1 --json"
    rows = json.loads(CliRunner().invoke(cli.main, command, catch_exceptions=False).stdout)
    # rate / estimate is the mean of 12 standard exponentials, and the interval is on the log scale.
    exact = np.diff(stats.gamma(12, scale=1 / 12).cdf(np.exp(np.array([-1.96, 1.96]) / 12**0.5)))
    assert abs(rows[0]["coverage"] - exact[0]) < 4 * rows[0]["coverage_mcse"]
    for mistake, message in [("nothing", "There is no model"), ("linear --figure a.txt", ".png")]:
        result = CliRunner().invoke(cli.main, f"lab coverage {mistake}")
        assert result.exit_code
        assert message in result.stderr


def test_every_way_of_giving_a_model_has_each_data_sets_own_deviances():
    def computed(data):
        return line(data["x"] ** 3, data["y"])

    models = {"named": line(), "function": lambda d: line(d["x"], d["y"]), "computed": computed}
    study = lab.deviance(models, straight, n=N, simulations=6, random_seed=3)
    train, test = (
        [straight(rng, N) for _ in range(6)] for rng in (stream((3, 0, 6), N, i) for i in (0, 1))
    )
    for name, power in zip(models, [1, 1, 3], strict=True):
        for run, (old, new) in enumerate(zip(train, test, strict=True)):
            fit = sm.OLS(old["y"], sm.add_constant(old["x"] ** power)).fit()
            unseen = stats.norm(
                fit.predict(sm.add_constant(new["x"] ** power)), np.sqrt(fit.ssr / N)
            )
            found = study.runs.sel(n=N, model=name, run=run)
            assert float(found["aic"]) == pytest.approx(fit.aic + 2)
            assert float(found["test"]) == pytest.approx(-2 * unseen.logpdf(new["y"]).sum())
    assert len(study.plot(figure=Figure()).axes) == 1


def test_a_study_of_the_wrong_question_is_refused():
    run = partial(lab.deviance, truth=straight, n=N, simulations=4, random_seed=0)
    with pm.Model() as unnamed:
        pm.Normal("y", pm.Normal("b") * np.arange(N, dtype=float), observed=np.zeros(N))
    with pytest.raises(bw.ModelError, match="draws x afresh, but the model holds an unnamed"):
        run(unnamed)
    with pytest.raises(bw.ModelError, match="shaped by its own data"):
        run(lambda data: line(data["x"] - data["x"].mean(), data["y"]))
    with pytest.raises(bw.ModelError, match="cannot be compared"):
        run([line(), lambda data: line(data["x"], 2 * data["y"])])
    with pytest.raises(bw.ModelError, match="observes y, but the truth's data are z"):
        run(line(), truth=lambda rng, n: {"z": rng.normal(size=n)})
    with pytest.raises(bw.ModelError, match="different data from the same seed"):
        run(line(), truth=lambda rng, n: straight(np.random.default_rng(), n))
    with pytest.raises(bw.ModelError, match="needs a value for sigma"):
        run(line(), truth=(line(), {"a": 0, "b": 1}))
    with pytest.raises(bw.ModelError, match="has 2 rows of x"):
        run(line(), truth=(line(), {"a": 0, "b": 1, "sigma": 1}))
    with pytest.raises(bw.ModelError, match="true sigma is outside"):
        run(line(), truth=(line(), {"a": 0, "b": 1, "sigma": -1}))


@pytest.mark.slow
def test_a_function_that_only_sometimes_changes_its_data_is_not_fed_directly():
    def clipped(data):
        return line(np.clip(data["x"], -3, 3), data["y"])

    options = {
        "n": N,
        "simulations": 40,
        "methods": "wald",
        "true_values": {"b": 2},
        "random_seed": 0,
    }
    quick, careful = (lab.coverage(clipped, straight, rebuild=r, **options) for r in (False, True))
    xr.testing.assert_allclose(quick.runs, careful.runs)
    assert (
        abs(lab.coverage(line(), straight, **options).runs - quick.runs)["estimate"] > 1e-4
    ).any()


def test_a_resumed_study_is_the_uninterrupted_one(tmp_path):
    calls, path = [], tmp_path / "study.db"

    def truth(rng, n, limit=np.inf):
        calls.append(n)
        if len(calls) > limit:
            raise KeyboardInterrupt
        return straight(rng, n)

    run = partial(lab.deviance, line(), n=N, simulations=5000)
    with pytest.raises(bw.ModelError):  # a mistake leaves nothing that would bar the mended call
        run(lambda rng, n: {"z": rng.normal(size=n)}, checkpoint=path, simulations=7)
    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        run(partial(truth, limit=7000), checkpoint=path, executor=pool)
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM jobs").fetchone() == (3,)
    calls.clear()
    resumed = run(truth, checkpoint=path)
    assert len(calls) < 6000
    xr.testing.assert_identical(resumed.runs, run(truth, random_seed=resumed.random_seed).runs)

    saved = path.read_bytes()
    with pytest.raises(bw.FileError, match="its simulations is 5000, not 50"):
        run(truth, checkpoint=path, simulations=50)
    with pytest.raises(bw.FileError, match="give other results"):
        run(lambda rng, n: straight(rng, n) | {"x": rng.normal(size=n)}, checkpoint=path)
    assert path.read_bytes() == saved
    (other := tmp_path / "data.csv").write_text("x,y\n1,2\n")
    with pytest.raises(bw.FileError, match="as a checkpoint"):
        run(truth, checkpoint=other)
    assert other.read_text() == "x,y\n1,2\n"


@pytest.mark.slow
def test_worker_processes_change_nothing():
    from loky import ProcessPoolExecutor

    truth = lab.Truth(
        line(), {"a": 1, "b": 2, "sigma": 1}, inputs=lambda rng, n: {"x": rng.normal(size=n)}
    )
    options = {
        "n": N,
        "simulations": 20,
        "methods": ["wald", "bootstrap"],
        "draws": 50,
        "random_seed": 0,
    }
    with ProcessPoolExecutor(1) as pool:
        there = lab.coverage(line(), truth, executor=pool, **options)
    xr.testing.assert_allclose(there.runs, lab.coverage(line(), truth, **options).runs)


def test_profiles_followed_together_are_each_data_sets_own():
    options = {"methods": ["profile"], "true_values": {"a": 1, "b": 2}, "random_seed": 2}
    runs = lab.coverage(line(), straight, n=N, simulations=16, **options).runs
    rng, reach = stream((2, 0, 0), 0), np.sqrt((N - 2) * np.expm1(stats.chi2(1).ppf(0.95) / N))
    for run in range(16):
        data = straight(rng, N)
        fit = sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
        for limit, side in (("lower", -1), ("upper", 1)):
            expected = fit.params + side * reach * fit.bse
            np.testing.assert_allclose(runs[limit][run, :, 0], expected, atol=1e-5)


def test_intervals_are_those_of_a_direct_fit_and_cover_as_theory_says():
    methods, true = ["wald", "sandwich"], {"a": 1, "b": 2}
    study = lab.coverage(
        line(), straight, n=N, simulations=500, methods=methods, true_values=true, random_seed=2
    )
    data = straight(stream((2, 0, 0), 0), N)
    fit = sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
    first = study.runs.sel(run=0)
    np.testing.assert_allclose(first["estimate"].T, [fit.params] * 2, rtol=1e-6)
    np.testing.assert_allclose(first["se"].T, [fit.bse * np.sqrt(1 - 2 / N), fit.HC0_se], rtol=1e-5)
    wald = study.dataset.sel(interval="wald")
    within(wald, "coverage", 2 * stats.t(N - 2).cdf(1.96 * np.sqrt(1 - 2 / N)) - 1)
    within(wald, "bias", 0)
    within(wald.sel(parameter="b"), "rmse", np.sqrt(1 / (N - 3)))
    for kind in ("coverage", "distribution"):
        assert [panel.get_title() for panel in study.plot(kind, figure=Figure()).axes] == ["a", "b"]


@pytest.mark.slow
def test_with_unequal_variances_only_the_robust_intervals_cover():
    def fanned(rng, n):
        x = rng.uniform(-1, 1, n)
        return {"x": x, "y": 1 + 2 * x + x**2 * rng.normal(size=n)}

    options = {
        "n": 200,
        "simulations": 200,
        "draws": 200,
        "true_values": {"b": 2},
        "random_seed": 0,
    }
    methods = ["wald", "profile", "parametric", "posterior", "sandwich", "bootstrap", "basic"]
    study = lab.coverage(line(), fanned, methods=methods, **options).dataset
    # The slope's variance is E[x^6] / (E[x^2] E[x^4]) = 15 / 7 times what the model takes it to be.
    within(
        study.isel(interval=slice(4)), "coverage", 2 * stats.norm.cdf(1.96 * np.sqrt(7 / 15)) - 1, 3
    )
    within(study.isel(interval=slice(4, None)), "coverage", 0.95, 3)
    assert study["coverage"][0, :4].max() < 0.88 < study["coverage"][0, 4:].min()
    right = lab.coverage(line(), straight, methods=methods[1:], **options | {"simulations": 50})
    assert (abs(right.dataset["coverage"] - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 50)).all()


def test_failed_fits_are_counted():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("logit"), observed=np.zeros(5, int))
    study = lab.coverage(
        model, (model, {"logit": 1.0}), simulations=300, methods="wald", random_seed=0
    )
    chance = special.expit(1.0) ** 5 + special.expit(-1.0) ** 5
    failed = study.dataset["failed"].item()
    assert abs(failed - 300 * chance) < 4 * np.sqrt(300 * chance * (1 - chance))
    assert (
        f"{failed} of 300 data sets: {failed} with no finite maximum" in study.findings[0].message
    )


@pytest.mark.slow
def test_the_parametric_interval_needs_every_rows_censoring_limit():
    def build(data):
        with pm.Model() as model:
            lifetime = pm.Exponential.dist(pm.HalfNormal("rate"))
            pm.Censored("y", lifetime, upper=np.asarray(data["limit"]), observed=data["y"])
        return model

    def followed(are_recorded, rng, n):
        time, limit = rng.exponential(size=(2, n))
        limit = np.where(are_recorded | (limit < time), limit, 100)
        return {"y": np.minimum(time, limit), "limit": limit}

    options = {"n": 40, "simulations": 3, "draws": 50, "true_values": {"rate": 1}, "random_seed": 0}
    for are_recorded, failed in ((True, 0), (False, 3)):
        truth = partial(followed, are_recorded)
        study = lab.coverage(build, truth, methods=["wald", "parametric"], **options)
        assert study.dataset["failed"].values.tolist() == [[0, failed]]
    assert "only the censored rows of y have a limit" in study.findings[0].message.lower()


def test_true_values_are_matched_by_label_and_none_is_ignored():
    with pm.Model(coords={"arm": ["old", "new"]}) as model:
        beta, share = pm.Normal("beta", dims="arm"), pm.Dirichlet("share", [1, 1])
        pm.Normal("y", pm.Deterministic("mean", beta * share), observed=np.zeros((3, 2)))

    def resolved(**changes):
        return lab.Truth(model, {"beta": [1, 2], "share": [0.5, 0.5]} | changes).resolved().values

    swapped = pd.Series({"new": 2, "old": 1})
    for beta in (swapped, swapped.to_dict(), swapped.rename_axis("arm").to_xarray()):
        assert resolved(beta=beta, mean=[0.5, 1])["beta"].tolist() == [1, 2]
    with pytest.raises(bw.ModelError, match="labelled"):
        resolved(beta={"old": 1, "other": 2})
    with pytest.raises(bw.ModelError, match="does not follow"):
        resolved(mean=[3, 4])
    with pytest.raises(bw.ModelError, match="must sum to 1"):
        resolved(share=[0.5, 0.6])


def test_a_likelihood_that_only_sometimes_has_two_maxima_gets_the_higher():
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("mu"), 1, observed=np.zeros(5))
    world = world_of(lambda rng, n: {"y": rng.standard_cauchy(n)}, 5, 0)
    fitter = Fitter(Candidate(model, world, Reading()))
    y = np.array([-0.3, 0.4, 20, 20.5, 21])  # the climb from near 0 ends at the lower
    [fits] = fitter.fit([{"y": y}])[0]
    grid = np.linspace(-30, 30, 60001)
    best = grid[stats.cauchy.logpdf(y[:, None] - grid).sum(axis=0).argmax()]
    assert fits.summit.point.item() == pytest.approx(best, abs=1e-3)


@pytest.mark.slow
def test_a_mixtures_true_components_are_ordered_as_its_fits_are():
    with pm.Model() as model:
        mean, weight = pm.Normal("mean", 0, 5, shape=2), pm.Dirichlet("weight", [1, 1])
        pm.NormalMixture("y", weight, mean, 1, observed=np.zeros(30))
    truth = (model, {"mean": [4, -4], "weight": [0.7, 0.3]})
    study = lab.coverage(model, truth, simulations=2, methods="wald", random_seed=0)
    np.testing.assert_allclose(study.runs["true"], [-4, 4, 0.3, 0.7])
    assert abs(study.dataset["bias"]).max() < 1


def wave(data):
    return 40 + 20 * np.sin(data["speed"] / 4)


def test_a_linear_smoother_has_its_closed_form():
    speed = np.linspace(4, 25, N)

    def truth(rng, n):
        return {"speed": speed, "dist": wave({"speed": speed}) + 5 * rng.normal(size=n)}

    models = {"quadratic": polynomial.build(), "neighbours": KNeighborsRegressor(3)}
    study = lab.bias_variance(
        models, truth, n=N, mean=wave, response="dist", simulations=300, random_seed=0
    )
    basis, mean = np.vander(speed, 3), wave({"speed": speed})
    nearest = KNeighborsRegressor(3).fit(speed[:, None], np.eye(N)).predict(speed[:, None])
    smoothers = np.array([basis @ np.linalg.pinv(basis), nearest])
    bias2, variance = (smoothers @ mean - mean) ** 2, 25 * (smoothers**2).sum(axis=2)
    within(study.along, "variance", variance, 5)
    within(study.dataset, "bias2", bias2.mean(axis=1))
    within(study.dataset, "variance", variance.mean(axis=1))
    within(study.dataset, "noise", 25)
    within(study.dataset, "test_error", (bias2 + variance).mean(axis=1) + 25)
    np.testing.assert_allclose(study.along["noise"], 25, rtol=0.35)
    for kind, panels in {"error": 1, "curves": 2, "along": 2}.items():
        assert len(study.plot(kind, figure=Figure()).axes) == panels


@pytest.mark.slow
def test_the_three_parts_add_up_to_the_test_error_and_bagging_steadies_a_tree():
    truth = lab.Truth(
        polynomial.build(degree=3),
        {"beta": [40, 10, 20, -30], "sigma": 5},
        inputs=lambda rng, n: {"speed": rng.uniform(5, 25, n)},
    )
    models = {
        "line": partial(polynomial.build, degree=1),
        "bagged line": lab.Bagged(polynomial.build(degree=1), 20),
        "tree": DecisionTreeRegressor(),
        "bagged tree": lab.Bagged(DecisionTreeRegressor(), 8),
    }
    table = lab.bias_variance(models, truth, n=N, simulations=200, random_seed=0).summary()
    np.testing.assert_allclose(table[["bias2", "variance", "noise"]].sum(axis=1), table["total"])
    error = np.hypot(table["total_mcse"], table["test_error_mcse"])
    assert (abs(table["total"] - table["test_error"]) < 3.5 * error).all()
    # What a line misses of 20 u^2 - 30 u^3, by Legendre's polynomials.
    missed = (40 / 3) ** 2 / 5 + 12**2 / 7
    assert (abs(table["bias2"] - missed) < 4 * table["bias2_mcse"])[:2].all()
    assert table["variance"]["bagged tree"] < 0.7 * table["variance"]["tree"]


def conjugate():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(8))
    return model


def test_calibration_rejects_biased_samplers_and_no_right_one():
    def sampler(data, rng, shift=0.0, scale=1.0):
        return {"mu": data["y"].sum() / 9 + (shift + scale * rng.normal(size=100)) / 3}

    samplers = {
        "exact": sampler,
        "shifted": partial(sampler, shift=0.5),
        "narrow": partial(sampler, scale=0.6),
        "prior": lambda rng: {"mu": rng.normal(size=100)},
    }
    study = lab.calibration(conjugate(), samplers, random_seed=0)
    assert study.rejected == ["shifted", "narrow", "prior"]
    assert study.findings[-1].variables == ("log likelihood",)
    within(
        study.dataset.sel(sampler="shifted", parameter="mu"),
        "mean_rank",
        stats.norm.cdf(-0.5 / 2**0.5),
    )
    study.plot("exact", figure=(figure := Figure()))
    assert len(figure.axes) == 2


@pytest.mark.slow
def test_nuts_and_gibbs_are_calibrated():
    assert (
        lab.calibration(conjugate(), "nuts", simulations=100, draws=300, random_seed=0).findings
        == []
    )
    assert (
        lab.calibration(conjugate(), "gibbs", simulations=16, draws=100, random_seed=0).findings
        == []
    )


@pytest.mark.slow
def test_waic_and_loo_have_their_closed_forms():
    model = conjugate()
    study = lab.deviance(
        model,
        (model, {"mu": 0.5}),
        simulations=8,
        criteria=["waic", "loo"],
        draws=4000,
        random_seed=0,
    )
    for job in (0, 4):
        y, new = (0.5 + stream((0, job, 4), 8, i).normal(size=(4, 8)) for i in (0, 1))
        total, found = (
            y.sum(axis=1, keepdims=True),
            study.runs.isel(n=0, model=0, run=slice(job, job + 4)),
        )
        predictive = stats.norm(total / 9, np.sqrt(10 / 9))
        expected = {
            "loo": stats.norm((total - y) / 8, np.sqrt(9 / 8)).logpdf(y),
            "waic": predictive.logpdf(y) - (y - total / 9) ** 2 / 9 - 1 / 162,
            "test_posterior": predictive.logpdf(new),
        }
        for name, terms in expected.items():
            np.testing.assert_allclose(found[name], -2 * terms.sum(axis=1), atol=0.5)


@pytest.mark.slow
def test_a_hierarchy_draws_its_effects_afresh_and_integrates_them_out():
    group = np.repeat(np.arange(12), 5)
    with pm.Model() as model:
        level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=12)
        mean = level[group] + pm.Normal("b") * pm.Data("x", np.arange(60.0))
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.zeros(60))
    values = {"mu": 1, "tau": 2, "b": 0.5, "sigma": 1}
    truth = lab.Truth(model, values, inputs=lambda rng, n: {"x": rng.normal(size=n)})
    study = lab.coverage(
        model, truth, simulations=300, methods="wald", var_names=["mu", "b"], random_seed=0
    )
    within(study.dataset.sel(parameter="mu"), "sd", np.sqrt((4 + 1 / 5) / 12))
    within(study.dataset.sel(parameter="b"), "sd", np.sqrt(1 / 46))
    assert "failed_fits" not in codes(study)


@pytest.mark.slow
def test_a_kinked_likelihood_is_searched_afresh_for_each_data_set():
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu"), pm.HalfNormal("b"), observed=np.zeros(7))
    study = lab.deviance(
        model, lambda rng, n: {"y": rng.normal(size=n)}, n=7, simulations=3, random_seed=0
    )
    y, new = (stream((0, 0, 3), 7, i).normal(size=(3, 7)) for i in (0, 1))
    median = np.median(y, axis=1, keepdims=True)
    fitted = stats.laplace(median, np.abs(y - median).mean(axis=1, keepdims=True))
    np.testing.assert_allclose(
        study.runs["test"][0, :, 0], -2 * fitted.logpdf(new).sum(axis=1), rtol=1e-4
    )
