"""How often each method's interval holds the true value, on the same simulated data sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayeswork.errors import BayesworkError, Finding, listed
from bayeswork.lab import study
from bayeswork.lab.candidate import Candidate, Reading, first_sentence
from bayeswork.lab.fitting import Fitter
from bayeswork.lab.intervals import LEVELS, METHODS, Answer, AroundFit, Plan, of_posterior
from bayeswork.lab.targets import Targets
from bayeswork.lab.truth import Data, Generate, Truth, as_truth, world_of
from bayeswork.methods.options import Potentials, Seed, VarNames, require_count
from bayeswork.numerics.batching import stop_if_abandoned
from bayeswork.numerics.bootstrap_intervals import moments
from bayeswork.numerics.executors import Executor
from bayeswork.numerics.intervals import tails
from bayeswork.present import tables
from bayeswork.present.display import Page

DEFAULT_METHODS = ("wald", "profile", "sandwich", "bootstrap", "posterior")
#: Each method's own distribution is kept for this many data sets.
PICTURED = 200


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Coverage(study.Study):
    """How each method's intervals did. `dataset` has the dims (parameter, interval).

    `coverage` is the share of intervals that held the truth, and `width` their mean length. `bias`,
    `rmse` and `sd` describe the estimates. `se` is the mean standard error that the method claimed,
    which should be near `sd`. `failed` counts the data sets with no interval.
    """

    #: Each data set's own `estimate`, `se`, `lower` and `upper`, and the `true` values.
    runs: xr.Dataset
    #: The quantiles of each method's distribution, less its estimate, for the first data sets.
    spreads: xr.DataArray
    #: The intervals' nominal level, and the rows in each data set.
    prob: float
    n: int
    #: What the intervals were meant to hold, in words.
    target: str

    def plot(self, kind: str = "coverage", **options: Any) -> Any:
        """Each method's "coverage", or its picture of the sampling "distribution". A figure."""
        from bayeswork.present import lab_plots  # matplotlib is slow to import

        if kind not in ("coverage", "distribution"):
            raise ValueError(f"kind must be 'coverage' or 'distribution'; got {kind!r}.")
        if kind == "coverage":
            return lab_plots.coverage(self.dataset, self.prob, **options)
        return lab_plots.distributions(self.runs, self.spreads, **options)

    def _page(self) -> Page:
        summary, parts = self.summary(), []
        summary = summary.drop(columns=["width_mcse", "rmse_mcse", "sd_mcse", "se_mcse"])
        for label, value in self.runs["true"].to_series().items():
            columns = ["coverage", "width", "bias", "rmse", "sd", "se", "failed"]
            title = f"{label} = {value:.4g}"
            parts.append((title, study.shown(summary.loc[label], columns)))
        headline = (
            f"{self.prob:.0%} intervals on {self.simulations:,} data sets of n = {self.n}, "
            f"for {self.target}\n\n"
        )
        return Page([(headline + parts[0][0], parts[0][1]), *parts[1:]], self.findings)


