"""Discrete labels that meet in a term, or in a prior, against exact posteriors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayeswork as bw
from bayeswork.numerics.discrete import are_locked, colouring
from bayeswork.numerics.labellings import groups_of_labels

RULES = {
    "any": lambda z: z.max(axis=1),
    "all": lambda z: z.min(axis=1) > 0,
    "any is 1": lambda z: (z == 1).any(axis=1),
    "all are 1": lambda z: (z == 1).all(axis=1),
    "two or more": lambda z: (z > 0).sum(axis=1) >= 2,
    "most": lambda z: (z > 0).mean(axis=1) > 0.7,
    "parity": lambda z: z.sum(axis=1) % 2,
    "all agree": lambda z: np.ptp(z, axis=1) == 0,
    "the first picks": lambda z: np.where(z[:, 0], z[:, 1], z[:, 1:].sum(axis=1) + 1),
}


def pooled(rule, shape):
    return lambda z: np.append(RULES[rule](z.reshape(shape)), z)[None].astype(float)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("width", "levels"), [(2, 2), (5, 2), (8, 2), (5, 3)])
def test_pools_of_labels_are_found_whatever_rule_joins_them(rule, width, levels):
    for pools in (1, 6, 50):
        size = pools * width
        ranges = np.zeros(size, int), np.full(size, levels)
        groups = groups_of_labels(pooled(rule, (pools, width)), *ranges, 64)
        np.testing.assert_array_equal(groups.of_value, np.arange(size) // width)


@pytest.mark.parametrize("rule", RULES)
def test_labels_of_one_pool_never_move_together(rule):
    for pools, width in [(1, 40), (6, 12), (3, 20)]:
        ranges = np.zeros(pools * width, int), np.full(pools * width, 2)
        colours, owners = colouring(pooled(rule, (pools, width)), *ranges, is_listed=True)
        members = np.arange(pools * width)
        np.testing.assert_array_equal(owners[colours, members // width], members)


@pytest.mark.parametrize(
    ("is_allowed", "expected"),
    [
        (lambda z: z.sum(axis=1) == 3, True),
        (lambda z: np.ptp(z, axis=1) == 0, True),
        (lambda z: z[:, 0] == z[:, 2], True),
        (lambda z: z[:, 0] == 1, False),
        (lambda z: (np.diff(z) >= 0).all(axis=1), False),
    ],
)
def test_labels_that_can_only_move_together_are_told_from_those_the_data_fix(is_allowed, expected):
    def terms(z):
        return np.where(np.append(is_allowed(z.reshape(20, 3)), (z >= 0) & (z < 3)), 0, -np.inf)

    ones = np.ones(60, int)
    owners = colouring(lambda z: terms(z)[None], 0 * ones, 3 * ones, is_listed=True)[1]
    assert are_locked(terms, ones, owners) == expected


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
