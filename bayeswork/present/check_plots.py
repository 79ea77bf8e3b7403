"""The data beside their replicates, in the ArviZ plot that suits the response."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import (
    PlotCollection,
    plot_dist,
    plot_loo_pit,
    plot_ppc_dist,
    plot_ppc_pava,
    plot_ppc_rootogram,
)
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import NDArray

from bayeswork.errors import listed
from bayeswork.numerics.draws import even_positions
from bayeswork.present import canvas, outlines, tables

type Values = NDArray[Any]

RESPONSE_KINDS = ("continuous", "count", "binary", "categorical")
#: So few observations have no distribution to speak of, and get a panel each.
FEW_OBSERVATIONS = 6
MAX_LEVELS, MAX_DISTINCT_COUNTS = 9, 100
#: ArviZ's calibration plot and rootogram loop over replicates, so they get this many at most.
MAX_REPLICATES, MAX_CELLS = 1000, 2**22
CURVES = 50
REPLICATED = "#56B4E9"


def predictive(
    tree: xr.DataTree,
    var_name: str,
    response_kind: str,
    *,
    figure: Figure | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> PlotCollection:
    """One observed variable against its replicates. Options go to the ArviZ plot.

    Binary and categorical responses get a calibration plot, counts a rootogram, and the rest
    ECDFs, which stay true for censored and heavy-tailed data; `kind="kde"` asks for densities.
    A response with too many levels for its plot gets the next in that list.
    """
    if response_kind not in RESPONSE_KINDS:
        raise ValueError(
            f"response_kind must be one of {listed(RESPONSE_KINDS)}; got {response_kind!r}."
        )
    if var_name not in (names := list(tree["observed_data"].data_vars)):
        raise ValueError(f"var_name must be one of {listed(names)}; got {var_name!r}.")
    response = tree["observed_data"][var_name]
    observed = response.to_numpy().ravel()
    replicates = tree["posterior_predictive"][var_name].to_numpy().reshape(-1, observed.size)
    layout: dict[str, Any] = {"figure": figure, "figure_kwargs": figure_kwargs}
    if observed.size <= FEW_OBSERVATIONS:
        labels = tables.element_labels(response.to_dataset())
        return _histograms(labels, replicates, observed, layout, options)

    replicates = _at_most(replicates, min(MAX_REPLICATES, max(MAX_CELLS // observed.size, 100)))
    draw = _distributions
    if response_kind != "continuous":
        observed, replicates = observed.astype(int), replicates.astype(int)
        levels = np.union1d(observed, replicates)
        all_occur = len(levels) == levels[-1] + 1  # one that never does has nothing to calibrate
        if response_kind != "count" and all_occur and 2 <= len(levels) <= MAX_LEVELS:
            draw = _calibration
        elif len(levels) <= MAX_DISTINCT_COUNTS:
            draw = _rootogram
    with warnings.catch_warnings():
        # ArviZ guesses the kind of response from its values, whereas the model has told us.
        warnings.filterwarnings("ignore", ".*(look|appears to be) (binary|discrete)")
        # It also stores a rootogram along `chain` and `draw`, and then doubts their lengths.
        warnings.filterwarnings("ignore", "Found chain dimension to be longer")
        return draw(var_name, observed, replicates, layout, options)


def loo_pit(
    tree: xr.DataTree, var_name: str, *, figure: Figure | None = None, **options: Any
) -> PlotCollection:
    """The ECDF of the leave-one-out probability transforms, less a uniform's."""
    [panel] = canvas.titled_panels([var_name], figure)
    plot = _collection(xr.Dataset({var_name: 0}), {var_name: panel})
    defaults = {"var_names": [var_name], "visuals": {"title": False}}
    return canvas.draw(plot_loo_pit, tree, plot, defaults, options)


