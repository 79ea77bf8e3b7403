"""Formulas mean what they mean in R and statsmodels, and bad data get a message with the cause."""

import tracemalloc

import bambi as bmb
import cloudpickle
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from bambi.defaults.families import BUILTIN_FAMILIES
from scipy import stats

import bayeswork as bw
from bayeswork.assess.interpretation import effect_curves
from bayeswork.formulas import on_same_rows
from bayeswork.formulas.splines import NaturalSpline
from bayeswork.formulas.syntax import parse
from bayeswork.graph.compiled import as_pymc, read
from bayeswork.graph.interpret import python_function
from bayeswork.graph.with_data import with_data
from bayeswork.models import load

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning:bambi")
N = 60


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, N)
    columns = {
        "x": x,
        "z": rng.normal(size=N),
        "f": rng.choice(list("abc"), N),
        "h": rng.choice(["u", "v"], N),
        "g": np.arange(N) % 6,
        "y": rng.gamma(3, x),
        "count": rng.poisson(x),
        "answer": np.where(rng.logistic(x - 5) > 0, "yes", "no"),
        "share": rng.uniform(size=N),
        "trials": 20,
        "flag": x > 5,
    }
    return pd.DataFrame(columns)


def at(model, graphs, values):
    """Some of a snapshot's graphs, at given values of the free variables."""
    snapshot = read(model).snapshot
    given = snapshot.initial | snapshot.responses | values
    function = python_function([snapshot.values[name] for name in given], graphs(snapshot))
    return function(*map(np.asarray, given.values()))


def mean_of(model, values, name="mu"):
    return at(model, lambda snapshot: [snapshot.deterministics[name]], values)[0]


def log_density(model, values):
    return sum(map(np.sum, at(model, lambda snapshot: list(snapshot.densities.values()), values)))


def somewhere(model, seed=0):
    rng = np.random.default_rng(seed)
    initial = read(model).snapshot.initial
    return {name: rng.uniform(0.1, 0.5, value.shape) for name, value in initial.items()}


def messages(model):
    return {finding.code: finding.message for finding in model.findings}


@pytest.mark.parametrize(
    "right",
    [
        "x * f",
        "f / x",
        "f:h",
        "0 + f:h",
        "C(g):C(h)",
        "f:h + h + f",
        "h * x * z - x:z",
        "(x + z + f)**2",
        "bs(x, df=5) + C(f, Treatment('b'))",
        "I((x - 5)**2) + np.log(x)",
        "np.exp(-z**2) + I(x**share**2) + I(x * 1e-3 + z)",
        "I(np.log(x)**2) + I(x**2)",
        "(x + I(x**2)) * (f + h)",
        "f * h - h:f",
        "x * z + z:x:f + z:x",
        "I(x > 5):z",
        "0 + flag",
        "flag + flag:f",
    ],
)
def test_the_design_spans_what_statsmodels_spans(data, right):
    terms = bw.formula(f"y ~ {right}", data).design.terms
    ours, theirs = np.hstack([t.matrix for t in terms]), smf.ols(f"y ~ {right}", data).exog
    assert ours.shape == theirs.shape
    assert np.linalg.matrix_rank(np.hstack([ours, theirs])) == np.linalg.matrix_rank(ours)
    assert np.linalg.matrix_rank(ours) == ours.shape[1]


@pytest.mark.parametrize(
    ("right", "terms"),  # as R's terms() lists them
    [
        ("(x + z - 1)", "x z"),
        ("x + (0 + z)", "x z"),
        ("(x - 1) * z", "x z x:z"),
        ("0 + x + 1", "Intercept x"),
        ("x - (z - 1)", "Intercept x"),
        ("(x + z) * (x + z)", "Intercept x z x:z"),
        ("(x + z) / (f:h)", "Intercept x z x:z:f:h"),
        ("(x + z + f)^2 - f:x", "Intercept x z f x:z z:f"),
    ],
)
def test_a_formula_expands_as_in_r(right, terms):
    assert [term.name for term in parse(f"y ~ {right}").description.terms] == terms.split()


