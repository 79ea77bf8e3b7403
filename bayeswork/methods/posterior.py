"""Makes a fit from Markov chains, with ArviZ's diagnostics and what they say."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import NDArray

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.quantities import Draws, Quantities
from bayeswork.methods import reporting
from bayeswork.methods.mixtures import draws_in_order
from bayeswork.methods.options import Potentials, require_count
from bayeswork.numerics.batching import Floats
from bayeswork.present.tables import TITLES
from bayeswork.results import Fit, PosteriorFit
from bayeswork.source import Source

# The thresholds of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), which ArviZ uses.
MAX_R_HAT, MIN_ESS = 1.01, 400
# ArviZ takes some milliseconds an element, so of more than this many, findings look at the worst.
MAX_JUDGED, WORST = 200, 50
# A longer vector of labels has diagnostics only if it is asked for by name.
MAX_LABELS_DIAGNOSED = 100


def require_chain_lengths(
    draws: int, tune: int, chains: int, target_accept: float | None = None
) -> None:
    """Refuse lengths that no diagnostic could be computed from, and a target that none can meet."""
    require_count("draws", draws, 4)
    require_count("tune", tune, 0)
    require_count("chains", chains, 1)
    if target_accept is not None and not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1; got {target_accept}.")


def posterior_fit(
    model: CompiledModel,
    method: str,
    requested: Quantities,
    draws: Draws,
    *,
    chains: int,
    steps: dict[str, str],
    stats: Mapping[str, NDArray[Any]] | None = None,
    findings: Sequence[Finding] = (),
    is_named: bool = False,
    **fields: Any,
) -> PosteriorFit:
    """`draws` holds the free variables, one chain after another along the leading axis.

    `is_named` says that the user chose `requested`. `fields` are further fields of the fit, such
    as `seconds`.
    """
    draws = draws_in_order(model, draws)

    def by_chain(quantities: Quantities) -> Floats:
        values = reporting.unwrapped(quantities, quantities.evaluate(draws))
        return values.reshape(chains, -1, len(quantities.owners))

    # Convergence is judged on the free variables, whichever quantities are reported.
    # A label that seldom changes has no useful R-hat, and its parameters show if it is stuck.
    space = model.space
    judged = [name for name in space.values if name not in space.discrete or not model.shapes[name]]
    free = model.quantities(judged or list(space.values))
    free_diagnostics = _diagnostics_of_worst(by_chain(free))
    all_findings = [*_convergence_findings(method, free, free_diagnostics), *findings]
    groups = {}
    if stats:
        coords = {"chain": np.arange(chains), "draw": np.arange(stats["lp"].shape[1])}
        groups["sample_stats"] = xr.Dataset(
            {k: (tuple(coords), v) for k, v in stats.items()}, coords
        )

    def describe(quantities: Quantities, is_named: bool = True) -> PosteriorFit:
        values = by_chain(quantities)
        skipped = [n for n in space.discrete if len(space.coordinates([n])) > MAX_LABELS_DIAGNOSED]
        wanted = is_named | ~np.isin(quantities.owners, skipped)

        def diagnose() -> dict[str, xr.Dataset]:
            is_known = quantities is free and len(free.owners) <= MAX_JUDGED
            diagnostics = free_diagnostics if is_known else _diagnostics_where(values, wanted)
            return {name: quantities.dataset(each) for name, each in diagnostics.items()}

        return PosteriorFit(
            method=method,
            estimate=quantities.dataset(values.mean(axis=(0, 1))),
            se=quantities.dataset(values.std(axis=(0, 1), ddof=1)),
            tree=reporting.tree_of(model, method, quantities, values, **groups),
            findings=[*model.snapshot.findings, *all_findings],
            unit=model.rows.unit,
            source=Source(model, draws, describe),
            diagnose=diagnose,
            steps=steps,
            divergences=int(stats["diverging"].sum()) if stats else 0,
            **fields,
        )

    return describe(requested, is_named)


def as_fit(source: Fit | xr.DataTree, model: pm.Model | None, potentials: Potentials) -> Fit:
    """A fit as it is, or a fit made from the tree that `pm.sample` returned for `model`."""
    if isinstance(source, Fit):
        if model is not None or potentials is not None:
            raise TypeError("A fit knows its model. Pass model= and potentials= only with a tree.")
        return source
    if not isinstance(source, xr.DataTree) or "posterior" not in source.children or model is None:
        raise TypeError("Pass a bayeswork fit, or a tree with a posterior group and its model=.")
    reading, chains = read(model, potentials), source["posterior"].sizes["chain"]
    draws = draws_of(reading, source)
    return posterior_fit(reading, "posterior", reading.quantities(), draws, chains=chains, steps={})


def draws_of(model: CompiledModel, tree: xr.DataTree) -> dict[str, NDArray[Any]]:
    """The free variables in a tree's posterior, one chain after another."""
    posterior, draws = tree["posterior"], {}
    for name in model.space.values:
        shape = model.shapes[name]
        if name not in posterior.data_vars or posterior[name].shape[2:] != shape:
            raise ModelError(f"The posterior lacks the model's {name}, of shape {shape}.", [name])
        draws[name] = posterior[name].transpose("chain", "draw", ...).to_numpy().reshape(-1, *shape)
    return draws


