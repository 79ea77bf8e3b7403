"""Finds a full conditional right or wrong before it is used.

The full conditional of x is the joint density as a function of x, normalised. So, with the other
variables held fixed, log joint minus log conditional must be the same for every x. A conditional
that has no density, only draws, is tested statistically.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, product
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from bayeswork.errors import ConditionalError, listed
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.joint import joint_of
from bayeswork.methods.reporting import natural
from bayeswork.methods.starts import states_near_the_mass
from bayeswork.methods.switches import switched_states
from bayeswork.numerics import exchange
from bayeswork.numerics.batching import Floats, compiled, in_batches, lanes_for, take
from bayeswork.numerics.partial import Partial
from bayeswork.numerics.sweeps import State, Step, from_python

OWN_DRAWS, SETTLING_SWEEPS, STRETCH = 8, 20, 1000.0
# The statistical check's samples: a larger one is taken only if the last left a doubt.
SAMPLES, DOUBT = (1500, 6000, 24_000), 0.5
# The chance that one sample refuses a right conditional, and the most numbers it may work through.
FALSE_ALARM, BUDGET = 1e-8, 3e8
# How many settings of the discrete variables the statistical check can afford.
SWITCHED_SAMPLES = 3
UNDEFINED = "its parameters are invalid or undefined (a negative scale, say)."

#: A step, the state at which it is wrong, and how.
type Fault = tuple[Step, State, str]


def verify(
    model: CompiledModel,
    steps: Sequence[Step],
    starts: Sequence[State],
    truth: Callable[[Step, State], str],
) -> None:
    """Raise `ConditionalError` for the first wrong step. `truth` may describe the right one."""
    switched = switched_states(model, starts[0], list(model.space.discrete))
    refuse(model, faults(model, steps, starts, switched), truth)


def refuse(
    model: CompiledModel, found: Iterable[Fault], truth: Callable[[Step, State], str]
) -> None:
    """Raise `ConditionalError` for the first of the faults, if there is one."""
    for step, state, fault in found:
        block = _Block(model, step, state)
        others = listed((f"{n} = {shown(v)}" for n, v in state.items() if n not in step.names), 4)
        lines = [
            f"The conditional of {listed(step.names)} is wrong: {fault}",
            *block.side_by_side(f"Given {others}:" if others else "Given the data:"),
            truth(step, state)
            or "Derive it again from the terms of the joint density that hold this variable.",
        ]
        raise ConditionalError("\n".join(lines), step.names)


def faults_at(model: CompiledModel, steps: Sequence[Step], states: Sequence[State]) -> list[Fault]:
    """The exact check alone, at states where a right conditional need not be defined."""
    found = []
    for state, step in product(states, steps):
        with suppress(ConditionalError), np.errstate(all="ignore"):
            fault = step.log_density and _Block(model, step, state).exact_fault()
            if fault not in (None, UNDEFINED):
                found.append((step, state, str(fault)))
    return found


def faults(
    model: CompiledModel, steps: Sequence[Step], starts: Sequence[State], switched: Sequence[State]
) -> Iterator[Fault]:
    """Check at each start, where some sweeps lead from it, and at the `switched` states."""
    rng, updates = np.random.default_rng(0), [from_python(step.update) for step in steps]
    exact = [step for step in steps if step.log_density is not None]
    # A compiled step without a density is Metropolis, or was checked when it was derived.
    sampled = [s for s in steps if s.log_density is None and not isinstance(s.update, Partial)]
    positive = [n for n, t in model.snapshot.transforms.items() if getattr(t, "name", "") == "log"]

    def checked(steps: Sequence[Step], state: State) -> Iterator[Fault]:
        for step in steps:
            block = _Block(model, step, state, rng)
            if fault := block.exact_fault() if step.log_density else block.sampled_fault():
                yield step, state, fault

    def checked_far_out(state: State) -> Iterator[Fault]:
        for step in sampled:
            with suppress(ConditionalError), np.errstate(all="ignore"):
                block = _Block(model, step, state, rng)
                if not block.discrete.any() and (fault := block.sampled_fault(is_typical=False)):
                    yield step, state, fault

    for start, factor in zip(starts, cycle([STRETCH, 1 / STRETCH])):
        yield from checked(exact, state := start)
        if sampled:  # the other variables must not stay far out
            [state], _ = states_near_the_mass(model, [state], rng)
        for update in updates * SETTLING_SWEEPS:
            with suppress(ConditionalError), np.errstate(all="ignore"):  # it is reported below
                moved = state | update(state, rng.integers(2**32, dtype=np.uint32))
                state = moved if all(np.isfinite(v).all() for v in moved.values()) else state
        yield from checked(exact + sampled, state)

        # A dropped prior shows only where the data say little, so blow the scales up and down.
        # Right NumPy code may overflow out there, and labels' probabilities often underflow.
        far = start | {name: np.asarray(factor * state[name]) for name in positive if name in state}
        yield from checked_far_out(far)

    # These may leave a component without rows, where a right conditional need not be defined.
    for other in switched[:SWITCHED_SAMPLES]:
        yield from checked_far_out(state | {name: other[name] for name in model.space.discrete})
    yield from faults_at(model, exact, switched)


class _Block:
    """One step at one state of the others. A row of numbers stands for a value of its variables."""

    def __init__(
        self, model: CompiledModel, step: Step, state: State, rng: np.random.Generator | None = None
    ) -> None:
        self.model, self.step, self.state = model, step, state
        self.rng = rng or np.random.default_rng(0)
        self.owners = np.repeat(step.names, [state[name].size for name in step.names])
        self.discrete = np.isin(self.owners, model.space.discrete)
        transforms = model.snapshot.transforms
        # Off a simplex a density means nothing, so its elements cannot move alone.
        tied = [n for n in step.names if transforms[n] and getattr(transforms[n], "ndim_supp", 1)]
        self.separate = ~np.isin(self.owners, tied)

    def exact_fault(self) -> str | None:
        """What is wrong with a conditional that has a density, if anything."""
        assert self.step.log_density is not None
        own = self._draws(OWN_DRAWS)
        probes = np.concatenate([own, self._elsewhere(own)])
        joint = Partial(_joint_at, self.model.log_joint, self.model.space.walls)
        sides = (joint, self.model.rows.count), (self.step.log_density, joint_of(self.model).cost)

        def both(rows: Floats) -> Floats:
            return np.array([self._at(density, rows, cost) for density, cost in sides])

        densities, is_discrete = both(probes), bool(self.discrete.any())
        if not _fault(probes, densities, is_discrete):
            return None
        # Rounding alone can move a density by much, as at a matrix that is nearly singular.
        nudges = 1 + np.outer(range(1, 9), ~self.discrete) * np.finfo(float).eps
        with np.errstate(invalid="ignore"):
            noise = np.abs([both(probes * each) - densities for each in nudges]).max(axis=(0, 1))
        return _fault(probes, densities, is_discrete, noise)

    def sampled_fault(self, is_typical: bool = True) -> str | None:
        """What is wrong with a conditional that only draws, if anything."""
        pilot, seed = self._draws(100), self.rng.integers(2**32, dtype=np.uint32)
        if fault := self._impossible(pilot):
            return fault if is_typical else None
        first, second = (self._rows([self.step.update(self.state, seed)]) for _ in range(2))
        if not np.array_equal(first, second):
            return "it must draw from its argument rng alone, so that a seed repeats the result."
        if (stuck := (np.ptp(pilot, axis=0) == 0) & ~self.discrete & _inside(pilot[0])).any():
            return f"it gives {pilot[0][stuck][0]:.4g} every time, where it should draw."
        pilot = pilot[np.isfinite(pilot).all(axis=1)]
        cost = joint_of(self.model).cost + 10 * pilot.shape[1]
        for count in sorted(
            {min(n, max(int(BUDGET / cost / exchange.STEPS), 300)) for n in SAMPLES}
        ):
            if fault := self._impossible(draws := self._draws(count)):
                return fault if is_typical else None
            draws = draws[np.isfinite(self._joint(draws))]
            moved, before, after = self._walked(draws, pilot)
            t, tests = exchange.asymmetry(
                np.column_stack([draws, before]), np.column_stack([moved, after])
            )
            if (chance := 2 * tests * np.exp(-(t**2) / 2)) < FALSE_ALARM:
                return (
                    f"{count} of its draws depart from the model's joint density by {t:.1f} "
                    "standard errors."
                )
            if chance > DOUBT:
                break
        return None

    def side_by_side(self, title: str) -> list[str]:
        """The claimed and the true mean and SD, for the elements in which they differ most."""
        size, cost = len(self.owners), joint_of(self.model).cost
        if size * cost > 1e6:
            return []
        claimed = self._draws(1000)
        claimed = claimed[np.isfinite(claimed).all(axis=1)]
        true = claimed[np.isfinite(self._joint(claimed))] if len(claimed) else claimed
        if len(true) < 20 or (np.ptp(true, axis=0) == 0)[~self.discrete].any():
            return []
        # A population of Metropolis chains, whose steps grow and shrink with its own spread.
        for _ in range(int(np.clip(2e4 / cost, 3, 40))):
            true = self._walked(true, true)[0]
        with np.errstate(all="ignore"):
            figures = np.array([[f(a, axis=0) for f in (np.mean, np.std)] for a in (claimed, true)])
            gaps = np.abs(figures[0] - figures[1]).sum(axis=0) / figures[:, 1].sum(axis=0)
        labels = [
            name + (str(list(index)) if index else "")
            for name in self.step.names
            for index in np.ndindex(self.state[name].shape)
        ]
        rows = [
            f"  {labels[i]}: claimed mean {figures[0, 0, i]:.3g}, SD {figures[0, 1, i]:.3g}; "
            f"true mean about {figures[1, 0, i]:.3g}, SD {figures[1, 1, i]:.3g}"
            for i in np.argsort(-np.nan_to_num(gaps))[:3]
        ]
        return [title, *rows]

    def _impossible(self, draws: Floats) -> str | None:
        if np.isnan(draws).any():
            return "it draws NaN."
        # A gamma or beta of tiny shape can round to the edge of its range, which is no fault.
        ruled_out = ~np.isfinite(self._joint(draws))
        rounded = (~_inside(draws) & ~self.discrete).any(axis=1)
        if (wrong := ruled_out & (~rounded | ruled_out.all())).any():
            return f"it draws {shown(draws[wrong][0])}, which the model rules out."
        return None

    def _walked(self, draws: Floats, pilot: Floats) -> tuple[Floats, Floats, Floats]:
        return exchange.walked(self._joint, draws, pilot, self.discrete, self.separate, self.rng)

    def _joint(self, rows: Floats) -> Floats:
        joint = joint_of(self.model)
        density = Partial(_joint_at, joint.terms, self.model.space.walls)
        return self._at(density, rows, joint.cost, most=256)

    def _at(self, function: Partial, rows: Floats, cost: int, most: int = 64) -> Floats:
        values = {}
        for name in self.step.names:
            old = self.state[name]
            with np.errstate(invalid="ignore"):
                values[name] = (
                    rows[:, self.owners == name].reshape(-1, *old.shape).astype(old.dtype)
                )
        found: Floats = in_batches(
            lambda batch: _for_each(function, self.state, take(values, batch)),
            len(rows),
            lanes_for(cost + rows.shape[1], fewest=16, most=most),
        )
        return found

    def _draws(self, count: int) -> Floats:
        update = from_python(self.step.update)
        seeds = self.rng.integers(2**32, size=count, dtype=np.uint32)
        return self._rows([update(self.state, seed) for seed in seeds])

    def _rows(self, draws: Sequence[State]) -> Floats:
        columns = [
            np.reshape([d[name] for d in draws], (len(draws), -1)) for name in self.step.names
        ]
        return np.hstack(columns, dtype=float)

    def _elsewhere(self, own: Floats) -> Floats:
        """Values all over the model's support and beyond it, which the step may never draw."""
        space, rng = self.model.space, self.rng
        widths = np.repeat([0.3, 1, 3], 8)[:, None] ** np.where(space.bounded, 1, 4)
        far = natural(space, space.start + widths * rng.normal(size=(len(widths), space.size)))
        across = np.hstack([far[name].reshape(len(widths), -1) for name in self.step.names])
        with np.errstate(all="ignore"):
            spread = np.maximum(own.std(axis=0), self.discrete) * self.separate
            moves = np.concatenate(
                [t * spread * rng.normal(size=own.shape) for t in (1, 3, 10, 30)]
            )
            # Half of them move one element only, so that the others cannot mask what happens to it.
            chosen = rng.integers(own.shape[1], size=(len(moves), 1)) == np.arange(own.shape[1])
            moves[::2] *= chosen[::2]
            moves = np.where(self.discrete, np.sign(moves) * np.ceil(np.abs(moves)), moves)
            return np.concatenate([across, np.concatenate([own] * 4) + moves])


