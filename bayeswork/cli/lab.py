"""bayeswork lab."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

from bayeswork.cli import cluster, console, options, outputs, sources
from bayeswork.errors import listed

# The lab has these too, but asking it would import PyMC.
INTERVALS = (
    *("wald", "profile", "sandwich", "bootstrap", "basic", "normal", "bca", "studentized"),
    *("parametric", "posterior"),
)
CRITERIA = ("aic", "aicc", "bic", "waic", "loo")


shared = options.together(
    options.count("--simulations", "Data sets to simulate.", least=2, default=1000),
    options.seed,
    click.option("--figure", type=options.OUTPUT, help="Also write the plot: PNG, SVG or PDF."),
    click.option(
        "--checkpoint",
        type=options.OUTPUT,
        help="Keep finished work in this file. The same command then resumes from it.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster."),
    options.as_json,
)


@click.group()
def lab() -> None:
    """Simulation studies: score methods against a known truth."""


@lab.command()
@click.option(
    "--n",
    type=click.IntRange(7, 10**6),
    multiple=True,
    default=[20, 100],
    show_default=True,
    metavar="N",
    help="The sample size. Repeat it for several.",
)
@click.option("--estimate-sigma", is_flag=True, help="Estimate sigma, which then counts in k.")
@options.names("--criteria", CRITERIA, "aic,aicc,bic")
@shared
def deviance(
    estimate_sigma: bool, figure: Path | None, scheduler: str | None, as_json: bool, **rest: Any
) -> None:
    """In-sample and out-of-sample deviance, and AIC, in the classic experiment.

    The truth is y ~ N(0.15 x1 - 0.4 x2, 1). Regressions with 1 to 5 coefficients are fitted.
    """
    if as_json:  # every row has an aic
        rest["criteria"] = ["aic", *rest["criteria"]]
    with console.without_traceback():
        figure = _checked(figure, [rest["checkpoint"]])
        with cluster.executor(scheduler) as executor:
            from bayeswork import lab

            models = lab.classic.models(None if estimate_sigma else 1.0)
            result = lab.deviance(models, lab.classic.truth, executor=executor, **rest)
        _deliver(result, figure, as_json)


@lab.command()
@click.argument("name", metavar="MODEL")
@options.table
@options.family
@options.columns
@options.count("--n", "Another sample size, for a model with no covariates.", least=1, default=None)
@options.names("--methods", INTERVALS, "wald,profile,sandwich,bootstrap,posterior")
@options.count("--draws", "Each bootstrap's and posterior's draws.", least=20, default=1000)
@click.option(
    "--prob",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="The intervals' level.",
)
@options.potentials
@shared
def coverage(name: str, data: Path | None, figure: Path | None, as_json: bool, **rest: Any) -> None:
    """How often each method's interval holds the true value.

    MODEL is a name from `bayeswork list`, a Python file or a formula, as for `bayeswork analyze`.
    The truth is that model at its MLE, with its own covariates.
    """
    settings = {key: rest.pop(key) for key in ("family", "link", "levels", "weights")}
    with console.without_traceback():
        source = sources.source_of(name, **settings)
        figure = _checked(figure, [*source.inputs, data, rest["checkpoint"]])
        # A model file may change the working folder.
        rest["checkpoint"] = rest["checkpoint"] and rest["checkpoint"].absolute()
        with (
            console.stdout_to_stderr() if as_json else nullcontext(),
            cluster.executor(rest.pop("scheduler")) as executor,
        ):
            table = sources.table_of(data, rest.pop("sheet"))
            model = source.build(table)

            from bayeswork import lab

            with source.locating_errors():
                result = lab.coverage(model, executor=executor, **rest)
        result.findings[:0] = [*source.findings(table), *getattr(model, "findings", ())]
        _deliver(result, figure, as_json)


def _checked(figure: Path | None, others: list[Path | None]) -> Path | None:
    if figure and figure.suffix.lower() not in (suffixes := outputs.SUFFIXES[outputs.FIGURE]):
        raise click.UsageError(f"--figure must end in one of {listed(suffixes)}.")
    return outputs.checked(figure, outputs.FIGURE, others)


def _deliver(result: Any, figure: Path | None, as_json: bool) -> None:
    def draw(path: Path) -> None:
        from matplotlib.figure import Figure

        result.plot(figure=Figure()).savefig(path, dpi=150)

    outputs.deliver(partial(_show, result, as_json), (figure, draw))


def _show(result: Any, as_json: bool) -> None:
    repeat = f"To repeat this run, pass --seed {result.random_seed}"
    if not as_json:
        console.print_tables(result, "Each ± is a Monte Carlo standard error.", repeat)
        return
    console.print_json(result.summary())  # a list of rows, so the rest goes to stderr
    for line in [*map(str, result.findings), repeat]:
        click.echo(console.printable(line), err=True)
