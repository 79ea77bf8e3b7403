"""bayeswork compare."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayeswork.cli import console, options, outputs, sources
from bayeswork.errors import ModelError

if TYPE_CHECKING:
    from bayeswork.assess.comparison_result import Comparison

type Source = sources.Formula | sources.File


@click.command("compare")
@click.argument("names", metavar="MODEL MODEL ...", nargs=-1, required=True)
@options.table
@options.columns
@click.option(
    "--family",
    "families",
    metavar="NAME",
    multiple=True,
    help="As in analyze. Give one for all the formulas, or one for each.",
)
@click.option(
    "--link", "links", metavar="NAME", multiple=True, help="One for all, or one for each."
)
@click.option(
    "--jacobian",
    is_flag=True,
    help="Compare formulas for log(y), or another function of y, with those for y, on y's scale.",
)
@options.report
@options.as_json
@options.names("--methods", ("mle", "nuts", "gibbs"), "mle,nuts")
@options.count("--folds", "Of the MLE's cross-validation.", least=2, default=None)
@options.sampling
@options.potentials
def compare_models(
    names: Sequence[str],
    data: Path | None,
    sheet: str | None,
    report: Path | None,
    as_json: bool,
    jacobian: bool,
    **rest: Any,
) -> None:
    """Say which model predicts best, by AIC, BIC, LOO and cross-validation.

    Each MODEL is a formula, a name from `bayeswork list`, or a Python file, as in analyze. Formulas
    are fitted to the rows that are complete for all of them. --methods mle is much quicker.
    """
    settings = {key: rest.pop(key) for key in ("families", "links", "levels", "weights")}
    with console.without_traceback():
        named = _named_sources(names, **settings)
        inputs = [path for source in named.values() for path in source.inputs]
        report = outputs.checked(report, "HTML", [*inputs, data])

        with console.stdout_to_stderr() if as_json else nullcontext(), ExitStack() as locating:
            table = sources.table_of(data, sheet)
            # A model file may change the table that it is given.
            models = {
                name: source.build(table and replace(table, frame=table.frame.copy()))
                for name, source in named.items()
            }
            if jacobian:
                from bayeswork.formulas import transformations

                rest["transformed"] = transformations(models)

            from bayeswork.assess.comparison import compare

            for source in named.values():
                locating.enter_context(source.locating_errors())
            try:
                comparison = compare(models, **options.given(rest))
            except ModelError as error:
                hint = " For formulas on the command line, pass --jacobian."
                raise ModelError(f"{error}{hint * ('transformed=' in str(error))}") from error
        found = [each for source in named.values() for each in source.findings(table)]
        comparison = replace(comparison, findings=list(dict.fromkeys(comparison.findings + found)))
        outputs.deliver(partial(_show, comparison, as_json), (report, comparison.report))


def _named_sources(
    names: Sequence[str], families: Sequence[str], links: Sequence[str], **settings: Any
) -> dict[str, Source]:
    if len(names) == 1:  # one formula under several families
        names = list(names) * max(len(families), len(links), 1)
    count = sum(map(sources.is_formula, names))
    if not count:
        sources.refuse_formula_options(family=families, link=links, **settings)
    for flag, given in (("--family", families), ("--link", links)):
        if len(given) not in (0, 1, count):
            raise click.UsageError(f"Give {flag} once, or once for each of the {count} formulas.")

    named: dict[str, Source] = {}
    for name in names:
        source: Source
        if not sources.is_formula(name):
            label, source = name, sources.File(name)
        else:
            position = sum(isinstance(each, sources.Formula) for each in named.values())
            own = {k: v[position % len(v)] for k, v in (("family", families), ("link", links)) if v}
            varying = [v[position] for v in (families, links) if len(set(v)) > 1]
            label = f"{name} ({', '.join(varying)})" if varying else name
            source = sources.Formula(name, **own, **settings)
        if named.setdefault(label, source) is not source:
            raise click.UsageError(f"{label} is given twice.")
    if len(named) < 2:
        raise click.UsageError("Give at least two models to compare.")
    return named


def _show(comparison: Comparison, as_json: bool) -> None:
    if not as_json:
        console.print_tables(
            comparison, f"To repeat this run, pass --seed {comparison.random_seed}"
        )
        return
    document = {
        "seed": comparison.random_seed,
        "models": comparison.model_texts,
        "unit": comparison.unit,
        "summary": comparison.summary(),
        "findings": comparison.findings,
    }
    console.print_json(document)
