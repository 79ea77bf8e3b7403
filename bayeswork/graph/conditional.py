"""Reads a hand-written full conditional, in either form, into a step of the sweep."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import ancestors
from pytensor.tensor.random import basic as families
from pytensor.tensor.random.type import RandomType

from bayeswork.errors import ConditionalError, ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.interpret import python_function
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.snapshot import family_of, frozen, substitute
from bayeswork.graph.to_jax import to_jax
from bayeswork.numerics import variates
from bayeswork.numerics.conjugate import STATIC
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.packing import Shapes, unflattened
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sweeps import State, Step, from_python

# The families that are drawn inside compiled code. PyMC draws from any other.
VARIATES: dict[type, Callable[..., Any]] = {
    families.NormalRV: variates.normal,
    families.MvNormalRV: variates.multivariate_normal,
    families.GammaRV: variates.gamma,
    families.InvGammaRV: variates.inverse_gamma,
    families.BetaRV: variates.beta,
    families.DirichletRV: variates.dirichlet,
    families.BernoulliRV: variates.bernoulli,
    families.CategoricalRV: variates.categorical,
}


def block_of(model: CompiledModel, key: Any) -> tuple[str, ...]:
    """The names in a conditional's key: a name, a variable, or a tuple of those."""
    free = model.space.values
    names: list[Any] = [
        getattr(each, "name", each) for each in (key if isinstance(key, tuple | list) else [key])
    ]
    if unknown := [str(name) for name in names if name not in free] or ["()"] * (not names):
        raise ConditionalError(
            f"There is a conditional for {listed(unknown)}, but the model's free variables are "
            f"{listed(free)}.",
            unknown,
        )
    return tuple(names)


