"""Runs one side of one case in this process, under cProfile."""

import cProfile
import pstats
from contextlib import chdir
from pathlib import Path

from benchmarks.case import CORES, Case

LINES = 35


def profile(case: Case, tool: str, folder: Path, keep: Path | None) -> None:
    """Print where the first and the second call spend their time, and `keep` the statistics."""
    side = next((side for side in [case.ours, *case.peers] if side.name.startswith(tool)), None)
    if side is None:
        raise SystemExit(f"{case.name} has no side named {tool}.")
    with chdir(folder):
        if case.setup:
            case.setup()
        job = side.prepare()
        job.warm_up()
        for seed, call in enumerate(["first", "steady"]):
            with cProfile.Profile() as profiler:
                job.run(seed, CORES)
            print(f"{case.name}, {side.name}: the {call} call")
            pstats.Stats(profiler).sort_stats("cumulative").print_stats(LINES)
            if keep:
                profiler.dump_stats(f"{keep}.{call}.prof")
