"""The command line. Slow libraries are imported late, so that help and mistakes come at once."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

import click

from bayeswork import modelfile
from bayeswork.errors import BayesworkError

if TYPE_CHECKING:
    from bayeswork.analysis import Analysis

# The core has these too, but asking it would import PyMC.
METHODS = ("mle", "bootstrap", "nuts", "gibbs")
BOOTSTRAP_KINDS = ("cases", "parametric")

# What the JSON says of each fit that has it.
FACTS = (
    *("unit", "integrated", "loglik", "k", "n", "aic", "aicc", "bic"),
    *("kind", "draws", "failed", "divergences", "steps"),
)
MAX_COUNT = 10**7  # more is a slip of the finger, and would fill the memory
INTERRUPTED = 130  # the shell's code for Ctrl-C


def _count(flag: str, text: str, *, least: int, default: int) -> Any:
    kind = click.IntRange(least, MAX_COUNT)
    return click.option(flag, type=kind, default=default, show_default=True, metavar="N", help=text)


def _methods(context: click.Context, option: click.Option, values: list[str]) -> list[str] | None:
    choice = click.Choice(METHODS, case_sensitive=False)
    names = [name.strip() for value in values for name in value.split(",")]
    return [choice.convert(name, option, context) for name in names] or None


def _potentials(context: click.Context, option: click.Option, values: list[str]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for value in values:
        name, _, role = value.rpartition("=")
        if not name or role not in ("prior", "likelihood"):
            raise click.BadParameter(f"{value!r} is not NAME=prior or NAME=likelihood.")
        if roles.setdefault(name, role) != role:
            raise click.BadParameter(f"{name!r} cannot be both prior and likelihood.")
    return roles


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="bayeswork")
def main() -> None:
    """One PyMC model in; the MLE, the bootstrap, NUTS and Gibbs out, side by side."""


@main.command("list")
def list_models() -> None:
    """List the gallery's models."""
    models = modelfile.gallery()
    width = max(map(len, models))
    for name, path in models.items():
        click.echo(f"{name:{width}}  {modelfile.description(path)}")


@main.command()
@click.argument("name", metavar="MODEL")
@click.option(
    "--data",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV or TSV file, given to build() as a DataFrame.",
)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    help="Also write one self-contained HTML page.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the results alone, as JSON.")
@click.option(
    "--methods",
    metavar="NAMES",
    multiple=True,
    callback=_methods,
    help=f"Any of {','.join(METHODS)}. The default is all, with gibbs only if the model has "
    "conditionals.",
)
@click.option(
    "--seed", "random_seed", type=click.IntRange(0), metavar="N", help="Repeat an earlier run."
)
@_count("--draws", "Posterior draws in each chain.", least=4, default=1000)
@_count("--chains", "Chains of each sampler.", least=1, default=4)
@_count("--bootstrap-draws", "Bootstrap replicates.", least=2, default=2000)
@click.option(
    "--bootstrap-kind",
    type=click.Choice(BOOTSTRAP_KINDS),
    help="Resample rows, or simulate from the fit. The default is cases, if the model has rows.",
)
@click.option(
    "--potential",
    "potentials",
    metavar="NAME=ROLE",
    multiple=True,
    callback=_potentials,
    help="Say whether a pm.Potential is prior or likelihood. Repeat it for each one.",
)
def analyze(
    name: str, data: Path | None, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Fit a model by every method, and compare the answers.

    MODEL is a name from `bayeswork list`, or a Python file whose build(data=None) returns a
    pm.Model. The file is code, and is run.
    """
    with _without_traceback():
        path = modelfile.find(name)
        if report:
            report = report.absolute()  # the model file may change the working folder
            _require_writable(report, inputs=[path, data] if data else [path])
        with _stdout_to_stderr() if as_json else nullcontext():
            analysis = _analysis(modelfile.ModelFile(path), data, options)
        try:
            if report:  # first, so that a closed pipe cannot cost the report
                with _writing(report):
                    analysis.report(report, title=f"Analysis of {path.stem}")
        finally:
            (_print_json if as_json else _print_tables)(analysis)
        if report:
            click.echo(f"Wrote {_printable(str(report))}", err=True)


def _analysis(file: modelfile.ModelFile, data: Path | None, options: dict[str, Any]) -> "Analysis":
    from bayeswork import datafile

    table = datafile.read(data) if data else None
    model = file.build(table)
    conditionals = file.conditionals(model) if "gibbs" in (options["methods"] or METHODS) else None

    from bayeswork.analysis import analyze

    with file.locating_errors():  # the methods call the user's own densities and Ops
        analysis = analyze(model, conditionals, **options)
    return replace(analysis, findings=table.findings + analysis.findings) if table else analysis


def _print_tables(analysis: "Analysis") -> None:
    from rich.console import Console, Group
    from rich.text import Text

    headlines = [fit.headline() for fit in analysis.fits.values()]
    footer = "\n".join(["", *headlines, f"To repeat this run, pass --seed {analysis.random_seed}"])
    page = Group(analysis, Text(_printable(footer)))
    if sys.stdout.isatty():
        Console().print(page)
    else:  # a file has no edge to fold at
        console = Console(width=10_000)
        with console.capture() as capture:
            console.print(page)
        click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def _print_json(analysis: "Analysis") -> None:
    from bayeswork.present import as_json

    check = analysis.check
    document = {
        "seed": analysis.random_seed,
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
    click.echo(as_json.render(document))


def _require_writable(report: Path, inputs: list[Path]) -> None:
    with _writing(report):
        if not report.exists():
            TemporaryFile(dir=report.resolve().parent).close()
        elif any(map(report.samefile, inputs)):
            raise click.ClickException(f"The report would overwrite the input file {report}.")
        # The model file may read other files, which cannot be known before it has run.
        elif report.stat().st_size and report.resolve().suffix.lower() not in (".html", ".htm"):
            raise click.ClickException(f"The report would overwrite {report}, which is not HTML.")


@contextmanager
def _writing(report: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.ClickException(f"Cannot write {report}: {error.strerror}.") from error


@contextmanager
def _without_traceback() -> Iterator[None]:
    """For what the user can mend. Any other exception is a bug, and keeps its traceback."""
    try:
        yield
    except (BayesworkError, click.ClickException) as error:
        raise click.ClickException(_printable(str(error))) from error
    except MemoryError as error:
        raise click.ClickException(f"Out of memory. Ask for fewer draws. {error}") from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        sys.exit(INTERRUPTED)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also moves the file descriptor, which compiled code and child processes write to."""
    stdout, saved = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _printable(text: str) -> str:
    from bayeswork.present.display import printable

    return printable(text)
