"""The reference cases as a user would write them: bare arrays and ordinary priors.

Each model lists its parameters in the order of R's answer.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy.interpolate import BSpline

from bayeswork import models
from bayeswork.methods.maximum import maximise_likelihood
from bayeswork.methods.refitting import refitter_of
from bayeswork.methods.replication import Fitted
from bayeswork.methods.resampling import Scheme, resampler

HERE = Path(__file__).parent / "reference"
ANSWERS = json.loads((HERE / "answers.json").read_text())

LINE_X = np.arange(1.0, 7.0)
LINE_Y = np.array([2.1, 2.9, 4.4, 4.8, 6.3, 6.6])
FIVE = np.array([11.2, 12.9, 12.1, 13.4, 11.9])


def load(name):
    path = HERE / "data" / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else models.load(name)


def design(data, case, skip=()):
    """R's treatment-coded model matrix, rebuilt from the names of its coefficients."""

    def column(name):
        if name == "(Intercept)":
            return np.ones(len(data))
        if name in data:
            return data[name]
        factor = max((c for c in data if name.startswith(c)), key=len)
        return data[factor].astype(str) == name.removeprefix(factor)

    names = [name for name in ANSWERS[case]["estimate"] if name not in skip]
    return np.column_stack([column(name) for name in names]).astype(float)


def linear_predictor(X):
    return X @ pm.Normal("beta", 0, 10, shape=X.shape[1])


def regression(X, y):
    with pm.Model() as model:
        pm.Normal("y", linear_predictor(X), pm.HalfNormal("sigma", 10), observed=np.asarray(y))
    return model


def logistic(X, y):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=linear_predictor(X), observed=np.asarray(y))
    return model


def line(x=LINE_X, y=LINE_Y):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 10), pm.Normal("b", 0, 10)
        pm.Normal("y", a + b * x, pm.HalfNormal("sigma", 10), observed=y)
    return model


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def aircondit_exponential():
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfNormal("rate", 1), observed=load("aircondit")["hours"])
    return model


def cars_lm():
    data = load("cars")
    return regression(design(data, "cars_lm", ["sigma"]), data["dist"])


def longley_lm():
    data = load("longley")
    return regression(design(data, "longley_lm", ["sigma"]), data["Employed"])


def spline_basis(times):
    knots = ANSWERS["mcycle_bspline"]["extra"]["knot_vector"]
    return BSpline.design_matrix(np.asarray(times, float), knots, 3).toarray()


def mcycle_bspline():
    data = load("mcycle")
    return regression(spline_basis(data["times"]), data["accel"])


def birthwt_logistic():
    data = load("birthwt")
    return logistic(design(data, "birthwt_logistic"), data["low"])


def warpbreaks_poisson():
    data = load("warpbreaks")
    with pm.Model() as model:
        eta = linear_predictor(design(data, "warpbreaks_poisson"))
        pm.Poisson("y", pm.math.exp(eta), observed=data["breaks"])
    return model


def quine_negbin():
    data = load("quine")
    with pm.Model() as model:
        mu = pm.math.exp(linear_predictor(design(data, "quine_negbin", ["theta"])))
        pm.NegativeBinomial("y", mu=mu, alpha=pm.Exponential("theta", 1), observed=data["Days"])
    return model


def lung_weibull():
    data = load("lung")
    time = data["time"].to_numpy(float)
    with pm.Model() as model:
        scale = pm.math.exp(linear_predictor(design(data, "lung_weibull", ["shape"])))
        lifetime = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
        pm.Censored("y", lifetime, None, np.where(data["event"], np.inf, time), observed=time)
    return model


def housing_ordinal(expand=True):
    data = load("housing")
    data = data.loc[data.index.repeat(data["Freq"])] if expand else data
    X = design(data, "housing_ordinal", ["Low|Medium", "Medium|High"])
    level = data["Sat"].map({"Low": 0, "Medium": 1, "High": 2}).to_numpy()
    with pm.Model() as model:
        eta = linear_predictor(X)
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", 0, 5, shape=2, transform=ordered, initval=[-1, 1])
        pm.OrderedLogistic("y", eta, cuts, observed=level)
    return model


def puromycin_nls():
    data = load("puromycin")
    conc = data["conc"].to_numpy()
    with pm.Model() as model:
        top, half = pm.Normal("Vm", 0, 500), pm.HalfNormal("K", 1)
        pm.Normal(
            "y", top * conc / (half + conc), pm.HalfNormal("sigma", 50), observed=data["rate"]
        )
    return model


PLAIN_CASES = [
    aircondit_exponential,
    cars_lm,
    longley_lm,
    mcycle_bspline,
    birthwt_logistic,
    warpbreaks_poisson,
    quine_negbin,
    lung_weibull,
    housing_ordinal,
    puromycin_nls,
]


def codes(result):
    return [finding.code for finding in result.findings]


def faithful_mixture():
    with pm.Model() as model:
        w = pm.Beta("w", 1, 1)
        mu, sigma = pm.Normal("mu", 0, 100, shape=2), pm.HalfNormal("sigma", 10, shape=2)
        pm.NormalMixture("y", [w, 1 - w], mu, sigma, observed=load("faithful")["waiting"])
    return model


def sleepstudy_intercept():
    data = load("sleepstudy")
    subject = pd.factorize(data["Subject"])[0]
    with pm.Model() as model:
        mean = linear_predictor(with_intercept(data["Days"]))
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 10), shape=18)
        pm.Normal("y", mean + u[subject], pm.HalfNormal("sigma", 10), observed=data["Reaction"])
    return model


def sleepstudy_slope():
    data = load("sleepstudy")
    subject, X = pd.factorize(data["Subject"])[0], with_intercept(data["Days"])
    with pm.Model() as model:
        mean = linear_predictor(X)
        sd, corr = pm.HalfNormal("sd", 10, shape=2), pm.Uniform("corr", -1, 1)
        chol = sd[:, None] * pm.math.stack([[1, 0], [corr, pm.math.sqrt(1 - corr**2)]])
        u = pm.Normal("z", shape=(18, 2)) @ chol.T
        mean += (X * u[subject]).sum(axis=1)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=data["Reaction"])
    return model


def cbpp_nagq25():
    data = load("cbpp")
    with pm.Model() as model:
        eta = linear_predictor(design(data, "cbpp_nagq25", ["sd_herd"]))
        u = pm.HalfNormal("sd_herd") * pm.Normal("z", shape=15)
        herd = data["herd"].to_numpy() - 1
        pm.Binomial("y", data["size"], logit_p=eta + u[herd], observed=data["incidence"])
    return model


def cbpp_nagq1():
    return cbpp_nagq25()


LATENT_CASES = [faithful_mixture, sleepstudy_intercept, sleepstudy_slope, cbpp_nagq25, cbpp_nagq1]


def close(actual, expected, digits=6):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=0, atol=10.0**-digits)


def refits_of(model, kind, count):
    """Replicate problems and their solutions, so that each can be solved again independently."""
    fitted = Fitted(*maximise_likelihood(model))
    data = resampler(Scheme(kind), fitted.model, fitted.maximum).draw(
        np.random.default_rng(0), count
    )
    replicates = data.problems(fitted.model, fitted.maximum.objective)
    return replicates, refitter_of(fitted)(replicates, count)