def coverage(
    model: Any,
    truth: Any = None,
    *,
    n: int | None = None,
    simulations: int = 1000,
    methods: Sequence[str] = DEFAULT_METHODS,
    prob: float = 0.95,
    draws: int = 1000,
    true_values: Mapping[str, Any] | None = None,
    var_names: VarNames = None,
    latent: Sequence[str] | None = None,
    potentials: Potentials = None,
    rebuild: bool = False,
    executor: Executor | None = None,
    checkpoint: study.File = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Coverage:
    """Count how often each of `methods` covers, when `model` is fitted to data from `truth`.

    `model` is a PyMC model, a formula, or a function from data to a model. `truth` is a `Truth`, or
    a function `(rng, n)` that returns data; by default, the model itself at its MLE. There are
    `simulations` data sets of `n` rows, and each interval is meant to hold `prob`.

    - `methods`: "wald", "profile" and "sandwich" are the MLE's. "bootstrap" is the cases
      bootstrap's percentile interval, and "basic", "normal", "bca" and "studentized" are its
      others. "parametric" is that bootstrap's percentile interval, and "posterior" is equal-tailed.
    - `draws`: the length of each bootstrap and each posterior.
    - `true_values`: what the intervals should hold. By default a `Truth`'s values of the same names
      or, for a function, the values that bring the model closest to it.
    - `var_names`, `latent`, `potentials`: as in `bw.mle`. `executor`: as in `bw.bootstrap`.
    - `rebuild`: call a model's function for every data set, even if it seems to pass them through.
    - `checkpoint`: a file that keeps finished work, from which the same call resumes.

    A data set with no interval is counted in `failed` and left out, which can flatter a method.
    """
    methods = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    if not methods or not set(methods) <= set(METHODS):
        raise ValueError(f"methods must be among {listed(METHODS, 20)}; got {methods}.")
    tails(prob)
    require_count("draws", draws, 20)
    if (
        truth is None
        and (callable(model) or isinstance(model, str))
        and not hasattr(model, "coords")
    ):
        raise ValueError("Only a model can be its own truth. With a function, pass truth= too.")
    truth = as_truth(Truth(model, potentials=potentials) if truth is None else truth)
    settings = {"study": "coverage", "n": n, "methods": methods, "prob": prob, "draws": draws}
    runner = study.Runner(settings, simulations, random_seed, executor, checkpoint, progressbar)
    if var_names is None and true_values is not None:
        var_names = list(true_values)
    reading = Reading(latent, potentials, rebuild)
    prepare = partial(_Work, model, truth, n, runner.seed, reading, methods, var_names, prob, draws)
    work = prepare()
    true, target, findings, pooled = work.targets.values(true_values, runner.seed)
    arrays = runner.run(prepare, work)[1]

    quantities = work.fitter.model.quantities(work.plan.names)
    coords = {"parameter": tables.element_labels(quantities.dataset(true)), "interval": methods}
    dims = ("run", "parameter", "interval")
    estimate, lower, upper = arrays["estimate"], arrays["lower"], arrays["upper"]
    answered = ~np.isnan(lower) & ~np.isnan(upper)
    slack = 1e-12 * np.abs(true[:, None])  # for a quantity that the model fixes
    held = (lower <= true[:, None] + slack) & (true[:, None] - slack <= upper)
    with np.errstate(all="ignore"):
        error = estimate - true[:, None]
        square, square_error = study.mean_and_error(error**2)
        sd = moments(np.moveaxis(estimate, 0, -1))[1]
        scatter_error = study.mean_and_error((error - study.mean_and_error(error)[0]) ** 2)[1]
        bias, bias_error = study.mean_and_error(error)
        figures = {
            "coverage": study.mean_and_error(np.where(answered, held, np.nan)),
            "width": study.mean_and_error(upper - lower),
            "bias": (bias, np.hypot(bias_error, sd / np.sqrt(pooled))),
            "rmse": (np.sqrt(square), square_error / (2 * np.sqrt(square))),
            "sd": (sd, scatter_error / (2 * sd)),
            "se": study.mean_and_error(arrays["se"]),
        }
    variables = study.with_errors(dims[1:], figures) | {
        "failed": (dims[1:], (~answered).sum(axis=0))
    }

    by_causes: dict[tuple[str, ...], list[str]] = {}
    for method, causes in zip(methods, arrays["cause"].T, strict=True):
        by_causes.setdefault(tuple(causes), []).append(method)
    for causes, alike in by_causes.items():
        findings += study.failure_findings(f"The {listed(alike)} interval", causes)
    if diverged := np.count_nonzero(arrays["divergences"]):
        message = (
            f"NUTS diverged on {diverged} of {simulations} data sets, so those posterior "
            "intervals may be too short. A non-centred form usually mends a hierarchy."
        )
        findings.append(Finding("divergences", (), message))
    runs = {name: (dims, arrays[name]) for name in ("estimate", "se", "lower", "upper")}
    return Coverage(
        dataset=xr.Dataset(variables, coords),
        runs=xr.Dataset({**runs, "true": ("parameter", true)}, coords),
        spreads=xr.DataArray(arrays["spread"], {**coords, "level": LEVELS}, (*dims, "level")),
        prob=prob,
        n=work.world.n,
        target=target,
        findings=findings,
        simulations=simulations,
        random_seed=runner.seed,
    )


class _Work:
    def __init__(
        self,
        model: Any,
        truth: Truth | Generate,
        n: int | None,
        seed: int,
        reading: Reading,
        methods: Sequence[str],
        var_names: VarNames,
        prob: float,
        draws: int,
    ) -> None:
        self.world, self._methods = world_of(truth, n, seed), methods
        self.fitter = Fitter(Candidate(model, self.world, reading, "posterior" in methods))
        self.targets = Targets(self.fitter, self.world, var_names)
        self._shapes = self.targets.shapes
        self.plan = Plan(self.fitter.candidate, list(self._shapes), prob, draws)
        is_quick = set(methods) <= {"wald", "sandwich"}
        self.block = min(self.fitter.block, 128 if is_quick else 16)

    def __call__(self, job: study.Job) -> Data:
        datasets, methods = self.world.draw(study.stream(job, 0), job[2]), self._methods
        shape = len(datasets), sum(int(np.prod(s)) for s in self._shapes.values()), len(methods)
        found = {name: np.full(shape, np.nan) for name in ("estimate", "se", "lower", "upper")}
        spreads = np.full(
            (int(np.clip(PICTURED - job[1], 0, job[2])), *shape[1:], len(LEVELS)), np.nan
        )
        causes, divergences = np.full((job[2], len(methods)), "", object), np.zeros(job[2], int)

        def record(i: int, method: str, compute: Callable[[], Answer]) -> None:
            column = methods.index(method)
            try:
                answer = compute()
            except BayesworkError as error:
                causes[i, column] = first_sentence(error)
                return
            for name, values in zip(
                found, (answer.estimate, answer.se, *answer.limits.T), strict=True
            ):
                found[name][i, :, column] = values
            if answer.spread and i < len(spreads):
                with np.errstate(invalid="ignore"):
                    spreads[i, :, column] = answer.spread() - answer.estimate[:, None]
            divergences[i] += answer.divergences
            if np.isnan(answer.limits).any():
                causes[i, column] = "no interval for some parameter, as for one on an edge"

        def fits_layout(opened: Any) -> bool:
            try:
                return bool(opened.model.quantities(self.plan.names).shapes == self._shapes)
            except BayesworkError:
                return False

        if others := [method for method in methods if method != "posterior"]:
            fits, reasons = self.fitter.fit(datasets)
            causes[:] = np.array(reasons)[:, None]
            arounds = {}
            for one in (each for fit in fits for each in fit):
                if not fits_layout(one.posed.opened):
                    causes[one.position] = "other parameters in its model"
                    continue
                stream = partial(study.stream, job, 1, one.position)
                arounds[one.position] = AroundFit(self.plan, datasets[one.position], one, stream)
            if "profile" in others:
                AroundFit.profile_together(list(arounds.values()))
            for position in list(arounds):
                stop_if_abandoned()
                around = arounds.pop(position)  # its replicates are let go when it is done
                for method in others:
                    record(position, method, partial(around.answer, method))
        if "posterior" in methods:  # which may exist where the MLE does not
            batches, causes[:, methods.index("posterior")] = self.fitter.candidate.pose(datasets)
            for batch in batches:
                for row, i in enumerate(batch.positions.tolist()):
                    if not fits_layout(batch.opened):
                        causes[i] = "other parameters in its model"
                        continue
                    rng = study.stream(job, 2, i)
                    record(
                        i,
                        "posterior",
                        partial(of_posterior, self.plan, datasets[i], batch[row], rng),
                    )
        return found | {"spread": spreads, "cause": causes.astype(str), "divergences": divergences}
