"""The command line. Slow libraries are imported late, so that help and mistakes come at once."""

import click

from bayeswork import modelfile
from bayeswork.cli.analyze import analyze_model
from bayeswork.cli.compare import compare_models
from bayeswork.cli.lab import lab
from bayeswork.cli.report import report_saved


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="bayeswork")
def main() -> None:
    """A formula or a PyMC model in; the MLE, the bootstrap, NUTS and Gibbs out, side by side."""


@main.command("list")
def list_models() -> None:
    """List the gallery's models."""
    models = modelfile.gallery()
    width = max(map(len, models))
    for name, path in models.items():
        click.echo(f"{name:{width}}  {modelfile.description(path)}")


main.add_command(analyze_model)
main.add_command(lab)
main.add_command(compare_models)
main.add_command(report_saved)
