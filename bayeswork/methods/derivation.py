"""Derives the conjugate conditionals of a model, from its joint density alone.

A variable is a candidate for a family if its support is the family's, it enters the model
smoothly, and along some lines every term is a sum of the family's statistics. The exact check then
decides.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from bayeswork.errors import ModelError
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.joint import joint_of
from bayeswork.graph.smoothness import enters_smoothly
from bayeswork.graph.transforms import fixed_bounds
from bayeswork.methods.discrete_steps import discrete_steps
from bayeswork.methods.starts import states_at
from bayeswork.methods.switches import switched_states, switches_of
from bayeswork.methods.verification import faults, shown
from bayeswork.numerics import conjugate
from bayeswork.numerics.batching import Floats, Indices
from bayeswork.numerics.dependence import reached_from
from bayeswork.numerics.gaussian import Gaussian, Rotated, rotated
from bayeswork.numerics.objective import HESSIAN_CELLS
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sparsity import find_groups, partition
from bayeswork.numerics.sweeps import State, Step, from_python
from bayeswork.numerics.triangles import WRITTEN_OUT

# A Gaussian block this small is not searched for groups; one with more shared elements is split.
SMALL_BLOCK, MAX_SHARED = 16, 500
GAMMAS = {
    1: "Gamma",
    -1: "InverseGamma",
    2: "Gamma in its square",
    -2: "InverseGamma in its square",
}
LINE = np.array([-1.0, -0.4, 0.1, 0.5, 1.0])

_derived: weakref.WeakKeyDictionary[CompiledModel, dict[tuple[str, ...], list[Step]]]
_derived = weakref.WeakKeyDictionary()


def derive(
    model: CompiledModel, names: Sequence[str], starts: Callable[[], Sequence[State]]
) -> list[Step]:
    """A checked step for each of the variables that can have one. `starts` makes a few states."""
    made = _derived.setdefault(model, {})
    if (key := tuple(names)) not in made:
        made[key] = _Deriver(model, starts()).steps(names) if names else []
    return made[key]


def give_up(model: CompiledModel, wrong: Step, state: State) -> bool:
    """From now on, derive something safer in place of a step. False if it was not derived."""
    for steps in _derived.get(model, {}).values():
        if any(step is wrong for step in steps):
            _Deriver(model, [state]).replace(wrong, steps)
            return True
    return False


def true_conditional(model: CompiledModel, step: Step, state: State) -> str:
    """A sentence that gives a block's conjugate conditional at one state, if it has one."""
    if set(step.names) & set(model.space.discrete):
        return ""
    found = _Deriver(model, [state]).steps(step.names)
    if len(found) != 1 or found[0].parameters is None or set(found[0].names) != set(step.names):
        return ""
    values = from_python(found[0].parameters)(state)
    parameters = ", ".join(f"{name} = {shown(value)}" for name, value in values.items())
    return f"The true one is {found[0].description.removeprefix('derived ')}, with {parameters}."