def test_a_natural_spline_is_rs_and_keeps_its_knots():
    # R: lm(dist ~ splines::ns(speed, df = 3), cars), and its predictions.
    model = bw.formula("dist ~ ns(speed, df=3)", load("cars"))
    X = np.hstack([term.matrix for term in model.design.terms])
    beta = np.linalg.lstsq(X, load("cars")["dist"])[0]
    np.testing.assert_allclose(
        beta, [2.593670412, 35.95916296, 96.44419346, 72.98599789], rtol=1e-8
    )
    new = model.at_new_data(pd.DataFrame({"speed": [0, 10.5, 40]}))
    found = mean_of(new, {"Intercept": beta[0], "ns(speed, df=3)": beta[1:]})
    np.testing.assert_allclose(found, [-11.95706652, 25.35776895, 193.6108081], rtol=1e-8)


def test_ties_move_a_natural_splines_knot_off_the_boundary():
    # R: splines::ns(x, df = 3)[7, ]
    basis = NaturalSpline()([0, 0, 0, 0, 0, 1, 2, 4, 7, 15], df=3)
    np.testing.assert_allclose(basis[6], [-0.09616965984, 0.6934208286, -0.3610929767], rtol=1e-8)


def test_an_interaction_and_an_offset_match_statsmodels(data):
    ours = bw.mle(bw.formula("count ~ f * z + offset(log(x))", data, "poisson")).summary()
    theirs = smf.glm("count ~ f * z", data, family=sm.families.Poisson(), exposure=data["x"]).fit()
    assert list(ours.index) == ["Intercept", "f[b]", "f[c]", "z", "f:z[b]", "f:z[c]"]
    np.testing.assert_allclose(ours["estimate"], theirs.params, atol=1e-7)
    np.testing.assert_allclose(ours["se"], theirs.bse, rtol=1e-5)


def test_predictions_and_the_reports_curves_match_statsmodels(data):
    text = "y ~ bs(x, df=4) + f"
    fit, theirs = bw.mle(bw.formula(text, data)), smf.ols(text, data).fit()
    curve, levels = effect_curves({"mle": fit})
    for effect, held in ((curve, {"f": data["f"].mode()[0]}), (levels, {"x": data["x"].median()})):
        new = pd.DataFrame({effect.predictor: effect.bands["x"], **held})
        expected = theirs.get_prediction(new)
        np.testing.assert_allclose(effect.bands["mean"], expected.predicted_mean, rtol=1e-6)
        np.testing.assert_allclose(effect.bands["se"], expected.se_mean * np.sqrt(53 / N), 1e-4)


@pytest.mark.parametrize("make", [bw.formula, bmb.Model])
def test_yes_is_the_event_and_the_intercept_is_the_ordinary_one(data, make):
    model = make("answer ~ x", data, family="bernoulli")
    theirs = smf.logit("I(1 * (answer == 'yes')) ~ x", data).fit(disp=0)
    ours = bw.mle(model).summary()
    np.testing.assert_allclose(ours["estimate"], theirs.params, rtol=1e-6)
    np.testing.assert_allclose(ours["se"], theirs.bse, rtol=1e-5)
    assert "answer is 'yes'" in messages(as_pymc(model))["event"]


@pytest.mark.parametrize(
    ("left", "labels", "event"),
    [
        ("r", ["no", "Yes"], "Yes"),
        ("r", pd.Categorical(["yes", "no"], ["yes", "no"]), "yes"),
        ("r", ["alive", "Dead"], "Dead"),
        ("r", pd.Categorical(["case", "control"], ["control", "case"]), "case"),
        ("r", [False, True], True),
        ("r", ["Ja", "Nein"], "Ja"),
        ("r[alive]", ["alive", "dead"], "alive"),
        ("I(r == 2)", [1, 2], 2),
    ],
)
def test_the_event(left, labels, event):
    frame = pd.DataFrame({"r": labels}).iloc[[0, 1, 1, 0, 1]]
    [y] = read(bw.formula(f"{left} ~ 1", frame, "binomial")).responses.values()
    assert y.tolist() == (frame["r"] == event).tolist()


