"""One model, posed on many data sets at once.

The quickest way feeds the data's columns straight into one reading. If the model computes its
arrays from the data, it is built for each data set, and only its numbers are taken. If even its
structure changes, each data set gets a reading of its own.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm

from bayeswork.errors import BayesworkError, ModelError
from bayeswork.graph.compiled import read
from bayeswork.graph.opened import Opened
from bayeswork.graph.template import Outline, Template
from bayeswork.lab.builders import builder_of
from bayeswork.lab.truth import Data, World, python_lock, same
from bayeswork.lab.wiring import Wiring, distorted
from bayeswork.numerics.batching import Floats, Indices, stop_if_abandoned, take
from bayeswork.numerics.objective import Objective


@dataclass(frozen=True)
class Reading:
    """How to read the fitted models. `latent` and `potentials` are as for `bw.mle`."""

    latent: Sequence[str] | None = None
    potentials: Mapping[str, str] | None = None
    #: Whether to build each data set's model even if its columns seem to go straight in.
    rebuild: bool = False

    def options(self, model: pm.Model) -> dict[str, Any]:
        """A name may belong to only some of a study's models."""
        known = model.named_vars
        return {
            "latent": None if self.latent is None else [n for n in self.latent if n in known],
            "potentials": {n: r for n, r in (self.potentials or {}).items() if n in known},
        }


@dataclass(frozen=True)
class Batch:
    """Data sets that share a reading: their `positions`, and a row of `arguments` for each."""

    opened: Opened
    positions: Indices
    arguments: Data

    def likelihood(self) -> Objective:
        model = self.opened.model
        return Objective(
            self.opened.loglik,
            len(model.likelihood_rows().of_term),
            replicated=self.arguments,
            overhead=model.overhead,
            edges=model.space.edges,
            wide=True,
        )

    def __getitem__(self, index: Any) -> Batch:
        return Batch(self.opened, self.positions[index], take(self.arguments, index))


