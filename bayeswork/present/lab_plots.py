"""The pictures of simulation studies. Error bars are two Monte Carlo standard errors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection, plot_ecdf_pit
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

from bayeswork.present import canvas

MAX_PANELS = 24
BLUE, ORANGE, GREEN = "#0072B2", "#E69F00", "#009E73"
PINK, SKY, RED = "#CC79A7", "#56B4E9", "#D55E00"
CRITERIA = {
    "aic": ("AIC", ORANGE, "--"),
    "aicc": ("AICc", GREEN, ":"),
    "waic": ("WAIC", PINK, "--"),
    "loo": ("LOO", SKY, ":"),
}
PARTS = {
    "bias2": ("squared bias", RED, "-"),
    "variance": ("variance", BLUE, "--"),
    "noise": ("noise", canvas.GREY, ":"),
}
METHODS = {
    "wald": canvas.LINES["mle"],
    "sandwich": {"color": RED, "linestyle": ":", "linewidth": 1.8},
    "bootstrap": canvas.LINES["bootstrap"],
    "parametric": canvas.LINES["gibbs"],
    "posterior": canvas.LINES["nuts"],
}


def deviance(
    dataset: xr.Dataset, criteria: Sequence[str], *, figure: Figure | None = None
) -> Figure:
    """The gap between the two deviances is the overfitting, which a criterion tries to predict."""
    sizes, places = dataset["n"].to_numpy(), np.arange(dataset.sizes["model"])
    panels = canvas.titled_panels([f"n = {n}" for n in sizes], figure, row_height=3.2)
    points = {"train": ("in sample", BLUE, "o"), "test": ("out of sample", canvas.INK, "o")}
    points["test_posterior"] = "out of sample, posterior", PINK, "s"
    for panel, n in zip(panels, sizes, strict=True):
        own = dataset.sel(n=n)
        for name, (label, colour, marker) in points.items():
            if name in own:
                face = colour if name == "train" else "white"
                style: dict[str, Any] = {
                    "fmt": marker,
                    "color": colour,
                    "mfc": face,
                    "label": label,
                    "zorder": 3,
                }
                panel.errorbar(places, own[name], 2 * own[f"{name}_mcse"], **style)
        for label, colour, dashes, values in (
            (*CRITERIA[c], own[c]) for c in criteria if c in CRITERIA
        ):
            panel.plot(places, values, dashes, color=colour, label=label)
        _models_along(panel, dataset)
    panels[0].set_ylabel("mean deviance")
    return _with_legend(panels[0])


def error_parts(dataset: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """The three parts, their total, and the test error that the total should equal."""
    [panel] = canvas.titled_panels([""], figure, row_height=3.4)
    places = np.arange(dataset.sizes["model"])
    for name, (label, colour, dashes) in (PARTS | {"total": ("total", canvas.INK, "-")}).items():
        panel.plot(places, dataset[name], dashes, marker=".", color=colour, label=label)
    style: dict[str, Any] = {"fmt": "o", "color": canvas.INK, "mfc": "white", "label": "test error"}
    panel.errorbar(places, dataset["test_error"], 2 * dataset["test_error_mcse"], **style)
    _models_along(panel, dataset)
    panel.set_ylabel("expected squared error")
    if dataset["total"].max() > 20 * dataset["total"].min():
        panel.set_yscale("log")
        panel.set_ylim(bottom=float(dataset["total"].min()) / 300)
    return _with_legend(panel)


def curves(along: xr.Dataset, x: str, response: str, *, figure: Figure | None = None) -> Figure:
    """Bias is the gap from the mean fit to the truth, and variance the fits' scatter."""
    panels = _by_model(along, x, figure)
    spread = np.nanquantile(along["curves"], [0.01, 0.99])
    true = along["true_mean"].to_numpy()
    low, high = min(spread[0], true.min()), max(spread[1], true.max())
    for panel, own in panels:
        lines = panel.plot(own["x"], own["curves"].T, color=BLUE, alpha=0.25, linewidth=0.6)
        lines[0].set_label("single fits")
        panel.plot(own["x"], own["fitted_mean"], color=RED, linewidth=2, label="their mean")
        panel.plot(own["x"], own["true_mean"], "--", color=canvas.INK, label="truth")
        if high > low:
            panel.set_ylim(low - (high - low) / 4, high + (high - low) / 4)
    panels[0][0].set_ylabel(canvas.wrapped(response, 30), **canvas.LITERAL)
    return _with_legend(panels[0][0])


def parts_along(
    along: xr.Dataset, x: str, response: str, *, figure: Figure | None = None
) -> Figure:
    """Where in x each model's error comes from."""
    panels = _by_model(along, x, figure)
    for panel, own in panels:
        for name, (label, colour, dashes) in PARTS.items():
            panel.plot(own["x"], own[name], dashes, color=colour, label=label)
    # One scale lets models be compared. A wild end runs off it, or it would flatten the rest.
    parts = along[list(PARTS)].to_dataarray()
    top = min(float(parts.max()), 3 * float(parts.quantile(0.9, "point").max()))
    for panel, _ in panels if top > 0 else ():
        panel.set_ylim(-0.05 * top, 1.05 * top)
    panels[0][0].set_ylabel(canvas.wrapped(f"squared error of {response}", 30), **canvas.LITERAL)
    return _with_legend(panels[0][0])


