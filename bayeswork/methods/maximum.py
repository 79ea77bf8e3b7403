"""Finds a model's maximum likelihood, by whichever search its likelihood calls for."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from bayeswork.errors import Finding, ModelError, listed
from bayeswork.graph.compiled import CompiledModel, read
from bayeswork.graph.marginal import NODES, MarginalModel, marginal_of
from bayeswork.graph.mixture import levels_of
from bayeswork.methods import mixtures, verdicts
from bayeswork.methods.options import Initvals, Potentials, require_count
from bayeswork.methods.starts import feasible_starts
from bayeswork.numerics.batching import Floats
from bayeswork.numerics.kinks import maximise_kinked, score_basis, shape_of_top
from bayeswork.numerics.objective import Objective
from bayeswork.numerics.search import explore, null_coordinates, ranked, summits_from
from bayeswork.numerics.summit import Status, Summit

# Newton's method takes time in the cube of the first, and a whole ascent for each of the second.
MAX_PARAMETERS, MAX_DISCRETE_VALUES = 2000, 5000
# Two quadrature rules agree if their log-likelihoods are this close.
QUADRATURE_ERROR = 1e-5


@dataclass(frozen=True)
class Maximum:
    """A log-likelihood and its highest true maximum."""

    objective: Objective
    #: Where the search began. Every start has a finite likelihood.
    starts: Floats
    summit: Summit
    findings: list[Finding]
    #: Whether the data bound the parameter there, as they do theta in Uniform(0, theta).
    is_cliff: bool = False

    @property
    def inside(self) -> Floats:
        """The maximum, moved off any edge: from an edge an ascent cannot come back."""
        return np.where(self.summit.culprits, self.starts[0], self.summit.point)


# The bootstrap starts from the MLE, so the two share one search.
_found: weakref.WeakKeyDictionary[CompiledModel, Maximum] = weakref.WeakKeyDictionary()


def maximise_likelihood(
    model: pm.Model,
    *,
    weights: ArrayLike | None = None,
    latent: Sequence[str] | None = None,
    quadrature_nodes: int | None = None,
    initvals: Initvals = None,
    potentials: Potentials = None,
) -> tuple[CompiledModel, Maximum]:
    """Integrate out what is latent, and maximise what is left over the priors' support."""
    reading = marginal_of(read(model, potentials), latent)
    initvals = {name: v for name, v in (initvals or {}).items() if name not in reading.integrated}
    if reading.space.size > MAX_PARAMETERS:
        raise ModelError(
            f"The model has {reading.space.size} parameters, and maximum likelihood is limited to "
            f"{MAX_PARAMETERS}. Use bw.nuts instead."
        )

    def search(reading: CompiledModel) -> Maximum:
        if initvals or weights is not None:
            return _search(reading, _objective(reading, weights), initvals)
        if reading not in _found:
            _found[reading] = _search(reading, _objective(reading, None), None)
        return _found[reading]

    if quadrature_nodes is not None:
        require_count("quadrature_nodes", quadrature_nodes, 1)
        reading = (
            reading.with_nodes(quadrature_nodes) if isinstance(reading, MarginalModel) else reading
        )
    maximum = search(reading)
    if quadrature_nodes is None and isinstance(reading, MarginalModel) and reading.has_quadrature:
        for _, nodes in pairwise(NODES):
            finer = reading.with_nodes(nodes)
            [value] = _objective(finer, weights).values(
                maximum.summit.point[None], np.zeros(1, int)
            )
            if abs(value - maximum.summit.value) < QUADRATURE_ERROR * max(
                reading.rows.count / 100, 1
            ):
                break
            reading, maximum = finer, search(finer)
    return reading, maximum


def _objective(model: CompiledModel, weights: ArrayLike | None) -> Objective:
    rows = model.likelihood_rows()
    objective = Objective(
        model.loglik,
        len(rows.of_term),
        model.responses,
        overhead=model.overhead,
        edges=model.space.edges,
    )
    if weights is None:
        return objective
    if len(rows.strata) > 1 or rows.n > rows.count:
        raise ModelError(f"weights needs independent rows, but the unit here is: {rows.unit}.")
    counts = np.asarray(weights, float).ravel()
    if len(counts) != rows.count:
        raise ModelError(f"There are {len(counts)} weights for {rows.count} observed rows.")
    if (bad := ~((counts >= 0) & (counts % 1 == 0))).any() or not counts.any():
        row = int(np.argmax(bad))
        raise ModelError(
            "weights says how many times each row occurred, so it must hold whole numbers that "
            f"are not negative and not all zero. Row {row} has {counts[row]:g}."
        )
    return replace(objective, weights=counts[rows.of_term][None])


