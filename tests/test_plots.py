"""What the plots draw, read back from matplotlib's artists."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.stats import norm

from bayeswork.present import plots
from bayeswork.present.content import Curve

pytestmark = pytest.mark.filterwarnings("error")

#: Evenly spread draws, so that their quantiles are known.
NORMAL = norm.ppf((np.arange(1000) + 0.5) / 1000)
KINDS = {"dist": "credible_interval", "forest": "twig"}
# Not valid mathtext, so drawing it fails unless it is taken literally.
AWKWARD = r"_cost $\oops$ km"


def posterior(coords=None, **variables):
    """A tree of two chains. Vectors lie along the dim `j`."""
    arrays = {
        name: (("chain", "draw", "j")[: draws.ndim + 1], draws.reshape(2, -1, *draws.shape[1:]))
        for name, draws in variables.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays, coords)})


def overlay(trees, **options):
    return plots.overlay(trees, figure=Figure(), **options)


def drawn(plot, visual, parameter, model="NUTS"):
    return plot.get_viz(visual, parameter=parameter, model=model)


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def figure_of(plot):
    return plot.get_viz("figure")


@pytest.mark.parametrize("kind", KINDS)
def test_each_method_has_its_own_median_and_95_percent_interval(kind):
    trees = {"mle": posterior(a=NORMAL), "nuts": posterior(a=5 + 2 * NORMAL)}
    plot = overlay(trees, kind=kind)
    assert drawn(plot, KINDS[kind], "a", "MLE").get_xdata() == pytest.approx([-1.96, 1.96], 0.01)
    assert drawn(plot, KINDS[kind], "a").get_xdata() == pytest.approx([1.08, 8.92], abs=0.02)
    assert drawn(plot, "point_estimate", "a").get_offsets()[0, 0] == pytest.approx(5)
    assert legend_of(figure_of(plot)) == ["MLE", "NUTS"]


def test_the_density_is_that_of_the_draws():
    x, y = drawn(overlay({"nuts": posterior(a=5 + 2 * NORMAL)}), "dist", "a").get_data()
    assert y == pytest.approx(norm.pdf(x, 5, 2), abs=0.01)


def test_a_method_keeps_its_colour_in_every_plot_and_company():
    tree = posterior(a=NORMAL)
    figures = [
        figure_of(overlay({"mle": tree, "nuts": tree})),
        figure_of(overlay({"nuts": tree}, kind="forest")),
        plots.curve(straight_line(bootstrap=1, nuts=1), figure=Figure()),
    ]
    colours = [[to_hex(line.get_color()) for line in f.legends[0].get_lines()] for f in figures]
    assert len({each[-1] for each in colours}) == 1
    assert len({colour for each in colours for colour in each}) == 3


def test_options_reach_arviz_and_the_legend():
    plot = overlay({"nuts": posterior(a=NORMAL)}, ci_prob=0.5, figure_kwargs={"figsize": (4, 3)})
    assert drawn(plot, "credible_interval", "a").get_xdata() == pytest.approx([-0.674, 0.674], 0.01)
    assert "50% interval" in figure_of(plot).legends[0].get_title().get_text()
    assert list(figure_of(plot).get_size_inches()) == [4, 3]


def test_variables_and_coords_select_the_panels():
    tree = posterior({"j": ["p", "q"]}, a=NORMAL, b=np.c_[NORMAL, NORMAL + 7])
    plot = overlay({"nuts": tree}, var_names="b", coords={"j": ["q"]})
    assert [panel.get_title() for panel in figure_of(plot).axes] == ["b[q]"]
    assert drawn(plot, "point_estimate", "b[q]").get_offsets()[0, 0] == pytest.approx(7)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kind": "violin"}, ValueError, "'dist' or 'forest'; got 'violin'"),
        ({"var_names": ["z"]}, ValueError, r"among 'a'; got \['z'\]"),
        ({"max_parameters": 0}, ValueError, "at least 1"),
        ({"backend": "bokeh"}, ValueError, "use matplotlib"),
        ({"hdi_prob": 0.9}, TypeError, "no option hdi_prob.*ci_prob"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        overlay({"nuts": posterior(a=NORMAL)}, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_infinite_draws_run_the_interval_off_the_axis_and_are_counted(kind):
    plot = overlay({"nuts": posterior(a=np.r_[NORMAL[:900], np.full(100, np.inf)])}, kind=kind)
    [panel] = figure_of(plot).axes
    lower, upper = drawn(plot, KINDS[kind], "a").get_xdata()
    assert lower == pytest.approx(-1.96, 0.01)
    assert panel.get_xlim()[1] < 2 < upper
    assert "NUTS: 10% infinite" in panel.get_xlabel()


@pytest.mark.parametrize("kind", KINDS)
def test_a_method_with_undefined_draws_leaves_a_note_and_the_others(kind):
    plot = overlay({"mle": posterior(a=NORMAL * np.nan), "nuts": posterior(a=NORMAL)}, kind=kind)
    assert "MLE: 100% undefined" in figure_of(plot).axes[0].get_xlabel()
    assert drawn(plot, KINDS[kind], "a").get_xdata() == pytest.approx([-1.96, 1.96], 0.01)


def test_an_outlier_does_not_stretch_the_axis():
    plot = overlay({"nuts": posterior(a=np.r_[NORMAL[1:], 1e9])})
    assert figure_of(plot).axes[0].get_xlim()[1] < 6


def test_constant_draws_are_a_spike_as_tall_as_the_other_density():
    plot = overlay({"mle": posterior(a=np.ones(1000)), "nuts": posterior(a=NORMAL)})
    tallest = np.nanmax(drawn(plot, "dist", "a").get_ydata())
    assert drawn(plot, "dist", "a", "MLE").get_xydata()[:2].tolist() == [[1, 0], [1, tallest]]


def test_integer_draws_are_bars_of_their_probabilities():
    plot = overlay({"nuts": posterior(a=np.repeat([3, 4, 6], [200, 500, 300]))})
    x, y = drawn(plot, "dist", "a").get_data()
    assert np.interp([3, 4, 5, 6], x[:10], y[:10]) == pytest.approx([0.2, 0.5, 0, 0.3])


def test_a_forest_gives_unlike_scales_their_own_axes():
    beta = np.c_[0.01 * NORMAL, 0.02 * NORMAL]
    tree = posterior({"j": [0, 1]}, beta=beta, variance=500 + 50 * NORMAL)
    small, large = figure_of(overlay({"nuts": tree}, kind="forest")).axes
    assert [label.get_text() for label in small.get_yticklabels()] == ["beta[0]", "beta[1]"]
    assert [line.get_xdata()[1] for line in small.lines] == pytest.approx([0.0196, 0.0392], 0.01)
    assert [line.get_ydata()[0] for line in small.lines] == list(small.get_yticks())
    assert np.ptp(small.get_xlim()) < 0.2
    assert [label.get_text() for label in large.get_yticklabels()] == ["variance"]


def test_a_forest_of_many_scales_has_few_axes_and_every_row():
    tree = posterior({"j": range(30)}, b=NORMAL[:, None] + 1000 * np.arange(30))
    panels = figure_of(overlay({"nuts": tree}, kind="forest")).axes
    assert len(panels) <= 12
    assert sum(len(panel.lines) for panel in panels) == 30


def test_of_many_parameters_every_variable_is_shown_and_the_cut_is_stated():
    tree = posterior({"j": range(299)}, b=NORMAL[:, None] + np.arange(299), s=np.exp(NORMAL))
    figure = figure_of(overlay({"nuts": tree}, max_parameters=3))
    assert [panel.get_title() for panel in figure.axes] == ["b[0]", "b[1]", "s"]
    assert "3 of 300 parameters" in figure.legends[0].get_title().get_text()


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text_and_do_not_clash(kind):
    variables = {AWKWARD: NORMAL, "model": np.c_[NORMAL, NORMAL]}
    figure = figure_of(overlay({"nuts": posterior({"j": ["m/s"] * 2}, **variables)}, kind=kind))
    figure.savefig(io.BytesIO())
    titles = [panel.get_title() for panel in figure.axes]
    rows = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert (titles if kind == "dist" else rows) == [AWKWARD, "model[m/s #0]", "model[m/s #1]"]


def test_without_a_figure_pyplot_can_show_the_plot():
    figure = figure_of(plots.overlay({"nuts": posterior(a=NORMAL)}))
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


def straight_line(**half_widths):
    x = np.linspace(0, 10, 11)
    bands = {
        method: pd.DataFrame({"estimate": x, "lower": x - half, "upper": x + half}, x)
        for method, half in half_widths.items()
    }
    table = pd.concat(bands, names=["method", "x"])
    return Curve(x_label=AWKWARD, y_label=AWKWARD, points=pd.Series(x + 0.5, x), bands=table)


def test_the_curve_has_the_data_and_a_named_band_for_each_method():
    figure = plots.curve(straight_line(mle=1, bootstrap=2, nuts=3, gibbs=np.nan), figure=Figure())
    figure.savefig(io.BytesIO())
    whole, magnified = figure.axes
    assert legend_of(figure) == [
        "MLE: Wald band",
        "Bootstrap: percentile band",
        "NUTS: posterior band",
        "Gibbs: no band",
    ]
    assert len({line.get_linestyle() for line in figure.legends[0].get_lines()}) == 4
    assert [line.get_ydata()[5] for line in whole.lines[:10]] == [5.5, 4, 6, 5, 3, 7, 5, 2, 8, 5]
    assert [line.get_ydata()[5] for line in magnified.lines[:6]] == [-1, 1, 0, -2, 2, 0]
    assert whole.get_ylabel() == magnified.get_xlabel() == AWKWARD


def test_an_exploding_band_does_not_flatten_the_data():
    figure = plots.curve(straight_line(mle=1, bootstrap=1e6), figure=Figure())
    assert [np.ptp(panel.get_ylim()) for panel in figure.axes] == [30, 20]


def predictive(observed, replicates, kind, /, **options):
    dims = [f"axis_{axis}" for axis in range(observed.ndim)]
    coords = {dim: range(size) for dim, size in zip(dims, observed.shape, strict=True)}
    groups = {
        "observed_data": xr.Dataset({AWKWARD: (dims, observed)}, coords),
        "posterior_predictive": xr.Dataset({AWKWARD: (["chain", "draw", *dims], [replicates])}),
    }
    tree = xr.DataTree.from_dict(groups)
    plot = plots.predictive(tree, AWKWARD, kind, figure=Figure(), **options)
    figure_of(plot).savefig(io.BytesIO())
    return plot


def test_a_heavy_tailed_matrix_response_has_a_true_ecdf_over_those_of_its_replicates():
    observed, *replicates = np.random.default_rng(0).standard_cauchy((8, 500, 4))
    plot = predictive(observed, replicates, "continuous")
    x, y = plot.get_viz("observed_dist").get_data()
    assert np.interp([-1, 0, 1], x, y) == pytest.approx([0.25, 0.5, 0.75], abs=0.03)
    assert plot.get_viz("predictive_dist").size == 7
    assert legend_of(figure_of(plot)) == ["observed", "7 replicates"]


def test_densities_are_drawn_on_request():
    plot = predictive(NORMAL, [NORMAL + 1, NORMAL - 1], "continuous", kind="kde")
    assert plot.get_viz("observed_dist").get_ydata().max() == pytest.approx(0.4, abs=0.02)


def test_counts_get_a_rootogram_that_marks_a_value_never_observed():
    replicates = np.random.default_rng(0).poisson(1, (50, 30))
    plot = predictive(np.repeat([1, 2], [20, 10]), replicates, "count")
    assert plot.get_viz("observed_markers").get_offsets().tolist() == [[1, 20], [2, 10]]
    assert figure_of(plot).axes[0].collections[-1].get_offsets()[0].tolist() == [0, 0]


def test_widely_spread_counts_get_an_ecdf():
    observed, *replicates = np.random.default_rng(0).poisson(1e6, (5, 100))
    assert predictive(observed, replicates, "count").get_viz("predictive_dist").size == 4


@pytest.mark.parametrize(("truth", "on_the_diagonal"), [(0.3, True), (0.5, False)])
def test_calibration_is_fair_to_many_sorted_rows_with_few_replicates(truth, on_the_diagonal):
    rng = np.random.default_rng(0)
    observed = np.sort(rng.random(20_000) < truth)
    plot = predictive(observed, rng.random((40, 20_000)) < 0.3, "binary")
    predicted, share = plot.get_viz("lines").get_data()
    assert (np.abs(share - predicted).mean() < 0.02) == on_the_diagonal


def test_each_category_has_a_calibration_panel():
    observed, *replicates = np.random.default_rng(0).integers(3, size=(30, 50))
    panels = figure_of(predictive(observed, replicates, "categorical")).axes
    assert [panel.get_title() for panel in panels] == [f"{AWKWARD} = {k}" for k in range(3)]
    assert all(panel.lines and panel.collections for panel in panels)


def test_a_binary_response_that_never_varies_is_counted_instead():
    plot = predictive(np.zeros(20, int), np.zeros((10, 20), int), "binary")
    assert plot.get_viz("observed_markers").get_offsets().tolist() == [[0, 20]]


def test_a_scalar_response_is_marked_on_its_replicates_even_when_far_from_them():
    plot = predictive(np.array(50.0), NORMAL, "continuous")
    [panel] = figure_of(plot).axes
    assert list(panel.lines[0].get_xdata()) == [50, 50]
    assert panel.get_xlim()[0] < -3 < 50 < panel.get_xlim()[1]


def test_an_unknown_response_kind_is_refused():
    with pytest.raises(ValueError, match="continuous, count, binary and categorical; got 'rank'"):
        predictive(NORMAL, [NORMAL], "rank")


def test_each_statistic_has_a_histogram_and_its_observed_value():
    replicated = pd.DataFrame({("y", "mean"): NORMAL, ("y", "zeros"): np.zeros(1000)})
    observed = pd.Series({("y", "zeros"): 4.0, ("y", "mean"): 1.5})
    plot = plots.statistics(replicated, observed, figure=Figure())
    marks = {panel.get_title(): panel.lines[0].get_xdata()[0] for panel in figure_of(plot).axes}
    assert marks == {"mean of y": 1.5, "zeros of y": 4}
    x, y = plot.get_viz("dist", panel=0).get_data()
    assert np.nansum(np.diff(x) * y[1:]) == pytest.approx(1)


def test_a_method_with_no_colour_of_its_own_borrows_a_spare_one():
    plot = overlay({method: posterior(a=NORMAL) for method in ("em", "bag", "bayesbag")})
    assert legend_of(figure_of(plot)) == ["EM", "Bagged", "BayesBag"]
    lines = [drawn(plot, "dist", "a", title) for title in legend_of(figure_of(plot))]
    assert len({to_hex(line.get_color()) for line in lines}) == 3
