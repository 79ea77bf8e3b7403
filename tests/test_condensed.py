"""The samplers' condensed likelihood, against SciPy's sum over the rows."""

import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import CheckAndRaise
from scipy import sparse, stats

import bayeswork as bw
from bayeswork.graph.compiled import read
from bayeswork.graph.joint import joint_of
from bayeswork.numerics.squares import reduced

ROWS, GROUPS = 2000, 60
RNG = np.random.default_rng(0)
# The last group has no rows, and the one before has a single row.
G = np.append(RNG.integers(GROUPS - 2, size=ROWS - 1), GROUPS - 2)
H, X = RNG.integers(7, size=ROWS), RNG.normal(size=(ROWS, 3))
YEAR, WEIGHTS, Y = RNG.normal(2000, 5, ROWS), RNG.uniform(1, 5, ROWS), RNG.normal(size=ROWS)
SHAPES = {"a": (), "b": (3,), "u": (GROUPS,), "v": (GROUPS, 2), "w": (7,)}

# Each takes NumPy or PyTensor, and the variables by name.
CONDENSED = {
    "line": lambda xp, a, b, **_: a + b[0] * YEAR + WEIGHTS,
    "matrix": lambda xp, b, **_: X @ b,
    "matrix on the right": lambda xp, b, **_: b @ X.T,
    "product of parameters": lambda xp, a, b, **_: a * xp.tanh(b[0]) * YEAR - xp.minimum(a, 0.1),
    "intercepts": lambda xp, u, b, **_: u[G] + X @ b,
    "non-centred": lambda xp, a, b, u, **_: (a + b[0] * u)[G],
    "scaled after indexing": lambda xp, a, b, u, **_: b[1] * (a + b[0] * u[G] + WEIGHTS),
    "summing to zero": lambda xp, u, **_: -(u[G] - u.mean()) / WEIGHTS,
    "slopes": lambda xp, v, **_: v[G, 0] + v[G][:, 1] * YEAR,
    "summed slopes": lambda xp, v, **_: (v[G] * X[:, :2]).sum(axis=1),
    "slopes times a matrix": lambda xp, v, **_: (v[G] @ X[:2])[:, 1],
    "a slope that is level in each group": lambda xp, u, v, **_: u[G] + v[:, 0][G] * G,
    "slopes in some groups": lambda xp, u, v, **_: u[G] + v[:, 0][G] * X[:, 0] * (G % 2),
    "crossed": lambda xp, u, w, **_: u[G] + w[H],
    "nested": lambda xp, u, w, **_: u[G] + w[G % 7],
    "differences": lambda xp, u, **_: u[G] - u[G[::-1]],
    "indicators": lambda xp, u, **_: np.eye(GROUPS)[G] @ u,
    "joined": lambda xp, a, u, **_: xp.concatenate([a * YEAR[:50], u[G[50:]]]),
    "forty terms": lambda xp, u, **_: sum(u[j] * np.cos(j * YEAR) for j in range(40)),
    "an undefined group with no rows": lambda xp, u, **_: (u + np.r_[np.ones(59), np.nan])[G],
}
LEFT_ALONE = {
    "curve": lambda xp, a, **_: xp.exp(a * X[:, 0]),
    "product of rows": lambda xp, u, w, **_: u[G] * w[H],
    "ratio": lambda xp, a, u, **_: u[G] / (a**2 + WEIGHTS),
    "knot": lambda xp, a, **_: xp.maximum(X[:, 0] - a, 0),
    "threshold": lambda xp, a, w, **_: w[(X[:, 0] > a).astype("int64")],
}


def joint_and_truth(mean, sd=lambda s: s / WEIGHTS, y=Y):
    """How many terms the joint density has, having checked its value at some random states."""
    with pm.Model() as model:
        variables = {name: pm.Flat(name, shape=shape) for name, shape in SHAPES.items()}
        pm.Normal("y", mean(pt, **variables), sd(pm.HalfFlat("s")), observed=y)
    joint, rng = joint_of(read(model)), np.random.default_rng(1)
    for size in (1e-3, 1, 1e3):
        state = {name: size * rng.normal(size=shape) for name, shape in SHAPES.items()}
        with np.errstate(over="ignore"):
            expected = stats.norm.logpdf(y, mean(np, **state), sd(0.7)).sum()
        assert float(joint.terms(state | {"s": 0.7}).sum()) == pytest.approx(expected, 1e-11)
    return joint.cost