class Candidate:
    """`priors` says whether the study needs the posterior, and so the priors' own numbers."""

    def __init__(self, given: Any, world: World, reading: Reading, priors: bool = False) -> None:
        self.world = world
        self.build, self._is_plain = builder_of(given, world)
        first = self.build(world.probes[0])
        self.options = reading.options(first)
        joint = read(first, self.options["potentials"])

        rng, others = np.random.default_rng(0), world.probes[1:]
        if self._is_plain:  # any one data set that differs in every column shows where each goes
            example = world.probes[0]
            telling = [p for p in others if not any(same(p[n], example[n]) for n in world.varying)]
            others = telling[:1] or others
        else:
            others = others + [distorted(each, world.varying, rng) for each in others[:3]]
        probes, outlines = [world.probes[0]], [Outline(first)]
        for data in others:
            with suppress(Exception):  # a data set that cannot be built is counted if it comes up
                outlines.append(Outline(self.build(data)))
                probes.append(data)
        self._key = outlines[0].key
        alike = [each for each in outlines if each.key == self._key]
        self._template = Template(joint).covering(alike) or Template(joint)
        self.opened = Opened(joint, self._template.lifted, self.options["latent"])

        self._wiring = None
        built = [self._arguments(each) for each in outlines]
        if not reading.rebuild and len(built) > 1 and None not in built:
            needed = self.opened.arguments if priors else self.opened.beyond_priors
            self._needed = [name for name in self.opened.arguments if name in needed]
            self._wiring = Wiring.find(probes, [each for each in built if each], needed)
        #: Whether most data sets need no reading of their own.
        self.shares_reading = 2 * built.count(None) < len(built)

    @property
    def is_wired(self) -> bool:
        """Whether no model is built for each data set."""
        return self._wiring is not None

    def pose(self, datasets: Sequence[Data]) -> tuple[list[Batch], list[str]]:
        """The batches, and for each data set that is in none, why not."""
        causes = [""] * len(datasets)
        fed = self._wiring and self._wiring.feed(datasets)
        if fed and self._keeps_groups(fed) and self._confirms(datasets[-1], take(fed, -1)):
            return [Batch(self.opened, np.arange(len(datasets)), fed)], causes

        batches, shared = [], {}
        for position, data in enumerate(datasets):
            stop_if_abandoned()
            with python_lock:
                try:
                    model = self.build(data)
                except BayesworkError as error:
                    causes[position] = first_sentence(error)
                    continue
                except Exception as error:  # it built the first data set, so this one is at fault
                    causes[position] = f"{type(error).__name__} in the function"
                    continue
                if arguments := self._arguments(Outline(model)):
                    shared[position] = arguments
                else:
                    batches.append(self.alone(model, position))
        if shared:
            stacked = {n: np.stack([a[n] for a in shared.values()]) for n in self.opened.arguments}
            batches.append(Batch(self.opened, np.array(list(shared)), stacked))
        return batches, causes

    def alone(self, model: pm.Model, position: int) -> Batch:
        """A batch of one, with its own reading."""
        opened = Opened(read(model, self.options["potentials"]), None, self.options["latent"])
        return Batch(opened, np.array([position]), take(opened.arguments, None))

    def carries_over(self, point: Floats) -> bool:
        """Whether parameter values mean the same in the model of another data set.

        They do not if the model standardises a covariate, or places knots, by its own data. That
        shows as a change in the early rows' terms when only the later rows are replaced.
        """
        rows, world = self.opened.model.rows, self.world
        length, first = len(rows.of_term), world.probes[0]
        if length == 1:
            return self.is_wired
        kept = world.n // 2 if rows.count == rows.n else world.n - 1
        rng = np.random.default_rng(0)
        others = [*world.probes[1:4], distorted(world.probes[4], world.varying, rng)]
        spliced = [
            {
                name: np.concatenate([column[:kept], other[name][kept:]])
                if column.shape[:1] == (world.n,)
                else column
                for name, column in first.items()
            }
            for other in others
        ]
        totals = []
        for batch in self.pose([first, *spliced])[0]:
            if batch.opened.model.space.shapes != self.opened.model.space.shapes:
                return False
            with python_lock:
                objective, count = batch.likelihood(), len(batch.positions)
            early = (np.arange(objective.length) < max(min(length, kept) // 4, 1))[None]
            masked = replace(objective, weights=early.astype(np.float32))
            totals += list(masked.values(np.tile(point, (count, 1)), np.arange(count)))
        return bool(np.allclose(totals, totals[0], rtol=1e-11, atol=0))

    def _arguments(self, outline: Outline) -> Data | None:
        if outline.key != self._key or self._template.covering([outline]) is not self._template:
            return None
        constants = self._template.constants_of([outline])
        return outline.responses | take(constants, 0) if self._keeps_groups(constants) else None

    def _keeps_groups(self, arguments: Data) -> bool:
        """Which rows share an effect was found once, and codes or zeros in the data decide it."""
        own, joint = self.opened.arguments, self.opened.joint
        lifted = [name for name in own if name not in joint.responses]
        if not lifted or joint.snapshot.potentials.keys() - joint.roles.keys():
            return True
        latent = self.options["latent"]
        return not (joint.latent if latent is None else latent) or all(
            ((arguments[name] == 0) == (own[name] == 0)).all()
            if own[name].dtype.kind == "f"
            else (arguments[name] == own[name]).all()
            for name in lifted
        )

    def _confirms(self, data: Data, fed: Data) -> bool:
        """Whether building a user's model gives what was fed. False if it cannot be built."""
        if self._is_plain:
            return True
        with python_lock:
            try:
                built = self._arguments(Outline(self.build(data)))
            except Exception:
                return False
        if built is None or not all(same(built[name], fed[name]) for name in self._needed):
            raise ModelError(
                "The function treats some data sets differently from the first few, so the data "
                "cannot be fed straight into one model. Pass rebuild=True."
            )
        return True


def first_sentence(error: Exception) -> str:
    """An error's cause, short enough to count failures by."""
    return f"the error '{str(error).split('. ')[0].removesuffix('.')}'"
