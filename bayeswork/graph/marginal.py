"""A model with its latent variables integrated out, which the methods treat like any other."""

import copy
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayeswork.errors import ModelError, listed
from bayeswork.graph.compiled import CompiledModel, flat, once_per_model
from bayeswork.graph.mixture import levels_of
from bayeswork.graph.quantities import Draws
from bayeswork.graph.rows import GroupedRows
from bayeswork.graph.snapshot import Snapshot
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics import effects, labels
from bayeswork.numerics.batching import Floats, Indices, call, map_draws
from bayeswork.numerics.dependence import reached
from bayeswork.numerics.packing import Shapes, unflattened
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sparsity import find_groups

#: Quadrature uses the first of these that the next one confirms.
NODES = (25, 75, 225)
# Dense Hessians of one group's effects, ways to label one group, and numbers held in one pass.
MAX_EFFECTS, MAX_WAYS, MAX_CELLS = 2000, 256, 60_000_000


class MarginalModel(CompiledModel):
    """`space` holds the parameters alone, and each term of `loglik` is a whole group's."""

    def __init__(self, joint: CompiledModel, latent: Sequence[str]) -> None:
        super().__init__(joint.snapshot, joint.roles, without=latent)
        self._latent, self.joint_space = list(latent), joint.space
        self._require_integrable()
        self._own = joint.space.coordinates(list(self.space.values))
        self._hidden = joint.space.coordinates(self._latent)
        self._start = joint.space.start[self._hidden]
        self.has_labels = latent[0] in joint.space.discrete
        if self.has_labels:
            ranges = (levels_of(self.snapshot, name) for name in latent)
            self._lowest, self._levels = map(np.concatenate, zip(*ranges, strict=True))

        priors = {name: self.snapshot.densities[name] for name in latent}
        # As arguments of their own, the parameters are not recomputed for each latent value.
        vectors, space = joint.space.split(list(self.space.values), latent)
        terms = space.at_point(joint.likelihood_terms() | priors)
        jacobians = [j for name, j in space.log_jacobians.items() if name in latent]
        self._joint = to_jax([*vectors, self.response_values], flat([*terms.values(), *jacobians]))
        self._find_structure(joint)
        self.is_gaussian = not self.has_labels and self._is_quadratic()
        self.has_quadrature = (
            not self.has_labels and not self.is_gaussian and self.groups.width == 1
        )
        self._set_nodes(NODES[0] if self.has_quadrature else 1)

    def with_nodes(self, nodes: int) -> Self:
        """The same model with another quadrature rule; one node is Laplace's approximation."""
        if nodes > 1 and not (self.has_quadrature or self.is_gaussian or self.has_labels):
            raise ModelError(
                f"Quadrature needs one scalar effect a group, but {listed(self._latent)} has up "
                f"to {self.groups.width}. Leave quadrature_nodes out.",
                self._latent,
            )
        if not self.has_quadrature or nodes == self.nodes:
            return self
        if nodes not in self._variants:
            self._variants[nodes] = variant = copy.copy(self)
            variant._set_nodes(nodes)
        return self._variants[nodes]

    @property
    def is_mixture(self) -> bool:
        return self.has_labels

    @cached_property
    def log_posterior(self) -> Partial:
        """(point, {}) -> terms that sum to the parameters' log posterior density."""
        priors = {name: self.snapshot.densities[name] for name in self.space.values}
        if hanging := _depending_on(self.snapshot, priors, self._latent):
            raise ModelError(
                f"The prior of {listed(hanging)} depends on {listed(self._latent)}, so integrating "
                "that out of the likelihood leaves no posterior to sample.",
                hanging,
            )
        priors |= {n: g for n, g in self.snapshot.potentials.items() if n not in self._terms}
        graphs = self.space.at_point(self.with_responses(priors)) | {
            f"/{name}": jacobian for name, jacobian in self.space.log_jacobians.items()
        }
        prior = to_jax([self.space.point], flat(graphs.values()))
        return Partial(_with_prior, self.loglik, prior, jax.device_put(self.responses))

    def loglik_of_rows(self, names: Sequence[str], rows: slice) -> Partial:
        """{name: natural value} -> the terms of some units of one stratum."""
        strata = self.rows.strata
        first = sum(each.size for each in strata[: [s.names for s in strata].index(tuple(names))])
        units = first + np.arange(rows.start, rows.stop)
        arrays = jax.device_put((self.responses, self.rows.of_term, units))
        return Partial(_of_units, self.loglik, self.space.unconstrain, *arrays)

    def most_likely(self, point: Floats) -> Floats:
        """The joint model's point, with the latent values that are most likely at this one."""
        if not self.has_labels:
            return np.asarray(self._with_effects(point[None], None)[0])
        ways = call(Partial(labels.by_way, self._integrand), point, self.responses)[0]
        best = np.argmax(ways, axis=1)[self.groups.of_value]
        return self._joined(point, np.asarray(self._integrand.values)[best, np.arange(len(best))])

    def with_effects(self, draws: Draws, rng: np.random.Generator | None) -> dict[str, Any]:
        """The draws with effects added: drawn given the data or, with no `rng`, at their modes.

        That is exact for normal effects and data, and otherwise Laplace's approximation.
        """
        points = map_draws(self.space.unconstrain, dict(draws), self.space.size)
        joint = self.joint_space
        return dict(map_draws(joint.constrain, self._with_effects(points, rng), joint.size))

    def _with_effects(self, points: Floats, rng: np.random.Generator | None) -> Floats:
        shape = len(points), len(self._hidden)
        noise = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        function = Partial(_effects_at, self._integrand, jax.device_put(self.responses))
        return self._joined(points, map_draws(function, (points, noise), 16 * self.overhead))

    def _joined(self, points: Floats, hidden: Floats) -> Floats:
        order = np.argsort(np.concatenate([self._own, self._hidden]))
        return np.concatenate([points, hidden], axis=-1)[..., order]

    def with_drawn_labels(self, points: Floats, rng: np.random.Generator) -> Floats:
        """The joint model's points, with the labels drawn from their distribution at each."""
        draw = Partial(labels.drawn, self._integrand, self.groups.of_value, self.responses)
        seeds = rng.integers(2**32, size=len(points), dtype=np.uint32)
        joint = np.empty((len(points), len(self._own) + len(self._hidden)))
        joint[:, self._own] = points
        joint[:, self._hidden] = map_draws(draw, (points, seeds), self.overhead)
        return joint

    @cached_property
    def redrawn_labels(self) -> Partial:
        """(state, seed) -> the labels, drawn a whole group at a time given the rest."""
        draw = Partial(labels.drawn, self._integrand, self.groups.of_value, self.responses)
        shapes = tuple((name, self.snapshot.initial[name].shape) for name in self._latent)
        return Partial(_Redrawn(shapes), draw, self.space.unconstrain)

    def rules_out_some_labels(self) -> bool:
        """Whether some labels depend on one another, and not every way to set them is possible."""
        if self.groups.width == 1:
            return False
        ways = call(Partial(labels.by_way, self._integrand), self._probes[0], self.responses)[0]
        return bool((~np.isfinite(ways) & self._integrand.possible).any())

    def _require_integrable(self) -> None:
        discrete = self.joint_space.discrete
        if len({name in discrete for name in self._latent}) > 1 or self.space.discrete:
            names = list(dict.fromkeys([*self._latent, *self.space.discrete]))
            raise ModelError(
                f"{listed(names)} mix discrete and continuous unknowns in a way that cannot be "
                "integrated out. Write the labels as a pm.Mixture, or use the posterior.",
                names,
            )
        if bounded := _depending_on(self.snapshot, self.space.natural, self._latent):
            raise ModelError(
                f"The range of {listed(bounded)} depends on {listed(self._latent)}, so that cannot "
                "be integrated out.",
                bounded,
            )
        for name, graph in self.snapshot.potentials.items():
            if name not in self._terms and self.snapshot.uses([graph]) & set(self._latent):
                raise ModelError(
                    f"The Potential {name} changes the distribution of {listed(self._latent)} "
                    "without normalising it, so the model has no marginal likelihood.",
                    [name],
                )

    def _find_structure(self, joint: CompiledModel) -> None:
        if self.has_labels:
            self._require_within(self._levels.max(), MAX_WAYS, "values of one label")
        # The groups must hold for any responses. Covariates that are passed as such stay fixed.
        responses = {name: self.responses[name] for name in self.snapshot.observed}
        terms = Partial(_of_latent, self._joint, jax.device_put(self.responses))
        changed = partial(reached, terms, self._start, (self.space.start, responses))
        self.groups = groups = find_groups(changed, len(self._start))

        # The new terms are the groups that hold data, and the rows that hold no latent value.
        data = groups.of_term[: len(joint.rows.of_term)]
        source = np.where(data < groups.count, data, groups.count + np.arange(len(data)))
        sources, first, ties = np.unique(source, return_index=True, return_inverse=True)
        order = np.argsort(first)
        is_plain = np.array_equal(sources[order], np.arange(groups.count))
        self._chosen = None if is_plain else jax.device_put(sources[order])
        variable = np.unique(joint.space.owners[self._hidden], return_inverse=True)[1]
        kinds = np.full(groups.count + len(data), -1)
        np.maximum.at(kinds, groups.of_value, variable)
        self.rows = GroupedRows(
            joint.rows, np.argsort(order)[ties], kinds[sources[order]], self._latent
        )
        self._variants: dict[int, Self] = {}

    @cached_property
    def _probes(self) -> list[Floats]:
        """A term may overflow or saturate at one of these points, but not at all three."""
        rng, space = np.random.default_rng(0), self.space
        noise = rng.uniform(0.2, 0.7, space.size) * rng.choice([-1, 1], space.size)
        return [
            np.where(space.bounded, space.start + noise, start + size * noise)
            for start, size in ((space.start, 1), (0, 1e-4), (0, 1e-9))
        ]

    def _terms_at(self, point: Floats, hidden: Floats) -> Floats:
        return np.asarray(call(self._joint, point, hidden, self.responses))

    def _is_quadratic(self) -> bool:
        """Whether every term's third difference in the effects is zero.

        Any smooth density is nearly quadratic over a short step, and the data's units are unknown.
        """
        direction = np.random.default_rng(1).normal(size=len(self._start))

        def is_level(stride: float, tolerance: float) -> bool:
            places = [self._start + t * stride * direction for t in (-1, 0, 1, 2)]
            terms = np.array([[self._terms_at(p, at) for p in self._probes] for at in places])
            with np.errstate(invalid="ignore"):
                third = np.abs(np.diff(terms, 3, axis=0)) / (1 + np.abs(terms).max(axis=0))
            return bool((third <= tolerance).all())

        # Over long steps, effects that nearly cancel in some row leave it fewer digits.
        return is_level(1, 1e-11) and all(is_level(10.0**power, 1e-7) for power in (4, 8, 16, 40))

    def _set_nodes(self, nodes: int) -> None:
        """Build `loglik`, refusing first what would not fit in memory."""
        groups, self.nodes = self.groups, nodes
        self._integrand: Any
        if self.has_labels:
            ways = float(np.prod(labels.levels_by_slot(groups, self._levels), dtype=float))
            self._require_within(ways, MAX_WAYS, "ways to label rows that depend on one another")
            self.overhead = int(ways) * len(groups.of_term)
            self._require_within(self.overhead, MAX_CELLS, "numbers in each evaluation")
            self._integrand = labels.labels_of(self._joint, groups, self._lowest, self._levels)
            self.complete = Partial(_complete, self._integrand, self._chosen)
            self.loglik, how = Partial(_summed, self.complete), "summed out"
        else:
            self._require_within(groups.width, MAX_EFFECTS, "effects that depend on one another")
            self.overhead = effects.cells_needed(groups, nodes)
            self._require_within(self.overhead, MAX_CELLS, "numbers in each evaluation")
            self._integrand = effects.effects_of(
                self._joint, groups, self._start, nodes, self.is_gaussian
            )
            self.complete = None
            self.loglik = Partial(_integrated, self._integrand, self._chosen)
            how = "integrated out " + (
                "exactly"
                if self.is_gaussian
                else f"by adaptive Gauss-Hermite quadrature with {nodes} nodes"
                if nodes > 1
                else "by Laplace's approximation"
            )
        self.integrated = dict.fromkeys(self._latent, how)

    def _require_within(self, needed: float, limit: int, what: str) -> None:
        if needed > limit:
            raise ModelError(
                f"Integrating out {listed(self._latent)} takes {needed:.4g} {what}, and the limit "
                f"is {limit:,}. Simplify the model, or use the posterior.",
                self._latent,
            )


