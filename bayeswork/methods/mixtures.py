"""What a mixture needs beyond other models: starts from the data, no spikes, and one order."""

from dataclasses import replace
from itertools import chain, combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswork.errors import EstimationError, Finding, ModelError
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.joint import joint_of
from bayeswork.graph.marginal import MarginalModel, summed_posterior
from bayeswork.graph.mixture import levels_of
from bayeswork.graph.quantities import Draws
from bayeswork.methods import reporting
from bayeswork.methods.starts import posterior_objective
from bayeswork.numerics.batching import Floats, Indices, Mask, map_draws, take
from bayeswork.numerics.em import Mixture
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.search import Search, affordable_starts, ranked, summits_from
from bayeswork.numerics.summit import Status, Summit
from bayeswork.numerics.sweeps import from_python
from bayeswork.numerics.symmetry import Symmetry, find_symmetry

# A component of fewer units than this, and this many times denser than the rest, is a spike.
SPIKE_SIZE, SPIKE_DENSITY = 10, 6


def mixture_of(model: CompiledModel, objective: Objective | None = None) -> Mixture:
    """The model's complete-data form. `objective` is its log-likelihood, perhaps weighted."""
    if model.complete is None:
        raise ModelError(
            "The model has no mixture: no pm.Mixture response, and no discrete labels."
        )
    objective = objective or Objective(model.loglik, len(model.rows.of_term), model.responses)
    return Mixture(model.complete, objective, model.space.bounded)


def data_driven_starts(model: CompiledModel, objective: Objective | None, start: Floats) -> Floats:
    """Starts fitted to partitions of the data, which no choice of prior or units can spoil."""
    mixture = mixture_of(model, objective)
    return mixture.starts(start, max(affordable_starts(mixture.objective, len(start), 36), 6))


def across_walls(model: CompiledModel, objective: Objective, starts: Floats) -> Floats:
    """More starts, if ascents end where two ordered components meet and would like to cross.

    Swapping the pair's responsibilities gives the same fit on the wall's other side.
    """
    if not any(
        getattr(t, "name", "") in ("ordered", "chain") for t in model.snapshot.transforms.values()
    ):
        return starts
    mixture, newest = mixture_of(model, objective), starts
    for _ in range(2):
        ends = summits_from(objective, newest, model.space.bounded)
        walls = {
            round(float(s.value), 3): s
            for s in ends
            if s.status != Status.INTERIOR and np.isfinite(s.value)
        }
        if not walls:
            break
        points = np.array([walls[value].point for value in sorted(walls)[-6:]])
        shares = mixture.expect(points)[0]
        same = np.arange(shares.shape[2])
        swaps = [np.where(same == i, i + 1, np.where(same == i + 1, i, same)) for i in same[:-1]]
        swapped = np.concatenate([shares[..., order] for order in swaps])
        inside = np.where(model.space.bounded & (points < starts[0] - 5), starts[0] - 2, points)
        newest = mixture.maximise(swapped, np.tile(inside, (len(swaps), 1)))
        starts = np.vstack([starts, newest])
    return starts


def search_mixture(
    model: CompiledModel, objective: Objective, starts: Floats
) -> tuple[Search, list[Finding]]:
    """The highest maximum that is not a spike."""
    summits = summits_from(objective, starts, model.space.bounded)
    real, collapsed, smallest = sift(model, objective, summits)
    values = np.array([summit.value for summit in summits])
    failed = np.array([summit.status > Status.KINK for summit in summits])
    if not (real & ~failed).any() and collapsed.any():
        raise EstimationError(
            "A component of the mixture collapsed onto one or two points, or onto tied values, "
            "where the likelihood is unbounded, and no other maximum was found. There is no "
            "estimate and no AIC. Use fewer components, a shared scale, or the posterior.",
            model.responses,
        )
    chosen = [summit for summit, keep in zip(summits, real | ~real.any(), strict=True) if keep]
    found = ranked(in_order(model, chosen, objective))

    findings = []
    if (rivals := ~collapsed & ~real & ~failed & (values > found.best.value)).any():
        i = np.flatnonzero(rivals)[np.argmax(values[rivals])]
        message = (
            f"A higher maximum (log-likelihood {values[i]:.4f}) was passed over as spurious: one "
            f"of its components is a narrow spike on about {smallest[i]:.0f} rows."
        )
        findings.append(Finding("spurious_maximum", tuple(model.responses), message))
    if collapsed.mean() >= 0.25:
        message = (
            f"From {collapsed.sum()} of {len(summits)} starts, a component collapsed onto a point, "
            "where the likelihood is unbounded. The best true maximum is reported, but the data "
            "may hold an outlier, or fewer components."
        )
        findings.append(Finding("collapsed_component", tuple(model.responses), message))
    return found, findings


