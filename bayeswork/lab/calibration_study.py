"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018).

If parameters come from the prior and data from them, the parameters are one more draw from that
data set's posterior, so their ranks among a right sampler's draws are uniform.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats

from bayeswork.errors import BayesworkError, EstimationError, Finding, ModelError, listed
from bayeswork.graph.compiled import as_pymc, read
from bayeswork.graph.opened import at_arguments
from bayeswork.graph.prior import reshaped_priors
from bayeswork.graph.quantities import Draws
from bayeswork.lab import study
from bayeswork.lab.candidate import Batch, Candidate, Reading, first_sentence
from bayeswork.lab.fitting import posterior_draws
from bayeswork.lab.truth import Data, ModelWorld, Truth, python_lock
from bayeswork.methods.gibbs import Conditionals, gibbs
from bayeswork.methods.mixtures import draws_in_order
from bayeswork.methods.options import Seed, VarNames, require_count
from bayeswork.methods.posterior import draws_of
from bayeswork.numerics.batching import Floats, map_draws, stop_if_abandoned
from bayeswork.numerics.executors import Executor
from bayeswork.present import tables
from bayeswork.present.display import Page
from bayeswork.results import Fit

#: Draws are thinned to this many, since dependent ones would bend the ranks too.
RANKED = 100
#: A right sampler is rejected this often, over all its quantities together.
ALPHA = 0.01
LOGLIK = "log likelihood"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Calibration(study.Study):
    """Where the true values fell among each sampler's draws. The dims are (sampler, parameter).

    `mean_rank` should be near 0.5, and `coverage_90`, the share of 90% intervals that held the
    truth, near 0.9. `p_value` is from ArviZ's test of uniform ranks, and `rejected` its verdict at
    1% over all the quantities together. `failed` counts the data sets with no draws.
    """

    #: Each data set's ranks, scaled to lie between 0 and 1; NaN where the sampler failed.
    ranks: xr.DataArray

    @property
    def rejected(self) -> list[str]:
        """The methods whose ranks are not uniform."""
        verdicts = self.dataset["rejected"].any("parameter").to_series()
        return list(verdicts.index[verdicts])

    @property
    def trees(self) -> dict[str, xr.DataTree]:
        """Each method's ranks in a `prior_sbc` group, for `az.plot_ecdf_pit`."""
        by_method = {m: self.ranks.sel(sampler=m, drop=True) for m in self.ranks["sampler"].values}
        return {
            str(method): xr.DataTree.from_dict(
                {
                    "prior_sbc": each.dropna("run")
                    .rename(run="draw")
                    .expand_dims(chain=[0])
                    .to_dataset("parameter")
                }
            )
            for method, each in by_method.items()
        }

    def plot(self, method: str | None = None, **options: Any) -> Any:
        """ArviZ's ECDF plot of one method's ranks, or of every method's. A `PlotCollection`."""
        from bayeswork.present import lab_plots  # matplotlib is slow to import

        trees = self.trees
        if method not in (None, *trees):
            raise ValueError(f"method must be one of {listed(trees)}; got {method!r}.")
        return lab_plots.ecdfs({method: trees[method]} if method else trees, **options)

    def _page(self) -> Page:
        parts = []
        for method in self.dataset["sampler"].values:
            rows = self.summary().loc[method]
            text = study.shown(rows, ["mean_rank", "coverage_90", "p_value", "failed"])
            verdict = "rejected" if method in self.rejected else "not rejected"
            parts.append(
                (f"{method} on {self.simulations:,} data sets from the prior: {verdict}", text)
            )
        return Page(parts, self.findings)


