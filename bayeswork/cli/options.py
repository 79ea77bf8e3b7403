"""The options that several commands share."""

from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import click

# The core has these too, but asking it would import PyMC.
METHODS = ("mle", "bootstrap", "nuts", "gibbs")
BOOTSTRAP_KINDS = ("cases", "parametric", "residual", "wild", "bayesian")

MAX_COUNT = 10**7  # more is a slip of the finger, and would fill the memory
INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)


def together(*options: Any) -> Any:
    """Several options as one decorator."""
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


def given(values: dict[str, Any]) -> dict[str, Any]:
    """The options that have a value. The core has its own defaults for the rest."""
    return {name: value for name, value in values.items() if value is not None}


def count(flag: str, text: str, *, least: int, default: int | None) -> Any:
    """An option that takes a whole number."""
    kind = click.IntRange(least, MAX_COUNT)
    return click.option(flag, type=kind, default=default, show_default=True, metavar="N", help=text)


def pairs(flag: str, name: str, metavar: str, text: str, convert: Callable[[str], Any]) -> Any:
    """A repeatable option of the form NAME=VALUE, which the command gets as a dict."""

    def callback(context: click.Context, option: click.Option, typed: list[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for each in typed:
            key, value = _split(each)
            if not key or not (converted := convert(value)):
                raise click.BadParameter(f"{each!r} is not {metavar}.")
            if found.setdefault(key, converted) != converted:
                raise click.BadParameter(f"{key!r} is given two different values.")
        return found

    return click.option(flag, name, metavar=metavar, multiple=True, callback=callback, help=text)


def _split(pair: str) -> tuple[str, str]:
    """At the first = outside brackets, since a term may be bs(x, df=4)."""
    for i, sign in enumerate(pair):
        if sign == "=" and pair.count("(", 0, i) == pair.count(")", 0, i):
            return pair[:i].strip(), pair[i + 1 :].strip()
    return "", ""


def names(flag: str, choices: Sequence[str], default: str) -> Any:
    """A repeatable option of names between commas. `default` is such a list, or else a phrase."""

    def callback(context: click.Context, option: click.Option, typed: list[str]) -> Any:
        choice = click.Choice(choices, case_sensitive=False)
        chosen = [name.strip() for each in typed for name in each.split(",")]
        return [choice.convert(name, option, context) for name in chosen] or None

    return click.option(
        flag,
        metavar="NAMES",
        multiple=True,
        default=[default] if set(default.split(",")) <= set(choices) else [],
        callback=callback,
        help=f"Any of {', '.join(choices)}. The default is {default}.",
    )


table = together(
    click.option("--data", type=INPUT, help="A CSV, TSV or Excel file."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook that has several."),
)
family = together(
    click.option(
        "--family",
        metavar="NAME",
        help="For a formula: gaussian (the default), bernoulli, binomial, poisson, "
        "negativebinomial, gamma, t, categorical, cumulative, weibull, or another of Bambi's.",
    ),
    click.option("--link", metavar="NAME", help="For a formula, such as probit or log."),
)
columns = together(
    pairs(
        "--levels",
        "levels",
        "COLUMN=A,B,C",
        "For a formula, make a column a factor with these levels first. The first is the baseline.",
        lambda text: [level.strip() for level in text.split(",") if level.strip()],
    ),
    click.option(
        "--weights",
        metavar="COLUMN",
        help="For a formula, a column that counts how often each row occurred.",
    ),
)
report = click.option("--report", type=OUTPUT, help="Also write one self-contained HTML page.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the results alone, as JSON.")
seed = click.option(
    "--seed", "random_seed", type=click.IntRange(0), metavar="N", help="Repeat an earlier run."
)
sampling = together(
    seed,
    count("--draws", "Posterior draws in each chain.", least=4, default=1000),
    count("--chains", "Chains of each sampler.", least=1, default=4),
)
potentials = pairs(
    "--potential",
    "potentials",
    "NAME=prior or NAME=likelihood",
    "Say which a pm.Potential is. Repeat it for each one.",
    lambda role: role if role in ("prior", "likelihood") else None,
)
