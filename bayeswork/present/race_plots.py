"""NUTS beside Gibbs: ArviZ's plots of their chains, and their first steps over the posterior.

`draws` has a variable for each sampler, with the axes (parameter, chain, draw).
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection, plot_autocorr, plot_rank, plot_trace
from matplotlib.figure import Figure

from bayeswork.present import canvas, outlines
from bayeswork.present.outlines import Floats
from bayeswork.present.tables import TITLES

CHAIN_PLOTS = {"rank": plot_rank, "trace": plot_trace, "autocorr": plot_autocorr}
CAPTIONS = {
    "rank": "each chain's share of the ranks, less an even share",
    "trace": "draw",
    "autocorr": "lag",
}
# The most parameters to search for a ridge, and the most draws to show as a cloud.
MAX_CANDIDATES, MAX_CLOUD = 200, 3000


def chains(
    draws: xr.Dataset,
    kind: str,
    *,
    max_parameters: int = 4,
    figure: Figure | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> PlotCollection:
    """A row for each of the first parameters and a column for each sampler, to a common length."""
    shape = np.min([each.shape for each in draws.values()], axis=0)
    count, labels = min(shape[0], max_parameters), draws["parameter"].values.tolist()
    titles = [f"{label}: {TITLES[str(method)]}" for label in labels[:count] for method in draws]
    values = np.stack(
        [each.to_numpy()[:count, : shape[1], : shape[2]] for each in draws.values()], 1
    )
    coords = {"panel": titles, "chain": range(shape[1]), "draw": range(shape[2])}
    data = xr.Dataset({"value": (tuple(coords), values.reshape(-1, *shape[1:]))}, coords)

    panels = canvas.titled_panels(titles, figure, col_wrap=2, figure_kwargs=figure_kwargs)
    for left, right in zip(panels[::2], panels[1::2], strict=True):
        right.sharey(left)
    target = canvas.collection(
        data, xr.DataArray(np.array(panels), {"panel": titles}), aes={"color": ["chain"]}
    )
    defaults = {"visuals": {"title": False, "xlabel": False}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dataset.to_array", FutureWarning)  # ArviZ's own call
        plot = canvas.draw(CHAIN_PLOTS[kind], data, target, defaults, options)
    more = f" ({count} of {len(labels)} parameters)" if count < len(labels) else ""
    canvas.figure_of(panels[0]).supxlabel(CAPTIONS[kind] + more, fontsize=10)
    return plot


def first_steps(
    draws: xr.Dataset,
    blocks: Sequence[Sequence[str]],
    *,
    steps: int = 25,
    figure: Figure | None = None,
    figure_kwargs: Mapping[str, Any] | None = None,
) -> Figure:
    """Each sampler's first chain, from the end of its warm-up, over a cloud of both's draws."""
    if draws.sizes["parameter"] < 2:
        raise ValueError("The steps are drawn over two parameters, but there is only one.")
    draws = draws.isel(parameter=slice(MAX_CANDIDATES))
    turn_of = {name: turn for turn, names in enumerate(blocks) for name in names}
    turns = np.array([turn_of.get(name, np.nan) for name in draws["variable"].values])
    pooled = np.hstack([each.to_numpy().reshape(len(each), -1) for each in draws.values()])
    pair = [0, 1] if len(turns) == 2 else _ridge(pooled, turns)
    cloud, order = pooled[pair], turns[pair[1]] - turns[pair[0]]

    titles = [TITLES[str(method)] for method in draws]
    panels = canvas.titled_panels(titles, figure, row_height=3.4, figure_kwargs=figure_kwargs)
    names = [canvas.wrapped(label, 40) for label in draws["parameter"].values[pair]]
    for panel, (method, each) in zip(panels, draws.items(), strict=True):
        visited = path = each.to_numpy()[pair, 0, : steps + 1]
        how = "both at once"
        if method == "gibbs" and abs(order) > 0:
            doubled, how = np.repeat(visited, 2, axis=1), "one at a time"
            ahead, behind = doubled[:, 1:], doubled[:, :-1]
            path = np.array([ahead[0], behind[1]] if order > 0 else [behind[0], ahead[1]])
        elif method == "gibbs" and np.isnan(order):  # a Deterministic has no turn of its own
            how = "whole sweeps"
        colour = canvas.LINES[str(method)]["color"]
        shown = cloud[:, :: max(cloud.shape[1] // MAX_CLOUD, 1)]
        panel.plot(*shown, ".", color=canvas.GREY, alpha=0.15, markersize=2, rasterized=True)
        panel.plot(*path, color=colour, linewidth=1.1, label="path")
        panel.plot(*visited, "o", color=colour, markersize=3)
        panel.plot(*visited[:, :1], "s", color=canvas.INK, markersize=5)
        panel.set_title(f"{TITLES[str(method)]}: {visited.shape[1] - 1} steps, {how}", fontsize=10)
        panel.set(xlim=outlines.window(cloud[:1]), ylim=outlines.window(cloud[1:]))
        panel.set_xlabel(names[0], **canvas.LITERAL)
    panels[0].set_ylabel(names[1], **canvas.LITERAL)
    return canvas.figure_of(panels[0])


def _ridge(pooled: Floats, turns: Floats) -> list[int]:
    """The most correlated pair. Those that Gibbs draws apart come first, Deterministics last."""
    with np.errstate(all="ignore"):
        strength = np.nan_to_num(np.abs(np.corrcoef(pooled)))
    apart = np.abs(turns[:, None] - turns)
    score = strength + ((apart > 0) & (strength > 0.3)) - 2 * np.isnan(apart)
    np.fill_diagonal(score, -np.inf)
    return sorted(map(int, np.unravel_index(np.argmax(score), score.shape)))
