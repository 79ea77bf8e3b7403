"""The HTML report, built from small made-up content."""

import base64
import dataclasses
import io
import os
import pickle
import re
import subprocess
import sys
from html import escape
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from rich.console import Console

from bayeswork.errors import Finding
from bayeswork.present.content import CheckContent, Curve, RaceContent, ReportContent
from bayeswork.present.display import Displayed, Page
from bayeswork.present.report import render

HOSTILE = r"<script>_$\oops$ & co"


def bare_content(methods=("mle",), size=1, name="b", skipped=None):
    """Estimates only. Each method's are 0.1 above the last's, with a Monte Carlo SE of 0.05."""
    skipped = skipped or {}
    draws = np.random.default_rng(0).normal(size=(1, 200, size))
    dataset = xr.Dataset({name: (("chain", "draw", "j"), draws)}, {"j": range(size)})
    columns = {"se": 1.0, "lower": -2.0, "upper": 2.0, "mcse_mean": 0.05, "r_hat": 1.002}
    rows = {
        (f"{name}[{j}]", method): {"estimate": 0.1 * i, "ess_bulk": 400.0 + i, **columns}
        for j in range(size)
        for i, method in enumerate(methods)
    }
    summary = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["parameter", "method"])
    summary[summary.index.isin(list(skipped), level="method")] = np.nan
    answered = [method for method in methods if method not in skipped]
    return ReportContent(
        title=f"About {name}",
        findings=[],
        summary=summary,
        headlines={method: f"How {method} fitted {name}" for method in answered},
        skipped=skipped,
        trees={method: xr.DataTree.from_dict({"posterior": dataset}) for method in answered},
        curve=None,
        check=None,
        criteria=pd.DataFrame(columns=["value", "se", "parameters", "method", "unit"]),
        race=None,
        steps={},
        model=f"{name} ~ Normal(0, 1)",
        provenance={"seed": "8128"},
    )


@pytest.fixture(scope="module")
def page():
    """A report with every part, and markup wherever a user's words can appear."""
    y, *replicates = np.random.default_rng(0).normal(size=(6, 20))
    groups = {
        "observed_data": xr.Dataset({HOSTILE: ("row", y)}),
        "posterior_predictive": xr.Dataset({HOSTILE: (("chain", "draw", "row"), [replicates])}),
    }
    replicated = pd.DataFrame({(HOSTILE, "mean"): np.mean(replicates, axis=1)})
    shares = {"p_greater_equal": 0.625, "p_greater": 0.375}
    band = pd.DataFrame({"estimate": [0.0, 1], "lower": [-1.0, 0], "upper": [1.0, 2]})
    content = dataclasses.replace(
        bare_content(("mle", "bootstrap", "nuts", "gibbs"), 2, HOSTILE, {"bootstrap": HOSTILE}),
        findings=[Finding("odd", (HOSTILE,), f"Look at {HOSTILE}.")],
        curve=Curve(
            x_label=HOSTILE,
            y_label='say "y"',
            points=pd.Series(y),
            bands=pd.concat({"mle": band}, names=["method", "x"]),
        ),
        check=CheckContent(
            headline="Posterior predictive check, 5 replicates",
            summary=pd.DataFrame(
                {"observed": y.mean(), "lower": -1.0, "upper": 1.0, **shares}, replicated.columns
            ),
            replicated=replicated,
            tree=xr.DataTree.from_dict(groups),
            responses={HOSTILE: "continuous"},
        ),
        criteria=pd.DataFrame(
            {
                "value": 221.285,
                "se": np.nan,
                "parameters": 2.0,
                "method": "mle",
                "unit": "row of y",
            },
            ["aicc"],
        ),
        race=RaceContent(
            verdict=f"They agree on {HOSTILE}.",
            table=pd.DataFrame({"gap": ["1.4", "0.2"]}, [HOSTILE, "b"]),
            plot=lambda figure: figure.subplots(),
        ),
        steps={"nuts": {HOSTILE: "NUTS"}, "gibbs": {HOSTILE: "hand-written Normal"}},
    )
    return render(content)


def sections(page):
    return dict(re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL))


def cells(section):
    rows = re.findall(r"<tr>(.*?)</tr>", section, re.DOTALL)
    return [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row, re.DOTALL) for row in rows]


