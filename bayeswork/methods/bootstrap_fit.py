"""Makes a fit from a bootstrap's replicates, and says where they cannot be trusted."""

from collections import Counter
from dataclasses import replace

import numpy as np

from bayeswork.errors import EstimationError, Finding, listed
from bayeswork.graph.quantities import Quantities
from bayeswork.methods import reporting
from bayeswork.methods.refinements import Refinements, slopes_at
from bayeswork.methods.replication import Replication, Request
from bayeswork.numerics.batching import Floats, Mask
from bayeswork.numerics.bootstrap_intervals import MAX_FAILED_SHARE, moments
from bayeswork.results import BootstrapFit
from bayeswork.source import Source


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
    blind, unvaried = _blind(replication, quantities), _unvaried(replication, quantities, se)
    usable = ~(too_few | on_edge | blind | unvaried)
    reached_edge = (values[:, None] == support).any(axis=1) & (se != 0) & ~on_edge & ~outside

    def finding(code: str, chosen: Mask, message: str) -> list[Finding]:
        labels, variables = reporting.named(quantities, chosen)
        return [Finding(code, variables, message.replace("{}", listed(labels)))] if labels else []

    findings = [
        *_failure_findings(quantities, values, failed, failures, too_few),
        *finding(
            "bootstrap_on_boundary",
            on_edge,
            "The estimate of {} is on the edge of its range, where the bootstrap is not valid, "
            "so it gives no standard error or interval there.",
        ),
        *finding(
            "replicates_on_boundary",
            reached_edge.any(axis=0),
            f"In {reached_edge.any(axis=1).mean():.1%} of the bootstrap replicates, the estimate "
            "of {} is on the edge of its range. They are kept at that value; where it is "
            "infinite the standard error is undefined, so read the interval.",
        ),
        *finding(
            "spread_not_resampled",
            blind,
            "The wild bootstrap keeps the size of every residual, so it cannot say how much {} "
            "varies. Use kind='cases' for that.",
        ),
        *finding(
            "lone_unit_in_stratum",
            unvaried,
            "{} rests on a stratum of one unit, which every resample repeats, so the bootstrap "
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
            "interval. If a rare level is the cause, keep it in every resample with strata= or "
            "kind='bayesian', or merge it; otherwise simplify the model, or use the posterior."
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


def _unvaried(replication: Replication, quantities: Quantities, se: Floats) -> Mask:
    """The quantities that a lone unit decides, as the mean of a level with one row is."""
    units, original = replication.resampler.units, replication.original
    if units is None or units.sizes.min() > 1 or units.occurrences is not None:
        return np.zeros(len(se), bool)
    summit, rows = original.maximum.summit, original.model.rows
    [slopes] = slopes_at(quantities, summit.point[None], summit.basis)
    is_lone = units.sizes[units.stratum[units.of_row]] == 1
    if len(is_lone) != len(rows.unit_of_row):
        return np.asarray(se < 1e-2 * np.linalg.norm(slopes, axis=1))
    # The share of each quantity's variance that comes from the information in those units.
    lone = replace(original.maximum.objective, weights=rows.term_weights(is_lone[None] * 1.0))
    [information] = -lone.expansions(summit.point[None], summit.basis[None], np.zeros(1, int))[2]
    return np.asarray(np.vecdot(slopes @ information, slopes) > np.vecdot(slopes, slopes) / 4)
