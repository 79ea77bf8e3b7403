"""Each parameter's profile likelihood, beside its quadratic approximation on the natural scale."""

import pandas as pd
from matplotlib.figure import Figure
from scipy.special import chdtri

from bayeswork.present import canvas

MAX_PANELS = 36


def profiles(table: pd.DataFrame, *, figure: Figure | None = None) -> Figure:
    """A 95% interval is where a curve lies under the grey line."""
    labels = list(table.index.unique())
    panels = canvas.titled_panels(labels[:MAX_PANELS], figure, row_height=2.0)
    cut = chdtri(1, 1 - canvas.PROB)
    for panel, label in zip(panels, labels, strict=False):
        curve = table.loc[[label]]
        lines = [
            *panel.plot(curve["value"], curve["profile"], **canvas.LINES["mle"]),
            *panel.plot(curve["value"], curve["quadratic"], "--", color=canvas.INK, linewidth=1),
            panel.axhline(cut, color=canvas.GREY, linewidth=0.8),
        ]
        panel.set_ylim(0, 7)
    drawn = canvas.figure_of(panels[0])
    drawn.supylabel("twice the fall in log-likelihood", fontsize=10)
    title = f"{MAX_PANELS} of {len(labels)} parameters" if len(labels) > MAX_PANELS else None
    names = ["profile", "quadratic approximation", f"{canvas.PROB:.0%} limit"]
    drawn.legend(lines, names, title=title, ncols=3, **canvas.LEGEND)
    return drawn