class Conditional:
    """A block's claimed distribution, given the other variables.

    A function with an argument `rng` is plain NumPy and returns the draw. Any other is called
    once, on tensors, and returns PyMC distributions.
    """

    def __init__(
        self,
        model: pm.Model,
        reading: CompiledModel,
        names: Sequence[str],
        function: Callable[..., Any],
    ) -> None:
        self.names, self._reading, self._function = tuple(names), reading, function
        self._state = reading.space.values
        if not callable(function):
            raise self._error("must be a function that returns a PyMC .dist(...) or a draw")
        self.is_numpy = "rng" in inspect.signature(function).parameters
        self._arguments = self._named_arguments()
        #: Each distribution, with the variables that it is of.
        self._parts = [] if self.is_numpy else self._distributions(model)

    def step(self) -> Step:
        """The step for bayeswork's own sweep."""
        if self.is_numpy:
            return Step(self.names, "hand-written NumPy function", self.without_jax())
        description = (
            f"hand-written {listed(dict.fromkeys(family_name(rv) for _, rv in self._parts))}"
        )
        log_density = Partial(_density_at, self._log_density)  # first, as it explains its failures
        updates = [self._compiled(*part) or self._simulated(*part, True) for part in self._parts]
        if all(isinstance(update, Partial) for update in updates):
            update: Callable[..., Any] = Partial(_in_turn, updates)
        else:
            update = _InTurn(list(map(from_python, updates)))
        return Step(self.names, description, update, log_density)

    def without_jax(self) -> Callable[[State, Any], State]:
        """(state, seed) -> a draw. It can be pickled, and can run in a forked process."""
        if not self.is_numpy:
            return _InTurn([self._simulated(*part, False) for part in self._parts])
        graphs = {k: v for k, v in self._arguments.items() if isinstance(v, pt.TensorVariable)}
        direct = {k: v.name for k, v in graphs.items() if v in self._state.values()}
        derived = {k: v for k, v in graphs.items() if k not in direct}
        return _NumpyDraw(
            self._function,
            {k: _read_only(v) for k, v in self._arguments.items() if k not in graphs},
            direct,
            _Evaluated(self._state, derived) if derived else None,
            {name: self._reading.snapshot.initial[name] for name in self.names},
        )

    @cached_property
    def _log_density(self) -> Partial:
        terms = []
        for names, rv in self._parts:
            values = [self._state[name] for name in names]
            value = values[0] if len(names) == 1 else pt.concatenate([v.ravel() for v in values])
            try:
                terms.append(pm.logp(rv, value, warn_rvs=False).sum())
            except NotImplementedError as error:
                raise self._error("returns a variable whose density PyMC cannot derive") from error
        if rvs_in_graph(terms):
            raise self._error(
                "is built on a distribution that it does not return, so its density is unknown. "
                "Build on the returned one: v = 1 / pm.Gamma.dist(a, b), then "
                "pm.Normal.dist(m, v**0.5). Or give it an argument rng, and return the draw"
            )
        return to_jax([self._state], sum(terms))

    def _error(self, problem: str) -> ConditionalError:
        return _error(self.names, problem)

    def _named_arguments(self) -> dict[str, Any]:
        reading = self._reading
        known = reading.snapshot.data | reading.deterministics | reading.responses | self._state
        # In pm.Model(name="m") the variables are called m::x, which no argument can be.
        known = {name.rpartition("::")[2]: value for name, value in known.items()} | known
        parameters = inspect.signature(self._function).parameters.values()
        needed = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        if unknown := [name for name in needed if name not in known and name != "rng"]:
            raise self._error(f"asks for {listed(unknown)}, but the model has {listed(known, 30)}")
        if any(p.kind == p.VAR_KEYWORD for p in parameters):
            return known
        return {p.name: known[p.name] for p in parameters if p.name in known}

    def _distributions(self, model: pm.Model) -> list[tuple[tuple[str, ...], Any]]:
        arguments = {
            k: v.copy() if isinstance(v, np.ndarray) else v for k, v in self._arguments.items()
        }
        try:
            with pm.Model(model=None):  # so that a forgotten .dist cannot change the user's model
                returned = self._function(**arguments)
        except Exception as error:
            raise self._error(
                f"raised {type(error).__name__}: {error}. Its variables are PyTensor tensors, so "
                "use pm.math in place of NumPy on them, and return a pm.Distribution.dist(...). "
                "Or give it an argument rng, write plain NumPy, and return the draw"
            ) from error
        rvs = _in_order(self.names, returned)
        if strays := [rv for rv in rvs if not isinstance(rv, pt.TensorVariable)]:
            raise self._error(
                f"must return a PyMC .dist(...), but returned {type(strays[0]).__name__}. A "
                "function that makes the draw itself needs an argument rng"
            )
        blocks = [self.names] if len(rvs) == 1 else [(name,) for name in self.names]

        # The function may reach the model's variables through its closure, not its arguments.
        values, parts = self._reading.snapshot.values, []
        known = {each: values[each.name] for each in model.basic_RVs}
        for names, original in zip(blocks, rvs, strict=True):
            # One of a block's distributions may be built on another, as p(a) p(b | a) is.
            siblings = {rv: values[n[0]] for n, rv in zip(blocks, rvs, strict=True) if n != names}
            used = set(ancestors([original]))
            siblings = {rv: value for rv, value in siblings.items() if rv in used}
            rv = substitute({"rv": original}, known | siblings)
            parts.append(
                (names, self._fitted(names, frozen(self._reading.with_responses(rv))["rv"]))
            )

        ordered: list[tuple[tuple[str, ...], Any]] = []
        while parts:
            waiting = {name for names, _ in parts for name in names}
            ready = [part for part in parts if not waiting & self._reading.snapshot.uses([part[1]])]
            if not ready:
                raise self._error("depends on that variable itself. It may use only the others")
            ordered += ready
            parts = [part for part in parts if part[0] not in [names for names, _ in ready]]
        return ordered

    def _fitted(self, names: Sequence[str], rv: Any) -> Any:
        """The distribution, if it has the variables' shape and type."""
        if not any(isinstance(each.type, RandomType) for each in ancestors([rv])):
            raise self._error("must return a PyMC .dist(...), but returned nothing random")
        shape, wanted = (
            tuple(self._reading.snapshot.at_start(rv.shape).tolist()),
            self._shape(names),
        )
        if shape != wanted:
            raise self._error(f"has shape {shape}, but the variable has {wanted}")
        for name in names:
            if rv.dtype[:3] != (dtype := self._state[name].dtype)[:3]:
                raise self._error(f"draws {rv.dtype} values, but the variable is {dtype}")
        return rv

    def _shape(self, names: Sequence[str]) -> tuple[int, ...]:
        shapes: list[tuple[int, ...]] = [self._state[name].type.shape for name in names]
        return shapes[0] if len(names) == 1 else (sum(map(math.prod, shapes)),)

    def _layout(self, names: Sequence[str]) -> _Layout:
        shapes = tuple((name, self._state[name].type.shape) for name in names)
        return _Layout(self._shape(names), self._state[names[0]].dtype, shapes)

    def _compiled(self, names: Sequence[str], rv: Any) -> Partial | None:
        op = rv.owner.op
        variate = next((each for kind, each in VARIATES.items() if isinstance(op, kind)), None)
        if variate is None:
            return None
        parameters = [each.astype("float64") for each in op.dist_params(rv.owner)]
        draw = _Variate(to_jax([self._state], parameters), variate, self._layout(names))
        return Partial(_Variate.update, draw)

    def _simulated(self, names: Sequence[str], rv: Any, with_jax: bool) -> Callable[..., Any]:
        simulator = Simulator({names[0]: rv}, {names[0]: self._shape(names)})
        graphs = dict(enumerate(simulator.arguments))
        arguments = (
            from_python(to_jax([self._state], graphs))
            if with_jax
            else _Evaluated(self._state, graphs)
        )
        return _SimulatedDraw(simulator, arguments, self._layout(names))


def family_name(rv: Any) -> str:
    """A distribution's name, as PyMC's users know it."""
    name = family_of(rv)
    names = {"InvGamma": "InverseGamma", "BetaClipped": "Beta", "Elemwise": "transformed variable"}
    return names.get(name, name)


