"""bayeswork analyze."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayeswork.cli import cluster, console, options, outputs, sources

if TYPE_CHECKING:
    from bayeswork.analysis_result import Analysis

# What the JSON says of each fit that has it.
FACTS = (
    *("unit", "integrated", "loglik", "k", "n", "aic", "aicc", "bic"),
    *("kind", "draws", "failed", "divergences", "steps"),
)


@click.command("analyze")
@click.argument("name", metavar="MODEL")
@options.table
@options.family
@options.columns
@options.pairs(
    "--prior", "priors", "TERM=PRIOR", "For a formula, such as 'age=Normal(0, 0.1)'.", str
)
@options.report
@click.option("--save", type=options.OUTPUT, help="Also write the analysis, as a netCDF file.")
@options.as_json
@options.names("--methods", options.METHODS, "all that apply")
@options.sampling
@options.count("--bootstrap-draws", "Bootstrap replicates.", least=2, default=2000)
@click.option(
    "--bootstrap-kind",
    type=click.Choice(options.BOOTSTRAP_KINDS),
    help="The default is cases if the model has independent units, and otherwise parametric.",
)
@click.option("--strata", metavar="COLUMN", help="The bootstrap draws within these labels.")
@click.option("--groups", metavar="COLUMN", help="The bootstrap draws whole clusters of rows.")
@options.count("--block", "The bootstrap draws runs of N rows in order.", least=1, default=None)
@options.count(
    "--quadrature-nodes",
    "A fixed rule for integrating group effects out. 1 is Laplace's, the default of lme4.",
    least=1,
    default=None,
)
@cluster.scheduler
@options.potentials
def analyze_model(
    name: str,
    data: Path | None,
    sheet: str | None,
    report: Path | None,
    save: Path | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Fit a model by every method, and compare the answers.

    MODEL is a formula such as "low ~ age + smoke", a name from `bayeswork list`, or a Python file
    whose build(data=None) returns a pm.Model. A formula or a model file is code, and is run.
    """
    settings = {key: rest.pop(key) for key in ("family", "link", "priors", "levels", "weights")}
    if "bootstrap" not in (rest["methods"] or options.METHODS):
        for option in filter(rest.get, ("strata", "groups", "block")):
            raise click.UsageError(f"--{option} is idle: --methods leaves the bootstrap out.")
    with console.without_traceback():
        source = sources.source_of(name, **settings)
        report = outputs.checked(report, "HTML", [*source.inputs, data, save])
        save = outputs.checked(save, "netCDF", [*source.inputs, data])

        with (
            console.stdout_to_stderr() if as_json else nullcontext(),
            cluster.executor(rest.pop("scheduler")) as executor,
        ):
            table = sources.table_of(data, sheet)
            model = source.build(table)
            for option in ("strata", "groups"):
                rest[option] = rest[option] and source.labels(rest[option], table, model)
            has_gibbs = "gibbs" in (rest["methods"] or options.METHODS)
            conditionals = source.conditionals(model) if has_gibbs else None

            from bayeswork.analysis import analyze

            with source.locating_errors():  # the methods call the user's own densities and Ops
                analysis = analyze(model, conditionals, executor=executor, **options.given(rest))
        analysis = replace(
            analysis,
            findings=list(dict.fromkeys(source.findings(table) + analysis.findings)),
            title=f"Analysis of {source.title}" + (f", on {data.name}" if data else ""),
        )
        outputs.deliver(
            partial(show, analysis, as_json), (save, analysis.save), (report, analysis.report)
        )


def show(analysis: Analysis, as_json: bool) -> None:
    """Print an analysis, as tables or as JSON."""
    if not as_json:
        console.print_tables(
            analysis,
            analysis.model_text,
            "",
            *(fit.headline() for fit in analysis.fits.values()),
            f"To repeat this run, pass --seed {analysis.random_seed}",
        )
        return
    check = analysis.check
    document = {
        "seed": analysis.random_seed,
        "model": analysis.model_text,
        "summary": analysis.summary(),
        "fits": {
            method: {fact: getattr(fit, fact) for fact in FACTS if hasattr(fit, fact)}
            for method, fit in analysis.fits.items()
        },
        "skipped": analysis.skipped,
        "criteria": analysis.criteria,
        "check": check
        and {"kind": check.kind, "draws": len(check.replicated), "summary": check.summary()},
        "findings": analysis.findings,
    }
    console.print_json(document)