def calibration(
    model: pm.Model,
    methods: Sequence[str] | Mapping[str, str | Callable[..., Any]] = ("nuts", "gibbs"),
    *,
    conditionals: Conditionals = None,
    simulations: int = 200,
    draws: int = 1000,
    var_names: VarNames = None,
    executor: Executor | None = None,
    checkpoint: study.File = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Calibration:
    """Test whether samplers draw from the model's posterior, on data sets from its own prior.

    A method is "nuts", "gibbs" with any `conditionals`, or, in a dict, your own function. That
    takes any of `model`, `data` and `rng` by name, and returns a fit, a tree, or a dict of the free
    variables' draws. On each of `simulations` data sets, a chain of `draws` is thinned to about
    100, and the true values of `var_names` are ranked among them. The log-likelihood is ranked too,
    since a sampler that ignored the data would pass without it.

    It tests the sampler, and says nothing of whether the model suits your data. The priors must be
    proper and not very wide. `executor` and `checkpoint` are those of `coverage`.
    """
    listing = [methods] if isinstance(methods, str) else methods
    samplers = dict(listing) if isinstance(listing, Mapping) else {each: each for each in listing}
    if not samplers or not all(callable(s) or s in ("nuts", "gibbs") for s in samplers.values()):
        raise ValueError("methods must be 'nuts', 'gibbs', or a dict of those and of functions.")
    require_count("draws", draws, 20)
    settings = {"study": "calibration", "methods": list(samplers), "draws": draws}
    runner = study.Runner(settings, simulations, random_seed, executor, checkpoint, progressbar)
    work, arrays = runner.run(
        partial(_Work, as_pymc(model), samplers, conditionals, draws, var_names, runner.seed)
    )
    ranks, findings = arrays["rank"], []
    p_values = np.full(ranks.shape[1:], np.nan)
    for column, method in enumerate(samplers):
        causes = arrays["cause"][:, column]
        findings += study.failure_findings(method, causes)
        if (causes == "").sum() < 2:
            raise EstimationError(findings[-1].message.rpartition(" Its")[0])
        p_values[column] = array_stats.uniformity_test(ranks[causes == "", column].T)[0]
    rejected = p_values < ALPHA / len(work.labels)
    lags = study.mean_and_error(arrays["lag"])[0]
    for method, bad, lag in zip(samplers, rejected, lags, strict=True):
        if bad.any():
            labels = np.array(work.labels)[bad].tolist()
            message = f"{method} is not calibrated: its ranks of {listed(labels)} are not uniform."
            if np.nanmax(lag) > 0.3:
                message += " Its thinned draws are still correlated, so try more draws first."
            findings.append(Finding("not_calibrated", tuple(labels), message))

    inside = np.where(np.isnan(ranks), np.nan, np.abs(ranks - 0.5) < 0.45)
    figures = {
        "mean_rank": study.mean_and_error(ranks),
        "coverage_90": study.mean_and_error(inside),
    }
    dims, coords = ("sampler", "parameter"), {"sampler": list(samplers), "parameter": work.labels}
    others = {"p_value": p_values, "rejected": rejected, "failed": np.isnan(ranks).sum(axis=0)}
    variables = study.with_errors(dims, figures) | {n: (dims, v) for n, v in others.items()}
    return Calibration(
        dataset=xr.Dataset(variables, coords),
        ranks=xr.DataArray(ranks, coords, ("run", *dims)),
        findings=findings,
        simulations=simulations,
        random_seed=runner.seed,
    )


class _Work:
    block = 8

    def __init__(
        self,
        model: pm.Model,
        samplers: Mapping[str, str | Callable[..., Any]],
        conditionals: Conditionals,
        draws: int,
        var_names: VarNames,
        seed: int,
    ) -> None:
        joint = read(model)
        if reshaped := reshaped_priors(model):
            raise ModelError(
                f"Calibration draws from the prior, which {listed(reshaped)} changes in a way that "
                "cannot be drawn from (a Potential, or a transform such as ordered).",
                reshaped,
            )
        self._free, self._samplers = list(joint.space.values), samplers
        self._conditionals, self._draws = conditionals, draws
        self.world = ModelWorld(Truth(model, {}), None, seed, also=self._free)
        if not all(np.isfinite(self.world.probes[0][name]).all() for name in joint.responses):
            raise ModelError("The priors are so wide that their data overflow. Narrow them.")
        self.world.varying = list(joint.responses)
        self.candidate = Candidate(model, self.world, Reading(latent=[]), priors=True)
        labels = [name for name in joint.space.discrete if joint.shapes[name]]
        if var_names is None:
            var_names = [name for name in self._free if name not in labels]
        self._quantities = quantities = self.candidate.opened.joint.quantities(var_names)
        self.labels = [*tables.element_labels(quantities.dataset(quantities.owners)), LOGLIK]

    def __call__(self, job: study.Job) -> Data:
        datasets = self.world.draw(study.stream(job, 0), job[2])
        ranks, lags = np.full((2, job[2], len(self._samplers), len(self.labels)), np.nan)
        batches, reasons = self.candidate.pose(datasets)
        causes = np.repeat(np.array(reasons, object)[:, None], len(self._samplers), axis=1)
        for batch, row, i in (
            (b, r, i) for b in batches for r, i in enumerate(b.positions.tolist())
        ):
            true = {name: datasets[i][name][None] for name in self._free}
            data = {name: each for name, each in datasets[i].items() if name not in true}
            for column, sampler in enumerate(self._samplers.values()):
                stop_if_abandoned()
                rng = study.stream(job, 1, i)
                try:
                    draws = self._sample(sampler, data, batch[row], rng)
                except BayesworkError as error:
                    if callable(sampler) or (self._conditionals and job[1] + i == 0):
                        raise  # the user's own code is at fault, not this data set
                    causes[i, column] = first_sentence(error)
                    continue
                step = max(len(draws[self._free[0]]) // RANKED, 1)
                together = {n: np.concatenate([true[n], draws[n][::step]]) for n in self._free}
                measured = self._measured(together, batch[row])
                target, values = measured[0], measured[1:]
                below, tied = (values < target).sum(axis=0), (values == target).sum(axis=0)
                # Spreading a rank over its cell, and ties over theirs, makes it exactly uniform.
                ranks[i, column] = (below + rng.random(len(target)) * (tied + 1)) / (
                    len(values) + 1
                )
                with np.errstate(all="ignore"):
                    centred = values - values.mean(axis=0)
                    lag = (centred[1:] * centred[:-1]).sum(axis=0) / (centred**2).sum(axis=0)
                lags[i, column] = np.nan_to_num(lag)
        return {"rank": ranks, "lag": lags, "cause": causes.astype(str)}

    def _measured(self, draws: Draws, posed: Batch) -> Floats:
        """The ranked quantities at each draw, with a mixture's components in one order."""
        opened = posed.opened
        with python_lock:
            draws = draws_in_order(opened.joint, draws)
            space, plain = (
                opened.joint.space,
                opened.joint.quantities(list(self._quantities.shapes)),
            )
            quantities = opened.quantities_at(plain, posed.arguments)
            points = map_draws(space.unconstrain, dict(draws), space.size)
            loglik = at_arguments(opened.loglik, posed.arguments)
            totals = map_draws(loglik, points, self.world.n).sum(axis=1)
            return np.column_stack([quantities.evaluate(draws), np.fmax(totals, -np.inf)])

    def _sample(self, sampler: Any, data: Data, posed: Batch, rng: np.random.Generator) -> Draws:
        if sampler == "nuts":
            return posterior_draws(self.candidate, data, posed, self._draws, rng)[0]
        with python_lock:
            build = partial(self.candidate.build, data)
            if sampler == "gibbs":
                lengths: dict[str, Any] = {"draws": self._draws, "chains": 1, "progressbar": False}
                return gibbs(build(), self._conditionals, random_seed=rng, **lengths).source.draws
            offered: dict[str, Callable[[], Any]] = {
                "model": build,
                "data": partial(self.world.for_user, data),
                "rng": lambda: rng,
            }
            wanted = inspect.signature(sampler).parameters
            found = sampler(**{name: make() for name, make in offered.items() if name in wanted})
        joint = posed.opened.joint
        if isinstance(found, Fit | xr.DataTree):
            return draws_of(joint, found.tree if isinstance(found, Fit) else found)
        for name in self._free:
            given = found.get(name) if isinstance(found, Mapping | pd.DataFrame) else None
            if not np.ndim(given) or np.shape(given)[1:] != joint.shapes[name]:  # type: ignore[arg-type]
                raise ModelError(
                    f"A sampler must return a fit, a tree, or a dict with the draws of {name} "
                    f"along a new first axis, before its shape {joint.shapes[name]}.",
                    [name],
                )
        return {n: np.asarray(found[n], joint.space.values[n].dtype) for n in self._free}
