"""Checks that bayeswork's samplers agree with long runs of nutpie.

uv run python -m benchmarks.agreement [--posteriordb FOLDER] [NAME ...]

FOLDER holds posteriordb's kidiq, eight_schools, kilpisjarvi_mod and low_dim_gauss_mix data as CSV
files.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

import bayeswork as bw
from bayeswork import models
from benchmarks.answers import elements
from benchmarks.problems import gallery

GALLERY = ["exponential", "linear", "spline", "logistic", "counts", "survival"]
GALLERY += ["hierarchical", "eight_schools"]
type Builder = Callable[[], pm.Model]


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
    parser.add_argument("names", nargs="*", help="the models to run; by default, all")
    parser.add_argument("--posteriordb", type=Path)
    options = parser.parse_intermixed_args()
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
