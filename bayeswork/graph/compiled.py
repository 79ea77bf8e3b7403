"""The one reading of a PyMC model that every method works from."""

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, wraps
from types import MappingProxyType
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors

from bayeswork.errors import ModelError, listed
from bayeswork.graph.latent import find_latent
from bayeswork.graph.mixture import complete_density, mixes_components
from bayeswork.graph.quantities import Quantities
from bayeswork.graph.row_slices import rows_of
from bayeswork.graph.rows import Rows
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.snapshot import Snapshot, substitute
from bayeswork.graph.space import Space
from bayeswork.graph.to_jax import output_shapes, to_jax
from bayeswork.numerics.partial import Partial

type Roles = Mapping[str, str]


class CompiledModel:
    """A model as a few pure JAX functions and a simulator. Each is built when first used."""

    #: How each variable that is no part of `space` was integrated out.
    integrated: Mapping[str, str] = MappingProxyType({})
    #: How many numbers an evaluation of `loglik` holds beyond its terms.
    overhead = 0

    def __init__(self, snapshot: Snapshot, roles: Roles, without: Sequence[str] = ()) -> None:
        self.snapshot, self.roles = snapshot, _checked_roles(snapshot, roles)
        self.responses = snapshot.responses
        self._terms = {name: snapshot.densities[name] for name in snapshot.observed} | {
            name: graph
            for name, graph in snapshot.potentials.items()
            if roles.get(name) == "likelihood"
        }
        if not (names := [name for name in _parameters(snapshot) if name not in without]):
            cause = f" besides the latent {listed(without)}" if without else ""
            raise ModelError(
                f"The model has no parameters{cause}, so there is nothing to estimate."
            )
        self.space = Space(snapshot, names)
        self._quantities: dict[tuple[str, ...], Quantities] = {}
        #: The graphs that predict from it, kept by `AtInputs.of`.
        self.at_inputs: dict[object, Any] = {}
        self._by_rows: dict[object, Partial] = {}
        self._without: dict[object, CompiledModel] = {}

    @cached_property
    def loglik(self) -> Partial:
        """(point, responses) -> the log-likelihood's terms, one for each row."""
        terms = flat(self.space.at_point(self.likelihood_terms()).values())
        if discrete := self.space.coordinates(self.space.discrete).tolist():
            # Zero at every whole number, this makes each value a maximum that an ascent stays at.
            terms -= ((self.space.point - pt.round(self.space.point))[discrete] ** 2).sum()
        return self.of_point_and_responses(terms)

    @cached_property
    def complete(self) -> Partial | None:
        """For a mixture, (point, responses) -> log p(row, label) as a (row, component) matrix."""
        graph = complete_density(self.snapshot, self.likelihood_terms(), self.shapes)
        if graph is None:
            return None
        return self.of_point_and_responses(self.space.at_point({"complete": graph})["complete"])

    @property
    def is_mixture(self) -> bool:
        """Whether the rows fall into components that the data must tell apart."""
        return any(map(mixes_components, self.snapshot.observed.values()))

    def of_point_and_responses(self, graph: Any) -> Partial:
        """Convert a graph of `space.point` and the responses' placeholders."""
        return to_jax([self.space.point, self.response_values], graph)

    @property
    def response_values(self) -> dict[str, Any]:
        """The placeholder of each response."""
        return {name: self.snapshot.values[name] for name in self.responses}

    @cached_property
    def log_posterior(self) -> Partial:
        """(point, {}) -> terms that sum to the log posterior density of the point."""
        terms = self.space.at_point(self._joint_terms())
        jacobians = self.space.log_jacobians.values()
        return to_jax([self.space.point, {}], flat([*terms.values(), *jacobians]))

    @cached_property
    def log_joint(self) -> Partial:
        """{name: natural value} -> the log of prior times likelihood."""
        return to_jax([self.space.values], flat(self._joint_terms().values()).sum())

    def loglik_of_rows(self, names: Sequence[str], rows: slice) -> Partial:
        """{name: natural value} -> the terms of some rows that the named variables share."""
        if (key := (*names, rows.stop - rows.start)) not in self._by_rows:
            terms = self.with_responses(self.likelihood_terms())
            index = pt.tensor("index", shape=key[-1:], dtype="int64")
            total = sum(rows_of(flat([terms[name]]), index) for name in names)
            self._by_rows[key] = to_jax([index, self.space.values], total)
        return Partial(_apply, self._by_rows[key], np.arange(rows.start, rows.stop))

    def without(self, names: Sequence[str]) -> CompiledModel:
        """The model as written, whose simulator draws `names` anew and is given all the rest."""
        if set(names) == set(self.snapshot.free) - set(self.space.values):
            return self
        if (key := frozenset(names)) not in self._without:
            self._without[key] = CompiledModel(self.snapshot, self.roles, names)
        return self._without[key]

    @cached_property
    def rows(self) -> Rows:
        """The layout of the terms of `loglik`."""
        return Rows(self.snapshot, {name: self.shapes[name] for name in self._terms})

    def likelihood_rows(self) -> Rows:
        """`rows`, for uses that need to know the whole likelihood and not just the joint."""
        self.likelihood_terms()
        return self.rows

    @cached_property
    def latent(self) -> list[str]:
        """The variables that belong to the likelihood, and are to be integrated out of it."""
        terms = list(self.likelihood_terms().values())
        return find_latent(self.snapshot, list(self.space.values), terms)

    @cached_property
    def unused(self) -> list[str]:
        """The free variables that the log-likelihood does not depend on."""
        priors = [self.snapshot.densities[name] for name in self.integrated]
        used = self.snapshot.uses([*self.likelihood_terms().values(), *priors])
        return [name for name in self.space.values if name not in used]

    @cached_property
    def simulator(self) -> Simulator:
        """Draws new responses, given `simulator_arguments`."""
        if opaque := [name for name in self.likelihood_terms() if name not in self.responses]:
            raise ModelError(
                f"The likelihood includes the Potential {listed(opaque)}, from which no data can "
                "be drawn. Write that part as an observed variable (pm.Censored, pm.CustomDist).",
                opaque,
            )
        random = self.snapshot.given(self.snapshot.observed, self.space.values)
        return Simulator(random, {name: y.shape for name, y in self.responses.items()})

    @cached_property
    def simulator_arguments(self) -> Partial:
        """{name: natural value} -> what `simulator.draw` needs."""
        return to_jax([self.space.values], self.simulator.arguments)

    @cached_property
    def deterministics(self) -> dict[str, Any]:
        """The Deterministics that are functions of the parameters and the data."""
        known = {*self.space.values, *self.responses}
        graphs = self.snapshot.deterministics
        return self.with_responses(
            {name: graph for name, graph in graphs.items() if self.snapshot.uses([graph]) <= known}
        )

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter, each Deterministic, and each variable's terms."""
        graphs = self.space.values | self.deterministics | self._terms
        return output_shapes(self.snapshot.values.values(), graphs)

    @cached_property
    def per_row(self) -> list[str]:
        """The Deterministics that have a value for each data row."""
        dims = self.snapshot.dims
        row_dims = {dims[name][0] for name in self.responses if dims.get(name)} - {None}
        lengths = {y.shape[:1] for y in self.responses.values() if y.ndim}
        # A response with missing values is split in two, but the covariates still have every row.
        lengths |= {
            (len(y) + len(self.snapshot.initial[missing]),)
            for name, y in self.responses.items()
            if (missing := name.removesuffix("observed") + "unobserved") in self.snapshot.initial
        }

        def has_rows(name: str, graph: Any) -> bool:
            if row_dims and dims.get(name):
                return not row_dims.isdisjoint(dims[name])
            # Without dims, a length alone proves nothing: it must have come from a data array.
            length = self.shapes[name][:1]
            arrays = [v.data for v in ancestors([graph]) if isinstance(v, Constant)]
            return length in lengths and any(set(length) <= set(np.shape(a)) for a in arrays)

        return [name for name, graph in self.deterministics.items() if has_rows(name, graph)]

    def quantities(self, var_names: Sequence[str] | str | None = None) -> Quantities:
        """What to report. By default, everything but the Deterministics in `per_row`."""
        graphs = self.space.values | self.deterministics
        if var_names is None:
            var_names = [name for name in graphs if name not in self.per_row]
        names = (var_names,) if isinstance(var_names, str) else tuple(dict.fromkeys(var_names))
        if (unknown := [name for name in names if name not in graphs]) or not names:
            raise ModelError(
                f"var_names must be among {listed(graphs, 30)}; got {listed(unknown) or 'none'}.",
                unknown,
            )
        if names not in self._quantities:
            chosen = {name: graphs[name] for name in names}
            self._quantities[names] = Quantities(self.space, chosen, self.shapes)
        return self._quantities[names]

    def quantities_at_rows(self, name: str, rows: NDArray[np.intp]) -> Quantities:
        """A few rows of one Deterministic."""
        return Quantities(self.space, {name: self.deterministics[name][rows]}, {name: rows.shape})

    def with_responses(self, graphs: Mapping[str, Any]) -> dict[str, Any]:
        """Put the observed data in place of their placeholders."""
        values = self.snapshot.values
        return substitute(graphs, {values[n]: pt.constant(y) for n, y in self.responses.items()})

    def data_have_nan(self) -> bool:
        """Whether any array in the likelihood holds a NaN."""
        constants = [v for v in ancestors(self._terms.values()) if isinstance(v, pt.TensorConstant)]
        return any(
            np.isnan(a).any() for a in [*(c.data for c in constants), *self.responses.values()]
        )

    def likelihood_terms(self) -> dict[str, Any]:
        """The log-likelihood's graphs, by the observed variable or Potential that each is of."""
        if undeclared := [name for name in self.snapshot.potentials if name not in self.roles]:
            raise ModelError(
                f"Is the Potential {listed(undeclared)} part of the prior or of the likelihood? "
                f"Say which with potentials={{{undeclared[0]!r}: 'prior'}} or 'likelihood' "
                f"(on the command line, --potential {undeclared[0]}=prior).",
                undeclared,
            )
        if not self._terms:
            raise ModelError("The model has no observed variable, so it has no likelihood.")
        return self._terms

    def _joint_terms(self) -> dict[str, Any]:
        """The likelihood's terms come first, laid out as in `rows`."""
        priors = {name: self.snapshot.densities[name] for name in self.space.values}
        return self.with_responses(self._terms | self.snapshot.potentials | priors)