class _Deriver:
    def __init__(self, model: CompiledModel, states: Sequence[State]) -> None:
        self.model, self.states, self.joint = model, states, joint_of(model)
        self.rng, self.terms_at = np.random.default_rng(0), from_python(self.joint.terms)
        self.switched = switched_states(model, states[0], switches_of(model))

    def steps(self, names: Sequence[str]) -> list[Step]:
        """Labels go first, so that they start on the side that the priors favour."""
        labels = [name for name in names if name in self.model.space.discrete]
        blocks: list[list[str]] = []
        steps = []
        for name in (name for name in names if name not in labels):
            support = self._support(name)
            if support == "real" and self._is_quadratic([name]):
                if block := next((b for b in blocks if self._is_quadratic([*b, name])), None):
                    block.append(name)
                else:
                    blocks.append([name])
            elif step := self._elementary(name, support):
                steps.append(step)
        gaussians = [step for block in blocks for step in self._gaussians(block)]
        steps = [*discrete_steps(self.model, labels, self.states[0]), *gaussians, *steps]

        # A wrong step could lead the others to states that mean nothing, so drop one at a time.
        while fault := next(faults(self.model, steps, self.states, self.switched), None):
            self.replace(fault[0], steps)
        return steps

    def replace(self, wrong: Step, steps: list[Step]) -> None:
        position = next(i for i, step in enumerate(steps) if step is wrong)
        steps[position : position + 1] = self._instead_of(wrong)

    def _instead_of(self, step: Step) -> list[Step]:
        if step.names[0] in self.model.space.discrete:
            return discrete_steps(self.model, step.names, self.states[0], may_enumerate=False)
        if isinstance(step.update, Partial) and step.update.func is Rotated.update:
            return self._gaussians(step.names, may_rotate=False)
        # One variable that is not quite linear should not cost the others their steps.
        return [own for name in step.names if step.names[1:] for own in self._gaussians([name])]

    def _support(self, name: str) -> str | None:
        """Which conjugate support a variable has; None if it has none, or is used with a kink."""
        snapshot = self.model.snapshot
        transform = snapshot.transforms[name]
        kinds = {"log": "positive", "logodds": "unit", "simplex": "simplex"}
        support = "real" if transform is None else kinds.get(getattr(transform, "name", ""))
        if fixed_bounds(transform, snapshot.free[name]) == (0, 1):
            support = "unit"
        smooth = support and enters_smoothly(snapshot, name, positive=support != "real")
        return support if smooth else None

    def _terms_along(self, state: State, values: Callable[[float], State]) -> Floats:
        return np.array([self.terms_at(state | values(t)) for t in LINE])

    def _is_quadratic(self, names: Sequence[str]) -> bool:
        tried = zip([*self.states] * 4, (1, 1e-3, 1e3, 1e6), strict=False)
        for state, size in [*tried, *((state, 1) for state in self.switched)]:
            lines = {name: size * self.rng.normal(size=(2, *state[name].shape)) for name in names}

            def at(t: float, lines: Any = lines) -> State:
                return {name: np.asarray(start + t * step) for name, (start, step) in lines.items()}

            if not _are_sums_of(self._terms_along(state, at), LINE, LINE**2):
                return False
        return True

    def _elementary(self, name: str, support: str | None) -> Step | None:
        state, terms = self.states[0], self.joint.terms
        shape = state[name].shape
        if support in ("unit", "simplex"):
            rest = np.arange(shape[-1]) > 0 if support == "simplex" else np.zeros((), bool)

            def share(t: float) -> State:
                p = 0.5 + 0.499 * t
                return {name: np.where(rest, (1 - p) / max(rest.sum(), 1), np.full(shape, p))}

            logs = np.log(0.5 + 0.499 * LINE), np.log(0.5 - 0.499 * LINE)
            if _are_sums_of(self._terms_along(state, share), *logs):
                family = conjugate.Beta if support == "unit" else conjugate.Dirichlet
                return _step((name,), family.__name__, family(terms, name))
        elif support:
            is_log, jitter = support == "real", self.rng.uniform(-1, 1, shape)

            def along(centre: float) -> Floats:
                link = np.asarray if is_log else np.exp
                return self._terms_along(
                    state, lambda t: {name: np.asarray(link(centre + jitter + t))}
                )

            lines = [along(centre) for centre in (0, -25, 25)]
            for power, title in GAMMAS.items():
                if all(_are_sums_of(line, LINE, np.exp(power * LINE)) for line in lines):
                    title = f"Gamma in exp({power} {name})" if is_log else title
                    return _step((name,), title, conjugate.Gamma(terms, name, power, is_log))
        return None

    def _gaussians(self, names: Sequence[str], may_rotate: bool = True) -> list[Step]:
        """One step for the block, or for each variable if together they are too entangled."""
        shapes = tuple((name, self.states[0][name].shape) for name in names)
        size = sum(math.prod(shape) for _, shape in shapes)
        shared, local = np.arange(size), np.zeros((0, 0), int)
        if size > SMALL_BLOCK and (found := self._groups(names, size)):
            shared, local = found if len(found[0]) < size / 2 else (shared, local)
        if len(shared) > MAX_SHARED:
            return [step for name in names if len(names) > 1 for step in self._gaussians([name])]
        law: Any = Gaussian(self.joint.terms, shared, local, shapes, self.joint.cost)
        # Agreement at a few states proves something only if the precision is smooth in them.
        may_rotate &= len(shared) == size > WRITTEN_OUT and size * law.cost < HESSIAN_CELLS
        if (
            may_rotate
            and not self.model.space.discrete
            and all(map(self._support, self.model.space.values))
        ):
            law = rotated(self.joint.terms, shapes, self._unrelated_states()) or law
        return [_step(tuple(names), "MvNormal" if size > 1 else "Normal", jax.device_put(law))]

    def _unrelated_states(self) -> list[State]:
        """Any two precisions share a basis, so every variable must differ in each state.

        The scales differ widely, so that each in turn comes to matter.
        """
        space = self.model.space
        widths = np.repeat([3, 10], 8)[:, None] ** np.where(space.bounded, 1, 2)
        moves = widths * self.rng.normal(size=(len(widths), space.size))
        return states_at(self.model, space.start + moves)

    def _groups(self, names: Sequence[str], size: int) -> tuple[Indices, Indices] | None:
        try:
            changed = reached_from(self.joint.terms, self.states[0], names)
            return partition(find_groups(changed, size).pattern)
        except ModelError:
            return None


def _step(names: tuple[str, ...], family: str, law: Any) -> Step:
    methods = (type(law).update, type(law).log_density, type(law).parameters)
    return Step(names, f"derived {family}", *(Partial(method, law) for method in methods))


def _are_sums_of(terms: Floats, *statistics: Floats) -> bool:
    """Whether each column is a constant plus multiples of the statistics, to within rounding."""
    if not np.isfinite(terms).all():
        return False
    basis = np.linalg.qr(np.column_stack([np.ones(len(terms)), *statistics]))[0]
    left = np.abs(terms - basis @ (basis.T @ terms))
    return bool((left <= 1e-8 * (1 + np.abs(terms).max(axis=0))).all())