def sift(
    model: CompiledModel, objective: Objective, summits: list[Summit]
) -> tuple[Mask, Mask, Floats]:
    """Which summits are real, which have collapsed, and the size of each one's smallest spike.

    With a continuous response the likelihood is unbounded, and a few points that happen to lie
    close together give it high local maxima. By chance alone those gain about 2 log n, so a spike
    counts as a real cluster only if it gains well over that.
    """
    sizes, densities = mixture_of(model, objective).components(np.array([s.point for s in summits]))
    continuous = any(y.dtype.kind == "f" for y in model.responses.values())
    tight = continuous & (sizes < SPIKE_SIZE) & (densities > np.log(SPIKE_DENSITY))
    failed = np.array([summit.status > Status.KINK for summit in summits])
    smallest = np.where(tight, sizes, np.inf).min(axis=1)
    collapsed = (smallest < 2.5) | (failed & (densities > np.log(1e3)).any(axis=1))
    collapsed |= [summit.status == Status.UNBOUNDED for summit in summits]
    spiked = tight.any(axis=1) & ~collapsed

    values = np.array([summit.value for summit in summits])
    plain = ~collapsed & ~spiked
    needed = values[plain].max(initial=-np.inf) + 3 * np.log(objective.counts.sum()) + 5
    return plain | (spiked & ~failed & (values > needed)), collapsed, smallest


def symmetry_of(model: CompiledModel, point: Floats, objective: Objective) -> Symmetry | None:
    """How to renumber the components, if that leaves `objective` unchanged at a fitted point."""
    if not model.is_mixture or set(model.snapshot.potentials) - set(model.roles):
        return None
    mixture, space = mixture_of(model), model.space
    mixed = mixture.mixed(point[None])
    return find_symmetry(
        lambda points: mixture.densities(points)[:, mixed],
        lambda points: objective.values(points, np.zeros(len(points), int)),
        point,
        space.bounded,
        [space.coordinates([name]) for name in space.values],
        space.simplexes,
    )


def in_order(model: CompiledModel, summits: list[Summit], objective: Objective) -> list[Summit]:
    """The summits with exchangeable components in ascending order of location."""
    symmetry = symmetry_of(model, ranked(summits).best.point, objective)
    if symmetry is None:
        return summits

    def ordered(summit: Summit) -> Summit:
        vectors = np.vstack([summit.point, summit.heading, summit.basis.T])
        order = symmetry.by_location(summit.point)
        point, heading, *axes = symmetry.permuted(vectors, np.tile(order, (len(vectors), 1)))
        culprits = summit.culprits.copy()
        culprits[symmetry.members] = summit.culprits[symmetry.members[order]]
        return replace(
            summit, point=point, heading=heading, basis=np.array(axes).T, culprits=culprits
        )

    return [ordered(summit) for summit in summits]


def draws_in_order(model: CompiledModel, draws: Draws) -> Draws:
    """Posterior draws with their components in one order, if the priors too are exchangeable."""
    labels = [name for name in model.space.discrete if model.shapes[name]]
    if not (labels == model.space.discrete if labels else model.is_mixture):
        return draws
    try:
        summed = summed_posterior(model) if labels else model
    except ModelError:  # labels that cannot be summed out, as in a hidden Markov model
        return draws
    space = summed.space
    points = map_draws(space.unconstrain, {name: draws[name] for name in space.values}, space.size)
    symmetry = symmetry_of(summed, points[len(points) // 2], posterior_objective(summed))
    if symmetry is None or (isinstance(summed, MarginalModel) and summed.groups.width > 1):
        return draws
    orders = symmetry.aligning(points)
    ordered: dict[str, NDArray[Any]] = reporting.natural(space, symmetry.permuted(points, orders))
    return _with_labels(model, draws, ordered, orders) if labels else ordered


def _with_labels(model: CompiledModel, draws: Draws, ordered: Draws, orders: Indices) -> Draws:
    """Renumber the labels that name the components: those that keep the joint density as it was."""
    if not len(changed := np.flatnonzero((orders != np.arange(orders.shape[1])).any(axis=1))):
        return draws
    renumbered = {}
    for name in model.space.discrete:
        lowest, levels = levels_of(model.snapshot, name)
        if (levels == orders.shape[1]).all():
            old = draws[name].reshape(len(orders), -1) - lowest
            new = np.take_along_axis(np.argsort(orders, axis=1), old, axis=1) + lowest
            renumbered[name] = new.reshape(draws[name].shape).astype(draws[name].dtype)

    def densities(sample: Draws) -> Floats:
        terms, some = from_python(joint_of(model).terms), changed[:: len(changed) // 16 + 1]
        return np.array([terms(take(dict(sample), np.s_[row, ...])).sum() for row in some])

    before = densities(draws)
    for names in chain.from_iterable(combinations(renumbered, count) for count in (1, 2, 3)):
        result = {**draws, **ordered, **{name: renumbered[name] for name in names}}
        if np.allclose(densities(result), before, rtol=1e-9, atol=1e-6):
            return result
    return draws