def _apply(function: Partial, *arguments: Any) -> Any:
    return function(*arguments)


def flat(terms: Iterable[Any]) -> Any:
    """Lay graphs end to end."""
    return pt.concatenate([(t if t.ndim == 1 else t.ravel()).astype("float64") for t in terms])


def _parameters(snapshot: Snapshot) -> list[str]:
    """The free variables, less the missing responses that PyMC imputes: those integrate to 1."""

    def is_missing_response(name: str) -> bool:
        others = [g for key, g in (snapshot.densities | snapshot.potentials).items() if key != name]
        imputed = f"{name.removesuffix('_unobserved')}_observed" in snapshot.observed
        return name.endswith("_unobserved") and imputed and name not in snapshot.uses(others)

    return [name for name in snapshot.free if not is_missing_response(name)]


def _checked_roles(snapshot: Snapshot, roles: Roles) -> dict[str, str]:
    for name, role in roles.items():
        if name not in snapshot.potentials:
            raise ModelError(f"The model has no Potential called {name!r}.", [name])
        if role not in ("prior", "likelihood"):
            raise ModelError(f"{name} must be 'prior' or 'likelihood', not {role!r}.", [name])
    return dict(roles)


def once_per_model[Made](make: Callable[[CompiledModel], Made]) -> Callable[[CompiledModel], Made]:
    """Keep what a function makes from a model for as long as the model lives."""
    made: weakref.WeakKeyDictionary[CompiledModel, Made] = weakref.WeakKeyDictionary()

    @wraps(make)
    def kept(model: CompiledModel) -> Made:
        if model not in made:
            made[model] = make(model)
        return made[model]

    return kept


