from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure

import bayeswork as bw
from cases import LINE_X, LINE_Y


@pytest.fixture(scope="module")
def fits():
    """NUTS, Gibbs by blocks, and Gibbs one at a time along a ridge."""
    x = LINE_X + 20
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * x, 0.3, observed=LINE_Y)
    alone = {"a": lambda b, y: pm.Normal.dist((y - b * x).mean(), 0.3 / np.sqrt(6))}
    runs = (
        bw.nuts(model, random_seed=0),
        *(bw.gibbs(model, c, random_seed=0) for c in (None, alone)),
    )
    return model, *runs


def test_samplers_that_agree_are_compared_by_their_worst_parameter(fits):
    model, nuts, gibbs, _ = fits
    race = bw.race(replace(nuts, seconds=2.0), replace(gibbs, seconds=0.1))
    table, one, other = race.summary(), nuts.summary(), gibbs.summary()
    error = np.hypot(one["mcse_mean"], other["mcse_mean"])
    np.testing.assert_allclose(table["gap"], (other["estimate"] - one["estimate"]) / error)
    assert race.speedup == pytest.approx(20 * other["ess_bulk"].min() / one["ess_bulk"].min())
    assert set(table["verdict"]) == {"agree"}
    assert f"Gibbs makes {race.speedup:.1f} times" in race.verdict
    assert "ESS/s" in repr(race)
    assert (bw.race(model, draws=500, random_seed=0).summary()["ess_per_second_gibbs"] > 0).all()


def test_a_wrong_spread_and_a_crawl_each_have_their_verdict(fits):
    _, nuts, gibbs, crawling = fits
    assert "did not converge" in bw.race(nuts, crawling).verdict
    narrow = bw.race(nuts, replace(gibbs, se=gibbs.se * np.sqrt(243 / 506)))
    assert set(narrow.summary()["verdict"]) == {"differ"}
    assert "differ beyond Monte Carlo error for a and b" in narrow.verdict
    with pytest.raises(TypeError, match="a NUTS fit and a Gibbs fit"):
        bw.race(nuts, nuts)


def test_one_at_a_time_steps_are_drawn_as_a_staircase(fits):
    _, nuts, gibbs, crawling = fits

    def moves(fit):
        panel = bw.race(nuts, fit).plot("steps", ["a", "b"], figure=Figure()).axes[1]
        [path] = [line for line in panel.lines if line.get_label() == "path"]
        return np.diff(path.get_xydata(), axis=0) != 0

    assert moves(gibbs).all()
    assert moves(crawling).tolist() == [[True, False], [False, True]] * 25


@pytest.mark.parametrize("kind", ["rank", "trace", "autocorr"])
def test_arviz_draws_each_samplers_chains(fits, kind):
    race, figure = bw.race(*fits[1:3]), Figure()
    race.plot(kind, "b", figure=figure)
    assert [panel.get_title() for panel in figure.axes] == ["b: NUTS", "b: Gibbs"]
    assert all(len(panel.lines) >= 4 for panel in figure.axes)
    with pytest.raises(ValueError, match="var_names must be among a and b"):
        race.plot(kind, "c")
