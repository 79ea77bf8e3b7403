"""Gamma, beta and Dirichlet conditionals, read off the joint density by differentiation.

In a conjugate family the log density is linear in a few statistics of the variable, so one or two
gradients give their coefficients, however the model was written. `joint` maps a state to the
terms of the log joint density.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from bayeswork.numerics import variates
from bayeswork.numerics.keys import key_of
from bayeswork.numerics.partial import Partial

STATIC = {"static": True}
# So far out that one of a gamma's two statistics is lost in the rounding of the other.
FAR = 160.0


def _slope(joint: Partial, state: Any, name: str, at: Any) -> Any:
    """The log joint's gradient in one variable, with all its elements at one value."""
    return jax.grad(lambda x: joint({**state, name: x}).sum())(jnp.full_like(state[name], at))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gamma:
    """`x ** power` is gamma; or `exp(power * x)` is, if the variable is itself a log."""

    joint: Partial
    name: str = field(metadata=STATIC)
    power: int = field(metadata=STATIC)
    is_log: bool = field(metadata=STATIC)

    def parameters(self, state: Any) -> dict[str, jax.Array]:
        # With g the gamma variate, the log density of log g has the slope alpha - beta * g.
        def slope(log_g: float) -> Any:
            u = log_g / self.power
            if self.is_log:
                return _slope(self.joint, state, self.name, u) / self.power
            return (jnp.exp(u) * _slope(self.joint, state, self.name, jnp.exp(u)) + 1) / self.power

        return {"alpha": slope(-FAR), "beta": -slope(FAR) * jnp.exp(-FAR)}

    def update(self, state: Any, seed: jax.Array) -> Any:
        alpha, beta = self.parameters(state).values()
        u = (variates.log_gamma(key_of(seed), alpha, alpha.shape) - jnp.log(beta)) / self.power
        return {self.name: u if self.is_log else variates.positive(u)}

    def log_density(self, state: Any, values: Any) -> Any:
        (alpha, beta), x = self.parameters(state).values(), values[self.name]
        u = x if self.is_log else jnp.log(x)
        density = alpha * self.power * u - beta * jnp.exp(self.power * u)
        return (density if self.is_log else density - u).sum()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Beta:
    """Each element is beta."""

    joint: Partial
    name: str = field(metadata=STATIC)

    def parameters(self, state: Any) -> dict[str, jax.Array]:
        # p (1 - p) times the slope is (alpha - 1) (1 - p) - (beta - 1) p.
        low, high = (3 / 16 * _slope(self.joint, state, self.name, p) for p in (0.25, 0.75))
        return {"alpha": 1 + (3 * low - high) / 2, "beta": 1 + (low - 3 * high) / 2}

    def update(self, state: Any, seed: jax.Array) -> Any:
        alpha, beta = self.parameters(state).values()
        return {self.name: variates.beta(key_of(seed), alpha.shape, alpha, beta)}

    def log_density(self, state: Any, values: Any) -> Any:
        (alpha, beta), p = self.parameters(state).values(), values[self.name]
        return ((alpha - 1) * jnp.log(p) + (beta - 1) * jnp.log1p(-p)).sum()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dirichlet:
    """Each vector along the last axis is Dirichlet."""

    joint: Partial
    name: str = field(metadata=STATIC)

    def parameters(self, state: Any) -> dict[str, jax.Array]:
        even = 1 / state[self.name].shape[-1]
        return {"a": 1 + even * _slope(self.joint, state, self.name, even)}

    def update(self, state: Any, seed: jax.Array) -> Any:
        a = self.parameters(state)["a"]
        return {self.name: variates.dirichlet(key_of(seed), a.shape, a)}

    def log_density(self, state: Any, values: Any) -> Any:
        return ((self.parameters(state)["a"] - 1) * jnp.log(values[self.name])).sum()
