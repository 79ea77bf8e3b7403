"""Times one side, in the process that calls it."""

import re
import resource
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.answers import Answer
from benchmarks.case import CORES, Job, Side

# Calls are repeated this often, unless they have taken this long.
REPEATS, ENOUGH_SECONDS = 15, 1.0


@dataclass(frozen=True)
class Call:
    wall: float
    cpu: float
    answer: Answer

    @property
    def pace(self) -> float:
        """Seconds for a unit of work."""
        return (self.answer.seconds or self.wall) / self.answer.work


@dataclass(frozen=True)
class Measurement:
    first: Call
    steady: list[Call]
    one_core: list[Call]
    #: For a script, the seconds and CPU seconds from its launch to its first call.
    startup: float
    startup_cpu: float
    peak_gb: float


def cpu_seconds() -> float:
    """Of this process and all that it has started."""
    total, own = 0.0, psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def peak_gb() -> float:
    """Of the largest process so far: this one, or one that it started."""
    own = psutil.Process()
    peaks = [resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss]
    for process in [own, *own.children(recursive=True)]:
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", status))
    return max(peaks) / 2**20


def timed(job: Job, seed: int, cores: int) -> Call:
    cpu, began = cpu_seconds(), time.perf_counter()
    result = job.run(seed, cores)
    wall = time.perf_counter() - began
    return Call(wall, cpu_seconds() - cpu, job.read(result))


def repeated(job: Job, seed: int, cores: int) -> list[Call]:
    calls: list[Call] = []
    while len(calls) < REPEATS and sum(call.wall for call in calls) < ENOUGH_SECONDS:
        calls.append(timed(job, seed + len(calls), cores))
    return calls


def measure(side: Side, seed: int, repeat: bool, launched: float | None) -> Measurement:
    """`launched` is when a script's process began, by `time.time`."""
    job = side.prepare()
    startup = (time.time() - launched, cpu_seconds()) if launched else (0.0, 0.0)
    job.warm_up()
    first = timed(job, seed, CORES)
    steady = repeated(job, seed + 100, CORES) if repeat else []
    one_core = repeated(job, seed + 200, 1) if side.parallel else []
    return Measurement(first, steady, one_core, *startup, peak_gb())
