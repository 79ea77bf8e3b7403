"""The data with each method's fitted curve and band. ArviZ's `plot_lm` takes only one tree."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayeswork.present import canvas, tables
from bayeswork.present.content import Curve

BANDS = {"mle": "Wald band", "bootstrap": "percentile band"}


def curve(curve: Curve, *, figure: Figure | None = None) -> Figure:
    """The pointwise 95% bands over the data, and beneath them magnified, less the first fit."""
    figure = canvas.sized(figure, 6.0)
    whole, magnified = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    crowding = float(np.clip(20 / np.sqrt(len(curve.points)), 0.04, 1))
    whole.plot(
        curve.points.index.to_numpy(),
        curve.points.to_numpy(),
        "o",
        color=canvas.GREY,
        markersize=1 + 3 * crowding,
        markeredgewidth=0,
        alpha=0.8 * crowding,
        rasterized=len(curve.points) > 10_000,
        zorder=3 if len(curve.points) <= 200 else 0,  # a crowd would hide the bands
    )

    methods = list(curve.bands.index.unique("method"))
    baseline = curve.bands.loc[methods[0], "estimate"]
    labels = []
    for method in methods:
        band, line = curve.bands.loc[method], canvas.LINES[method]
        for panel, values in ((whole, band), (magnified, band.sub(baseline, axis=0))):
            x, lower, upper = values.index, values["lower"], values["upper"]
            panel.fill_between(x, lower, upper, color=line["color"], alpha=0.06, linewidth=0)
            panel.plot(x, lower, x, upper, **line)
            panel.plot(x, values["estimate"], **line | {"linewidth": line["linewidth"] / 2})
        drawn = np.isfinite(band[["lower", "upper"]].to_numpy()).any()
        kind = BANDS.get(method, "posterior band") if drawn else "no band"
        labels.append(f"{tables.TITLES[method]}: {kind}")

    # A band that explodes where data are scarce runs off the plot, or it would flatten the rest.
    reach = float(np.ptp(curve.points.to_numpy(float))) or np.inf
    for panel, centre in ((whole, curve.points), (magnified, np.zeros(1))):
        panel.set_ylim(*np.clip(panel.get_ylim(), centre.min() - reach, centre.max() + reach))

    whole.set_ylabel(canvas.wrapped(curve.y_label, 40), **canvas.LITERAL)
    magnified.set_ylabel(f"minus the {tables.TITLES[methods[0]]} fit")
    magnified.set_xlabel(canvas.wrapped(curve.x_label, 80), **canvas.LITERAL)
    for panel in (whole, magnified):
        canvas.tidy(panel)
    handles = [Line2D([], [], **canvas.LINES[method]) for method in methods]
    title = "Fitted mean (thin) and pointwise 95% limits"
    figure.legend(handles, labels, title=title, ncols=2, **canvas.LEGEND)
    return figure