def test_bambis_event_stays_where_turning_it_would_change_the_priors(data):
    priors = {"x": bmb.Prior("Normal", mu=-1, sigma=1)}
    model = as_pymc(bmb.Model("answer ~ x", data, "bernoulli", priors))
    assert read(model).responses["answer"].tolist() == (data["answer"] == "no").tolist()
    assert "answer[yes]" in messages(model)["event"]


@pytest.mark.parametrize(
    ("text", "priors"),
    [
        ("y ~ x + f + (z|g)", {}),
        ("y ~ x", {"Intercept": bmb.Prior("Gamma", alpha=2, beta=1)}),
        (bmb.Formula("y ~ x", "sigma ~ z"), {"Intercept": bmb.Prior("Cauchy", alpha=3, beta=1)}),
    ],
    ids=["groups", "bounded", "distributional"],
)
def test_a_bambi_model_keeps_its_posterior(data, text, priors):
    spec = bmb.Model(text, data, priors=priors)
    ours = somewhere(spec)
    theirs = {name.removesuffix("_centred"): value for name, value in ours.items()}
    for part in spec.conditional_parameters.values():
        if (intercept := part.intercept_term.name) in ours:
            shifts = [np.sum(t.data.mean(0) * ours[t.name]) for t in part.common_terms.values()]
            theirs[intercept] = ours[intercept] + sum(shifts)
    assert not spec.built
    spec.build()
    assert log_density(spec, ours) == pytest.approx(log_density(spec.backend.model, theirs))


def test_a_bambi_model_is_read_again_only_when_it_changes(data):
    spec = bmb.Model("y ~ x + (x|g)", data)
    first = as_pymc(spec)
    assert as_pymc(spec) is first
    assert "lme4" in messages(first)["uncorrelated_effects"]
    spec.set_priors({"x": bmb.Prior("Normal", mu=0, sigma=1e-6)})
    assert "x ~ Normal(mu=0, sigma=1e-06)" in repr(as_pymc(spec))


@pytest.mark.parametrize(
    ("text", "family"), [("y ~ x * f + (1|g)", "gaussian"), ("answer[yes] ~ x + f", "bernoulli")]
)
def test_the_default_priors_are_bambis(data, text, family):
    ours, theirs = bw.formula(text, data, family), bmb.Model(text, data, family)
    values = somewhere(ours)
    assert log_density(ours, values) == pytest.approx(log_density(theirs, values))


@pytest.mark.parametrize(
    ("family", "link"),
    [("laplace", None), ("gamma", None), ("gaussian", "log"), ("lognormal", None)],
)
def test_the_default_priors_follow_the_responses_units(data, family, link):
    def fit_at_start(scale):
        model = bw.formula("y ~ x", data.assign(y=scale * data["y"]), family, link)
        terms = at(model, lambda snapshot: [snapshot.densities["y"]], {})[0]
        return terms.sum() + N * np.log(scale)

    assert fit_at_start(1e6) == pytest.approx(fit_at_start(1))


def test_a_chosen_prior_is_for_the_parameter_of_that_name_and_is_shown(data):
    priors = {"Intercept": "Normal(2, 0.5)", "x": bmb.Prior("Laplace", mu=0, b=3), "sigma": 4}
    model = bw.formula("y ~ x", data, priors=priors)
    expected = stats.norm(1 + 2 * data["x"], 4).logpdf(data["y"]).sum()
    expected += stats.norm(2, 0.5).logpdf(1) + stats.laplace(0, 3).logpdf(2)
    assert log_density(model, {"Intercept": 1.0, "x": 2.0}) == pytest.approx(expected)
    assert "Intercept ~ Normal(mu=2, sigma=0.5)\n  x ~ Laplace(mu=0, b=3)" in model.str_repr()


