"""Races bayeswork's samplers against nutpie, and checks that they agree with its long runs.

uv run python benchmarks/samplers.py speed [NAME ...]
uv run python benchmarks/samplers.py agreement [--posteriordb FOLDER] [NAME ...]

Speed is the worst parameter's bulk ESS per second of warm-up and sampling, the median of five runs
of four chains on all cores. Compiling is left out for every sampler. FOLDER holds posteriordb's
kidiq, eight_schools, kilpisjarvi_mod and low_dim_gauss_mix data as CSV files.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats

import bayeswork as bw
from bayeswork import models

GALLERY = ["exponential", "linear", "spline", "logistic", "counts", "survival"]
GALLERY += ["hierarchical", "eight_schools"]
type Builder = Callable[[], pm.Model]


def gallery(name: str) -> Any:
    return import_module(f"bayeswork.models.{name}")


def simulated(kind: str, rows: int, columns: int) -> pm.Model:
    """Covariates with correlation 0.5, or for a hierarchy `columns` groups."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    mean = X @ rng.normal(size=columns) / columns
    with pm.Model() as model:
        if kind == "hierarchy":
            group = np.arange(rows) % columns
            y = X[:, 0] + rng.normal(size=columns)[group] + rng.normal(size=rows)
            level = pm.Normal("level", pm.Normal("mu"), pm.HalfNormal("tau"), shape=columns)
            pm.Normal("y", level[group] + pm.Normal("b") * X[:, 0], pm.HalfNormal("sd"), observed=y)
            return model
        eta = pm.Normal("intercept", 0, 5) + X @ pm.Normal("beta", 0, 5, shape=columns)
        if kind == "regression":
            sd = pm.InverseGamma("variance", 1, 1) ** 0.5
            pm.Normal("y", eta, sd, observed=rng.normal(mean))
        elif kind == "logistic":
            pm.Bernoulli("y", logit_p=eta, observed=rng.logistic(mean) > 0)
        else:
            pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(mean)))
    return model


SPEED: dict[str, Builder] = {
    name: gallery(name).build for name in GALLERY if name not in ("exponential", "survival")
} | {
    f"{kind}-{rows}x{columns}": partial(simulated, kind, rows, columns)
    for kind, rows, columns in [
        ("regression", 1000, 10),
        ("regression", 10_000, 30),
        ("logistic", 1000, 10),
        ("poisson", 1000, 10),
        ("hierarchy", 5000, 1000),
    ]
}


def elements(posterior: xr.DataTree, names: list[str]) -> np.ndarray:
    """The draws as (element, chain, draw)."""
    parts = [posterior[name].to_numpy() for name in names]
    return np.moveaxis(np.concatenate([a.reshape(*a.shape[:2], -1) for a in parts], axis=2), 2, 0)


def speed(name: str, model: pm.Model) -> None:
    names, theirs = [rv.name for rv in model.free_RVs], nutpie.compile_pymc_model(model)

    def by_nutpie(adaptation: str, seed: int) -> tuple[xr.DataTree, float]:
        options = {"adaptation": adaptation, "chains": 4, "seed": seed, "progress_bar": False}
        began = time.perf_counter()  # building its tree is not timed, so that takes a second run
        nutpie.sample(theirs, save_warmup=False, return_raw_trace=True, **options)
        seconds = time.perf_counter() - began
        return nutpie.sample(theirs, save_warmup=False, **options), seconds

    def by_us(method: Callable[..., Any], seed: int) -> tuple[xr.DataTree, float]:
        fit = method(model, random_seed=seed, progressbar=False)
        return fit.tree, fit.seconds if fit.method == method.__name__ else np.nan

    def rate(run: Callable[[int], tuple[xr.DataTree, float]]) -> float:
        runs = map(run, range(1, 6))
        return np.median(
            [array_stats.ess(elements(t["posterior"], names)).min() / s for t, s in runs]
        )

    peers = [rate(partial(by_nutpie, adaptation)) for adaptation in ("diag", "low_rank")]
    ours = [rate(partial(by_us, method)) for method in (bw.nuts, bw.gibbs)]
    cells = [f"{each:,.0f}" for each in peers]
    cells += [f"{each:,.0f} ({each / max(peers):.1f}x)" if each > 0 else "" for each in ours]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def mixture_summed() -> pm.Model:
    """The gallery's mixture as nutpie can sample it: no labels, and the means in order."""
    priors = gallery("mixture")
    with pm.Model() as model:
        ordered = {"transform": pm.distributions.transforms.ordered, "initval": [55, 80]}
        mean = pm.Normal("mean", priors.MEAN, priors.MEAN_SD, shape=2, **ordered)
        sd = pm.InverseGamma("variance", priors.A, priors.B, shape=2) ** 0.5
        waiting = models.load("faithful")["waiting"]
        pm.NormalMixture("y", pm.Dirichlet("weight", [1, 1]), mean, sd, observed=waiting)
    return model


