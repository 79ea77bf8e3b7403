"""Plots, the report, and saving and loading. ArviZ works from the analysis that we saved."""

import base64
import re
from collections.abc import Iterator
from functools import cache
from html import unescape
from io import BytesIO
from pathlib import Path
from typing import Any

import bayeswork as bw
from benchmarks import inputs
from benchmarks.answers import Answer, Figure
from benchmarks.case import Case, Job, Sized, ours, peer
from benchmarks.problems import Regression

# Each method's group in a saved analysis.
GROUPS = {"mle": "mle", "bootstrap": "bootstrap", "nuts": "posterior", "gibbs": "gibbs"}
SHOWN = 10  # coefficients in a plot


@cache
def analysis(problem: Regression) -> Any:
    return bw.analyze(problem.model(), random_seed=0, progressbar=False)


def saved(problem: Regression) -> Path:
    path = problem.csv().with_suffix(".nc")
    return path if path.exists() else analysis(problem).save(path)


def _ours(problem: Regression) -> Any:
    saved(problem)  # for the peer
    return analysis(problem)


def _opened(path: Path) -> Any:
    import xarray as xr

    with xr.open_datatree(path) as tree:
        return tree.load()


def _methods(tree: Any) -> dict[str, Any]:
    """One chain of equal length for each, since ArviZ cannot overlay unequal trees."""
    import xarray as xr

    first = {"chain": [0], "draw": slice(1000)}
    parts = {method: tree[group].to_dataset().isel(first) for method, group in GROUPS.items()}
    return {method: xr.DataTree.from_dict({"posterior": part}) for method, part in parts.items()}


def _drawn(plot: Any) -> tuple[Any, bytes]:
    from matplotlib import pyplot

    figure, image = plot.viz["figure"].item(), BytesIO()
    figure.savefig(image, format="png", dpi=100)
    pyplot.close(figure)
    return figure, image.getvalue()


def _of_plot(drawn: tuple[Any, bytes]) -> Answer:
    """Where each panel's curves lie."""
    spans = [axes.dataLim.intervalx for axes in drawn[0].axes if axes.lines]
    widths = [high - low for low, high in spans]
    centres = [(low + high) / 2 for low, high in spans]
    return Answer({"panels": Figure(centres, 0, [width / 4 for width in widths])})


def _shown(tree: Any) -> dict[str, Any]:
    dim = tree["posterior"]["beta"].dims[-1]
    return {"var_names": ["beta"], "coords": {dim: list(range(SHOWN))}}


def our_plot(problem: Regression) -> Job:
    found = _ours(problem)
    options = _shown(found.fits["nuts"].tree)
    return Job(lambda *_: _drawn(found.plot("dist", **options)), _of_plot)


def arviz_plot(problem: Regression) -> Job:
    import arviz as az

    tree = _opened(saved(problem))
    return Job(lambda *_: _drawn(az.plot_dist(_methods(tree), **_shown(tree))), _of_plot)


def of_page(path: Path) -> Answer:
    """A page has no numbers in a fixed form, so this counts the coefficients that it names."""
    page = unescape(path.read_text())
    named = len(set(re.findall(r"beta\[(\d+)\]", page)))
    return Answer({"coefficients": Figure(named), "has plots": Figure("data:image" in page)})


def our_report(problem: Regression) -> Job:
    found = _ours(problem)
    return Job(lambda *_: found.report("ours.html"), of_page)


def arviz_report(problem: Regression) -> Job:
    """Each method's table, their densities and intervals, and the predictive check."""
    import arviz as az

    tree = _opened(saved(problem))

    def run(*_: int) -> Path:
        methods, path = _methods(tree), Path("stock.html")
        parts = [az.summary(tree, group=group).to_html() for group in GROUPS.values()]
        plots = [draw(methods, **_shown(tree)) for draw in (az.plot_dist, az.plot_forest)]
        for plot in [*plots, az.plot_ppc_dist(tree, kind="ecdf")]:
            image = base64.b64encode(_drawn(plot)[1]).decode()
            parts.append(f'<img src="data:image/png;base64,{image}">')
        path.write_text("\n".join(parts))
        return path

    return Job(run, of_page)


def _of_tree(tree: Any) -> Answer:
    return Answer(
        {group: Figure(tree[group]["beta"].to_numpy(), 0, 1e-12) for group in GROUPS.values()}
    )


def our_round_trip(problem: Regression) -> Job:
    load, found = bw.load, _ours(problem)
    return Job(lambda *_: load(found.save("ours.nc")).tree, _of_tree)


def xarray_round_trip(problem: Regression) -> Job:
    tree, path = _opened(saved(problem)).drop_nodes("bayeswork"), Path("stock.nc")

    def run(*_: int) -> Any:
        tree.to_netcdf(path)
        return _opened(path)

    return Job(run, _of_tree)


def cases(sized: Sized) -> Iterator[Case]:
    for name, line in inputs.regressions("linear", sized).items():
        for feature, own, theirs in [
            ("plot", our_plot, arviz_plot),
            ("report", our_report, arviz_report),
            ("save load", our_round_trip, xarray_round_trip),
        ]:
            stock = peer("ArviZ", theirs, line)
            yield Case(f"{feature} {name}", ours(own, line), [stock], shared=line)
