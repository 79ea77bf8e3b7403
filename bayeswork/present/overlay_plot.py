"""The methods' draws over one another, as ArviZ's densities or its forest."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection, plot_dist, plot_forest
from matplotlib.figure import Figure

from bayeswork.errors import listed
from bayeswork.present import canvas, outlines, tables
from bayeswork.present.outlines import Floats

MAX_PARAMETERS = {"dist": 36, "forest": 300}
#: On a forest's axis, each parameter's draws should span at least this share of the whole.
MIN_SHARE = 1 / 8
MAX_AXES = 12
# The median, unlike the mean, is finite beside an infinite draw, and for an MLE is the estimate.
SUMMARIES = {"sample_dims": ["draw"], "point_estimate": "median", "ci_kind": "eti"}


def overlay(
    trees: Mapping[str, xr.DataTree],
    *,
    kind: str = "dist",
    var_names: Sequence[str] | str | None = None,
    coords: Mapping[str, Any] | None = None,
    max_parameters: int | None = None,
    figure: Figure | None = None,
    **options: Any,
) -> PlotCollection:
    """Each method's median and 95% interval, with its density ("dist") or alone ("forest").

    `var_names` and `coords` select parameters. Of more than `max_parameters` (36 densities or 300
    intervals), the first few of each variable are drawn, and the figure says so. `figure_kwargs`
    and `col_wrap` set the layout, and other options go to ArviZ. The collection has the dims
    `model` and `parameter`: `get_viz("plot", parameter="beta[0]")` is a panel.
    """
    if kind not in MAX_PARAMETERS:
        raise ValueError(f"kind must be 'dist' or 'forest'; got {kind!r}.")
    most = MAX_PARAMETERS[kind] if max_parameters is None else max_parameters
    if most < 1:
        raise ValueError(f"max_parameters must be at least 1; got {most}.")
    draws, total = _stacked(trees, var_names, coords or {}, most)
    lines = list(canvas.lines_of(trees).values())
    with warnings.catch_warnings():
        # A footnote on the panel says when a method has only undefined draws.
        warnings.filterwarnings("ignore", "All-NaN|Mean of empty|invalid value", RuntimeWarning)
        plot = (_densities if kind == "dist" else _forest)(draws, lines, figure, **options)

    prob = options.get("ci_prob") or (options.get("ci_probs") or [canvas.PROB])[-1]
    title = f"{options.get('point_estimate') or 'median'} and {100 * prob:g}% interval".capitalize()
    if total > most:
        title += f", for {most} of {total} parameters"
    plot.add_legend("model", title=title, ncols=len(trees), **canvas.LEGEND)
    return plot


def _stacked(
    trees: Mapping[str, xr.DataTree],
    var_names: Sequence[str] | str | None,
    coords: Mapping[str, Any],
    most: int,
) -> tuple[xr.DataArray, int]:
    """The draws to show, as (parameter, model, draw), and how many parameters were asked for."""
    posteriors = [tree["posterior"].to_dataset().sel(coords) for tree in trees.values()]
    present = [name for name in posteriors[0] if all(name in each for each in posteriors)]
    asked = [var_names] if isinstance(var_names, str) else var_names
    names = present if asked is None else list(dict.fromkeys(asked))
    if not names or not set(names) <= set(present):
        raise ValueError(f"var_names must be among {listed(map(repr, present))}; got {names}.")

    one_draw = posteriors[0][names].isel(chain=0, draw=0, drop=True)
    labels = pd.Series(tables.element_labels(one_draw))
    # Variables take turns, so that a long vector does not crowd out the scale that follows it.
    turns = np.concatenate([np.arange(array.size) for array in one_draw.values()])
    chosen = np.sort(np.argsort(turns, kind="stable")[:most])

    def columns(posterior: xr.Dataset) -> Floats:
        count = posterior.sizes["chain"] * posterior.sizes["draw"]
        parts = [posterior[name].to_numpy().reshape(count, -1) for name in names]
        return np.hstack(parts, dtype=float).T[chosen]

    draws = xr.DataArray(
        np.stack([columns(posterior) for posterior in posteriors], axis=1),
        {"parameter": list(labels[chosen]), "model": [tables.TITLES[each] for each in trees]},
        ("parameter", "model", "draw"),
        name="value",
    )
    return draws, len(labels)


def _densities(
    draws: xr.DataArray,
    lines: Sequence[Mapping[str, Any]],
    figure: Figure | None,
    *,
    col_wrap: int | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> PlotCollection:
    labels = draws["parameter"].values.tolist()
    panels = canvas.titled_panels(labels, figure, col_wrap=col_wrap, figure_kwargs=figure_kwargs)
    shapes, limits = zip(
        *(outlines.outlines(list(each), smooth=True) for each in draws.values), strict=True
    )
    density = outlines.as_density(np.stack(shapes), draws.isel(draw=0, drop=True))
    data = _off_the_edge(draws, np.array(limits))
    plot = canvas.collection(
        data,
        xr.DataArray(np.array(panels), {"parameter": labels}),
        aes={key: ["model"] for key in ("color", "linestyle", "width", "y")},
        color=[line["color"] for line in lines],
        linestyle=[line["linestyle"] if len(lines) > 1 else "-" for line in lines],
        width=[line["linewidth"] for line in lines],
        y=[-0.6 * (row + 1) for row in range(len(lines))],  # intervals go under the densities
    )
    defaults = SUMMARIES | {
        "ci_prob": canvas.PROB,
        "kind": "kde",
        "stats": {"dist": density} | _skipping_nan("credible_interval", "point_estimate"),
        "visuals": {"title": False, "point_estimate_text": False, "point_estimate": {"size": 12}},
    }
    canvas.draw(plot_dist, data, plot, defaults, options)
    for panel, limit, each in zip(panels, limits, draws, strict=True):
        panel.set_xlim(limit)
        canvas.footnote(panel, _not_finite(each))
    return plot


def _forest(
    draws: xr.DataArray,
    lines: Sequence[Mapping[str, Any]],
    figure: Figure | None,
    *,
    figure_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> PlotCollection:
    labels = draws["parameter"].values.tolist()
    limits = np.array([outlines.window(each) for each in draws.values])
    groups = _like_scaled(limits)
    row_height = max(0.11 * len(lines), 0.3)
    figure = canvas.sized(figure, row_height * len(labels) + 0.5 * len(groups) + 0.7, figure_kwargs)
    grid = figure.add_gridspec(len(groups), height_ratios=[len(rows) for rows in groups])
    panels, heights = np.empty(len(labels), dtype=object), np.empty(len(labels))
    for position, rows in enumerate(groups):
        panel = figure.add_subplot(grid[position])
        panels[rows], heights[rows] = panel, np.arange(len(rows))
        limits[rows] = limits[rows].min(), limits[rows].max()
        names = [canvas.wrapped(labels[row], 28) for row in rows]
        canvas.tidy(panel, ticks=7)
        panel.set_yticks(heights[rows], names, **canvas.LITERAL)
        panel.set(xlim=limits[rows[0]], ylim=(len(rows) - 0.5, -0.5))
        panel.grid(axis="x", color=canvas.GREY, alpha=0.25)
        for row in range(1, len(rows), 2):
            panel.axhspan(row - 0.5, row + 0.5, color=canvas.GREY, alpha=0.1, linewidth=0)
        notes = [f"{labels[row]}, {note}" for row in rows for note in _not_finite(draws[row])]
        canvas.footnote(panel, notes)

    data = _off_the_edge(draws, limits)
    offsets = 0.8 * ((np.arange(len(lines)) + 0.5) / len(lines) - 0.5)
    plot = canvas.collection(
        data,
        xr.DataArray(panels, {"parameter": labels}),
        aes={"color": ["model"], "y": ["parameter", "model"]},
        color=[line["color"] for line in lines],
        y=list(np.add.outer(heights, offsets).ravel()),
    )
    defaults = SUMMARIES | {
        "ci_probs": (0.5, canvas.PROB),
        "labels": [],
        "stats": _skipping_nan("trunk", "twig", "point_estimate"),
        "visuals": {
            "ticklabels": False,
            "remove_axis": False,
            "trunk": False,
            "twig": {"width": 1.8},
            "point_estimate": {"size": 16, "zorder": 3},
        },
    }
    return canvas.draw(plot_forest, data, plot, defaults, options)


def _like_scaled(limits: Floats, share: float = MIN_SHARE) -> list[list[int]]:
    """Groups of rows that can share an axis without any of them shrinking to a dot."""
    groups: list[list[int]] = []
    for row in range(len(limits)):
        for group in groups:
            together = limits[[*group, row]]
            if np.ptp(together, axis=1).min() >= share * np.ptp(together):
                group.append(row)
                break
        else:
            if len(groups) == MAX_AXES:
                return _like_scaled(limits, share / 2)
            groups.append([row])
    return groups


def _off_the_edge(draws: xr.DataArray, limits: Floats) -> xr.Dataset:
    """Move infinite draws far beyond the axis, so that an unbounded interval runs off it."""
    low, high = limits.T[..., None, None]
    beyond = np.where(draws > 0, high, low) + np.sign(draws) * 1e6 * (high - low)
    return draws.where(~np.isinf(draws), beyond).to_dataset()


def _skipping_nan(*statistics: str) -> dict[str, Any]:
    return {statistic: {"skipna": True} for statistic in statistics}


def _not_finite(draws: xr.DataArray) -> list[str]:
    return outlines.not_finite(dict(zip(draws["model"].values, draws.values, strict=True)))