_readings: weakref.WeakKeyDictionary[pm.Model, tuple[object, CompiledModel]]
_readings = weakref.WeakKeyDictionary()


def as_pymc(model: Any) -> pm.Model:
    """A `bambi.Model` as a PyMC model, and anything else as it is."""
    bambi = sys.modules.get("bambi")  # slow to import, and loaded if the model is one of its
    if bambi is None or not isinstance(model, bambi.Model):
        return model
    from bayeswork.formulas import from_bambi

    return from_bambi(model)


def read(model: pm.Model, potentials: Roles | None = None) -> CompiledModel:
    """Read a model, or return the last reading if nothing about it has changed since."""
    model = as_pymc(model)
    if not isinstance(model, pm.Model):
        raise ModelError(f"Expected a pm.Model, but got {type(model).__name__}.")
    state = _state(model, potentials or {})
    if model not in _readings or _readings[model][0] != state:
        _readings[model] = state, CompiledModel(Snapshot(model), potentials or {})
    return _readings[model][1]


def _state(model: pm.Model, roles: Roles) -> object:
    """Everything about a model that can change once it is built, in a form that compares."""
    sources = ancestors([*model.named_vars.values(), *model.value_vars, *model.values_to_rvs])
    data = [
        v.get_value(borrow=True)
        for v in sources
        if isinstance(v, SharedVariable) and hasattr(v.type, "dtype")  # not the generators
    ]
    return (
        list(model.named_vars),
        dict(model.coords),
        dict(roles),
        [(np.shape(array), hash(np.asarray(array).tobytes())) for array in data],
        [repr(rule) for rule in model.rvs_to_initial_values.values()],
    )
