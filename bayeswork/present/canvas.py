"""What the plots share: each method's look, figures for ArviZ to draw on, and literal labels.

ArviZ makes its own figures through pyplot, which picks a backend and may open a window. Handing
it ready panels avoids that, and lets several parameters share an axis.
"""

import inspect
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from bayeswork.errors import listed
from bayeswork.present.display import printable

PROB = 0.95
WIDTH = 8.0
INK, GREY = "#222222", "#8a8a8a"

#: Okabe and Ito's colours. Later methods are thinner and more broken, so that lines which
#: coincide all show, and can be told apart in grey.
LINES: dict[str, dict[str, Any]] = {
    "mle": {"color": "#E69F00", "linestyle": "-", "linewidth": 2.6},
    "bootstrap": {"color": "#009E73", "linestyle": "-.", "linewidth": 1.7},
    "nuts": {"color": "#0072B2", "linestyle": "--", "linewidth": 1.5},
    "gibbs": {"color": "#CC79A7", "linestyle": ":", "linewidth": 1.8},
    "posterior": {"color": "#56B4E9", "linestyle": "--", "linewidth": 1.5},
}
#: Text properties under which `$` and `_` are only characters.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Above the panels, a legend hides nothing.
LEGEND: dict[str, Any] = {
    "loc": "outside upper center",
    "frameon": False,
    "fontsize": 9,
    "title_fontsize": 9,
    "handlelength": 3,
}


def lines_of(methods: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Each method's line. One with none of its own, such as a bagged fit, borrows a spare one."""
    own = {method: LINES.get("mle" if method == "em" else method) for method in methods}
    spare = cycle([line for line in LINES.values() if line not in own.values()] or LINES.values())
    return {method: line or next(spare) for method, line in own.items()}


def figure_of(panel: Axes) -> Figure:
    """The whole figure that a panel is in."""
    figure = panel.get_figure(root=True)
    assert figure is not None
    return figure


def sized(
    figure: Figure | None, height: float, figure_kwargs: Mapping[str, Any] | None = None
) -> Figure:
    """The given figure or a new one, of the common width unless `figure_kwargs` has a size."""
    settings = dict(figure_kwargs or {})
    size = settings.pop("figsize", (WIDTH, height))
    if isinstance(figure, SubFigure):  # part of a larger one, which has set its size
        return figure
    figure = pyplot.figure() if figure is None else figure
    figure.set(**{"size_inches": size, "layout_engine": "constrained", **settings})
    return figure


def titled_panels(
    titles: Sequence[str],
    figure: Figure | None,
    *,
    row_height: float = 1.6,
    col_wrap: int | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> list[Axes]:
    """A grid with a panel for each title, and none to spare."""
    columns = min(len(titles), col_wrap or (2 if len(titles) == 4 else 3))
    rows = math.ceil(len(titles) / columns)
    figure = sized(figure, max(rows * row_height + 0.7, 3.0), figure_kwargs)
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[position]) for position in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(wrapped(title, 84 // columns), fontsize=10, **LITERAL)
        tidy(panel, ticks=max(12 // columns, 2))
    return panels


def tidy(panel: Axes, ticks: int = 9) -> None:
    """Drop the box, and keep tick labels few and short enough not to collide."""
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=9)
    panel.locator_params(axis="x", nbins=ticks)
    panel.ticklabel_format(axis="x", scilimits=(-3, 5))


def wrapped(name: str, width: int) -> str:
    """A user's name on at most three lines."""
    text = printable(name)
    if len(text) > 3 * width - 8:  # an element's position comes last, so cut the middle
        text = f"{text[:width]}…{text[-width:]}"
    return textwrap.fill(text, width)


def footnote(panel: Axes, notes: Sequence[str]) -> None:
    """Up to four short lines under a panel."""
    if notes:
        shown = notes if len(notes) <= 4 else [*notes[:3], f"and {len(notes) - 3} more"]
        panel.set_xlabel("\n".join(wrapped(note, 80) for note in shown), fontsize=8, **LITERAL)


def collection(data: xr.Dataset, panels: xr.DataArray | xr.Dataset, **aes: Any) -> PlotCollection:
    """ArviZ's handle on panels, which are laid out along a dim or are one for each variable."""
    first = panels.to_dataarray() if isinstance(panels, xr.Dataset) else panels
    viz = xr.DataTree(xr.Dataset({"figure": np.array(first.values.flat[0].figure, dtype=object)}))
    viz["plot"] = xr.DataTree(panels) if isinstance(panels, xr.Dataset) else panels
    return PlotCollection(data, viz, backend="matplotlib", **aes)


def draw(
    plot: Callable[..., PlotCollection],
    data: xr.Dataset | xr.DataTree,
    target: PlotCollection,
    defaults: Mapping[str, Any],
    options: Mapping[str, Any],
) -> PlotCollection:
    """Call an ArviZ plot. The user's options win; `visuals` and `stats` are merged key by key."""
    # Given panels, ArviZ would silently ignore its layout options, and any misspelt one.
    ours = {"dt", "pc_kwargs", "plot_collection", "group", "sample_dims", "filter_vars", "labeller"}
    known = inspect.signature(plot).parameters.keys() - ours
    if unknown := options.keys() - known:
        raise TypeError(
            f"This plot has no option {listed(sorted(unknown))}. Of the options of ArviZ's "
            f"{plot.__name__} it takes {listed(sorted(known), most=len(known))}."
        )
    if options.get("backend") not in (None, "matplotlib"):
        raise ValueError("These plots use matplotlib. For another backend, give ArviZ the trees.")
    settings = {**defaults, **options}
    for key in {"visuals", "stats"} & defaults.keys():
        settings[key] = {**defaults[key], **(options.get(key) or {})}
    return plot(data, plot_collection=target, **settings)