def _diagnostics(values: Floats) -> dict[str, Floats]:
    # ArviZ takes a range below 1e-15 for a constant, so small units are standardised away.
    spread = values.std(axis=(0, 1))
    standard = (values - values.mean(axis=(0, 1))) / np.where(spread > 0, spread, 1)
    chains = np.moveaxis(standard, -1, 0)
    # R-hat splits each chain in two, so one chain can be judged as its own two halves.
    length = chains.shape[-1] // 2
    several = chains if len(values) > 1 else chains[..., : 2 * length].reshape(-1, 2, length)
    # Most of a mixture's labels never change, and one of them can stand for all.
    is_constant = spread == 0
    stand_in = np.where(is_constant, np.argmax(is_constant), np.arange(len(spread)))
    own, back = np.unique(stand_in, return_inverse=True)
    with np.errstate(all="ignore"):
        return {
            "mcse_mean": spread * array_stats.mcse(chains[own])[back],
            "ess_bulk": array_stats.ess(chains[own], method="bulk")[back],
            "ess_tail": array_stats.ess(chains[own], method="tail", prob=(0.05, 0.95))[back],
            "r_hat": array_stats.rhat(several[own])[back],
        }


def _diagnostics_where(values: Floats, wanted: NDArray[np.bool_]) -> dict[str, Floats]:
    """NaN for the other elements."""
    if wanted.all() or not wanted.any():
        return _diagnostics(values)
    diagnostics = {}
    for name, found in _diagnostics(values[..., wanted]).items():
        diagnostics[name] = np.full(len(wanted), np.nan)
        diagnostics[name][wanted] = found
    return diagnostics


def _diagnostics_of_worst(values: Floats) -> dict[str, Floats]:
    """The diagnostics of the elements whose means or spreads wander most; the rest seem perfect."""
    chains, length, size = values.shape
    if size <= MAX_JUDGED or length < 20:
        return _diagnostics(values)
    centred = values[:, : length - length % 10] - values.mean(axis=(0, 1))
    with np.errstate(all="ignore"):
        wandering = [
            a.reshape(chains * parts, -1, size).mean(axis=1).var(axis=0)
            / a.var(axis=(0, 1))
            / parts
            for a in (centred, np.abs(centred))
            for parts in (2, 10)
        ]
    worst = np.argsort(np.max(wandering, axis=0))[-WORST:]  # NaN, which is stuck, comes last
    perfect = {"ess_bulk": np.inf, "ess_tail": np.inf, "r_hat": 1.0}
    found, diagnostics = _diagnostics(values[..., worst]), {}
    for name, value in perfect.items():
        diagnostics[name] = np.full(size, value)
        diagnostics[name][worst] = found[name]
    return diagnostics


def _convergence_findings(
    method: str, free: Quantities, diagnostics: Mapping[str, Floats]
) -> list[Finding]:
    findings = []
    # A continuous variable that never moved has no R-hat, and has certainly not converged.
    stuck = np.isnan(diagnostics["r_hat"]) & ~np.isin(free.owners, free.space.discrete)
    r_hat = np.where(stuck, np.inf, diagnostics["r_hat"])
    if (unmixed := r_hat > MAX_R_HAT).any():
        labels, variables = reporting.named(free, unmixed)
        message = (
            f"The {TITLES[method]} chains disagree about {listed(labels)}: R-hat reaches "
            f"{np.nanmax(r_hat):.3f}, above {MAX_R_HAT}. Run them longer; if R-hat stays high, "
            "look for several modes or for parameters that trade off against each other."
        )
        findings.append(Finding("high_r_hat", variables, message))
    ess = np.fmin(diagnostics["ess_bulk"], diagnostics["ess_tail"])
    if (scarce := ess < MIN_ESS).any():
        labels, variables = reporting.named(free, scarce)
        message = (
            f"{TITLES[method]} has as few as {np.nanmin(ess):.0f} effective draws of "
            f"{listed(labels)}, and intervals need {MIN_ESS}. Ask for more draws."
        )
        findings.append(Finding("low_ess", variables, message))
    return findings