@pytest.mark.parametrize("name", CONDENSED)
def test_an_affine_mean_is_condensed(name):
    assert joint_and_truth(CONDENSED[name]) < 400


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_any_other_mean_keeps_its_rows(name):
    assert joint_and_truth(LEFT_ALONE[name]) > ROWS


def test_sds_must_keep_their_proportions():
    mean = CONDENSED["intercepts"]
    assert joint_and_truth(mean, sd=lambda s: (s * WEIGHTS) ** -0.5) < 400
    assert joint_and_truth(mean, sd=lambda s: s + WEIGHTS) > ROWS
    assert joint_and_truth(mean, sd=lambda s: s**WEIGHTS) > ROWS
    # These are proportional at the initial value, and at any above it.
    assert joint_and_truth(mean, sd=lambda s: s + (abs(s - 1) - (s - 1)) * WEIGHTS) > ROWS


def test_a_mean_that_python_refuses_at_the_initial_point_keeps_its_rows():
    def mean(xp, a, **_):
        return (CheckAndRaise(ValueError)(a, pt.neq(a, 0)) if xp is pt else a) * YEAR

    assert joint_and_truth(mean) > ROWS


def test_a_table_that_cannot_be_reduced_is_refused_before_it_is_built():
    with pm.Model() as model:
        mean = RNG.normal(size=(2000, 200)) @ pm.Flat("b", shape=(200, 50))
        pm.Normal("y", mean, observed=np.zeros((2000, 50)))
    reading = read(model)
    tracemalloc.start()
    joint_of(reading)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # the table alone would take 240 MB


def test_a_table_of_responses_is_condensed():
    def mean(xp, v, b, **_):
        return X[:1000] @ v[:3] + v[G[:1000]] + b[:2]

    assert joint_and_truth(mean, lambda s: s * np.array([1, 3]), Y.reshape(-1, 2)) < 400


@pytest.mark.parametrize("effects", ["(1 | g)", "(x | g)", "(1 | g) + (1 | h)"])
def test_mixed_formulas_are_condensed(effects):
    table = pd.DataFrame({"y": Y, "x": X[:, 0], "g": G, "h": H})
    reading = read(bw.formula(f"y ~ x + {effects}", table))
    state = reading.space.constrain(np.random.default_rng(0).normal(size=reading.space.size))
    terms = joint_of(reading).terms(state)
    assert terms.size < 400
    assert float(terms.sum()) == pytest.approx(float(reading.log_joint(state)), 1e-11)


@pytest.mark.parametrize("seed", range(20))
def test_a_reduced_table_keeps_every_length(seed):
    rng = np.random.default_rng(seed)
    groups, width, rows = rng.integers(40, 80), rng.integers(1, 5), 3000
    group = rng.choice(groups, rows, p=rng.dirichlet(np.full(groups, 0.3)))
    values = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < 0.8)
    effects = (np.eye(groups)[group][:, :, None] * values[:, None]).reshape(rows, -1)
    table = np.hstack([rng.permutation(effects, axis=1), rng.normal(size=(rows, 3))])
    table *= 10.0 ** rng.integers(-6, 6, table.shape[1])
    shared, triangle, local, roots, coupling = reduced(sparse.csr_array(table))
    v = rng.normal(size=table.shape[1]) / np.maximum(np.abs(table).max(axis=0), 1e-6)
    parts = triangle @ v[shared], (roots * v[local]).sum(1) + v[shared] @ coupling
    assert sum((part**2).sum() for part in parts) == pytest.approx(((table @ v) ** 2).sum(), 1e-12)
    assert len(shared) == 3
