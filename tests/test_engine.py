"""The small pieces that compiled code is made of, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayeswork as bw
from bayeswork.graph.compiled import read
from bayeswork.graph.marginal import marginal_of
from bayeswork.numerics import bfgs, cache, chains, newton, profile, triangles
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.packing import Packed
from cases import logistic, regression, with_intercept


def test_keys_follow_splitmix64():
    def reference(state):  # in Python's own integers
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    bits = jax.jit(lambda seed: jax.random.bits(key_of(seed), (3,), np.uint64))
    assert int(bits(0)[0]) == 0xE220A8397B1DCDAF  # the generator's known first number from 0
    expected = [reference((reference(7) + i * 0x9E3779B97F4A7C15) % 2**64) for i in (1, 2, 3)]
    assert bits(7).tolist() == expected


def test_neighbouring_seeds_and_their_offspring_are_independent():
    def draws(seed):
        first, second = jax.random.split(key_of(seed))
        folded = [jax.random.fold_in(first, i) for i in (0, 1)]
        return jnp.concatenate([jax.random.normal(key, (2,)) for key in (second, *folded)])

    sample = np.asarray(jax.jit(jax.vmap(draws))(np.arange(50_000, dtype=np.uint32)))
    assert stats.kstest(sample.ravel(), "norm").pvalue > 1e-3
    lagged = np.hstack([sample[1:], sample[:-1]])
    correlations = np.corrcoef(np.hstack([lagged, lagged**2]).T) - np.eye(24)
    is_own_square = np.eye(24, k=12, dtype=bool) | np.eye(24, k=-12, dtype=bool)
    assert np.abs(correlations[~is_own_square]).max() < 4.5 / np.sqrt(len(lagged))


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_small_triangles_match_lapack(size):
    rng = np.random.default_rng(size)
    tall, vectors = rng.normal(size=(5, 7, size)), rng.normal(size=(5, size))

    @jax.jit
    def both(matrices):
        root = triangles.cholesky(matrices)
        half = triangles.solve_vector(root, vectors)
        return root, triangles.solve_vector(root, half, transposed=True)

    root, solution = both(tall.mT @ tall)
    np.testing.assert_allclose(root, np.linalg.cholesky(tall.mT @ tall), atol=1e-12)
    np.testing.assert_allclose(np.matvec(tall.mT @ tall, solution), vectors, atol=1e-10)


def test_a_packed_nest_comes_back_whole():
    nest = {"a": np.array([[2**52, -1], [3, 4]]), "b": (np.array([True, False]), np.ones((2, 0)))}
    back = Packed.of(nest, leading=1).unpacked()
    assert jax.tree.structure(back) == jax.tree.structure(nest)
    for new, old in zip(jax.tree.leaves(back), jax.tree.leaves(nest), strict=True):
        np.testing.assert_array_equal(new, old, strict=True)


def test_draws_depend_on_neither_the_strides_nor_the_warm_up_being_kept(monkeypatch):
    class Walk:
        def resume(self, carry):
            return carry

        def step(self, carry, seeds):
            carry = carry + seeds[0] % 7
            return carry, carry

    def rows(seconds, discard):
        monkeypatch.setattr(chains, "STRIDE_SECONDS", seconds)
        starts, rng = [np.int64(i) for i in range(3)], np.random.default_rng(0)
        walks = chains.Chains(Walk(), starts, rng, lambda _: None, in_python=True)
        return walks.run(40 - discard, discard)

    np.testing.assert_array_equal(rows(0, 0)[:, 15:], rows(10, 15))
    for count in range(1, 9):
        for cores in (1, 2, 3, 16):
            teams = [range(count)[team] for team in chains._teams(count, cores)]
            assert [chain for team in teams for chain in team] == list(range(count))
            assert len(set(map(len, teams))) == 1


def test_a_branch_that_is_not_selected_leaves_every_derivative_alone():
    limit = np.array([np.inf, 2.0, -1.0])
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        wild = pm.math.log(a * limit) * b + pm.math.sqrt(limit * b) * a
        pm.Potential("terms", pm.math.where([False, True, False], wild, a * b**2))
    loglik = read(model, {"terms": "likelihood"}).loglik

    def exact(x):
        return jnp.log(2 * x[0]) * x[1] + jnp.sqrt(2 * x[1]) * x[0] + 2 * x[0] * x[1] ** 2

    def derivatives(f):
        return jax.jit(lambda x: (jax.grad(f)(x), jax.hessian(f)(x), jax.jacrev(jax.hessian(f))(x)))

    point = np.array([0.7, 1.3])
    found = derivatives(lambda x: loglik(x, {}).sum())(point)
    for ours, theirs in zip(found, derivatives(exact)(point), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-12)


def test_an_infinite_cap_leaves_the_other_argument_its_curvature():
    x, cap = np.arange(4.0), np.array([np.inf, np.inf, 0.5, np.inf])
    with pm.Model() as model:
        mean = pm.math.minimum(pm.Flat("a") * x, pm.Flat("b") * cap)
        pm.Normal("y", mean, observed=np.ones(4))
    loglik, responses = read(model).loglik, read(model).responses
    hessian = jax.jit(jax.hessian(lambda point: loglik(point, responses).sum()))
    np.testing.assert_allclose(hessian(np.array([0.7, 0.8])), -np.diag([1 + 9, 0.25]), atol=1e-12)


@pytest.mark.parametrize("unit", [1e4, 1e9])
def test_only_normal_data_are_integrated_as_normal_whatever_their_units(unit):
    group, y = np.arange(12) % 4, unit * np.random.default_rng(0).normal(size=12)

    def how(observe):
        with pm.Model() as model:
            effect = pm.Normal("effect", 0, pm.HalfNormal("tau", unit), shape=4)
            observe(effect[group], pm.HalfNormal("sigma", unit))
        return marginal_of(read(model)).integrated["effect"]

    def censored(mu, sigma):
        normal = pm.Normal.dist(mu, sigma)
        pm.Censored("y", normal, None, unit / 2, observed=np.minimum(y, unit / 2))

    assert "exactly" in how(lambda mu, sigma: pm.Normal("y", mu, sigma, observed=y))
    assert "quadrature" in how(lambda mu, s: pm.StudentT("y", 3, mu=mu, sigma=s, observed=y))
    assert "quadrature" in how(censored)


def test_traces_are_dropped_after_many_programs(monkeypatch):
    emptied = []
    monkeypatch.setattr(jax, "clear_caches", lambda: emptied.append(True))
    monkeypatch.setattr(cache, "_programs", set(range(cache.MAX_PROGRAMS - 4)))
    for rows in (3, 3, 3, 3, 4, 5, 6, 7):
        assert not emptied
        with pm.Model() as model:
            pm.Normal("y", pm.Flat("mu"), observed=np.zeros(rows))
        assert read(model).loglik
    assert emptied


@pytest.mark.parametrize("family", ["logistic", "normal"])
def test_the_route_for_large_data_gives_the_same_fit_and_profile(family, monkeypatch):
    rng = np.random.default_rng(0)
    X = with_intercept(rng.normal(size=200))
    y = rng.logistic(1 + X[:, 1])

    def answers():
        fit = bw.mle(logistic(X, y > 0) if family == "logistic" else regression(X, y))
        return fit.summary()[["estimate", "se"]], fit.interval(method="profile")["beta"]

    (usual, limits), ends = answers(), []

    def counted(*arguments, **options):
        ends.append(found := bfgs.coast(*arguments, **options))
        return found

    for module in (newton, profile):
        monkeypatch.setattr(module, "COSTLY_HESSIAN", 0)
        monkeypatch.setattr(module, "coast", counted)
    large, large_limits = answers()
    assert sum(solved.sum() for _, solved in ends) > 10
    np.testing.assert_allclose(large, usual, rtol=1e-6)
    np.testing.assert_allclose(large_limits, limits, atol=1e-4 * usual["se"].min())


def test_a_start_down_an_exponential_wall_is_given_up(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 8)) + rng.normal(size=(300, 1))
    with pm.Model() as model:
        rate = pm.math.exp(X @ pm.Flat("beta", shape=8))
        pm.Poisson("y", rate, observed=rng.poisson(np.exp(X[:, 0] / 3)))
    steps, iterate = [], newton._iterate
    monkeypatch.setattr(newton, "_iterate", lambda *each: steps.append(1) or iterate(*each))
    beta = bw.mle(model).estimate["beta"].to_numpy()
    np.testing.assert_allclose(X.T @ (read(model).responses["y"] - np.exp(X @ beta)), 0, atol=1e-6)
    assert len(steps) < 60
