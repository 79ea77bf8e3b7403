"""The command line: right numbers, clean JSON, and one clear message for each mistake."""

import html
import inspect
import json
import math
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner
from scipy import stats

from bayeswork import analysis, cli, models
from bayeswork.cli import options
from bayeswork.methods.resampling import KINDS
from bayeswork.present import as_json

COMMAND = str(Path(sys.executable).with_name("bayeswork"))

COUNTS = """\
import pymc as pm

def build(data):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 1, 1)
        pm.Poisson("y", rate, observed=data["y"])
    return model
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("counts.py").write_text(COUNTS)
    Path("counts.csv").write_text("y\n1\n2\n3\n6\n")


def run(arguments, command="analyze"):
    return CliRunner().invoke(cli.main, [command, *shlex.split(arguments)], catch_exceptions=False)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def results(arguments, command="analyze"):
    result = run(f"{arguments} --json", command)
    assert result.exit_code == 0, result.stderr
    return strict(result.stdout)


def refusal(arguments, command="analyze"):
    result = run(arguments, command)
    assert result.exit_code != 0
    assert result.stdout == ""
    assert sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1
    return result.stderr


def test_the_main_job():
    arguments = ["analyze", "spline", "--report", "out.html", "--json", "--seed", "1"]
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=True)
    found = strict(done.stdout)
    assert list(found["fits"]) == ["mle", "bootstrap", "nuts", "gibbs"]
    assert (found["fits"]["mle"]["k"], found["fits"]["mle"]["n"]) == (10, 133)
    assert found["fits"]["bootstrap"]["draws"] == 2000
    assert found["fits"]["nuts"]["divergences"] == 0
    assert found["fits"]["gibbs"]["steps"]["beta"] == "hand-written MvNormal"
    assert [row["criterion"] for row in found["criteria"]] == ["aic", "aicc", "bic", "waic", "loo"]
    assert found["check"]["kind"] == "posterior"
    assert "Analysis of spline" in Path("out.html").read_text()
    assert done.stderr == f"Wrote {Path('out.html').absolute()}\n"


def test_json_agrees_with_r_and_repeats_byte_for_byte():
    arguments = "exponential --methods mle --methods bootstrap,mle --bootstrap-draws 50 --json"
    first = run(f"{arguments} --bootstrap-kind parametric").stdout
    found = strict(first)
    rate = found["summary"][0]
    assert (rate["parameter"], rate["method"]) == ("rate", "mle")
    assert rate["estimate"] == pytest.approx(0.009252120277564, rel=1e-6)
    assert rate["se"] == pytest.approx(0.002670857066386, rel=1e-6)
    assert found["fits"]["mle"]["loglik"] == pytest.approx(-68.19483041434, abs=1e-9)
    assert found["fits"]["mle"]["bic"] == pytest.approx(138.8745674785, abs=1e-9)
    assert found["fits"]["bootstrap"] == {
        "unit": "row of hours",
        "kind": "parametric",
        "draws": 50,
        "failed": 0,
    }
    again = run(f"{arguments} --bootstrap-kind parametric --seed {found['seed']}")
    assert again.stdout == first


def test_json_keeps_nan_and_the_infinities_apart():
    table = pd.DataFrame({"x": [math.nan, math.inf, -math.inf, 0.1 + 0.2]})
    rows = strict(as_json.render({"table": table}))["table"]
    assert [row["x"] for row in rows] == [None, "Infinity", "-Infinity", 0.30000000000000004]


@pytest.mark.slow
def test_a_gallery_model_takes_a_file_and_a_stray_id_does_not_block_it():
    Path("mine.csv").write_text("id;hours\n1;0,5\n2;2,5\n3b;3\n")
    found = results("exponential --data mine.csv --methods mle,gibbs --draws 100 --chains 1")
    assert found["summary"][0]["estimate"] == pytest.approx(3 / 6)
    assert found["findings"][0]["code"] == "unreadable_column"


def test_a_file_runs_as_a_script_would_and_its_prints_stay_out_of_the_json(capfd):
    Path("work").mkdir()
    Path("work/observations.py").write_text("Y = [1, 2, 3, 6]")
    Path("work/random.py").write_text(
        "from __future__ import annotations\n"
        "import argparse, dataclasses, os, observations\n"
        "argparse.ArgumentParser().parse_args()\n"
        "@dataclasses.dataclass\nclass Setting:\n    shape: float\n"
        "print('hello'); os.write(1, b'from below')\n"
        + COUNTS.replace("(data)", "()").replace('data["y"]', "observations.Y")
        + "if __name__ == '__main__':\n    raise SystemExit('the script ran')\n"
    )
    found = results("work/random.py --methods mle,gibbs")
    assert found["summary"][0]["estimate"] == pytest.approx(3)
    assert found["summary"][0]["se"] == pytest.approx(math.sqrt(3 / 4))
    assert found["fits"]["gibbs"]["steps"] == {"rate": "derived Gamma"}
    assert tuple(capfd.readouterr()) == ("", "from below")


def test_tables_in_a_pipe_are_whole_and_names_stay_text():
    name = "[red]" + "long" * 30 + r"\x1b[2J"
    Path("counts.py").write_text(COUNTS.replace('"rate"', f'"{name}"'))
    text = run("counts.py --data counts.csv --methods mle --seed 7").stdout
    assert "3.000 ± 0.866" in next(line for line in text.splitlines() if name in line)
    assert "k = 1, n = 4" in text
    assert text.endswith("--seed 7\n")


@pytest.mark.parametrize(("role", "rate"), [("prior", 12 / 4), ("likelihood", 12 / 6)])
def test_a_potential_counts_only_as_likelihood(role, rate):
    extra = '        pm.Potential("quiet", -2 * rate)\n    return'
    Path("counts.py").write_text(COUNTS.replace("    return", extra))
    found = results(f"counts.py --data counts.csv --methods mle --potential quiet={role}")
    assert found["summary"][0]["estimate"] == pytest.approx(rate)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("splin", "Did you mean 'spline'?"),
        ("count.py", "Did you mean 'counts.py'?"),
        ("absent.py", "no model file absent.py"),
        ("counts.csv", "pass this file with --data"),
        ("counts.py", "Pass a file with --data"),
        ("linear --data absent.csv", "'absent.csv' does not exist"),
        ("linear --data counts.csv", "counts.csv has no such column. Its columns are 'y'."),
        ("logistic --data counts.csv", "Its columns are 'y'."),
        ("linear --methods mle,nutz", "'nutz' is not one of 'mle', 'bootstrap'"),
        ("linear --draws 3", "--draws"),
        ("linear --bootstrap-draws 20000000000", "--bootstrap-draws"),
        ("linear --chains many", "--chains"),
        ("linear --seed -1", "--seed"),
        ("linear --potential a=both", "NAME=prior or NAME=likelihood"),
        ("linear --potential a=prior", "no Potential called 'a'"),
        ("linear --report absent/out.html", "Cannot write"),
        ("'y ~ 1'", "Pass a file with --data"),
        ("'Y ~ 1' --data counts.csv", "Did you mean 'y'?"),
        ("'y ~ 1' --data counts.csv --sheet one", "not a workbook"),
        ("'y ~ 1' --data counts.csv --levels y", "COLUMN=A,B,C"),
        ("'y ~ 1' --data counts.csv --report counts.csv", "overwrite the input"),
        ("linear --family poisson", "Only a formula"),
        ("linear --scheduler ''", "needs an address"),
        ("linear --save absent/out.nc", "Cannot write"),
        ("linear --save counts.csv", "not netCDF"),
        ("linear --save out --report out", "another output"),
        ("linear --report .", "is a directory"),
        ("counts.py --report counts.py", "overwrite the input"),
        ("counts.py --data counts.csv --report ./counts.csv", "overwrite the input"),
        ("linear --report counts.csv", "not HTML"),
    ],
)
def test_a_mistake_in_the_command(arguments, message):
    assert message in refusal(arguments)
    assert Path("counts.py").read_text() == COUNTS
    assert Path("counts.csv").read_text() == "y\n1\n2\n3\n6\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "m.py has no build function"),
        ("def build(data): pass", "must return a pm.Model, but returned nothing"),
        ("def build(): pass", "cannot be called with data"),
        ("x = 1\ndef build(:", "m.py, line 2: SyntaxError"),
        ("def build(data):\n    1 / 0", "m.py, line 2: ZeroDivisionError: division by zero"),
        ("def build(data):\n    raise SystemExit(0)", "m.py, line 2: SystemExit"),
        ("def build(data):\n    data.Y", "Did you mean 'y'?"),
        ("def build(data):\n    raise ValueError('\\x1b[2J')", r"ValueError: \x1b[2J"),
        ("import counts\nbuild = lambda data: counts.build({})", "counts.py, line 6: KeyError"),
        (COUNTS.replace("Gamma", "Gama"), "m.py, line 5: AttributeError"),
        (COUNTS + "conditionals = {}", "conditionals in m.py must be a function"),
    ],
)
def test_a_mistake_in_the_model_file(source, message):
    Path("m.py").write_text(source)
    assert message in refusal("m.py --data counts.csv")


@pytest.mark.parametrize(
    ("content", "observed", "message"),
    [
        ("y\n1\n2.7\n", 'data["y"]', "its data hold 2.7"),
        ("y\n1\nNA\n2.7\n", 'data["y"].dropna().to_numpy()[::-1]', "its data hold 2.7"),
        ("y\n1\nfew\n3\n", 'data["y"]', "row 3 of the data file has 'few'"),
        ("y\n1\nNA\n3\n", 'pm.Data("d", data["y"])', "missing values: 1 in 'y'"),
        ("Counts\ny\n1\n3\n", 'data["y"]', "Remove the title"),
    ],
)
def test_a_mistake_in_the_data(content, observed, message):
    Path("counts.py").write_text(COUNTS.replace('data["y"]', observed))
    Path("counts.csv").write_text(content)
    assert message in refusal("counts.py --data counts.csv")


BIRTHS = "\ufeffBirths, 1986\r\n\r\n bébé ;poids;$site$ <b>\r\n" + "".join(
    f"{low};{weight};{site}\r\n"
    for low, weight, site in zip(
        ["no", "yes", "no", "no", "yes", "yes", "no", "yes", "no", "yes"],
        ["1,5", "2,5", "3", "0,5", "2", "4", "", "1", "2,5", "3,5"],
        ["[b]a", "[b]a", "c", "c ", "c", "[b]a", "c", "c", "[b]a", "c"],
        strict=True,
    )
)


def test_a_formula_and_a_file_as_saved_give_tables_and_a_report():
    Path("births.csv").write_bytes(BIRTHS.encode())
    result = run(
        "'bébé ~ poids + `$site$ <b>`' --data births.csv --family binomial --methods mle "
        "--prior 'poids=Normal(0, sigma=7)' --levels '$site$ <b>=c' --report out.html --save s.nc"
    )
    assert result.exit_code == 0, result.stderr
    page = html.unescape(raw := Path("out.html").read_text())
    assert "<b>" not in raw
    for text in (result.stdout, page):
        assert "$site$ <b>[[b]a]" in text
        assert "1 of 10 rows were left out" in text
        assert "bébé is 'yes'" in text
        assert "'c' for $site$ <b>" in text
        assert "poids ~ Normal(mu=0, sigma=7)" in text
    assert "leave the sign open for poids and $site$ <b>[[b]a]." in page
    assert "bébé against poids, with $site$ <b> = c." in page

    Path("births.csv").unlink()
    assert run("s.nc", "report").stdout == result.stdout
    assert Path("s.html").read_text() == raw
    assert "overwrite the input" in refusal("s.nc -o s.nc", "report")
    assert "not a netCDF file" in refusal("counts.csv", "report")


def test_compared_formulas_share_their_rows_and_match_statsmodels():
    cars = pd.read_csv(Path(models.__file__).with_name("data") / "cars.csv")
    cars.assign(speed=cars["speed"].mask(cars.index < 2)).to_csv("cars.csv", index=False)
    formulas = ["dist ~ speed", "dist ~ 1", "np.log(dist) ~ speed"]
    command = f"{shlex.join(formulas)} --data cars.csv --methods mle"
    assert "--jacobian" in refusal(command, "compare")

    found = results(f"{command} --jacobian --report out.html", "compare")
    expected = [smf.ols(each, cars[2:]).fit().aic + 2 for each in formulas]
    expected[2] += 2 * np.log(cars["dist"][2:]).sum()
    assert [row["model"] for row in found["summary"]] == formulas
    assert [row["aic"] for row in found["summary"]] == pytest.approx(expected)
    page = Path("out.html").read_text()
    assert all(f"{aic:.1f}" in page for aic in expected)
    assert page.count("2 of 50 rows were left out") == 1
    assert f"<dd>{found['seed']}</dd>" in page


def test_clusters_are_those_of_the_rows_that_the_formula_kept():
    # Each site's mean is 3, so resampling whole sites cannot move the estimate. Rows would.
    Path("sites.csv").write_text("y,site\nNA,c\n1,a\n2,b\n5,a\n4,b \n")
    command = "'y ~ 1' --data sites.csv --family poisson --methods bootstrap --bootstrap-draws 50"
    assert results(f"{command} --groups site")["summary"][0]["se"] < 1e-3
    assert "within 2 strata" in results(f"{command} --strata site")["fits"]["bootstrap"]["unit"]
    assert "run of 2" in results(f"{command} --block 2")["fits"]["bootstrap"]["unit"]
    assert "Did you mean 'site'" in refusal(f"{command} --groups sites")
    assert "pm.Data('site'" in refusal("counts.py --data counts.csv --groups site")
    assert "leaves the bootstrap out" in refusal("linear --methods mle --block 2")


def test_a_file_is_compared_with_a_formula_under_two_links():
    links = "--family poisson --link log --link identity"
    found = results(f"counts.py 'y ~ 1' 'y ~ 1' {links} --data counts.csv --methods mle", "compare")
    assert list(found["models"]) == ["counts.py", "y ~ 1 (log)", "y ~ 1 (identity)"]
    assert "identity link" in found["models"]["y ~ 1 (identity)"]
    aic = 2 - 2 * stats.poisson(3).logpmf([1, 2, 3, 6]).sum()
    assert [row["aic"] for row in found["summary"]] == pytest.approx([aic] * 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("linear", "at least two"),
        ("linear linear", "given twice"),
        ("linear spline --family t", "Only a formula"),
        ("'y ~ 1' 'y ~ 0' --family a --family b --family c", "once for each of the 2"),
        ("linear spline --methods bootstrap", "is not one of"),
        ("linear counts.py --report counts.py", "overwrite the input"),
        ("linear exponential", "their rows differ"),
    ],
)
def test_a_mistake_in_a_comparison(arguments, message):
    assert message in refusal(arguments, "compare")


@pytest.mark.parametrize("kind", ["residual", "wild", "bayesian"])
def test_each_kind_of_bootstrap(kind):
    options = f"--methods bootstrap --bootstrap-kind {kind} --bootstrap-draws 400 --seed 1"
    found = results(f"'y ~ 1' --data counts.csv {options}")
    assert found["fits"]["bootstrap"]["kind"] == kind
    variance = 3.5 / (5 if kind == "bayesian" else 4)
    assert found["summary"][0]["se"] == pytest.approx(math.sqrt(variance), rel=0.12)


def test_a_scheduler_needs_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "bayeswork[dask]" in refusal("linear --scheduler tcp://127.0.0.1:1")


@pytest.mark.slow
def test_a_cluster_gives_the_local_answer_and_a_dead_one_says_so(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("bayeswork.cli.cluster.SECONDS", 2)
    command = "'y ~ 1' --data counts.csv --methods bootstrap --bootstrap-draws 200 --seed 1"
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        remote = f"{command} --scheduler {cluster.scheduler_address}"
        assert "has no workers" in refusal(remote)
        cluster.scale(1)
        cluster.wait_for_workers(1)
        found, local = (results(each)["summary"][0]["se"] for each in (remote, command))
        assert found == pytest.approx(local, rel=1e-9)
        assert cluster.scheduler.n_tasks > 0
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "No Dask scheduler answers" in refusal(f"{command} --scheduler {address}")


def test_a_bug_in_bayeswork_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(analysis, "mle", lambda *model, **settings: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        run("counts.py --data counts.csv --methods mle")


def test_ctrl_c_exits_cleanly():
    Path("m.py").write_text("def build(): raise KeyboardInterrupt")
    result = run("m.py")
    assert (result.exit_code, result.stderr.strip()) == (130, "Interrupted.")


@pytest.mark.parametrize(
    ("arguments", "answer", "unwanted"),
    [
        ("--help", "analyze", "pandas"),
        ("analyze --help", "--bootstrap-kind", "pandas"),
        ("list", "spline         Head acceleration", "pandas"),
        ("analyze splin", "Did you mean", "pymc"),
        ("analyze linear --report absent/out.html", "Cannot write", "pymc"),
        ("analyze linear --data empty.csv", "has no data", "pymc"),
    ],
)
def test_quick_answers_import_nothing_slow(arguments, answer, unwanted):
    Path("empty.csv").touch()
    command = [sys.executable, "-X", "importtime", COMMAND, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert answer in done.stdout + done.stderr
    assert "click" in imported
    assert not imported & {unwanted, "pymc", "jax"}


def test_the_options_match_the_core():
    assert (analysis.METHODS, tuple(KINDS)) == (options.METHODS, options.BOOTSTRAP_KINDS)
    core = inspect.signature(analysis.analyze).parameters
    defaults = {option.name: option.default for option in cli.analyze_model.params}
    for name in ("draws", "chains", "bootstrap_draws"):
        assert defaults[name] == core[name].default