def changepoint_summed() -> pm.Model:
    """The gallery's changepoint, with the year summed out by hand."""
    priors, counts = gallery("changepoint"), models.load("coal")["disasters"].to_numpy()
    years, before = np.arange(1, len(counts)), np.cumsum(counts)[:-1]
    with pm.Model() as model:
        early, late = (pm.Gamma(name, priors.A, priors.B) for name in ("early", "late"))
        loglik = before * pm.math.log(early) + (counts.sum() - before) * pm.math.log(late)
        pm.Potential("y", pm.math.logsumexp(loglik - years * early - years[::-1] * late))
    return model


def from_posteriordb(folder: Path, name: str, summed: bool = False) -> pm.Model:
    data = {key: each.to_numpy(float) for key, each in pd.read_csv(folder / f"{name}.csv").items()}
    with pm.Model() as model:
        if name == "kidiq":
            X = np.column_stack([data["mom_hs"] ** 0, data["mom_hs"], data["mom_iq"]])
            mean = np.column_stack([X, X[:, 1] * X[:, 2]]) @ pm.Flat("beta", shape=4)
            pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"])
        elif name == "kilpisjarvi_mod":
            mean = pm.Normal("alpha", 9.3, 100) + pm.Normal("beta", 0, 1 / 30) * data["x"]
            pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=data["y"])
        elif name == "eight_schools":
            mean = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
            pm.Normal("y", mean, data["sigma"], observed=data["y"])
        else:
            share, sd = pm.Beta("theta", 5, 5), pm.HalfNormal("sigma", 2, shape=2)
            if summed:
                ordered = {"transform": pm.distributions.transforms.ordered, "initval": [-3, 3]}
                mean = pm.Normal("mu", 0, 2, shape=2, **ordered)
                pm.NormalMixture("y", [1 - share, share], mean, sd, observed=data["y"])
            else:
                z = pm.Bernoulli("z", share, shape=len(data["y"]))
                pm.Normal("y", pm.Normal("mu", 0, 2, shape=2)[z], sd[z], observed=data["y"])
    return model


def agreement(name: str, model: pm.Model, reference: pm.Model) -> bool:
    """Print the largest gaps from nutpie, in Monte Carlo SEs, for the means and for the SDs."""
    names = [rv.name for rv in reference.free_RVs]
    options = {"draws": 10_000, "chains": 4, "target_accept": 0.95, "seed": 0, "tune": 1000}
    compiled = nutpie.compile_pymc_model(reference)
    tree = nutpie.sample(compiled, adaptation="low_rank", progress_bar=False, **options)
    theirs, common = elements(tree["posterior"], names), {"draws": 2500, "random_seed": 0}
    fits = [bw.nuts(model, **common), bw.gibbs(model, **common)]
    if name in (*GALLERY, "mixture", "changepoint") and hasattr(gallery(name), "conditionals"):
        fits.append(bw.gibbs(model, gallery(name).conditionals(model), **common))
    cells, worst = [], 0.0
    for fit in fits:
        both = theirs, elements(fit.tree["posterior"], names)
        gaps = [
            np.abs(
                np.subtract(*(statistic(each, axis=(1, 2)) for each in both))
                / np.hypot(*(array_stats.mcse(each, method=method) for each in both))
            ).max()
            for method, statistic in (("mean", np.mean), ("sd", np.std))
        ]
        cells.append("{:.1f}, {:.1f}".format(*gaps))
        worst = np.max([worst, *gaps])
    print(f"| {name} | {len(theirs)} | {' | '.join(cells)} |", flush=True)
    return bool(worst < 4.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["speed", "agreement"])
    parser.add_argument("names", nargs="*", help="the models to run; by default, all")
    parser.add_argument("--posteriordb", type=Path)
    options = parser.parse_intermixed_args()
    if options.what == "speed":
        print("| model | nutpie diag | nutpie low_rank | NUTS | Gibbs |\n|---|---|---|---|---|")
        for name in options.names or SPEED:
            speed(name, SPEED[name]())
        return

    cases: dict[str, tuple[Builder, Builder]] = {n: (gallery(n).build,) * 2 for n in GALLERY}
    cases["mixture"] = gallery("mixture").build, mixture_summed
    cases["changepoint"] = gallery("changepoint").build, changepoint_summed
    for name in ("kidiq", "kilpisjarvi_mod", "eight_schools", "low_dim_gauss_mix"):
        if options.posteriordb:
            build = partial(from_posteriordb, options.posteriordb, name)
            cases[f"posteriordb-{name}"] = build, partial(build, summed=True)
    print("| model | parameters | NUTS | Gibbs | Gibbs by hand |\n|---|---|---|---|---|")
    agreed = [agreement(n, *(build() for build in cases[n])) for n in options.names or cases]
    raise SystemExit(0 if all(agreed) else "Some gap exceeds 4.5 Monte Carlo SEs.")


if __name__ == "__main__":
    main()