def _error(names: Sequence[str], problem: str) -> ConditionalError:
    return ConditionalError(f"The conditional of {listed(names)} {problem}.", names)


def _in_order(names: Sequence[str], returned: Any) -> list[Any]:
    """What a block's function returned: a thing for each variable, or one vector for them all."""
    if isinstance(returned, dict) and set(returned) == set(names):
        return [returned[name] for name in names]
    if len(names) == 1 and not (isinstance(returned, tuple) and len(returned) == 1):
        return [returned]
    if not isinstance(returned, tuple | list):
        return [returned]
    if len(returned) != len(names):
        raise _error(names, f"returned {len(returned)} things for {len(names)} variables")
    return list(returned)


def _read_only(array: Any) -> Any:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _density_at(log_density: Partial, state: Any, values: Any) -> Any:
    return log_density({**state, **values})


def _in_turn(updates: Sequence[Callable[..., Any]], state: Any, seed: Any) -> Any:
    values: dict[str, Any] = {}
    for position, update in enumerate(updates):
        values |= update({**state, **values}, seed ^ np.uint32(position))
    return values


@dataclass(frozen=True)
class _InTurn:
    updates: list[Callable[..., Any]]

    def __call__(self, state: State, seed: Any) -> Any:
        return _in_turn(self.updates, state, seed)


@dataclass(frozen=True)
class _Layout:
    """How one draw is shared among a block's variables."""

    shape: tuple[int, ...]
    dtype: str
    shapes: Shapes

    def named(self, draw: Any) -> State:
        return unflattened(self.shapes, draw.astype(self.dtype).ravel())


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Variate:
    parameters: Partial
    variate: Callable[..., Any] = field(metadata=STATIC)
    layout: _Layout = field(metadata=STATIC)

    def update(self, state: Any, seed: jax.Array) -> Any:
        draw = self.variate(key_of(seed), self.layout.shape, *self.parameters(state))
        return self.layout.named(draw)


class _Evaluated:
    """state -> the values of some graphs, by PyTensor's interpreter."""

    def __init__(self, state: dict[str, Any], graphs: dict[Any, Any]) -> None:
        self._inputs, self._outputs = list(state), list(graphs)
        self._function = python_function(state.values(), graphs.values())

    def __call__(self, state: State) -> dict[Any, Any]:
        values = self._function(*(np.asarray(state[name]) for name in self._inputs))
        return dict(zip(self._outputs, values, strict=True))


@dataclass(frozen=True)
class _SimulatedDraw:
    simulator: Simulator
    arguments: Callable[[State], Any]
    layout: _Layout

    def __call__(self, state: State, seed: Any) -> State:
        arguments = [np.asarray(each)[None] for each in self.arguments(state).values()]
        try:
            [draws] = self.simulator.draw(np.random.default_rng(seed), arguments, 1).values()
        except ModelError as error:
            names = [name for name, _ in self.layout.shapes]
            raise _error(names, f"is wrong: {str(error).rstrip('.')}") from error
        return self.layout.named(draws[0])


@dataclass(frozen=True)
class _NumpyDraw:
    function: Callable[..., Any]
    data: dict[str, Any]
    #: The variable that each argument names.
    variables: dict[str, str]
    deterministics: _Evaluated | None
    #: A value of each of the block's variables, for its shape and type.
    examples: State

    def __call__(self, state: State, seed: Any) -> State:
        names = list(self.examples)
        # Copies, so that a function which works in place cannot change the chain.
        arguments = {key: np.array(state[name])[()] for key, name in self.variables.items()}
        if self.deterministics:
            arguments |= {key: np.array(v)[()] for key, v in self.deterministics(state).items()}
        try:
            returned = self.function(**self.data, **arguments, rng=np.random.default_rng(seed))
        except Exception as error:
            raise _error(names, f"raised {type(error).__name__}: {error}") from error
        draws = [np.array(each) for each in _in_order(names, returned)]
        if any(draw.dtype.kind not in "biuf" for draw in draws):
            raise _error(names, "takes rng, so it must return numbers: the draw itself")
        if len(draws) < len(names):
            shapes = tuple((name, each.shape) for name, each in self.examples.items())
            if draws[0].shape != (size := (sum(each.size for each in self.examples.values()),)):
                raise _error(names, f"has shape {draws[0].shape}, but the variables have {size}")
            draws = list(unflattened(shapes, draws[0]).values())
        values = {}
        for (name, example), draw in zip(self.examples.items(), draws, strict=True):
            if draw.shape != example.shape and not draw.size == example.size == 1:
                raise _error(names, f"has shape {draw.shape}, but {name} has {example.shape}")
            if example.dtype.kind != "f" and (draw % 1 != 0).any():
                raise _error(names, f"draws fractions, but {name} is discrete")
            values[name] = draw.astype(example.dtype).reshape(example.shape)
        return values
