"""A reading whose covariates are arguments, as its responses are, so it serves many data sets."""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import pytensor.tensor as pt
from pytensor.graph import ancestors

from bayeswork.errors import ModelError
from bayeswork.graph.compiled import CompiledModel, flat
from bayeswork.graph.families import mean_of
from bayeswork.graph.marginal import marginal_of
from bayeswork.graph.quantities import Lifted, Quantities
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics.partial import Partial


class Opened:
    """`joint` is the model as written. `arguments` are its responses and `lifted` constants."""

    def __init__(
        self,
        joint: CompiledModel,
        lifted: Lifted | None = None,
        latent: Sequence[str] | None = None,
    ) -> None:
        self.joint, self._latent = joint, latent
        self._open = CompiledModel(joint.snapshot.lifting(lifted), joint.roles) if lifted else joint
        self.arguments = self._open.responses
        self._placeholders = self._open.response_values
        self._measures: dict[Quantities, Partial | None] = {}

    @classmethod
    def by_name(cls, joint: CompiledModel, names: Collection[str]) -> Opened:
        """Open the `pm.Data` of these names."""
        sources = ancestors(joint.snapshot.named.values())
        constants = [v for v in sources if isinstance(v, pt.TensorConstant) and v.name in names]
        return cls(joint, {each: each.type(each.name) for each in constants})

    @cached_property
    def model(self) -> CompiledModel:
        """`joint` with its latent variables integrated out, still at its own data."""
        return marginal_of(self.joint, self._latent)

    @cached_property
    def loglik(self) -> Partial:
        """(point of `model`, arguments) -> the log-likelihood's terms."""
        return marginal_of(self._open, list(self.model.integrated)).loglik

    @cached_property
    def log_posterior(self) -> Partial:
        """(point of `joint`, arguments) -> terms that sum to the log posterior density."""
        snapshot, space = self._open.snapshot, self._open.space
        graphs = {name: snapshot.densities[name] for name in [*snapshot.observed, *space.values]}
        terms = space.at_point(graphs | snapshot.potentials).values()
        return self._open.of_point_and_responses(flat([*terms, *space.log_jacobians.values()]))

    @cached_property
    def beyond_priors(self) -> set[str]:
        """The arguments that matter to a likelihood fit."""
        snapshot = self._open.snapshot
        effects = [snapshot.densities[name] for name in self.model.integrated]
        terms = self._open.likelihood_terms().values()
        return snapshot.uses([*terms, *effects, *snapshot.deterministics.values()])

    def mean(self, response: str, given: Collection[str]) -> Partial | None:
        """(given values, arguments) -> the response's mean; None if it has no formula."""
        snapshot, shape = self._open.snapshot, self.arguments[response].shape
        random = [name for name in snapshot.free | snapshot.observed if name != response]
        rv = snapshot.given({response: snapshot.observed[response]}, random)[response]
        if (graph := mean_of(rv, shape)) is None or graph.ndim != len(shape):
            return None
        values = {name: snapshot.values[name] for name in given}
        if snapshot.uses([graph]) - values.keys() - self.arguments.keys():
            return None
        return to_jax([values, self._placeholders], graph.astype("float64"))

    def quantities_at(self, quantities: Quantities, arguments: Mapping[str, Any]) -> Quantities:
        """The same quantities for another data set, on which a Deterministic may depend."""
        if quantities not in self._measures:
            snapshot = self._open.snapshot
            graphs = [(snapshot.deterministics | snapshot.values)[n] for n in quantities.shapes]
            self._measures[quantities] = (
                to_jax([quantities.space.values, self._placeholders], flat(graphs))
                if snapshot.uses(graphs) & self.arguments.keys()
                else None
            )
        if (measure := self._measures[quantities]) is None:
            return quantities
        other = copy.copy(quantities)
        other.function = at_arguments(measure, arguments)
        return other

    def simulator(self, given: Collection[str], drawn: Sequence[str]) -> tuple[Simulator, Partial]:
        """Draws the named variables. The function is (given values, arguments) -> what it needs."""
        snapshot = self._open.snapshot
        if opaque := [n for n in snapshot.potentials if self.joint.roles.get(n) != "prior"]:
            raise ModelError(f"No data can be drawn from the Potential {opaque[0]}.", opaque)
        random = snapshot.free | snapshot.observed
        shapes = {name: snapshot.values[name].type.shape for name in drawn}
        simulator = Simulator(snapshot.given({n: random[n] for n in drawn}, given), shapes)
        values = {name: snapshot.values[name] for name in given}
        return simulator, to_jax([values, self._placeholders], simulator.arguments)


def at_arguments(function: Partial, arguments: Mapping[str, Any]) -> Partial:
    """Fix a function's second argument. Other data of the same shapes then compile nothing."""
    return Partial(_at_arguments, function, jax.device_put(dict(arguments)))


def _at_arguments(function: Partial, arguments: Any, first: Any, *unused: Any) -> Any:
    return function(first, arguments)
