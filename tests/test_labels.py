"""Discrete labels that meet in a term, or in a prior, against exact posteriors."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from jax import lax
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial
from scipy import special, stats

import bayeswork as bw
from bayeswork.graph.compiled import read
from bayeswork.graph.marginal import summed_posterior
from bayeswork.numerics.dependence import reached
from bayeswork.numerics.discrete import locked

RNG = np.random.default_rng(0)
DESIGN = RNG.normal(size=(3, 2)) * [[1, 0], [0, 1], [1, 1]]
SPARSE = BCOO.fromdense(DESIGN)
SQUARES = np.array([[[2, 1], [1, 3]], [[4, -1], [-1, 1]]], float)
ROWS = np.arange(3)

# Each maps 3 x 2 binary labels and a free vector to some terms.
FUNCTIONS = {
    "any": lambda z, x: z.max(axis=1),
    "one pattern": lambda z, x: (z == np.array([1, 0])).all(axis=1),
    "parity": lambda z, x: z.sum(axis=1) % 2,
    "hidden by a parameter": lambda z, x: jnp.where(x[0] > 50, z[:, 0], z[:, 1]),
    "times a parameter": lambda z, x: z * x,
    "masked": lambda z, x: jnp.where(DESIGN[:, 0] == 0, z[:, 0], (z * DESIGN).sum(axis=1)),
    "design": lambda z, x: DESIGN @ z[1],
    "sparse design": lambda z, x: SPARSE @ z[1].astype(float),
    "bins": lambda z, x: jnp.searchsorted(np.array([0.5, 1.5]), z.sum(axis=1)),
    "index": lambda z, x: x[z],
    "labels index labels": lambda z, x: z[:2, 0][z[:, 1]][2:],
    "transition": lambda z, x: jnp.asarray(SQUARES[1])[z[:, 0]][ROWS, z[:, 1]],
    "one-hot": lambda z, x: jnp.zeros((3, 2)).at[ROWS, z[:, 0]].set(1),
    "group sums": lambda z, x: jnp.zeros(2).at[np.array([0, 1, 1])].add(z[:, 1]),
    "rearranged": lambda z, x: jnp.pad(jnp.concatenate([z.T[::-1], jnp.stack([z[:, 0]] * 2)]), 1),
    "solved": lambda z, x: jnp.linalg.solve(jnp.asarray(SQUARES)[z[:, 0]], np.ones((3, 2, 1))),
    "factored": lambda z, x: jnp.linalg.cholesky(jnp.asarray(SQUARES)[z[:, 1]])[:, 1],
}
# These may be found to depend on more than they do.
LOOSE = {
    "one label picks": lambda z, x: z[z[2, 1], 0],
    "running total": lambda z, x: z.cumsum(axis=0),
    "sorted": lambda z, x: jnp.sort(z, axis=1),
    "loop": lambda z, x: lax.scan(lambda last, row: (row, row * last), z[0], z)[1],
}


@pytest.mark.parametrize("name", FUNCTIONS | LOOSE)
def test_dependence_is_what_trying_every_labelling_finds(name):
    def terms(labels, free):
        return (FUNCTIONS | LOOSE)[name](labels.reshape(3, 2), free).ravel() * 1.0

    ways = jnp.array(list(product((0, 1), repeat=6)))
    values = [jax.vmap(terms, (0, None))(ways, jnp.array(x)) for x in ([0.0, 0], [99.0, 2])]
    values = np.reshape(values, (2, *[2] * 6, -1))
    for label in range(6):
        truth = np.ptp(values, axis=1 + label).any(axis=tuple(range(6)))
        found = reached(Partial(terms), ways[0], np.zeros(2), np.arange(6) == label)
        assert (found >= truth).all() if name in LOOSE else (found == truth).all()


def mixture_row(kind, z):
    mean, y = pm.Normal("mean", shape=(3, 2)), RNG.normal(size=(40, 2))
    sd = pm.HalfNormal("sd", shape=3)
    if kind == "multivariate":
        pm.MvNormal("y", mean[z], (sd[:, None, None] * SQUARES[0])[z], observed=y)
    elif kind == "precision":
        pm.MvNormal("y", mean[z], tau=(sd[:, None, None] * SQUARES[0])[z], observed=y)
    elif kind == "one-hot":
        pm.StudentT("y", 3, mu=pt.extra_ops.to_one_hot(z, 3) @ mean, observed=y)
    elif kind == "classes":
        pm.Categorical("y", pm.Dirichlet("p", np.ones((3, 4)))[z], observed=np.arange(40) % 4)
    elif kind == "counts":
        pm.NegativeBinomial("y", mu=sd[z], alpha=2, observed=np.arange(40) % 4)
    else:
        pm.Censored("y", pm.Normal.dist(mean[z, 0], sd[z]), None, 1, observed=np.minimum(y.T, 1))


@pytest.mark.parametrize(
    "kind", ["multivariate", "precision", "one-hot", "classes", "counts", "censored columns"]
)
def test_the_labels_of_a_mixture_stay_apart(kind):
    with pm.Model() as model:
        mixture_row(kind, pm.Categorical("z", [0.2, 0.3, 0.5], shape=40))
    assert summed_posterior(read(model)).groups.count == 40


@pytest.mark.parametrize(
    ("is_allowed", "expected"),
    [
        (lambda z, w: z.sum(axis=1) == 3, ["z"]),
        (lambda z, w: np.ptp(z, axis=1) == 0, ["z"]),
        (lambda z, w: z[:, 0] + w == 2, ["z", "w"]),
        (lambda z, w: z[:, 0] + 2 * w == 3, ["z", "w"]),
        (lambda z, w: (z[:, 0] + z[:, 1] == 2) & (z[:, 1] + w == 2), ["z", "w"]),
        (lambda z, w: (z == 1).all(axis=1), []),
        (lambda z, w: z[:, 0] == 1, []),
        (lambda z, w: (np.diff(z) >= 0).all(axis=1), []),
    ],
)
def test_labels_that_can_only_move_together_are_told_from_those_the_data_fix(is_allowed, expected):
    state = {"z": np.ones((20, 3), int), "w": np.ones(20, int)}
    owners = {"z": np.arange(60).reshape(20, 3).T, "w": np.arange(20)[None]}
    assert locked(lambda s: np.where(is_allowed(**s), 0, -np.inf), state, owners) == expected


def assert_means(fit, name, exact):
    summary = fit.with_variables(name).summary()
    assert (np.abs(summary["estimate"] - np.ravel(exact)) < 4 * summary["mcse_mean"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("sampler", "width"), [(bw.nuts, 8), (bw.gibbs, 12)])
def test_pooled_tests_give_the_prevalence_found_by_quadrature(sampler, width):
    y = np.array([1, 0, 0, 0, 1, 0])
    with pm.Model() as model:
        infected = pm.Bernoulli("z", pm.Beta("p", 4, 36), shape=(6, width))
        pm.Bernoulli("y", 0.02 + 0.93 * infected.max(axis=1), observed=y)
    grid = np.linspace(0, 1, 2001)
    weights = stats.binom.pmf(2, 6, 0.95 - 0.93 * (1 - grid) ** width) * stats.beta.pdf(grid, 4, 36)
    assert_means(sampler(model, random_seed=0), "p", np.average(grid, weights=weights))


@pytest.mark.slow
def test_labels_that_must_agree_are_drawn_together():
    y = np.array([1.5, -1, 0.5])
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=3)
        pm.Potential("agree", pt.switch(pt.eq(z, pm.Bernoulli("w", 0.5, shape=3)), 0, -np.inf))
        pm.Normal("y", z, 1, observed=y)
        pm.Normal("other", pm.Normal("mu"), observed=[0.3, 0.1])
    for sampler in (bw.gibbs, bw.nuts):
        assert_means(sampler(model, random_seed=0), "w", special.expit(y - 0.5))


def test_a_spike_and_slab_prior_has_its_exact_inclusion_probabilities():
    y = np.array([0.1, 2, -1, 2.5, 0.5, -2.2])
    with pm.Model() as model:
        sd = pt.switch(pm.Bernoulli("included", 0.5, shape=6), 3, 0.3)
        pm.Normal("y", pm.Normal("b", 0, sd), 1, observed=y)
    slab, spike = (stats.norm.logpdf(y, 0, np.hypot(1, each)) for each in (3, 0.3))
    for sampler in (bw.gibbs, bw.nuts):
        assert_means(sampler(model, random_seed=0), "included", special.expit(slab - spike))


def test_many_counts_follow_data_that_ignore_them_at_their_start():
    with pm.Model() as model:
        count = pm.Poisson("count", 12, shape=40)
        pm.Normal("y", pt.minimum(count, 10), 0.7, observed=np.full(40, 3))
    values = np.arange(60)
    weights = stats.poisson.pmf(values, 12) * stats.norm.pdf(3, np.minimum(values, 10), 0.7)
    found = bw.gibbs(model, random_seed=0).estimate["count"].mean()
    assert found == pytest.approx(np.average(values, weights=weights), abs=0.02)


def test_two_counts_with_a_fixed_sum_are_refused():
    with pm.Model() as model:
        total = pm.Poisson("a", 3, initval=5) + pm.Poisson("b", 7, initval=5)
        pm.Potential("total", pt.switch(pt.eq(total, 10), 0, -np.inf))
    with pytest.raises(bw.ConditionalError, match="a and b have a fixed total"):
        bw.gibbs(model)


@pytest.mark.slow
def test_a_range_that_a_label_sets_is_left_to_gibbs():
    tops, y = np.array([1.0, 5.0]), np.array([0.2, 0.9, 1.5])
    with pm.Model() as model:
        x = pm.Uniform("x", 0, pt.as_tensor(tops)[pm.Bernoulli("z", 0.5, shape=3)])
        pm.Normal("y", x, 0.7, observed=y)
    low, high = ((stats.norm.cdf(top, y, 0.7) - stats.norm.cdf(0, y, 0.7)) / top for top in tops)
    assert_means(bw.gibbs(model, draws=3000, random_seed=0), "z", high / (low + high))
    with pytest.raises(bw.ModelError, match="range of x depends on z"):
        bw.nuts(model)


@pytest.mark.slow
def test_ordering_components_leaves_other_labels_alone():
    y = np.repeat([-0.8, 0.8], 20) + np.random.default_rng(0).normal(size=40)
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 2, shape=2)
        pm.Normal("y", mean[pm.Bernoulli("z", 0.5, shape=40)], 1, observed=y)
        is_busy = pm.Bernoulli("is_busy", 0.5, shape=4)
        pm.Poisson("calls", pt.switch(is_busy, 9, 0.1), observed=[0, 9, 11, 0])
    for sampler in (bw.gibbs, bw.nuts):
        fit = sampler(model, random_seed=0)
        np.testing.assert_allclose(fit.estimate["is_busy"], [0, 1, 1, 0], atol=0.002)
        assert (fit.tree["posterior"]["mean"].diff("mean_dim_0") >= 0).all()
        assert fit.estimate["z"][y.argmin()] < 0.2 < 0.8 < fit.estimate["z"][y.argmax()]


def test_a_table_with_fixed_margins_is_refused():
    with pm.Model() as model:
        table = pm.Poisson("table", 3, shape=(2, 2), initval=[[5, 1], [1, 5]])
        for axis in (0, 1):
            pm.Potential(f"margin {axis}", pt.switch(pt.eq(table.sum(axis), 6), 0, -np.inf))
    with pytest.raises(bw.ConditionalError, match="table have a fixed total"):
        bw.gibbs(model)