def coverage(dataset: xr.Dataset, prob: float, *, figure: Figure | None = None) -> Figure:
    """Each method's coverage against the level that it promises."""
    labels, methods = dataset["parameter"].to_numpy()[:MAX_PANELS], dataset["interval"].to_numpy()
    lowest = float((dataset["coverage"] - 2 * dataset["coverage_mcse"]).fillna(prob).min())
    lowest = min(lowest, prob - 0.03)
    panels = canvas.titled_panels(list(labels), figure, row_height=0.8 + 0.22 * len(methods))
    for panel, label in zip(panels, labels, strict=True):
        own, places = dataset.sel(parameter=label), -np.arange(len(methods))
        panel.axvline(prob, color=canvas.GREY, linewidth=1, label=f"the promised {prob:.0%}")
        style: dict[str, Any] = {"fmt": "o", "color": BLUE, "label": "coverage ± 2 Monte Carlo SEs"}
        panel.errorbar(own["coverage"], places, xerr=2 * own["coverage_mcse"], **style)
        failed = [f" ({count} failed)" if count else "" for count in own["failed"].to_numpy()]
        panel.set_yticks(places, [name + note for name, note in zip(methods, failed, strict=True)])
        panel.set_ylim(0.5 - len(methods), 0.5)
        panel.set_xlim(lowest - 0.01, 1.005)
    return _with_legend(panels[0], _cut(dataset.sizes["parameter"]))


def distributions(
    runs: xr.Dataset, spreads: xr.DataArray, *, figure: Figure | None = None
) -> Figure:
    """The estimates over all data sets, and each method's typical picture of them from just one.

    That picture is the median, level by level, of its quantiles about its own estimate.
    """
    labels = runs["parameter"].to_numpy()[:MAX_PANELS]
    panels = canvas.titled_panels(list(labels), figure, row_height=2.1)
    methods = sorted(runs["interval"].to_numpy(), key=lambda name: name == "posterior")
    for panel, label in zip(panels, labels, strict=True):
        own = runs.sel(parameter=label, interval=methods[0])
        estimates, true = own["estimate"].to_numpy(), float(own["true"])
        estimates = estimates[np.isfinite(estimates)]
        panel.axvline(true, color=canvas.INK, linewidth=1, label="true value")
        panel.set_yticks([])
        if len(estimates) < 2 or np.ptp(estimates) <= 1e-12 * abs(true):
            continue
        low, high = np.quantile(estimates, [0.005, 0.995])
        grid = np.linspace(low - (high - low) / 5, high + (high - low) / 5, 200)
        style: dict[str, Any] = {"color": "#d5d5d5", "label": "sampling distribution"}
        panel.hist(estimates, 30, range=(grid[0], grid[-1]), density=True, **style)
        for method in (each for each in methods if each in METHODS):
            sample = spreads.sel(parameter=label, interval=method).dropna("run").to_numpy()
            typical = np.median(sample, axis=0) if len(sample) else np.zeros(1)
            if np.isfinite(typical).all() and np.ptp(typical) > 0:
                density = gaussian_kde(np.median(estimates) + typical, 0.2)(grid)
                panel.plot(grid, density, label=method, **METHODS[method])
    fullest = max(panels, key=lambda panel: len(panel.lines))
    return _with_legend(fullest, _cut(runs.sizes["parameter"]))


def ecdfs(
    trees: Mapping[str, xr.DataTree], *, figure: Figure | None = None, **options: Any
) -> PlotCollection:
    """ArviZ's difference between the ranks' ECDF and the uniform's, with its test."""
    ranks = {
        f"{method}: {name}": values.rename(draw=f"draw of {method}")
        for method, tree in trees.items()
        for name, values in list(tree["prior_sbc"].data_vars.items())[-MAX_PANELS:]
    }
    panels, drawn = canvas.titled_panels(list(ranks), figure, row_height=2.0), None
    for (title, values), panel in zip(ranks.items(), panels, strict=True):
        data = xr.Dataset({title: (("chain", "draw"), values.to_numpy())})
        target = canvas.collection(data, xr.Dataset({title: np.array(panel, dtype=object)}))
        tree = xr.DataTree.from_dict({"prior_sbc": data})
        defaults = {
            "visuals": {"title": False, "xlabel": {"text": "rank", "size": 9}, "ylabel": False}
        }
        drawn = canvas.draw(plot_ecdf_pit, tree, target, defaults, options)
    panels[0].set_ylabel("ECDF less uniform")
    return drawn


def _by_model(along: xr.Dataset, x: str, figure: Figure | None) -> list[tuple[Axes, xr.Dataset]]:
    names = along["model"].to_numpy()[:MAX_PANELS]
    panels = canvas.titled_panels([str(name) for name in names], figure, row_height=2.3)
    for panel in panels:
        panel.set_xlabel(canvas.wrapped(x, 30), **canvas.LITERAL)
    return [(panel, along.isel(model=i)) for i, panel in enumerate(panels)]


def _models_along(panel: Axes, dataset: xr.Dataset) -> None:
    names = [canvas.wrapped(str(name), 12) for name in dataset["model"].to_numpy()]
    panel.set_xticks(range(len(names)), names, **canvas.LITERAL)
    panel.set_xlabel("model")


def _cut(count: int) -> str | None:
    return f"{MAX_PANELS} of {count} parameters" if count > MAX_PANELS else None


def _with_legend(panel: Axes, title: str | None = None) -> Figure:
    figure = canvas.figure_of(panel)
    handles, labels = panel.get_legend_handles_labels()
    figure.legend(
        handles,
        labels,
        title=title,
        ncols=min(len(labels), 4 + (len(labels) == 5)),
        **canvas.LEGEND,
    )
    return figure