def test_effects_in_one_pair_of_brackets_are_correlated(data):
    assert not any("corr" in name for name in bw.formula("y ~ (1|g) + (0 + x|g)", data).named_vars)
    model = bw.formula("y ~ (x + z|g)", data)
    values = somewhere(model) | {"1+x+z|g_offset": np.eye(6, 3)}
    u = np.array([mean_of(model, values, f"{name}|g") for name in "1xz"])
    sd = np.array([values[f"{name}|g_sigma"] for name in "1xz"])
    correlation = u @ u.T / np.outer(sd, sd)
    np.testing.assert_allclose(np.diag(correlation), 1)
    reported = mean_of(model, values, "1+x+z|g_corr")
    np.testing.assert_allclose(reported, correlation[np.triu_indices(3, 1)])
    assert read(model).latent == ["1+x+z|g_offset"]


def test_many_groups_need_no_matrix_of_rows_by_groups():
    rows = np.arange(20_000)
    frame = pd.DataFrame({"y": np.sin(rows), "school": rows // 40, "room": rows // 4})
    tracemalloc.start()
    model = bw.formula("y ~ (1|school/room)", frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.coords["school:room__factor_dim"]) == 5000
    assert peak < 50e6  # one such matrix would take 800 MB


@pytest.mark.parametrize("family", BUILTIN_FAMILIES)
def test_every_family_builds_and_takes_one_new_row(data, family):
    left = {"bernoulli": "answer", "beta": "share", "vonmises": "share"}.get(family, "y")
    left = "g" if family in ("categorical", "cumulative", "sratio") else left
    left = "cbind(count, trials)" if family.endswith("binomial") else left
    left = "count" if family.endswith(("poisson", "negativebinomial")) else left
    left = "counts(count, g, trials)" if family.endswith("multinomial") else left
    model = bw.formula(f"{left} ~ x + f", data, family)
    [new] = model.at_new_data(data[["x", "f"]].head(1)).observed_RVs
    assert [rv.name for rv in model.observed_RVs] == [new.name]
    assert np.isfinite(log_density(model, {}))


def test_new_rows_keep_the_levels_knots_and_groups_through_a_pickle(data):
    text = "y ~ bs(x, df=5) + scale(z) * f + C(h) + poly(share, 2) + offset(z) + (z|g)"
    model = cloudpickle.loads(cloudpickle.dumps(bw.formula(text, data)))
    values, rows = somewhere(model), [17, 3]
    new = data.loc[rows].drop(columns="y").astype({"g": float})
    np.testing.assert_allclose(
        mean_of(model.at_new_data(new), values), mean_of(model, values)[rows]
    )


def test_new_rows_bring_their_own_trials(data):
    model = bw.formula("cbind(count, trials - count) ~ x", data, "binomial")
    new = model.at_new_data(pd.DataFrame({"x": [1.0, 2.0], "trials": [7, 9]}))
    assert new["count"].owner.inputs[2].eval().tolist() == [7, 9]


@pytest.mark.parametrize(
    ("right", "new", "cause"),
    [
        ("f", {"f": ["d"]}, "'d' of f was not in the fitted data"),
        ("C(g)", {"g": [9]}, r"levels \(9.0\)"),
        ("x", {"X": [1]}, "Did you mean 'X'"),
        ("x", {"x": [np.nan]}, "Row 0 of the new data has no x"),
        ("x", {"x": ["5"]}, "must hold numbers"),
        ("log(x)", {"x": [0]}, r"log\(x\) is undefined"),
        ("I(x - np.mean(x))", {"x": [1]}, "depends on all the rows"),
        ("(1|g)", {"g": [9]}, "groups='new'"),
        ("(1|g)", {"x": [1]}, "groups='new'"),
    ],
)
def test_new_rows_that_cannot_be_predicted(data, right, new, cause):
    with pytest.raises(bw.ModelError, match=cause):
        bw.formula(f"y ~ {right}", data).at_new_data(pd.DataFrame(new))


@pytest.mark.parametrize("new", [{"x": [1, 2]}, {"x": [1, 2], "g": ["new", None]}])
def test_new_groups_need_no_known_label(data, new):
    model = bw.formula("y ~ x + (1|g)", data)
    values = somewhere(model) | {"1|g_sigma": 0.0}
    found = mean_of(model.at_new_data(pd.DataFrame(new), new_groups=True), values)
    np.testing.assert_allclose(found, values["Intercept"] + values["x"] * np.array([1, 2]))


def test_baselines_are_stated_and_follow_a_declared_order(data):
    data["h"] = pd.Categorical(data["h"], ["unused", "v", "u"])
    model = bw.formula("y ~ f + h + g", data, levels={"g": ["3"]})
    assert "'a' for f, 'v' for h and '3' for g" in messages(model)["baseline_levels"]
    assert model.coords["g_dim"] == ("0", "1", "2", "4", "5")


def test_a_baseline_is_chosen_as_r_users_write_it(data):
    model = bw.formula("y ~ relevel(as.factor(g), ref='3') + relevel(factor(f), 'b')", data)
    assert [term.labels for term in model.design.terms[1:]] == [list("01245"), list("ac")]
    values = somewhere(model)
    new = model.at_new_data(data.head(1))
    np.testing.assert_allclose(mean_of(new, values), mean_of(model, values)[:1])


def test_missing_rows_are_counted_and_compared_models_share_theirs(data):
    data.loc[:2, "x"], data.loc[2:3, "f"], data.loc[9, "z"] = np.nan, " ", np.nan
    models = {text: bw.formula(text, data) for text in ("y ~ x", "y ~ f")}
    assert messages(models["y ~ x"])["dropped_rows"].startswith("3 of 60 rows")
    for model in on_same_rows(models).values():
        assert read(model).responses["y"].tolist() == data["y"][4:].tolist()
        assert "(3 in x and 2 in f), so 56 were used" in messages(model)["dropped_rows"]


def test_names_that_would_clash_are_kept_apart(data):
    data = data.rename(columns={"x": "sigma", "z": "draw", "share": "m/s^2"})
    model = bw.formula("y ~ sigma + draw + `m/s^2` + I((g - 5)**2)", data)
    names = ["Intercept", "sigma", "draw_", "m\N{DIVISION SLASH}s^2", "I((g - 5) ** 2)", "sigma_"]
    assert [rv.name for rv in model.free_RVs] == names


def test_a_copy_with_other_data_lists_the_intercept_first(data):
    copy = with_data(bw.formula("y ~ x", data), {"y": data["z"]})
    assert [rv.name for rv in copy.free_RVs] == ["Intercept", "x", "sigma"]


def test_spaces_do_not_make_a_level_and_declared_levels_are_kept(data):
    before = data.copy()
    data.loc[0, "f"] = " b "
    model = bw.formula("y ~ f", data)
    assert model.coords["f_dim"] == ("b", "c")
    assert "' b ' and 'b'" in messages(model)["levels_merged"]
    assert data.drop(0).equals(before.drop(0))
    data.loc[0, "f"] = "B"
    assert "similar_levels" in messages(bw.formula("y ~ f", data.astype({"f": "category"})))


def test_a_declared_baseline_does_not_excuse_a_misspelt_level(data):
    data.loc[0, "f"] = "B"
    with pytest.raises(bw.ModelError, match="differ only by case"):
        bw.formula("y ~ f", data, levels={"f": ["b"]})
    assert "similar_levels" in messages(bw.formula("y ~ f", data, levels={"f": ["b", "B"]}))


@pytest.mark.parametrize(
    ("call", "value"),
    [
        ("I((x > 5) + (z > 0))", lambda d: 1 * (d["x"] > 5) + 1 * (d["z"] > 0)),
        ("I(-x**2)", lambda d: -(d["x"] ** 2)),
        ("ifelse(x > 5, pmax(z, 0), x^2)", lambda d: d["z"].clip(0).where(d["x"] > 5, d["x"] ** 2)),
        ("I((x - mean(x)) / sd(x))", lambda d: stats.zscore(d["x"], ddof=1)),
        ("log(x, 10)", lambda d: np.log10(d["x"])),
    ],
)
def test_arithmetic_is_rs_on_both_sides(data, call, value):
    np.testing.assert_allclose(bw.formula(f"{call} ~ 1", data).design.response.data, value(data))
    [term] = bw.formula(f"y ~ 0 + {call}", data).design.terms
    np.testing.assert_allclose(term.matrix[:, 0], value(data))


@pytest.mark.parametrize(
    "effects", ["0 + x + z", "x + z + 0", "x - 1 + z", "1 + x + z - 1", "(x - 1) + z"]
)
def test_a_groups_intercept_is_removed_wherever_that_is_written(data, effects):
    [grouping] = bw.formula(f"y ~ ({effects}|g)", data).design.groupings
    assert [term.name for term in grouping.terms] == ["x|g", "z|g"]
    assert grouping.is_correlated


def test_logical_factors_take_new_rows(data):
    model = bw.formula("y ~ flag:x + I(z > 0):share", data)
    values = somewhere(model)
    new = model.at_new_data(data.head(1))
    np.testing.assert_allclose(mean_of(new, values), mean_of(model, values)[:1])


def test_a_value_that_looks_like_a_missing_code_is_kept_on_request(data):
    data.loc[7, "x"] = 999
    assert bw.formula("y ~ I(x)", data).design.terms[1].matrix.max() == 999


def spoilt(column, value):
    return lambda data: data.assign(
        **{column: data[column].astype(object).mask(data.index == 7, value)}
    )


@pytest.mark.parametrize(
    ("text", "family", "change", "cause"),
    [
        ("y ~ x", "gaussian", spoilt("x", "unknown"), "'x' looks numeric.* row 7 has 'unknown'"),
        ("y ~ g", "gaussian", spoilt("g", "?"), "'g' looks numeric.* row 7"),
        ("y ~ x", "gaussian", spoilt("x", "4,5"), "row 7 has '4,5'"),
        ("y ~ x", "gaussian", spoilt("y", "<5"), "row 7 has '<5'"),
        ("y ~ x", "gaussian", lambda d: d.assign(x=d["x"].map("{:.1f} kg".format)), "not numeric"),
        ("y ~ x", "gaussian", lambda d: d.assign(x=pd.to_datetime(d["g"])), "not numeric"),
        ("y ~ x", "gaussian", spoilt("x", np.inf), "infinite in row 7"),
        ("y ~ x", "gaussian", lambda d: d.assign(x=np.nan), "No row has all its values"),
        ("y ~ x", "gaussian", spoilt("x", 999), "999 in row 7, which looks like a code"),
        ("y ~ x", "gaussian", spoilt("y", -99), "-99 in row 7, which looks like a code"),
        ("y ~ x", "gaussian", lambda d: d.assign(x=[f"Jan-{i % 20}" for i in range(N)]), "not num"),
        ("y ~ f", "gaussian", spoilt("f", "B"), "'B' and 'b', which differ only by case"),
        ("y ~ (1|f)", "gaussian", spoilt("f", "B"), "differ only by case"),
        ("y ~ f", "gaussian", lambda d: d.assign(f=[f"P{i}" for i in range(N)]), "like an ID"),
        ("y ~ C(g)", "gaussian", lambda d: d.assign(g=range(N)), "like an ID"),
        ("y ~ (1|g)", "gaussian", lambda d: d.assign(g=range(N)), "like an ID"),
        ("y ~ (1|trials)", "gaussian", None, "same in every row"),
        ("trials ~ x", "gaussian", None, "20 in every row"),
        ("answer ~ x", "bernoulli", lambda d: d.assign(answer="no"), "no in every row"),
        ("y ~ trials", "gaussian", None, "explains nothing"),
        ("count ~ x", "poisson", spoilt("count", 2.7), "whole counts, but row 7 has 2.7"),
        ("count ~ x", "negbin", spoilt("count", -1), "whole counts, but row 7 has -1"),
        ("I(count / 2) ~ x", "poisson", None, "whole counts"),
        ("cbind(share, trials) ~ x", "binomial", None, "integer"),
        ("z ~ x", "Gamma", None, "above zero"),
        ("factor(g) ~ x", "categorical", None, "Write the response as g alone"),
        ("g ~ x", "bernoulli", None, "0 or 1"),
        ("answer ~ x", "gaussian", None, "Use the family bernoulli"),
        ("f ~ x", "bernoulli", None, "Use the family categorical"),
        ("f ~ x", "cumulative", None, "Give their order"),
        ("answer[Yes] ~ x", "bernoulli", None, "Did you mean 'yes'"),
        ("cbind(count, trials) ~ x", "poisson", None, "does not suit"),
        ("y ~ x", "poison", None, "Did you mean 'poisson'"),
        ("y ~ shares", "gaussian", None, "Did you mean 'share'"),
        ("y ~ x", "gaussian", lambda d: pd.DataFrame({"A": ["x"], "B": ["y"]}), "Remove the title"),
        ("y ~ log(link)", "gaussian", None, "no column 'link'"),
        ("y ~ s(x)", "gaussian", None, r"no function s\(\)"),
        ("y ~ log(z)", "gaussian", None, "undefined or infinite in row"),
        ("y ~ x + y", "gaussian", None, "both sides"),
        ("y ~ x z", "gaussian", None, "'z' is out of place"),
        ("y ~ x**2", "gaussian", None, r"I\(x\*\*2\)"),
        ("y ~ (x||g)", "gaussian", None, r"\(0 \+ x\|g\)"),
        ("y ~ x^2", "gaussian", None, r"I\(x\*\*2\)"),
        ("y ~ x * z - x:zz", "gaussian", None, "no column 'zz'"),
        ("y ~ relevel(factor(g), 2)", "gaussian", None, "for a position"),
        ("y ~ 2 * x", "gaussian", None, r"inside I\(\)"),
        ("y ~ offset(z):f", "gaussian", None, "offset has no coefficient"),
        ("y ~ (offset(z)|g)", "gaussian", None, "offset has no coefficient"),
        ("y ~ x - offset(z)", "gaussian", None, r"offset\(-x\)"),
        ("y ~ x * (1|g)", "gaussian", None, "cannot be part of an interaction"),
        ("y ~ ns(x, knots=50)", "gaussian", None, "strictly between"),
        ("~ x", "gaussian", None, "no response"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, text, family, change, cause):
    with pytest.raises(bw.ModelError, match=cause):
        bw.formula(text, change(data) if change else data, family)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"priors": {"xx": "Normal(0, 1)"}}, "Did you mean 'x'"),
        ({"priors": {"x": "Norml(0, 1)"}}, "Did you mean 'Normal'"),
        ({"priors": {"x": "Normal(0, len('run'))"}}, "no distribution len"),
        ({"link": "logit"}, "no link 'logit'"),
        ({"levels": {"f": ["A"]}}, "Did you mean 'a'"),
        ({"weights": "share"}, "Give whole numbers"),
        ({"weights": "counts"}, "Did you mean 'count'"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(data, options, cause):
    with pytest.raises(bw.ModelError, match=cause):
        bw.formula("y ~ x + f", data, **options)


@pytest.mark.parametrize(
    ("text", "family", "change", "cause"),
    [
        ("y ~ g", "gaussian", lambda d: spoilt("g", "?")(d).astype({"g": str}), "looks numeric"),
        ("y ~ x", "poisson", lambda d: d, "whole counts"),
        ("f ~ x", "cumulative", lambda d: d, "Give their order"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_bambi_models_data_are_checked_too(data, text, family, change, cause):
    with pytest.raises(bw.ModelError, match=cause):
        bw.mle(bmb.Model(text, change(data), family))
