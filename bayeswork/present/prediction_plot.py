"""Several methods' bands for the mean and for a new observation, laid over one another."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayeswork.present import canvas, tables

# With fewer distinct inputs than this, joining them with lines would invent a curve.
MIN_CURVE = 8


def predictions(
    bands: pd.DataFrame,
    along: pd.Series,
    points: pd.Series | None,
    response: str,
    prob: float,
    *,
    figure: Figure | None = None,
) -> Figure:
    """`bands` is a prediction's table, `along` the input of each row, and `points` the data."""
    figure = canvas.sized(figure, 4.2)
    sides = {"The mean": ("lower", "upper"), "A new observation": ("new_lower", "new_upper")}
    if bands["new_lower"].isna().all():
        del sides["A new observation"]
    panels = np.atleast_1d(figure.subplots(1, len(sides), sharex=True, sharey=True))
    methods = list(bands.index.unique("method"))
    lines = canvas.lines_of(methods)

    is_numeric = pd.api.types.is_numeric_dtype(along)
    codes, levels = pd.factorize(along)
    x = along.to_numpy(float) if is_numeric else codes.astype(float)
    # A grid repeated for each of several groups is drawn as that many curves.
    curves = np.split(np.arange(len(x)), np.flatnonzero(np.diff(x) <= 0) + 1)
    curves = [np.argsort(x)] if along.is_unique else curves
    is_curve = is_numeric and min(map(len, curves)) >= MIN_CURVE and along.name != "row"
    gap = np.diff(np.unique(x)).min() if len(levels) > 1 else 1
    for panel, (title, (lower, upper)) in zip(panels, sides.items(), strict=True):
        if points is not None and is_numeric:
            panel.plot(points.index, points, ".", color=canvas.GREY, alpha=0.5, markeredgewidth=0)
        for number, (method, line) in enumerate(lines.items()):
            values = {
                name: column.to_numpy().reshape(len(x), -1)
                for name, column in bands.loc[method].items()
            }
            if is_curve:
                thin = line | {"linewidth": line["linewidth"] / 2}
                for own in curves:
                    panel.plot(x[own], values[lower][own], x[own], values[upper][own], **line)
                    panel.plot(x[own], values["mean"][own], **thin)
            else:
                dodged = x[:, None] + gap * 0.6 * ((number + 0.5) / len(lines) - 0.5)
                dodged = np.broadcast_to(dodged, values["mean"].shape).ravel()
                panel.vlines(dodged, values[lower].ravel(), values[upper].ravel(), line["color"])
                panel.plot(dodged, values["mean"].ravel(), "o", color=line["color"], markersize=4)
        panel.set_title(title, fontsize=10)
        panel.set_xlabel(canvas.wrapped(str(along.name), 40), **canvas.LITERAL)
        canvas.tidy(panel, ticks=6)
    for panel in () if is_numeric else panels:
        labels = [canvas.wrapped(str(level), 12) for level in levels]
        panel.set_xticks(range(len(levels)), labels, **canvas.LITERAL)
    panels[0].set_ylabel(canvas.wrapped(response, 40), **canvas.LITERAL)
    titles = [{"mle": "MLE (plug-in)"}.get(m) or tables.TITLES.get(m, m) for m in methods]
    legend = figure.legend(
        [Line2D([], [], **line) for line in lines.values()],
        titles,
        title=f"Pointwise {prob:.0%} limits",
        ncols=4,
        **canvas.LEGEND,
    )
    for text in legend.get_texts():
        text.set(**canvas.LITERAL)
    return figure
