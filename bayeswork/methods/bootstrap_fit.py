"""Makes a fit from a bootstrap's replicates, and says where they cannot be trusted."""

from collections import Counter

import numpy as np

from bayeswork.errors import EstimationError, Finding, listed
from bayeswork.graph.quantities import Draws, Quantities
from bayeswork.methods import reporting
from bayeswork.methods.refinements import Refinements
from bayeswork.methods.replication import Replication, Request
from bayeswork.numerics.batching import Floats, Mask
from bayeswork.numerics.bootstrap_intervals import MAX_FAILED_SHARE, is_unvaried, moments
from bayeswork.numerics.summit import Status
from bayeswork.results import BootstrapFit
from bayeswork.source import Source

RARELY_ON_EDGE = 0.01


def bootstrap_fit(replication: Replication, request: Request) -> BootstrapFit:
    """Describe the requested quantities, running the replicates if they have not been run."""
    original, resampler = replication.original, replication.resampler
    quantities, summit = original.quantities(request), original.maximum.summit
    estimate, on_edge, support = reporting.estimates(quantities, summit)
    values = reporting.unwrapped(quantities, replication.values(request), estimate)
    failed = np.array(replication.causes) != ""
    failures = dict(Counter(filter(None, replication.causes)))
    is_lost = failed & np.isnan(values).all(axis=1)
    if (~is_lost).sum() < 2:
        raise EstimationError(
            f"Of {replication.draws} replicates, almost none has an estimate: {_causes(failures)}."
        )

    missing = np.isnan(values).sum(axis=0)
    too_few = missing > MAX_FAILED_SHARE * replication.draws
    mean, se = moments(values.T)
    # A user's statistic has no known range, but is on the edge if what it reads is.
    outside = np.arange(len(estimate)) >= len(quantities.in_graph.owners)
    on_edge |= outside & _moves(quantities, summit.point, original.maximum.inside)
    blind, probes = _blind(replication, quantities), _unvaried(replication)
    unvaried = (is_unvaried(quantities.evaluate(probes), se) if probes else False) & ~blind
    usable = ~(too_few | on_edge | blind | unvaried)
    reached_edge = (values[:, None] == support).any(axis=1) & (se != 0) & ~on_edge & ~outside
    # A few finite values on an edge lie beyond any usual limit, and hardly move the SE.
    is_infinite = (reached_edge & np.isinf(values)).any(axis=0)
    often_on_edge = is_infinite | (reached_edge.mean(axis=0) > RARELY_ON_EDGE)

    def finding(code: str, chosen: Mask, message: str) -> list[Finding]:
        labels, variables = reporting.named(quantities, chosen)
        return [Finding(code, variables, message.replace("{}", listed(labels)))] if labels else []

    findings = [
        *original.model.snapshot.findings,
        *_failure_findings(quantities, values, failed, failures, too_few),
        *finding(
            "bootstrap_on_boundary",
            on_edge,
            "The estimate of {} is on the edge of its range, where the bootstrap is not valid, "
            "so it gives no standard error or interval there.",
        ),
        *finding(
            "replicates_on_boundary",
            often_on_edge,
            f"In {reached_edge[:, often_on_edge].any(axis=1).mean():.1%} of the bootstrap "
            "replicates, the estimate of {} is on the edge of its range. They are kept at that "
            "value; where it is infinite the standard error is undefined, so read the interval.",
        ),
        *finding(
            "spread_not_resampled",
            blind,
            "The wild bootstrap keeps the size of every residual, so it cannot say how much {} "
            "varies. Use kind='cases' for that.",
        ),
        *finding(
            "rests_on_one_unit",
            unvaried,
            "{} rests on one unit, which every replicate keeps and fits, so the bootstrap "
            "cannot say how much it varies. Use kind='parametric' for that.",
        ),
    ]

    def describe(others: Quantities) -> BootstrapFit:
        return bootstrap_fit(replication, Request(tuple(others.shapes), own=others))

    return BootstrapFit(
        method="bootstrap",
        estimate=quantities.dataset(estimate),
        se=quantities.dataset(np.where(usable, se, np.nan)),
        tree=reporting.tree_of(original.model, "bootstrap", quantities, values[None, ~is_lost]),
        findings=findings,
        unit=resampler.unit,
        source=Source(
            original.model,
            replication.whole_draws(),
            describe,
            is_weighted=original.maximum.objective.weights is not None,
            estimate=original.estimate,
            all_parts=replication.parts,
            lost=replication.lost,
            unvaried=probes,
            question=replication.question,
            rivals=[each.model for each in replication.candidates.values() if each is not original],
        ),
        kind=resampler.kind,
        draws=replication.draws,
        failures=failures,
        missing=quantities.dataset(missing),
        usable=quantities.dataset(usable),
        bias=quantities.dataset(np.where(usable, mean - estimate, np.nan)),
        wins=replication.wins,
        chosen=replication.chosen,
        refinements=Refinements(replication, request, values, estimate),
    )


