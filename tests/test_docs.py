"""The README, the manual and the docstrings say what the product does."""

import ast
import doctest
import re
from importlib import import_module

import click
import examples
import numpy as np
import pymc as pm
import pytest
import reference
from examples import PAGES, ROOT
from matplotlib import pyplot

import bayeswork as bw
from bayeswork import errors
from bayeswork.cli import main

SOURCES = {path: path.read_text("utf-8") for path in sorted((ROOT / "bayeswork").rglob("*.py"))}
REFRESH = "Run `uv run python docs/refresh.py`."


def text_of(name):
    return (ROOT / "docs" / name).read_text("utf-8")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.parent != ROOT))
        for page in PAGES
        if "```python" in page.read_text("utf-8")
    ],
)
def test_examples_run_and_print_what_is_shown(page):
    results = list(examples.run(page))
    assert len(results) == page.read_text("utf-8").count("```python"), "A block was passed over."
    for example, printed in results:
        assert example["shown"] is None or examples.agrees(printed, example), REFRESH + printed


@pytest.mark.parametrize(
    ("fence", "shown", "agrees"),
    [
        ("text", "mean 1.00\n...\nFindings\nnone\n", True),
        ("text", "mean 1.00\n...\n", True),
        ("text", "mean 1.01\n...\n", False),
        ("text", "mean 1.00\n", False),
        ("text sampled", "mean 1.01\n...\n", True),
        ("text sampled", "mean 1.30\n...\n", False),
        ("text sampled", "mean 1.00\n...\nFindings\nsome\n", False),
    ],
)
def test_stale_output_is_noticed(fence, shown, agrees):
    example = examples.EXAMPLE.match(f"```python\npass\n```\n\n```{fence}\n{shown}```\n")
    assert examples.agrees("mean 1.00\nsd 2.00\nFindings\nnone\n", example) == agrees


@pytest.mark.slow
@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path, source in SOURCES.items()
        if ">>>" in source
    ],
)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(
        import_module(module),
        extraglobs={"bw": bw, "np": np, "pm": pm},
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
        verbose=False,
    )
    assert attempted
    assert not failed


def test_the_api_page_is_current():
    assert text_of("api.md") == reference.page(), "Run `uv run python docs/refresh.py api`."


def codes_in(source):
    """The strings that start a call to Finding or a local `finding`, or are assigned to `code`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case (
                ast.Call(ast.Name("Finding" | "finding"), [value, *_])
                | ast.keyword("code", value)
                | ast.Assign([ast.Name("code")], value)
            ):
                choices = [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]
                yield from (each.value for each in choices if isinstance(each, ast.Constant))


def test_the_findings_page_has_every_finding_and_error_and_no_other():
    first_cells = re.findall(r"^\| (`[^|]*)", text_of("findings.md"), re.MULTILINE)
    listed = re.findall(r"`(?:bw\.)?(\w+)`", " ".join(first_cells))
    codes = {code for source in SOURCES.values() for code in codes_in(source)}
    kinds = {k for k, v in vars(errors).items() if isinstance(v, type) and issubclass(v, Exception)}
    assert sorted(listed) == sorted(codes | kinds)


def commands(command, name):
    yield name, command
    for own, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{name} {own}")


def test_the_cli_page_has_every_command_and_option_and_no_other():
    page, known = text_of("cli.md"), dict(commands(main, "bayeswork"))
    assert [name for name in known if name not in page] == []
    options = [p for each in known.values() for p in each.params if isinstance(p, click.Option)]
    flags = {flag for option in options for flag in option.opts + option.secondary_opts}
    assert set(re.findall(r"--[a-z][\w-]*", page)) - {"--help"} == {f for f in flags if "--" in f}


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve_and_the_readme_leads_to_every_page():
    broken = []
    for page in [*PAGES, *ROOT.glob("[!.]*/README.md"), *ROOT.glob("[!.]*/*/README.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
    readme = prose_of(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
