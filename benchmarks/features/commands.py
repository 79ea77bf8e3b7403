"""The command line against the script that a user would run: empty caches, imports counted."""

import json
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import inputs
from benchmarks.answers import Answer, Figure
from benchmarks.case import Case, Job, Side, Sized, ours, peer
from benchmarks.features import analysis, assessing, presenting, studies
from benchmarks.peers import loops
from benchmarks.problems import Regression


def command(read: Callable[[Any], Answer], *arguments: Any) -> Job:
    """`read` gets the printed JSON. A regression among the arguments stands for its file."""
    words = [str(each.csv() if isinstance(each, Regression) else each) for each in arguments]

    def run(seed: int, _: int) -> str:
        from bayeswork.cli import main

        seeded = ["--seed", str(seed)] * (words[0] != "report")
        with redirect_stdout(StringIO()) as printed:
            main([*words, *seeded, "--json"], standalone_mode=False)
        return printed.getvalue()

    return Job(run, lambda printed: read(json.loads(printed)))


def _of_analyze(document: Any) -> Answer:
    table = pd.DataFrame(document["summary"]).query("method == 'nuts'")
    [loo] = [row["value"] for row in document["criteria"] if row["criterion"] == "loo"]
    mean = Figure(table["estimate"].to_numpy(), table["mcse_mean"].to_numpy())
    return Answer({"mean": mean, "loo": Figure(loo, 0.2)})


def bambi_script(problem: Regression) -> Job:
    def run(seed: int, cores: int) -> tuple[Any, float]:
        import arviz as az
        import bambi

        model = bambi.Model(problem.formula(), pd.read_csv(problem.csv()), family="bernoulli")
        options = {"chains": 4, "cores": cores, "random_seed": seed, "progressbar": False}
        tree = model.fit(inference_method="nutpie", **options)
        print(az.summary(tree))
        model.compute_log_likelihood(tree)
        model.predict(tree, kind="response")
        return tree, -2 * az.loo(tree).elpd

    def read(found: tuple[Any, float]) -> Answer:
        figures = analysis.of_analysis(found[0], ["Intercept", *problem.terms], found[1]).figures
        return Answer({name: figures[name] for name in ("mean", "loo")})

    return Job(run, read)


def _of_compare(document: Any) -> Answer:
    table = pd.DataFrame(document["summary"])
    return assessing.of_comparison(table["aic"], table["cv"], is_exact=False)


def _of_report(_: Any) -> Answer:
    return presenting.of_page(Path("command.html"))


def _of_study(read: Callable[[Any, int], Answer], count: int, rows: Any) -> Answer:
    return read(pd.DataFrame(rows), count)


def coverage_script(problem: Regression, count: int, resamples: int) -> Job:
    """The truth is the MLE, at the file's own covariates."""
    X, y = problem.arrays()
    truth = loops.glm("logistic")(y, X).params

    def draw(rng: np.random.Generator) -> Any:
        return X, (rng.logistic(X @ truth) > 0).astype(int)

    return studies.coverage_loop(draw, truth, count, resamples)


def saved_report(problem: Regression) -> Job:
    return command(_of_report, "report", presenting.saved(problem), "-o", "command.html")


def cases(sized: Sized) -> Iterator[Case]:
    def case(name: str, own: Side, theirs: Side, setup: Any = None, **options: Any) -> Case:
        options |= {"judged": "first", "then": "stop", "is_script": True, "setup": setup}
        return Case(f"cli {name}", own, [theirs], **options)

    def loop(prepare: Any, *arguments: Any) -> Side:
        return peer("statsmodels script", prepare, *arguments, parallel=True)

    for size, rows, many, count in [("small", 300, 1000, 100), ("large", 5000, 100_000, 1000)]:
        glm = Regression("logistic", max(sized(rows), 300), 6)
        data = ["--family", "bernoulli", "--data"]
        own = ours(command, _of_analyze, "analyze", glm.formula(), *data, glm)
        theirs = peer("Bambi script", bambi_script, glm)
        yield case(f"analyze logistic {rows}x6 {size}", own, theirs, glm.csv, target=2)

        glm = Regression("logistic", max(sized(many), 1000), 10)
        formulas = [glm.formula(columns) for columns in assessing.rivals(glm)]
        options = [*data, glm, "--methods", "mle", "--folds", 10]
        own = ours(command, _of_compare, "compare", *formulas, *options)
        theirs = loop(assessing.statsmodels_comparison, glm, 10)
        yield case(f"compare logistic {many}x10 {size}", own, theirs, glm.csv)

        glm, total, resamples = Regression("logistic", 100, 3), sized(count), sized(count)
        options = [*data, glm, "--methods", "wald,bootstrap", "--draws", resamples]
        read = partial(_of_study, studies.of_coverage, total)
        own = ours(
            command, read, "lab", "coverage", glm.formula(), *options, "--simulations", total
        )
        theirs = loop(coverage_script, glm, 8, resamples)
        yield case(f"lab coverage {count}x{count} {size}", own, theirs, glm.csv, unit="data sets")

        total = sized(10 * count)
        read = partial(_of_study, studies.of_deviance, total)
        own = ours(command, read, "lab", "deviance", "--simulations", total)
        theirs = loop(studies.statsmodels_deviance, studies.SIZES, sized(1000))
        yield case(f"lab deviance {10 * count} {size}", own, theirs, unit="data sets")

    for name, line in inputs.regressions("linear", sized).items():
        theirs = peer("ArviZ script", presenting.arviz_report, line)
        setup = partial(presenting.saved, line)
        yield case(f"report {name}", ours(saved_report, line), theirs, setup)
