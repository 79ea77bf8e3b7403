"""Times every feature of bayeswork beside its best peers, and checks that the answers agree."""

import argparse
import json
import sys
import time
from contextlib import closing
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import table
from benchmarks.case import CORES, Case
from benchmarks.features import all_cases
from benchmarks.profiling import profile
from benchmarks.runner import Runner
from benchmarks.worker import Failure

FEWEST = 40  # rows or draws, however quick the run


def parse() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="run the cases whose names have all these; a,b means either")
    add("--skip", metavar="WORDS", help="leave out the cases that have any of these: a,b")
    add("--list", action="store_true", help="name the cases, and run nothing")
    add("--json", type=path, metavar="FILE", help="also write the results here, as they come")
    add("--quick", type=float, nargs="?", const=0.1, default=1, help="shrink sizes by this (0.1)")
    add("--long", action="store_true", help="include the long cases")
    add("--apart", action="store_true", help="share no process between cases")
    add("--caches", type=path, metavar="FOLDER", help="keep compiled code: first calls are warm")
    add("--timeout", type=float, default=300, help="seconds for each side (300; long cases 3600)")
    add("--profile", nargs="?", const="bayeswork", metavar="TOOL", help="profile one side, here")
    add("--stats", type=path, metavar="STEM", help="keep the profiles as STEM.first.prof and so on")
    return parser.parse_intermixed_args()


def has(case: Case, words: str) -> bool:
    """Whether the case's name has any of these words, which may hold wildcards."""
    return any(fnmatch(own, word) for own in case.name.split() for word in words.split(","))


def chosen(options: argparse.Namespace) -> list[Case]:
    cases = all_cases(lambda count: max(round(count * options.quick), min(count, FEWEST)))
    return [
        case
        for case in cases
        if all(has(case, words) for words in " ".join(options.words).split())
        and not has(case, options.skip or "")
        and (options.long or not case.is_long)
    ]


def run(cases: list[Case], options: argparse.Namespace, folder: Path) -> list[table.Result]:
    results = []
    print(table.HEADER, flush=True)
    with closing(Runner(folder, options.timeout, not options.apart, options.caches)) as runner:
        for case in cases:
            runner.timeout = options.timeout * (12 if case.is_long else 1)
            outcomes = runner.run(case)
            results.append(table.judge(case, outcomes))
            print(table.markdown(results[-1]), flush=True)
            for tool, outcome in outcomes.items():
                if isinstance(outcome, Failure):
                    print(f"{case.name}, {tool}: {outcome}", file=sys.stderr, flush=True)
            if options.json:
                options.json.write_text(json.dumps([asdict(each) for each in results], indent=1))
    return results


def main() -> None:
    options = parse()
    cases, began = chosen(options), time.perf_counter()
    if not cases:
        raise SystemExit("No case has those words in its name. See --list --long.")
    if options.list:
        for case in cases:
            print(f"{case.name:56}{', '.join(side.name for side in case.peers)}")
        return
    with TemporaryDirectory(prefix="benchmarks-") as folder:
        if options.profile:
            if len(cases) > 1:
                raise SystemExit(f"Choose one of: {'; '.join(case.name for case in cases)}.")
            profile(cases[0], options.profile, Path(folder), options.stats)
            return
        results = run(cases, options, Path(folder))
    print(f"\n{len(cases)} cases on {CORES} cores in {time.perf_counter() - began:.0f} s.")
    if failed := [result.case for result in results if result.failed]:
        raise SystemExit(f"Failed or disagreed: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