def statistics(
    replicated: pd.DataFrame, observed: pd.Series, *, figure: Figure | None = None
) -> PlotCollection:
    """A histogram of each (variable, statistic) column, with its observed value marked."""
    labels = [f"{statistic} of {variable}" for variable, statistic in replicated.columns]
    seen = observed[replicated.columns].to_numpy()
    return _histograms(labels, replicated.to_numpy(), seen, {"figure": figure}, {})


def _histograms(
    labels: Sequence[str],
    replicates: Values,
    observed: Values,
    layout: Mapping[str, Any],
    options: Mapping[str, Any],
) -> PlotCollection:
    panels = canvas.titled_panels(labels, row_height=1.3, **layout)
    draws = xr.DataArray(replicates.T.astype(float), dims=("panel", "draw"), name="value")
    draws = draws.assign_coords(panel=range(len(labels)))
    shapes = []
    for panel, values, seen in zip(panels, draws.values, observed.astype(float), strict=True):
        [shape, _], limits = outlines.outlines([values, np.array([seen])], smooth=False)
        shapes.append(shape)
        panel.axvline(seen, color=canvas.INK, linewidth=2, zorder=3)
        panel.set_xlim(limits)
        canvas.footnote(panel, outlines.not_finite({"replicates": values, "observed": seen}))
    hidden = ("title", "credible_interval", "point_estimate", "point_estimate_text")
    defaults = {
        "sample_dims": ["draw"],
        "kind": "kde",
        "stats": {"dist": outlines.as_density(np.stack(shapes), draws.isel(draw=0, drop=True))},
        "visuals": dict.fromkeys(hidden, False)
        | {"dist": {"color": REPLICATED}, "face": {"color": REPLICATED, "alpha": 0.5}},
    }
    data = draws.to_dataset()
    plot = canvas.collection(data, draws["panel"].copy(data=np.array(panels)))
    canvas.draw(plot_dist, data, plot, defaults, options)
    for panel in panels:
        panel.set_ylim(bottom=0)  # only now, because it stops the axis from growing to fit
    return _with_legend(plot, "replicates")


def _distributions(
    name: str,
    observed: Values,
    replicates: Values,
    layout: Mapping[str, Any],
    options: Mapping[str, Any],
) -> PlotCollection:
    replicates = _at_most(replicates, options.get("num_samples", CURVES))
    low, high = outlines.window([observed, replicates.ravel()])
    cumulative = options.get("kind", "ecdf") == "ecdf"
    if cumulative:
        # ArviZ evaluates an ECDF on a grid over its range, which one outlier would stretch.
        observed, replicates = np.clip(observed, low, high), np.clip(replicates, low, high)
    [panel] = canvas.titled_panels([name], **layout)
    tree = _tree(observed, replicates)
    samples = tree["posterior_predictive"].to_dataset().stack(sample=["chain", "draw"])
    plot = _collection(samples, {"y": panel}, aes={"overlay_ppc": ["sample"]})
    defaults = {
        "kind": "ecdf",
        "num_samples": len(replicates),
        "sample_dims": ["chain", "draw"],
        "visuals": {
            "title": False,
            "remove_axis": not cumulative,
            "predictive_dist": {"color": REPLICATED, "width": 1},
            "observed_dist": {"color": canvas.INK, "width": 2},
        },
    }
    canvas.draw(plot_ppc_dist, tree, plot, defaults, options)
    panel.set_xlim(low, high)
    if cumulative:
        panel.set(ylim=(-0.03, 1.03), ylabel="share at or below")
    return _with_legend(plot, f"{len(replicates)} replicates")


