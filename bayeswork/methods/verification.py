"""Proves a full conditional right or wrong before it is used.

The full conditional of x is the joint density as a function of x, normalised. So, with the other
variables held fixed, log joint minus log conditional must be the same for every x.
"""

from typing import Any

import numpy as np
from jax.tree_util import Partial
from numpy.typing import NDArray

from bayeswork.errors import ConditionalError
from bayeswork.graph.compiled import CompiledModel
from bayeswork.graph.conditional import Conditional
from bayeswork.methods.reporting import natural
from bayeswork.numerics.batching import Floats, map_draws, take
from bayeswork.numerics.sweeps import State

OWN_DRAWS = 8  # for each state of the other variables


def verify(model: CompiledModel, conditional: Conditional, states: State) -> None:
    """Raise `ConditionalError` unless the conditional matches the joint density at each state."""
    name, rng = conditional.name, np.random.default_rng(0)
    cost = model.rows.count + model.space.size
    for index in range(len(states[name])):
        state = take(states, np.full(OWN_DRAWS, index))
        noise = conditional.noise(rng, (OWN_DRAWS,))
        own = map_draws(Partial(_apply, conditional.update), (state, noise), cost)
        probes = np.concatenate([own, _elsewhere(model, name, own, rng)])
        varied = take(states, np.full(len(probes), index)) | {name: probes}
        joint = map_draws(model.log_joint, varied, cost)
        claimed = map_draws(conditional.log_density, varied, cost)
        if fault := _fault(probes, joint, claimed):
            raise ConditionalError(
                f"The conditional of {name} is wrong: {fault} Derive it again from the terms of "
                "the joint density that hold this variable.",
                [name],
            )


def _apply(update: Partial, inputs: tuple[Any, Any]) -> Any:
    return update(*inputs)


def _elsewhere(
    model: CompiledModel, name: str, own: NDArray[Any], rng: np.random.Generator
) -> NDArray[Any]:
    """Values all over the model's support and beyond it, which the conditional may never draw."""
    space = model.space
    widths = np.repeat([0.3, 1, 3], 8)[:, None] ** np.where(space.bounded, 1, 4)
    across = natural(space, space.start + widths * rng.normal(size=(len(widths), space.size)))[name]
    transform = model.snapshot.transforms[name]
    if transform is not None and getattr(transform, "ndim_supp", 1) != 0:
        return across  # off a simplex, a density means nothing

    with np.errstate(all="ignore"):
        spread = np.maximum(own.std(axis=0), 1 if name in space.discrete else 0)
        moves = np.concatenate([t * spread * rng.normal(size=own.shape) for t in (1, 3, 10, 30)])
        # Half of them move one element only, so that the others cannot mask what happens to it.
        chosen = rng.integers(own[0].size, size=(len(moves), 1)) == np.arange(own[0].size)
        moves[::2] *= chosen.reshape(moves.shape)[::2]
        moves = np.round(moves) if name in space.discrete else moves
        return np.concatenate([across, (np.concatenate([own] * 4) + moves).astype(own.dtype)])


def _fault(probes: NDArray[Any], joint: Floats, claimed: Floats) -> str | None:
    """What is wrong, if anything. The first `OWN_DRAWS` probes are the conditional's own."""
    possible, allowed = np.isfinite(joint), np.isfinite(claimed)
    # A gamma of tiny shape can round a draw to 0, so one undefined draw proves nothing.
    if not (own := np.flatnonzero(allowed[:OWN_DRAWS])).size:
        return "its parameters are invalid or undefined (a negative scale, say)."
    best = own[np.argmax(claimed[own])]
    with np.errstate(invalid="ignore"):
        joint_change, claimed_change = joint - joint[best], claimed - claimed[best]

    # A density that rounds to zero far out in a tail is no fault.
    discrete = probes.dtype.kind != "f"
    too_wide = allowed & ~possible & (claimed_change > -700)
    too_narrow = possible & ~allowed & (joint_change > (-25 if discrete else -1e15))
    if too_wide.any():
        return f"it allows {_shown(probes[too_wide][0])}, which the model rules out."
    if too_narrow.any():
        return f"it rules out {_shown(probes[too_narrow][0])}, which the model allows."

    compared = possible & allowed & (not discrete or (np.fmax(joint_change, claimed_change) > -25))
    joint_change, claimed_change = joint_change[compared], claimed_change[compared]
    gaps = np.abs(joint_change - claimed_change)
    rounding = 1e-6 * (1 + np.abs(joint_change)) + 1e-11 * np.abs(joint[compared])
    if len(wrong := np.flatnonzero(gaps > rounding)):
        return (
            f"from {_shown(probes[best])} to {_shown(probes[compared][wrong[0]])}, the model's "
            f"log density changes by {joint_change[wrong[0]]:.8g} but the conditional's by "
            f"{claimed_change[wrong[0]]:.8g}. The two must change alike."
        )
    return None


def _shown(value: NDArray[Any]) -> str:
    numbers = [f"{each:.4g}" for each in np.ravel(value)[:4]] + ["..."] * (np.size(value) > 4)
    return f"[{', '.join(numbers)}]" if np.ndim(value) else numbers[0]
