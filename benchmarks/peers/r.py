"""Runs the jobs of jobs.R in an R process that stays up, so that R's start is never timed."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.answers import Answer
from benchmarks.case import Job, Missing
from benchmarks.problems import Problem

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each core gets a process


def job(name: str, problem: Problem, read: Callable[[Any], Answer], **options: Any) -> Job:
    """`name` is a function of jobs.R, which gets the problem's table and the `options`."""
    if not (rscript := shutil.which("Rscript")):
        raise Missing("Rscript is not on PATH")
    folder = Path(__file__).parent
    arguments = [folder / "serve.R", folder / "jobs.R", name, problem.csv(), json.dumps(options)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(
        [rscript, *arguments], text=True, env=os.environ | ONE_THREAD, **pipes
    )

    def reply() -> str:
        for line in process.stdout:
            kind, _, text = line.partition(" ")
            if kind == "reply":
                return text
            if kind in ("missing", "error"):
                raise (Missing if kind == "missing" else RuntimeError)(text.strip())
        raise RuntimeError(f"R ended with status {process.wait()}")

    def ask(line: str) -> str:
        print(line, file=process.stdin, flush=True)
        return reply()

    def run(seed: int, cores: int) -> None:
        ask(f"{seed} {cores}")

    reply()
    return Job(run, lambda _: read(json.loads(ask("result"))))