def _rootogram(
    name: str,
    observed: Values,
    replicates: Values,
    layout: Mapping[str, Any],
    options: Mapping[str, Any],
) -> PlotCollection:
    [panel] = canvas.titled_panels([name], **layout)
    tree = _tree(observed, replicates)
    plot = _collection(tree["posterior_predictive"].to_dataset(), {"y": panel})
    defaults = {
        "ci_prob": canvas.PROB,
        "point_estimate": "median",
        "sample_dims": ["chain", "draw"],
        "visuals": {
            "title": False,
            "xlabel": {"text": "value"},
            "ylabel": {"text": "frequency (root scale)"},
            "grid": {"color": "#e4e4e4"},
            "predictive_markers": {"color": REPLICATED},
            "credible_interval": {"color": REPLICATED, "alpha": 0.5},
            "observed_markers": {"color": canvas.INK, "marker": "o", "size": 14},
        },
    }
    canvas.draw(plot_ppc_rootogram, tree, plot, defaults, options)
    # ArviZ marks only the values that occur, but one that never does can be the misfit.
    absent = np.setdiff1d(replicates, observed)
    panel.scatter(absent, np.zeros(len(absent)), s=14, color=canvas.INK, zorder=3)
    low, high = np.quantile(replicates, [0.001, 0.999])
    panel.set_xlim(min(low, observed.min()) - 0.5, max(high, observed.max()) + 0.5)
    panel.locator_params(integer=True)
    return _with_legend(plot, _band_label(options), marker="o", linestyle="", markersize=4)


def _calibration(
    name: str,
    observed: Values,
    replicates: Values,
    layout: Mapping[str, Any],
    options: Mapping[str, Any],
) -> PlotCollection:
    # ArviZ predicts each row by the replicates' mean, which flatters the replicates when they are
    # few. Counting the data as one more treats both alike. Its fit also depends on the order of
    # rows with tied predictions, so data sorted by the response are shuffled.
    order = np.random.default_rng(0).permutation(observed.size)
    tree = _tree(observed[order], np.vstack([replicates, observed])[:, order])
    levels = max(observed.max(), replicates.max()) + 1
    titles = {f"y {level} vs others": f"{name} = {level}" for level in range(levels)}
    titles = titles if levels > 2 else {"y": f"{name} = 1"}
    panels = canvas.titled_panels(list(titles.values()), row_height=2.6, **layout)
    plot = _collection(xr.Dataset(dict.fromkeys(titles, 0)), dict(zip(titles, panels, strict=True)))
    defaults = {
        "ci_prob": canvas.PROB,
        "data_type": "categorical" if levels > 2 else "binary",
        "visuals": {
            "title": False,
            "xlabel": {"text": "predicted probability"},
            "ylabel": {"text": "observed share"},
            "lines": {"color": canvas.INK},
            "credible_interval": {"color": REPLICATED, "alpha": 0.5},
        },
    }
    canvas.draw(plot_ppc_pava, tree, plot, defaults, options)
    return _with_legend(plot, _band_label(options))


def _at_most(replicates: Values, most: int) -> Values:
    return replicates[even_positions(len(replicates), min(most, len(replicates)))]


def _tree(observed: Values, replicates: Values) -> xr.DataTree:
    """A flat response under fixed names, which cannot clash with those that ArviZ uses."""
    coords = {"chain": [0], "draw": np.arange(len(replicates))}
    groups = {
        "observed_data": xr.Dataset({"y": ("row", observed)}),
        "posterior_predictive": xr.Dataset({"y": (("chain", "draw", "row"), [replicates])}, coords),
    }
    return xr.DataTree.from_dict(groups)


def _collection(data: xr.Dataset, panels: Mapping[str, Axes], **aes: Any) -> PlotCollection:
    boxed = {name: np.array(panel, dtype=object) for name, panel in panels.items()}
    return canvas.collection(data, xr.Dataset(boxed), **aes)


def _band_label(options: Mapping[str, Any]) -> str:
    return f"{100 * options.get('ci_prob', canvas.PROB):g}% of replicates"


def _with_legend(plot: PlotCollection, replicated: str, **observed: Any) -> PlotCollection:
    handles = [Line2D([], [], color=canvas.INK, **observed), Patch(color=REPLICATED, alpha=0.5)]
    plot.get_viz("figure").legend(handles, ["observed", replicated], ncols=2, **canvas.LEGEND)
    return plot
