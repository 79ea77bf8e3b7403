"""Counted coverage of the bootstrap's intervals. The lab's tests count the other methods'."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayeswork as bw

pytestmark = pytest.mark.slow
RUNS = 200


def is_nominal(hits):
    return stats.binomtest(int(np.sum(hits)), len(hits), 0.95).pvalue > 0.002


def test_every_bootstrap_interval_covers_a_slope():
    rng, hits = np.random.default_rng(3), []
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=2)
        mu = beta[0] + beta[1] * pm.Data("x", np.zeros(100))
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=pm.Data("values", np.zeros(100)))
    for _ in range(RUNS):
        x = rng.uniform(-1, 1, 100)
        pm.set_data({"x": x, "values": 2 * x + (0.3 + x**2) * rng.normal(size=100)}, model=model)
        fit = bw.bootstrap(model, draws=384, random_seed=rng)
        limits = {method: fit.interval(method=method)["beta"][1] for method in fit.INTERVALS}
        hits.append([lower < 2 < upper for lower, upper in limits.values()])
    assert all(map(is_nominal, np.transpose(hits)))