_marginals: weakref.WeakKeyDictionary[CompiledModel, dict[tuple[str, ...], MarginalModel]]
_marginals = weakref.WeakKeyDictionary()


def marginal_of(model: CompiledModel, latent: Sequence[str] | None = None) -> CompiledModel:
    """The model with `latent` integrated out; by default, whatever it has that is latent."""
    if model.integrated:
        return model
    latent = model.latent if latent is None else [latent] if isinstance(latent, str) else latent
    if unknown := [name for name in latent if name not in model.space.values]:
        raise ModelError(
            f"latent names {listed(unknown)}, but the free variables are "
            f"{listed(model.space.values)}.",
            unknown,
        )
    if not (names := tuple(name for name in model.space.values if name in latent)):
        return model
    made = _marginals.setdefault(model, {})
    if names not in made:
        made[names] = MarginalModel(model, names)
    return made[names]


def summed_posterior(model: CompiledModel) -> CompiledModel:
    """The model with its discrete variables summed out of the whole posterior density."""
    return marginal_of(_with_priors_inside(model) or model, model.space.discrete)


@once_per_model
def _with_priors_inside(model: CompiledModel) -> CompiledModel | None:
    """A prior or a Potential that depends on labels must be in their sum, as the likelihood is."""
    snapshot, discrete = model.snapshot, model.space.discrete
    priors = {name: snapshot.densities[name] for name in model.space.values if name not in discrete}
    inside = _depending_on(snapshot, priors | snapshot.potentials, discrete)
    roles = dict.fromkeys(snapshot.potentials, "prior") | model.roles
    moved = {f"the prior of {name}": priors[name] for name in inside if name in priors}
    roles |= dict.fromkeys([*moved, *(name for name in inside if name not in priors)], "likelihood")
    if not discrete or roles == model.roles:
        return None
    snapshot = copy.copy(snapshot)
    snapshot.potentials = snapshot.potentials | moved
    snapshot.densities = snapshot.densities | {
        name: 0 * snapshot.values[name].sum() for name in inside if name in priors
    }
    return CompiledModel(snapshot, roles)