def _search(model: CompiledModel, objective: Objective, initvals: Initvals) -> Maximum:
    space = model.space
    starts, findings = feasible_starts(model, objective, space.start_from(initvals)), []
    if space.discrete:
        found = ranked(summits_from(objective, _every_value(model, starts[0]), space.bounded))
        found, findings = replace(found, others=[]), [verdicts.discrete_finding(model)]
        found.best.basis[space.coordinates(space.discrete)] = 0
    elif model.is_mixture:
        fitted = mixtures.data_driven_starts(model, objective, starts[0])
        starts = mixtures.across_walls(model, objective, np.vstack([starts[:1], fitted]))
        found, findings = mixtures.search_mixture(model, objective, starts)
    else:
        summits = explore(objective, starts, space.bounded)
        found = ranked(summits)
        if found.best.status in (Status.FLAT, Status.STUCK) or _is_straight(objective, found.best):
            kinked = _at_a_kink(model, objective, starts, summits)
            if kinked is not None:
                return kinked

    summit = found.best
    if (summit.culprits & (space.units > 0)).any() and abs(summit.value) < 1e-3:
        # Every response is predicted with certainty, and only a wide prior's bound stopped that.
        summit = replace(summit, status=np.array(Status.RUNAWAY), culprits=space.units > 0)
    if summit.status != Status.INTERIOR or model.unused or _is_on_ridge(summit):
        _require_identified(model, objective, starts, summit)
    if summit.status > Status.KINK:
        # No direction is flat everywhere, so a level end is a plateau that the search got lost on.
        is_lost = summit.status == Status.FLAT and objective.length >= space.size
        status = Status.STUCK if is_lost else Status(int(summit.status))
        raise verdicts.no_estimate(model, status, summit.culprits)
    findings += verdicts.maximum_findings(model, summit, found.others)
    return Maximum(objective, starts, summit, findings)


def _require_identified(
    model: CompiledModel, objective: Objective, starts: Floats, summit: Summit
) -> None:
    space = model.space
    null = np.isin(space.owners, model.unused)
    # Scores show a flat direction only if there are enough of them, and no cliff hides the slope.
    is_blocked = summit.status == Status.STUCK and summit.precision > 0.5
    is_scarce = model.integrated and objective.length <= 2 * space.size
    if not (space.discrete or is_blocked or is_scarce):
        found = null_coordinates(objective, starts[[0, min(3, len(starts) - 1)]], space.bounded)
        if summit.status == Status.EDGE:  # two empty categories are both 0, whatever their ratio
            found[np.concatenate([np.zeros(0, int), *space.simplexes])] = False
        null |= found
    # A constant response makes every score alike, but its fault is the scale that goes to zero.
    if null.any() and not (summit.status == Status.UNBOUNDED and null[summit.culprits].any()):
        raise verdicts.no_estimate(model, Status.FLAT, null)


def _is_on_ridge(summit: Summit) -> bool:
    """Whether some estimates are so closely tied that a level ridge might have passed for a top."""
    basis = summit.basis[summit.basis.any(axis=1)]
    rows = basis / np.linalg.norm(basis, axis=1, keepdims=True)
    return bool((np.linalg.eigvalsh(rows @ rows.T) < 1e-6).any())


def _is_straight(objective: Objective, summit: Summit) -> bool:
    """Whether a seeming runaway has terms with slopes but no curvature. A real one loses both."""
    if summit.status != Status.RUNAWAY:
        return False
    axes = np.eye(len(summit.point))
    [hessian] = objective.expansions(summit.point[None], axes[None], np.zeros(1, int))[2]
    squares = objective.counts @ np.nan_to_num(objective.scores(summit.point)) ** 2
    return bool((np.abs(np.diag(hessian)) < 1e-6 * squares)[summit.culprits].any())


def _at_a_kink(
    model: CompiledModel, objective: Objective, starts: Floats, summits: list[Summit]
) -> Maximum | None:
    """Carry on, without curvature, from where Newton's method gave up."""
    highest = sorted((s for s in summits if s.status != Status.UNBOUNDED), key=lambda s: -s.value)
    points = np.array([summit.point for summit in highest[:3]])
    if model.integrated or (basis := score_basis(objective, points[0])) is None:
        return None
    found = maximise_kinked(objective, points, np.zeros(len(points), int), basis)
    summit = found[int(np.argmax(found.value))]
    if summit.status != Status.KINK or (shape := shape_of_top(objective, summit)) == "smooth":
        return None
    if shape == "cliff" and model.space.size > 1:  # along a cliff, an ascent can stall anywhere
        return None
    _require_identified(model, objective, starts, summit)
    finding = verdicts.kink_finding(model, shape == "cliff")
    return Maximum(objective, starts, summit, [finding], shape == "cliff")


def _every_value(model: CompiledModel, start: Floats) -> Floats:
    """A start for each combination of the discrete parameters' values."""
    names = model.space.discrete
    lowest, levels = map(
        np.concatenate, zip(*(levels_of(model.snapshot, n) for n in names), strict=True)
    )
    if (count := np.prod(levels, dtype=float)) > MAX_DISCRETE_VALUES:
        raise ModelError(
            f"{listed(names)} can take {count:.4g} values, and at most {MAX_DISCRETE_VALUES} can "
            "be maximised over. Narrow the prior's range.",
            names,
        )
    starts = np.tile(start, (int(count), 1))
    starts[:, model.space.coordinates(names)] = lowest + np.array(
        list(product(*map(range, levels)))
    )
    return starts