def _inside(values: Floats) -> NDArray[np.bool_]:
    return np.asarray((np.abs(values) > 1e-150) & (np.abs(values) < 1e150) & (values != 1))


def _joint_at(joint: Partial, walls: Partial, state: Any, values: Any) -> Any:
    return joint({**state, **values}).sum() + walls({**state, **values})


@compiled
def _for_each(function: Partial, state: Any, values: Any) -> Any:
    return jax.vmap(lambda each: function(state, each))(values)


def _fault(probes: Floats, densities: Floats, discrete: bool, noise: Any = 0) -> str | None:
    """What is wrong, if anything. The first `OWN_DRAWS` probes are the conditional's own."""
    joint, claimed = densities
    possible, allowed = np.isfinite(joint), np.isfinite(claimed)
    # A gamma of tiny shape can round a draw to 0, so one undefined draw proves nothing.
    if not (own := np.flatnonzero(allowed[:OWN_DRAWS])).size:
        return UNDEFINED
    if not possible[own].any():
        return f"it draws {shown(probes[own[0]])}, which the model rules out."
    best = own[np.argmax(np.where(possible[own], claimed[own], -np.inf))]
    with np.errstate(invalid="ignore"):
        joint_change, claimed_change = joint - joint[best], claimed - claimed[best]

    # A density that rounds to zero far out in a tail is no fault.
    is_extreme = ((probes != 0) & ~_inside(probes) & (probes != 1)).any(axis=1)
    too_wide = allowed & ~possible & (claimed_change > -700) & ~is_extreme
    too_narrow = possible & ~allowed & (joint_change > (-25 if discrete else -1e15))
    if too_wide.any():
        return f"it allows {shown(probes[too_wide][0])}, which the model rules out."
    if too_narrow.any():
        return f"it rules out {shown(probes[too_narrow][0])}, which the model allows."

    compared = possible & allowed & (not discrete or (np.fmax(joint_change, claimed_change) > -25))
    joint_change, claimed_change = joint_change[compared], claimed_change[compared]
    gaps = np.abs(joint_change - claimed_change)
    rounding = 1e-6 * (1 + np.abs(joint_change)) + (1e-11 * np.abs(joint) + 10 * noise)[compared]
    if len(wrong := np.flatnonzero(gaps > rounding)):
        return (
            f"from {shown(probes[best])} to {shown(probes[compared][wrong[0]])}, the model's "
            f"log density changes by {joint_change[wrong[0]]:.8g} but the conditional's by "
            f"{claimed_change[wrong[0]]:.8g}. The two must change alike."
        )
    return None


def shown(value: NDArray[Any]) -> str:
    """A number, or the first few of an array."""
    numbers = [f"{each:.4g}" for each in np.ravel(value)[:4]] + ["..."] * (np.size(value) > 4)
    return f"[{', '.join(numbers)}]" if len(numbers) > 1 else numbers[0]