def _depending_on(snapshot: Snapshot, graphs: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    return [key for key, graph in graphs.items() if snapshot.uses([graph]) & set(names)]


@dataclass(frozen=True)
class _Redrawn:
    shapes: Shapes

    def __call__(self, draw: Partial, unconstrain: Partial, state: Any, seed: jax.Array) -> Any:
        own = {name: value for name, value in state.items() if name not in dict(self.shapes)}
        drawn = unflattened(self.shapes, draw((unconstrain(own), seed)))
        return {name: value.astype(state[name].dtype) for name, value in drawn.items()}


def _of_latent(joint: Partial, data: Any, hidden: jax.Array, others: tuple[Any, Any]) -> Any:
    point, responses = others
    return joint(point, hidden, data | responses)


def _effects_at(integrand: effects.Effects, responses: Any, inputs: tuple[Any, Any]) -> Any:
    return effects.conditional_effects(integrand, responses, *inputs)


def _integrated(
    integrand: effects.Effects, chosen: Indices | None, point: jax.Array, responses: Any
) -> Any:
    integrals, terms = effects.integrate(integrand, point, responses)
    return integrals if chosen is None else jnp.concatenate([integrals, terms])[chosen]


def _complete(
    integrand: labels.Labels, chosen: Indices | None, point: jax.Array, responses: Any
) -> Any:
    ways, terms = labels.by_way(integrand, point, responses)
    ways = jnp.where(jnp.isnan(ways), -jnp.inf, ways)
    lone = jnp.where(jnp.arange(ways.shape[1]) == 0, terms[:, None], -jnp.inf)
    return ways if chosen is None else jnp.concatenate([ways, lone])[chosen]


def _summed(complete: Partial, point: jax.Array, responses: Any) -> Any:
    return jax.nn.logsumexp(complete(point, responses), axis=1)


def _with_prior(loglik: Partial, prior: Partial, responses: Any, point: jax.Array, _: Any) -> Any:
    return jnp.concatenate([loglik(point, responses), prior(point)])


def _of_units(
    loglik: Partial,
    unconstrain: Partial,
    responses: Any,
    of_term: Indices,
    units: Indices,
    values: Any,
) -> Any:
    terms = loglik(unconstrain(values), responses)
    return jax.ops.segment_sum(terms, of_term, len(terms))[units]
