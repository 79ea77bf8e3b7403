"""bayeswork report."""

from functools import partial
from pathlib import Path

import click

from bayeswork.cli import console, options, outputs
from bayeswork.cli.analyze import show


@click.command("report")
@click.argument("saved", metavar="FILE", type=options.INPUT)
@click.option(
    "-o",
    "--output",
    "--report",
    type=options.OUTPUT,
    help="Where to write the page. The default is FILE's name, ending in .html.",
)
@options.as_json
def report_saved(saved: Path, output: Path | None, as_json: bool) -> None:
    """Show a saved analysis, and write its report. Nothing in FILE is ever run."""
    with console.without_traceback():
        output = outputs.checked(output or saved.with_suffix(".html"), "HTML", [saved])

        from bayeswork.loading import load

        analysis = load(saved)
        outputs.deliver(partial(show, analysis, as_json), (output, analysis.report))
