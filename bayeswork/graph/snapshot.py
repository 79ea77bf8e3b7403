"""A private, frozen copy of a PyMC model's graph, with a placeholder for each random variable."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.initial_point import make_initial_point_expression
from pymc.logprob import conditional_logp
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, clone_replace
from pytensor.tensor.random.type import RandomType

from bayeswork.errors import ModelError, listed
from bayeswork.graph.interpret import evaluate
from bayeswork.graph.named_dims import has_named_dims, lowered
from bayeswork.graph.stable_densities import density_rewriter, with_stable_densities
from bayeswork.graph.transforms import transform_of


class Snapshot:
    """The model as it was when read. Later changes to it, such as `pm.set_data`, do not show.

    Every attribute is a dict keyed by the model's own names. `values` holds the placeholders:
    one for each free variable, on its natural scale, and one for each observed response.
    `densities`, `potentials` and `deterministics` are written in terms of them.
    """

    def __init__(self, model: pm.Model) -> None:
        self.named = named = frozen_variables(model)
        #: A model may know how to make a copy of itself at new data, as one from a formula does.
        self.at_new_data = getattr(model, "at_new_data", None)
        #: How a formula read its data: the rows left out, the event, the baseline levels.
        self.findings = list(getattr(model, "findings", ()))

        def copies(variables: Iterable[Any]) -> dict[str, Any]:
            return {variable.name: named[variable.name] for variable in variables}

        self.free, self.observed = copies(model.free_RVs), copies(model.observed_RVs)
        self.data = {name: np.array(each.data) for name, each in copies(model.data_vars).items()}
        self.dims = dict(model.named_vars_to_dims)
        self.coords = dict(model.coords)
        self.responses = responses_of(model)
        self.transforms = {rv.name: transform_of(model, rv) for rv in model.free_RVs}
        self.initial = self._initial_values(
            {rv.name: rule for rv, rule in model.rvs_to_initial_values.items()}
        )
        self.values = {
            name: pt.TensorType(example.dtype.name, example.shape)(name)
            for name, example in (self.initial | self.responses).items()
        }
        self.densities = self._log_densities()
        self.potentials = self.given(copies(model.potentials))
        self.deterministics = self.given(copies(model.deterministics))

    def given(
        self, graphs: Mapping[Any, Any], names: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Put the placeholders of `names` (default: all) in place of those random variables."""
        random = self.free | self.observed
        chosen = random if names is None else names
        return substitute(graphs, {random[name]: self.values[name] for name in chosen})

    def lifting(self, lifted: Mapping[Any, Any]) -> Self:
        """A copy with named placeholders for some constants. They are passed as responses are."""
        other, random = copy.copy(self), substitute(self.free | self.observed, lifted)
        other.free = {name: random[name] for name in self.free}
        other.observed = {name: random[name] for name in self.observed}
        other.values = self.values | {each.name: each for each in lifted.values()}
        other.responses = self.responses | {
            each.name: np.asarray(constant.data) for constant, each in lifted.items()
        }
        # PyMC may have merged equal constants in the old densities, so they are derived afresh.
        other.densities = other._log_densities()
        other.potentials = substitute(self.potentials, lifted)
        other.deterministics = substitute(self.deterministics, lifted)
        return other

    def at_start(self, graph: Any) -> NDArray[Any]:
        """A graph's value at the initial point, with the observed responses."""
        known = self.initial | self.responses
        constants = {value: pt.constant(known[name]) for name, value in self.values.items()}
        return evaluate(substitute({"graph": graph}, constants).values())[0]

    def family(self, name: str) -> str:
        """The name of an observed variable's distribution."""
        return family_of(self.observed[name])

    def uses(self, graphs: Iterable[Any]) -> set[str]:
        """The names of the placeholders that the graphs depend on."""
        reached = set(ancestors(graphs))
        return {name for name, value in self.values.items() if value in reached}

    def transform_inputs(self, name: str) -> list[Any]:
        """The inputs of a free variable, from which its transform reads the support."""
        inputs = {str(i): each for i, each in enumerate(self.free[name].owner.inputs)}
        return list(self.given(inputs).values())

    def _initial_values(self, rules: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        expressions = make_initial_point_expression(
            free_rvs=list(self.free.values()),
            rvs_to_transforms={rv: self.transforms[name] for name, rv in self.free.items()},
            initval_strategies={rv: rules.get(name) for name, rv in self.free.items()},
        )
        return {
            name: value.astype(rv.dtype)
            for (name, rv), value in zip(self.free.items(), evaluate(expressions), strict=True)
        }

    def _log_densities(self) -> dict[str, Any]:
        """Each random variable's log density, in terms of the placeholders."""
        random = self.free | self.observed
        try:
            values = {rv: self.values[name] for name, rv in random.items()}
            terms = conditional_logp(values, ir_rewriter=density_rewriter(values))
        except (NotImplementedError, RuntimeError) as error:
            raise ModelError(f"PyMC cannot derive this model's log density: {error}") from error
        except ValueError as error:
            shapes = listed(f"{name} of shape {y.shape}" for name, y in self.responses.items())
            raise ModelError(
                f"The parameters' shapes do not fit the data, {shapes}. The usual cause is a "
                f"column of shape (n, 1) beside a vector of shape (n,). PyMC says: {error}",
                self.responses,
            ) from error
        return {name: terms[self.values[name]] for name in random}


def family_of(rv: Any) -> str:
    """The name of a random variable's distribution, such as "Normal"."""
    return type(rv.owner.op).__name__.removesuffix("RV").lstrip("_")


def substitute[Key](graphs: Mapping[Key, Any], replacements: Mapping[Any, Any]) -> dict[Key, Any]:
    """Copy the graphs, with some of their variables replaced."""
    copies = clone_replace(list(graphs.values()), dict(replacements))
    return dict(zip(graphs, copies, strict=True))


def frozen(graphs: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the graphs with constants for their `pm.Data`, and generators of their own."""
    replacements = {}
    for variable in ancestors(graphs.values()):
        if isinstance(variable, SharedVariable):
            content = variable.get_value()  # a copy
            make = pytensor.shared if isinstance(variable.type, RandomType) else pt.constant
            replacements[variable] = make(content, name=variable.name)
    return substitute(graphs, replacements)


def frozen_variables(model: pm.Model) -> dict[str, Any]:
    """Copies of all the model's named variables."""
    if not model.free_RVs:
        raise ModelError("The model has no free variables, so there is nothing to estimate.")
    if single := [rv.name for rv in model.free_RVs if rv.dtype == "float32"]:
        raise ModelError(
            f"{listed(single)}: bayeswork needs double precision. "
            "Build the model with pytensor.config.floatX = 'float64'.",
            single,
        )
    named = model.named_vars
    plain = lowered(named) if any(map(has_named_dims, named.values())) else named
    return with_stable_densities(frozen(plain))


def responses_of(model: pm.Model) -> dict[str, NDArray[Any]]:
    """The observed values."""
    return {rv.name: _read_response(rv.name, model.rvs_to_values[rv]) for rv in model.observed_RVs}


def _read_response(name: str, observed: Any) -> NDArray[Any]:
    if has_named_dims(observed):
        observed = lowered({name: observed})[name]
    sources = [v for v in ancestors([observed]) if v.owner is None]
    if any(isinstance(source.type, RandomType) for source in sources):
        raise ModelError(f"{name} is observed in minibatches. Pass the whole data.", [name])
    if isinstance(observed, Constant):
        response = np.array(observed.data)
    else:
        # PyMC casts the data to the distribution's type, which would cut 1.7 to 1 in silence.
        is_cast = observed.owner is not None and len(observed.owner.inputs) == 1
        response, raw = evaluate([observed, observed.owner.inputs[0] if is_cast else observed])
        if response.dtype.kind == "i" and raw.shape == response.shape and (raw != response).any():
            row = int(np.flatnonzero(raw != response)[0])
            raise ModelError(
                f"{name} has a discrete distribution, but row {row} of its data is "
                f"{raw.flat[row]:g}. Give whole numbers, or use a continuous distribution.",
                [name],
            )
    if response.size == 0:
        raise ModelError(f"{name} has no observations.", [name])
    return response
