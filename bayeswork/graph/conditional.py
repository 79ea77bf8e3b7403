"""Reads a hand-written full conditional into a density to check and a way to draw."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from jax.tree_util import Partial
from numpy.typing import NDArray
from pytensor.graph import ancestors
from pytensor.tensor.random import basic as families
from pytensor.tensor.random.type import RandomType

from bayeswork.errors import ConditionalError, ModelError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.simulator import Simulator
from bayeswork.graph.snapshot import family_of, frozen, substitute
from bayeswork.graph.to_jax import to_jax

type Noise = Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]


class Conditional:
    """One variable's claimed distribution, given the others.

    `update(state, noise)` is a draw from it. `noise(rng, leading_shape)` makes the random numbers
    beforehand, which is many times faster than making them inside the compiled sweep.
    """

    def __init__(
        self, model: pm.Model, reading: CompiledModel, name: str, function: Callable[..., Any]
    ) -> None:
        self.name, self._reading = name, reading
        self._state = reading.space.values
        self._value = self._state[name]
        self._rv = self._distribution(model, function)
        self.family = family_of(self._rv)
        try:
            density = pm.logp(self._rv, self._value)
        except NotImplementedError as error:
            raise self._error("returns a variable whose density PyMC cannot derive") from error
        self.log_density = to_jax([self._state], density.sum())
        self.noise, self.update = self._from_standard_noise() or self._from_seeds()

    def _error(self, problem: str) -> ConditionalError:
        return ConditionalError(f"The conditional of {self.name} {problem}.", [self.name])

    def _distribution(self, model: pm.Model, function: Callable[..., Any]) -> Any:
        arguments = self._arguments(function)
        try:
            with pm.Model(model=None):  # so that a forgotten .dist cannot change the user's model
                rv = function(**arguments)
        except Exception as error:
            raise self._error(
                f"raised {type(error).__name__}: {error}. Its variables are PyTensor tensors, so "
                "use pm.math in place of NumPy on them, and return a pm.Distribution.dist(...)"
            ) from error
        if not isinstance(rv, pt.TensorVariable):
            raise self._error(f"must return a PyMC .dist(...), but returned {type(rv).__name__}")

        # The function may reach the model's variables through its closure, not its arguments.
        values = self._reading.snapshot.values
        rv = substitute({"rv": rv}, {each: values[each.name] for each in model.basic_RVs})
        rv = frozen(self._reading.with_responses(rv))["rv"]
        if not any(isinstance(each.type, RandomType) for each in ancestors([rv])):
            raise self._error("must return a PyMC .dist(...), but returned nothing random")
        if self.name in self._reading.snapshot.uses([rv]):
            raise self._error("depends on that variable itself. It may use only the others")
        shape = tuple(self._reading.snapshot.at_start(rv.shape).tolist())
        if shape != self._value.type.shape:
            raise self._error(f"has shape {shape}, but the variable has {self._value.type.shape}")
        if rv.dtype[:3] != self._value.dtype[:3]:
            raise self._error(f"draws {rv.dtype} values, but the variable is {self._value.dtype}")
        return rv

    def _arguments(self, function: Callable[..., Any]) -> dict[str, Any]:
        if not callable(function):
            raise self._error("must be a function that returns a PyMC .dist(...)")
        reading = self._reading
        known = reading.snapshot.data | reading.deterministics | reading.responses | self._state
        # In pm.Model(name="m") the variables are called m::x, which no argument can be.
        known = {name.rpartition("::")[2]: value for name, value in known.items()} | known
        parameters = inspect.signature(function).parameters.values()
        needed = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        if unknown := [name for name in needed if name not in known]:
            raise self._error(f"asks for {listed(unknown)}, but the model has {listed(known, 30)}")
        if any(p.kind == p.VAR_KEYWORD for p in parameters):
            return known
        return {p.name: known[p.name] for p in parameters if p.name in known}

    def _from_standard_noise(self) -> tuple[Noise, Partial] | None:
        """The usual conjugate families are simple functions of noise that no state affects."""
        op, shape = self._rv.owner.op, self._value.type.shape
        noise = pt.tensor("noise", shape=shape, dtype="float64")
        if isinstance(op, families.NormalRV | families.MvNormalRV):
            mean, spread = op.dist_params(self._rv.owner)
            moved = pt.matvec(pt.linalg.cholesky(spread), noise) if op.ndim_supp else spread * noise
            update = to_jax([self._state, noise], mean + moved)
            return lambda rng, leading: rng.standard_normal(leading + shape), update
        if isinstance(op, families.GammaRV | families.InvGammaRV):
            alpha, scale = op.dist_params(self._rv.owner)
            if (
                not self._reading.snapshot.uses([alpha])
                and ((alpha := self._reading.snapshot.at_start(alpha)) > 0).all()
            ):
                draw = scale * noise if isinstance(op, families.GammaRV) else scale / noise
                update = to_jax([self._state, noise], draw)
                return lambda rng, leading: rng.standard_gamma(alpha, leading + shape), update
        return None

    def _from_seeds(self) -> tuple[Noise, Partial]:
        """Any other family is drawn by PyMC itself, called back from inside the sweep."""
        shape, dtype = self._value.type.shape, self._value.dtype
        simulator = Simulator({self.name: self._rv}, {self.name: shape})

        def draw(seed: Any, arguments: Any) -> NDArray[Any]:
            rng = np.random.default_rng(np.asarray(seed))
            try:
                drawn = simulator.draw(rng, [np.asarray(each)[None] for each in arguments], 1)
            except ModelError:  # an error cannot cross the compiled sweep; the check reports this
                return np.full(shape, np.nan if dtype == "float64" else np.iinfo(dtype).min, dtype)
            return np.asarray(drawn[self.name][0], dtype)

        def update(arguments: Partial, state: Any, seed: jax.Array) -> Any:
            result = jax.ShapeDtypeStruct(shape, dtype)
            return jax.pure_callback(draw, result, seed, arguments(state), vmap_method="sequential")

        return (
            lambda rng, leading: rng.integers(2**31, size=(*leading, 4)),
            Partial(update, to_jax([self._state], simulator.arguments)),
        )
