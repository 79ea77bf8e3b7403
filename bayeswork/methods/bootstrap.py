"""The bootstrap: the spread of the MLE over data sets like the one observed."""

from collections.abc import Callable, Sequence
from dataclasses import fields

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from bayeswork.errors import EstimationError, Finding, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.maximum import Maximum, maximise_likelihood
from bayeswork.methods.mixtures import symmetry_of
from bayeswork.methods.options import Initvals, Potentials, Seed, VarNames, require_count
from bayeswork.methods.resampling import KINDS, Resampler
from bayeswork.methods.verdicts import coordinate_names
from bayeswork.numerics.batching import Mask, in_threads
from bayeswork.numerics.refit import Refits, Refitter
from bayeswork.numerics.summit import Status
from bayeswork.present.progress import progress
from bayeswork.results import BootstrapFit, Source

# The replicates that fail are the extreme ones. Past this share, the rest mislead.
MAX_FAILED_SHARE = 0.05

CAUSES = {
    Status.RUNAWAY: "no finite maximum (separation)",
    Status.FLAT: "a parameter not identified",
    Status.UNBOUNDED: "an unbounded likelihood",
    Status.STUCK: "no convergence",
}


def bootstrap(
    model: pm.Model,
    *,
    kind: str | None = None,
    draws: int = 2000,
    weights: ArrayLike | None = None,
    latent: Sequence[str] | None = None,
    quadrature_nodes: int | None = None,
    var_names: VarNames = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> BootstrapFit:
    """Refit the MLE to `draws` replicate data sets.

    `kind="cases"` resamples rows, or whole groups where an effect ties rows together, so it stays
    valid when the model's variance is wrong. `kind="parametric"` simulates from the fitted model,
    latent variables included, so it trusts the model but needs no independent units. The default
    is "cases" where there are such units. The other options are those of `bw.mle`.

    Each replicate is converged to 1e-3 of a standard error, or else counted in `fit.failed`.
    """
    require_count("draws", draws, 2)
    if kind not in (None, *KINDS):
        raise ValueError(f"kind must be one of {listed(map(repr, KINDS))}; got {kind!r}.")
    reading, maximum = maximise_likelihood(
        model,
        weights=weights,
        latent=latent,
        quadrature_nodes=quadrature_nodes,
        initvals=initvals,
        potentials=potentials,
    )
    requested = reading.quantities(var_names)
    if maximum.is_cliff or reading.space.discrete:
        names = reading.space.discrete or list(reading.space.values)
        raise EstimationError(
            f"The likelihood jumps as {listed(names)} changes, and for such a parameter the "
            "bootstrap is not valid however large the sample. Use the posterior.",
            names,
        )
    chosen = kind or ("parametric" if reading.rows.indivisible else "cases")
    resample = KINDS[chosen](reading, maximum)
    with progress("Bootstrap", draws, progressbar) as advance:
        rng = np.random.default_rng(random_seed)
        refits = _refit_all(reading, maximum, resample, draws, rng, advance)

    kept = refits.status <= Status.KINK
    counts = {cause: int((refits.status == status).sum()) for status, cause in CAUSES.items()}
    failures = {cause: count for cause, count in counts.items() if count}
    causes = listed(f"{count} with {cause}" for cause, count in failures.items())
    if kept.sum() < 2:
        raise EstimationError(f"Of {draws} replicates, almost none has an estimate: {causes}.")
    trusted = sum(failures.values()) <= MAX_FAILED_SHARE * draws
    findings = [_failure_finding(reading, refits, causes, trusted)] if failures else []
    if symmetry := symmetry_of(reading, maximum.summit.point, maximum.objective):
        orders = symmetry.aligning(refits.point[kept], maximum.summit.point)
        for vectors in (refits.point, refits.heading):
            vectors[kept] = symmetry.permuted(vectors[kept], orders)
    sample = reporting.natural(reading.space, refits.point[kept])

    def describe(quantities: Quantities) -> BootstrapFit:
        estimate, on_edge, support = reporting.estimates(quantities, maximum.summit)
        values, reached_edge = reporting.values_with_edges(
            quantities, refits.point[kept], refits.heading[kept], support
        )
        values = reporting.unwrapped(quantities, values, estimate)
        usable = trusted & ~on_edge
        with np.errstate(invalid="ignore"):  # an infinite replicate leaves the SD undefined
            se = np.where(usable, values.std(axis=0, ddof=1), np.nan)
        return BootstrapFit(
            method="bootstrap",
            estimate=quantities.dataset(estimate),
            se=quantities.dataset(se),
            tree=reporting.tree_of(reading, "bootstrap", quantities, values[None]),
            findings=findings + _edge_findings(quantities, on_edge, reached_edge),
            unit=reading.rows.unit,
            source=Source(reading, sample, describe, is_weighted=weights is not None),
            kind=chosen,
            draws=draws,
            failures=failures,
            usable=quantities.dataset(usable),
        )

    return describe(requested)


def _refit_all(
    model: CompiledModel,
    maximum: Maximum,
    resample: Resampler,
    draws: int,
    rng: np.random.Generator,
    advance: Callable[[int], None],
) -> Refits:
    objective, size = maximum.objective, model.space.size
    refit = Refitter(objective, maximum.summit, maximum.inside, model.space.bounded)
    # Blocks depend on the model alone and each has its own stream, so threads change nothing.
    block = objective.gradient_lanes * int(
        np.clip(2**20 // objective.cost // objective.gradient_lanes, 1, 4)
    )
    block = min(block, max(2**24 // size**2, 1))
    counts = [min(block, draws - first) for first in range(0, draws, block)]

    def refit_block(job: tuple[np.random.Generator, int]) -> Refits:
        return refit(resample(*job), job[1])

    blocks = []
    for refits in in_threads(refit_block, zip(rng.spawn(len(counts)), counts, strict=True)):
        blocks.append(refits)
        advance(len(refits.point))
    return Refits(*(np.concatenate([getattr(b, f.name) for b in blocks]) for f in fields(Refits)))


def _failure_finding(model: CompiledModel, refits: Refits, causes: str, trusted: bool) -> Finding:
    failed = refits.status > Status.KINK
    blame = refits.culprits[failed].sum(axis=0)
    labels, variables = coordinate_names(model, blame > blame.max() / 2)
    outcome = (
        "They are left out, which shortens the tails a little."
        if trusted
        else "The rest are not typical, so the bootstrap gives no standard errors or intervals. "
        "Merge rare levels, simplify the model, or use the posterior."
    )
    return Finding(
        "failed_replicates" if trusted else "too_many_failed_replicates",
        variables,
        f"{failed.sum()} of {len(failed)} bootstrap replicates ({failed.mean():.1%}) have no "
        f"estimate: {causes}{f', mostly in {listed(labels)}' if labels else ''}. {outcome}",
    )


def _edge_findings(quantities: Quantities, on_edge: Mask, reached_edge: Mask) -> list[Finding]:
    findings = []
    if on_edge.any():
        labels, variables = reporting.named(quantities, on_edge)
        message = (
            f"The estimate of {listed(labels)} is on the edge of its range, where the bootstrap "
            "is not valid, so it gives no standard error or interval there."
        )
        findings.append(Finding("bootstrap_on_boundary", variables, message))
    if (reached_edge := reached_edge & ~on_edge).any():
        labels, variables = reporting.named(quantities, reached_edge.any(axis=0))
        message = (
            f"In {reached_edge.any(axis=1).mean():.1%} of the bootstrap replicates, the estimate "
            f"of {listed(labels)} is on the edge of its range. They are kept at that value; "
            "where it is infinite the standard error is undefined, so read the interval."
        )
        findings.append(Finding("replicates_on_boundary", variables, message))
    return findings