def _causes(failures: dict[str, int]) -> str:
    return listed(f"{count} with {cause}" for cause, count in failures.items())


def _failure_findings(
    quantities: Quantities, values: Floats, failed: Mask, failures: dict[str, int], too_few: Mask
) -> list[Finding]:
    missing = np.isnan(values)
    incomplete = failed | missing.any(axis=1)
    if not incomplete.any():
        return []
    if others := int((incomplete & ~failed).sum()):
        failures = failures | {"a quantity that is undefined or absent": others}
    counts = missing.sum(axis=0)
    affected = too_few if too_few.any() else counts > counts.max(initial=0) / 2
    labels, variables = reporting.named(quantities, affected)
    if too_few.any():
        outcome = (
            f"The rest are not typical, so {listed(labels)} has no bootstrap standard error or "
            "interval. If a rare level is the cause, keep it in every resample with strata=, or "
            "merge it; otherwise simplify the model, or use the posterior."
        )
    elif labels:
        outcome = f"They are left out for {listed(labels)}, which shortens the tails a little."
    else:
        outcome = "None of the quantities reported here is affected."
    if labels and (counts < counts.max()).any():
        outcome += " Each quantity keeps every replicate that does estimate it."
    return [
        Finding(
            "too_many_failed_replicates" if too_few.any() else "failed_replicates",
            variables,
            f"{incomplete.sum()} of {len(values)} bootstrap replicates ({incomplete.mean():.1%}) "
            f"lack a whole estimate: {_causes(failures)}. {outcome}",
        )
    ]


def _moves(quantities: Quantities, start: Floats, end: Floats) -> Mask:
    before, after = reporting.values_at(quantities, np.array([start, end]))
    return np.asarray(~np.isclose(before, after, rtol=1e-12, atol=0, equal_nan=True))


def _blind(replication: Replication, quantities: Quantities) -> Mask:
    point = replication.original.maximum.inside
    step = replication.resampler.blind * np.random.default_rng(0).uniform(0.1, 0.2, len(point))
    return _moves(quantities, point, point + step * (1 + np.abs(point)))


def _unvaried(replication: Replication) -> Draws | None:
    """Probes of the directions that one unit decides alone, as it does its own level's mean.

    A kind that never drops the unit fits it perfectly every time, and so sees no variation.
    """
    units, original = replication.resampler.units, replication.original
    summit, rows = original.maximum.summit, original.model.rows
    if units is None or len(units.of_row) != len(rows.unit_of_row) or summit.status >= Status.KINK:
        return None
    if replication.resampler.kind == "cases" and (
        units.sizes.min() > 1 or units.occurrences is not None
    ):
        return None
    scores = rows.by_row(
        np.nan_to_num(original.maximum.objective.scores(summit.point, summit.basis))
    )
    variances, axes = np.linalg.eigh(units.scatter(scores, units.expected))
    steps = np.vstack([0 * summit.point, (summit.basis @ axes[:, variances < 1e-8]).T]) / 100
    return reporting.natural(original.model.space, summit.point + steps) if steps.any() else None
