"""Gives each side of a case its process, and collects the measurements."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from benchmarks.case import Case, Missing, Side
from benchmarks.measure import Measurement, measure
from benchmarks.worker import Failure, Worker

type Outcome = Measurement | Missing | Failure


@dataclass
class Runner:
    folder: Path
    timeout: float
    #: Whether cases of one input share each tool's process.
    share: bool
    #: A folder of compiled code for every process to use, in place of an empty one each.
    caches: Path | None
    known: dict[Side, Outcome] = field(default_factory=dict)
    workers: dict[str, Worker] = field(default_factory=dict)
    serving: Hashable = None

    def run(self, case: Case) -> dict[str, Outcome]:
        """Each side's outcome, ours first."""
        if not self.share or case.shared is None or case.shared != self.serving:
            self.close()
        self.serving = case.shared
        sides = [case.ours, *case.peers]
        for number, side in enumerate(sides):
            if side not in self.known:
                try:
                    self.known[side] = self._measure(case, side, seed=1000 * number)
                except Missing as missing:
                    self.known[side] = missing
                except Failure as failure:
                    self.known[side] = failure
                    self.close()
        return {side.name: self.known[side] for side in sides}

    def close(self, *tools: str) -> None:
        for tool in tools or list(self.workers):
            self.workers.pop(tool).close()

    def _worker(self, case: Case, tool: str) -> Worker:
        if tool not in self.workers:
            own = self.folder / re.sub(r"\W+", "-", f"{case.name} {tool}")
            self.workers[tool] = Worker(self.folder, self.caches or own)
        return self.workers[tool]

    def _measure(self, case: Case, side: Side, seed: int) -> Measurement:
        if case.setup and side is case.ours:
            self._worker(case, "setup").call(case.setup, self.timeout)
            self.close("setup")
        tool = side.name.split()[0]

        def once(seed: int) -> Measurement:
            worker = self._worker(case, tool)
            launched = worker.launched if case.is_script else None
            task = partial(measure, side, seed, case.then == "repeat", launched)
            return worker.call(task, self.timeout)

        found = once(seed)
        if case.then == "restart":
            self.close(tool)
            found = replace(found, steady=[once(seed + 100).first])
        return found
