"""Expected squared error, taken apart into squared bias, variance and noise."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayeswork.errors import EstimationError, ModelError, listed
from bayeswork.lab import study
from bayeswork.lab.builders import by_name
from bayeswork.lab.candidate import Reading
from bayeswork.lab.predictors import joined, predictor_of
from bayeswork.lab.truth import Data, Generate, ModelWorld, Truth, as_truth, python_lock, world_of
from bayeswork.methods.options import Potentials, Seed, require_count
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.executors import Executor
from bayeswork.present.display import Page

#: Jobs in a study, whose scatter gives its errors; fitted curves kept; bins for the noise along x.
JOBS, CURVES, BINS = 40, 30, 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BiasVariance(study.Study):
    """Each model's expected squared error, in parts. `dataset` has the dim `model`.

    `bias2`, `variance` and `noise` add up to `total`. `bias2` is corrected for the simulation's own
    noise, so can fall just below zero. `test_error` is measured on separate test sets, as a check
    on `total`. `failed` counts the data sets with no prediction.
    """

    #: The parts at each `point`, the `true_mean`, the `fitted_mean`, and some single `curves`.
    along: xr.Dataset
    #: The rows in each data set, and the column that was predicted.
    n: int
    response: str
    #: The covariate by which the points are sorted.
    x: str

    def plot(self, kind: str = "error", **options: Any) -> Any:
        """The parts of the "error" by model, the fitted "curves", or the parts "along" x."""
        from bayeswork.present import lab_plots  # matplotlib is slow to import

        if kind not in ("error", "curves", "along"):
            raise ValueError(f"kind must be 'error', 'curves' or 'along'; got {kind!r}.")
        if kind == "error":
            return lab_plots.error_parts(self.dataset, **options)
        draw = lab_plots.curves if kind == "curves" else lab_plots.parts_along
        return draw(self.along, self.x, self.response, **options)

    def _page(self) -> Page:
        title = (
            f"Squared error of {self.response}, over {self.simulations:,} data sets of n = {self.n}"
        )
        columns = ["bias2", "variance", "noise", "total", "test_error"]
        columns += ["failed"] if self.dataset["failed"].any() else []
        return Page([(title, study.shown(self.summary(), columns))], self.findings)


def bias_variance(
    models: Any,
    truth: Any,
    *,
    n: int | None = None,
    simulations: int = 1000,
    mean: Callable[[Any], Any] | None = None,
    response: str | None = None,
    x: str | None = None,
    points: int = 2000,
    latent: Sequence[str] | None = None,
    potentials: Potentials = None,
    rebuild: bool = False,
    executor: Executor | None = None,
    checkpoint: study.File = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> BiasVariance:
    """Fit each of `models` to data sets from `truth`, and compare the fitted means with the true.

    `models` is one model, a list or a dict. Each is as in `coverage`, or is a scikit-learn-style
    estimator, or `Bagged(model)`.

    - `mean`: a function from data to the true mean in each row. A `Truth` knows its own.
    - `response`: the column to predict, if it is not "y" or the `Truth`'s observed variable.
    - `points`: about how many fresh rows to score at, if the covariates are random. Fixed ones are
      scored at their own rows.
    - `x`: the covariate by which the points are sorted and plotted; by default, the first.

    The other options are those of `coverage`.
    """
    models, truth = by_name(models), as_truth(truth)
    require_count("points", points, 1)
    if mean is None and not isinstance(truth, Truth):
        raise ValueError("Bias needs the true mean. Pass mean=, a function of the truth's data.")
    settings = {"study": "bias_variance", "models": [*map(str, models)], "n": n, "points": points}
    runner = study.Runner(settings, simulations, random_seed, executor, checkpoint, progressbar)
    reading, block = Reading(latent, potentials, rebuild), min(-(-simulations // JOBS), 256)
    work, sums = runner.run(
        partial(_Work, models, truth, n, runner.seed, reading, mean, response, x, points, block)
    )
    findings = []
    for name, causes in zip(models, sums["cause"].T, strict=True):
        findings += study.failure_findings(f"The model {name}", causes)
        if (causes == "").sum() < 2:
            raise EstimationError(findings[-1].message.rpartition(" Its")[0])

    # The jackknife leaves out one job at a time. Axes: (job, model, point).
    totals = [sums[name] for name in ("count", "error", "square")]
    bias2, variance = _parts(*(each.sum(axis=0) for each in totals))
    left_out = _parts(*(each.sum(axis=0) - each for each in totals))
    noise, noise_error = study.mean_and_error(sums["noise"])

    def overall(whole: Floats, without_each: Floats) -> tuple[Floats, Floats]:
        error = _jackknife(without_each.mean(axis=-1))
        if len(work.points) > 1:  # the points are themselves a sample, a data set at a time
            by_set = [each.mean(axis=1) for each in np.split(whole, work.cuts, axis=1)]
            error = np.hypot(error, study.mean_and_error(np.array(by_set))[1])
        return whole.mean(axis=1), error

    reducible, reducible_error = overall(bias2 + variance, left_out[0] + left_out[1])
    figures = {
        "bias2": overall(bias2, left_out[0]),
        "variance": overall(variance, left_out[1]),
        "noise": (np.full(len(models), noise), np.full(len(models), noise_error)),
        "total": (reducible + noise, np.hypot(reducible_error, noise_error)),
        "test_error": study.mean_and_error(sums["test_error"]),
    }
    failed = {"failed": ("model", (sums["cause"] != "").sum(axis=0))}
    by_point = {
        "bias2": (bias2, _jackknife(left_out[0])),
        "variance": (variance, _jackknife(left_out[1])),
    }
    binned = sums["binned"].sum(axis=0)
    along = xr.Dataset(
        {
            **study.with_errors(("model", "point"), by_point),
            "noise": ("point", (binned[0] / np.maximum(binned[1], 1))[work.bins(work.x_values)]),
            "true_mean": ("point", work.true),
            "fitted_mean": (("model", "point"), work.true + totals[1].sum(0) / totals[0].sum(0)),
            "curves": (("run", "model", "point"), sums["curves"]),
        },
        {"model": list(models), "x": ("point", work.x_values)},
    )
    return BiasVariance(
        dataset=xr.Dataset(study.with_errors(["model"], figures) | failed, {"model": list(models)}),
        along=along.sortby("x"),
        n=work.world.n,
        response=work.response,
        x=work.x or "row",
        findings=findings,
        simulations=simulations,
        random_seed=runner.seed,
    )


def _parts(count: Floats, error: Floats, square: Floats) -> tuple[Floats, Floats]:
    """Unbiased estimates of the squared bias, which can so fall below zero, and the variance."""
    with np.errstate(all="ignore"):
        variance = (square - error**2 / count) / np.where(count > 1, count - 1, np.nan)
        return (error / count) ** 2 - variance / count, variance


def _jackknife(left_out: Floats) -> Floats:
    return np.asarray(left_out.std(axis=0) * np.sqrt(len(left_out) - 1))


class _Work:
    def __init__(
        self,
        models: Mapping[str, Any],
        truth: Truth | Generate,
        n: int | None,
        seed: int,
        reading: Reading,
        mean: Callable[[Any], Any] | None,
        response: str | None,
        x: str | None,
        points: int,
        block: int,
    ) -> None:
        self.world = world = world_of(truth, n, seed)
        self.block, self._mean, example = block, mean, world.probes[0]
        observed = world.responses if isinstance(world, ModelWorld) else ["y"]
        self.response = response or observed[0]
        if len(observed) > 1 or np.ndim(example.get(self.response, 0)) != 1:
            raise ModelError(
                f"Squared error needs one response with a number in each row. Name it with "
                f"response=; the truth's data are {listed(example)}."
            )
        self._is_random = world.varying != [self.response]
        count = max(-(-points // world.n), 10) if self._is_random else 1
        self.points = world.draw(np.random.default_rng([seed, 0, 1]), count)
        self.cuts = np.cumsum([len(each[self.response]) for each in self.points])[:-1]
        self.true = np.concatenate(self._true_means(self.points))

        columns = joined(self.points, self.response)
        plain = [n for n, each in columns.items() if each.ndim == 1 and each.dtype.kind in "biuf"]
        if x is not None and x not in plain:
            raise ValueError(f"x must be one of the covariates ({listed(plain)}); got {x!r}.")
        self.x = x or next(iter(plain), None)
        self.x_values = self._x_of(self.points)
        levels = np.linspace(0, 1, BINS + 1)[1:-1]
        cuts = np.quantile(self.x_values, levels) if self._is_random else self.x_values
        self._edges = np.unique(cuts)
        self._predictors = []
        for name, model in models.items():
            with study.about(name):
                self._predictors.append(
                    predictor_of(model, world, self.response, self.points, reading)
                )

    def bins(self, x: Floats) -> Any:
        """Each fixed value of x is a bin of its own."""
        return np.searchsorted(self._edges, x)

    def __call__(self, job: study.Job) -> Data:
        train, test = (self.world.draw(study.stream(job, i), job[2]) for i in (0, 1))
        errors = np.full((job[2], len(self._predictors), len(self.true)), np.nan)
        test_error, causes = errors[..., 0].copy(), np.full(errors.shape[:2], "", object)
        for column, predict in enumerate(self._predictors):
            for i, found in enumerate(predict(train, test, partial(study.stream, job, 2))):
                if isinstance(found, str) or not np.isfinite(found[0]).all():
                    causes[i, column] = found if isinstance(found, str) else "no finite prediction"
                    continue
                errors[i, column] = found[0] - self.true
                test_error[i, column] = np.mean((test[i][self.response] - found[1]) ** 2)

        # From the training sets, so that the test error stays an independent check.
        squares = [
            (data[self.response] - mean) ** 2
            for data, mean in zip(train, self._true_means(train), strict=True)
        ]
        bins, size = self.bins(self._x_of(train)), len(self._edges) + 1
        binned = [np.bincount(bins, weights, size) for weights in (np.concatenate(squares), None)]
        return {
            "count": (causes == "").sum(axis=0)[None, :, None],
            "error": np.nansum(errors, axis=0)[None],
            "square": np.nansum(errors**2, axis=0)[None],
            "curves": errors[: max(CURVES - job[1], 0)] + self.true,
            "noise": np.array([each.mean() for each in squares]),
            "binned": np.array([binned], float),
            "test_error": test_error,
            "cause": causes.astype(str),
        }

    def _x_of(self, datasets: Sequence[Data]) -> Floats:
        columns = [d[self.x] if self.x else np.arange(len(d[self.response])) for d in datasets]
        return np.concatenate(columns, dtype=float)

    def _true_means(self, datasets: Sequence[Data]) -> list[Floats]:
        with python_lock:
            if self._mean is None:
                assert isinstance(self.world, ModelWorld)
                return list(self.world.mean(datasets))
            means = [np.asarray(self._mean(self.world.for_user(data)), float) for data in datasets]
        if means[0].shape not in ((), datasets[0][self.response].shape):
            raise ModelError(f"mean must return a number for each row; got shape {means[0].shape}.")
        return [
            np.broadcast_to(m, d[self.response].shape) for m, d in zip(means, datasets, strict=True)
        ]