def test_the_parts_come_in_order(page):
    order = ["findings", "estimates", "overlay", "curve", "check", "criteria", "samplers", "model"]
    assert list(sections(page)) == order


def test_the_page_is_self_contained(page):
    images = re.findall(r'<img src="data:image/png;base64,([^"]+)" alt="([^"]+)">', page)
    assert len(images) == page.count("<img") == 5
    assert all(base64.b64decode(data).startswith(b"\x89PNG") for data, _ in images)
    text = re.sub(r'"data:[^"]*"', '""', page)
    assert not re.search(r'https?:|url\(|@import|(src|href)="[^"]', text)
    assert str(Path.cwd()) not in text


def test_users_words_are_text_in_every_part(page):
    assert "<script" not in page
    parts = sections(page)
    assert [name for name, part in parts.items() if escape(HOSTILE) not in part] == ["criteria"]


def test_a_skipped_method_has_its_reason_in_its_column(page):
    estimates = sections(page)["estimates"]
    head, first, second = cells(estimates)
    assert head == ["parameter", "MLE", "Bootstrap", "NUTS", "Gibbs"]
    assert first[1:3] == ["0.00 ± 1.00\n[-2.00, 2.00]", f"No answer. {escape(HOSTILE)}"]
    assert 'rowspan="2"' in estimates
    assert second[2].startswith("0.20 ±")
    assert re.findall(r"How (\w+) fitted", estimates) == ["mle", "nuts", "gibbs"]


def test_the_check_gives_both_shares_and_the_rule_for_ties(page):
    check = sections(page)["check"]
    assert cells(check)[1][-2:] == ["0.625", "0.375"]
    assert "counts ties" in check


def test_criteria_are_listed(page):
    assert cells(sections(page)["criteria"])[1] == ["AICc", "221.28", "", "2.0", "MLE"]


def test_the_race_has_its_verdict_its_table_and_each_step(page):
    samplers = sections(page)["samplers"]
    assert "They agree on" in samplers
    assert cells(samplers)[2] == ["b", "0.2"]
    assert "hand-written Normal" in samplers


def test_absent_parts_leave_no_empty_section():
    parts = sections(render(bare_content()))
    assert list(parts) == ["findings", "estimates", "overlay", "model"]
    assert "8128" in parts["model"]
    assert "Only" not in parts["overlay"]


def test_many_parameters_are_all_tabulated_but_not_all_drawn():
    parts = sections(render(bare_content(size=300)))
    assert len(cells(parts["estimates"])) == 301
    assert "Only 18 of the 300 parameters" in parts["overlay"]


def test_the_users_style_neither_changes_the_page_nor_is_changed():
    plain = render(bare_content())
    with matplotlib.rc_context({"font.size": 30, "figure.facecolor": "black", "savefig.dpi": 20}):
        before = matplotlib.rcParams.copy()
        assert render(bare_content()) == plain
        assert matplotlib.rcParams.copy() == before


def test_another_process_writes_the_same_bytes_without_loading_a_backend():
    script = (
        "import pickle, sys\n"
        "from matplotlib import get_backend, pyplot\n"
        "from bayeswork.present.report import render\n"
        "page = render(pickle.load(sys.stdin.buffer))\n"
        "assert get_backend(auto_select=False) == 'module://unloadable'\n"
        "assert not pyplot.get_fignums()\n"
        "sys.stdout.buffer.write(page.encode())\n"
    )
    content = bare_content(("mle", "nuts"), size=2)
    written = subprocess.run(
        [sys.executable, "-c", script],
        input=pickle.dumps(content),
        env=os.environ | {"MPLBACKEND": "module://unloadable"},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert written.stdout == render(content).encode()


@pytest.mark.parametrize("width", [40, 60, 80])
def test_a_narrow_terminal_never_breaks_a_number(width):
    cells = {f"c{i}": [f"-123{i}.56 ± 78.9", "0.0"] for i in range(7)}
    frame = pd.DataFrame(cells, pd.Index(["y ~ a long formula with many terms", "b"], name="model"))

    class Result(Displayed):
        def _page(self):
            return Page([("Title", frame)], [])

    console = Console(file=io.StringIO(), width=width)
    console.print(Result())
    text = console.file.getvalue()
    assert all(first in text for first, _ in cells.values())
    assert max(map(len, text.splitlines())) <= width
