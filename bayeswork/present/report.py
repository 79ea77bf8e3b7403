"""An analysis as one HTML page that needs no network and no script."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import jinja2
import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from bayeswork.errors import listed
from bayeswork.present import canvas, plots, tables
from bayeswork.present.content import (
    CheckContent,
    ComparisonContent,
    Effect,
    RaceContent,
    ReportContent,
)
from bayeswork.present.prediction_plot import predictions

MAX_PANELS, MAX_RESPONSES, MAX_LATENT = 18, 4, 8
DPI = 150


@dataclass(frozen=True)
class Image:
    """An embedded figure."""

    uri: str
    alt: str


def render(content: ReportContent) -> str:
    """The page. It depends on `content` alone, not on matplotlib's settings or the time."""
    check = content.check
    with matplotlib.style.context("default"):
        return _template("report.html").render(
            content=content,
            lead=content.lead,
            findings=content.findings,
            max_panels=MAX_PANELS,
            max_responses=MAX_RESPONSES,
            reasons={tables.TITLES[method]: why for method, why in content.skipped.items()},
            estimates=tables.side_by_side(content.summary),
            overlay=_overlay(content),
            curve=_curve(content),
            effects=list(map(_effect, content.effects)),
            check=check and tables.formatted_check(check.summary),
            check_images=_responses(check) if check else [],
            histograms=check and _histograms(check),
            criteria=tables.formatted_criteria(content.criteria),
            samplers=content.race and _samplers(content.race, content.summary),
            first_steps=content.race and _first_steps(content.race),
        )


def render_comparison(content: ComparisonContent) -> str:
    """The page of a comparison, which leads with the verdict."""
    verdicts = [finding for finding in content.findings if finding.code == "best_model"]
    alt = "Each model's distance from the best, by each criterion"
    with matplotlib.style.context("default"):
        return _template("comparison.html").render(
            content=content,
            lead=" ".join(finding.message for finding in verdicts),
            findings=[finding for finding in content.findings if finding not in verdicts],
            criteria=[(title, t.replace(" ±", "\n±", regex=True)) for title, t in content.tables],
            differences=_image(content.plot, alt),
            estimates={name: _side_by_side(parts) for name, parts in content.summaries.items()},
        )


def _side_by_side(summaries: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    shared = tables.shared_labels(summaries.values())
    parts = {method: summary.loc[shared] for method, summary in summaries.items()}
    return tables.side_by_side(pd.concat(parts, names=["method"]).swaplevel())


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayeswork.present"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    colours = {tables.TITLES[method]: line["color"] for method, line in canvas.LINES.items()}
    environment.globals |= {"titles": tables.TITLES, "colours": colours}
    return environment.get_template(name)


def _image(plot: Callable[..., object], alt: str) -> Image:
    figure = Figure(dpi=DPI)  # unknown to pyplot, so it needs no backend and opens no window
    plot(figure=figure)
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    return Image(f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}", alt)


def _overlay(content: ReportContent) -> Image:
    methods = listed(tables.TITLES[method] for method in content.trees)
    variables = listed(next(iter(content.trees.values()))["posterior"].data_vars)
    return _image(
        partial(plots.overlay, content.trees, max_parameters=MAX_PANELS),
        f"Densities and 95% intervals of {variables}, from {methods}",
    )


def _curve(content: ReportContent) -> Image | None:
    if (curve := content.curve) is None:
        return None
    alt = f"{curve.y_label} against {curve.x_label}, with each method's fitted mean and 95% band"
    return _image(partial(plots.curve, curve), alt)


def _effect(effect: Effect) -> Image:
    along = effect.bands.drop_duplicates("row")["x"].rename(effect.predictor)
    bands = effect.bands.set_index(["method", "row"])
    points = None if effect.points.empty else effect.points.set_index("x")["y"]
    plot = partial(predictions, bands, along, points, effect.response, canvas.PROB)
    return _image(plot, effect.caption)


def _responses(check: CheckContent) -> list[Image]:
    return [
        _image(
            partial(plots.predictive, check.tree, name, kind),
            f"The observed {name} beside data simulated from the fit",
        )
        for name, kind in list(check.responses.items())[:MAX_RESPONSES]
    ]


def _histograms(check: CheckContent) -> Image:
    return _image(
        partial(plots.statistics, check.replicated.iloc[:, :MAX_PANELS], check.summary["observed"]),
        "A histogram of each statistic over the replicates, with its observed value marked",
    )


def _samplers(race: RaceContent, summary: pd.DataFrame) -> pd.DataFrame:
    """The parameters' rows, and a few of what may be thousands of latent variables'."""
    is_latent = ~race.table.index.isin(summary.index.unique("parameter"))
    return race.table[~is_latent | (is_latent.cumsum() <= MAX_LATENT)]


def _first_steps(race: RaceContent) -> Image | None:
    alt = "Each sampler's first steps over two parameters, drawn on the posterior"
    return _image(race.plot, alt) if len(race.table) > 1 else None
