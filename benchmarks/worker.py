"""A fresh process with caches of its own, which may crash or hang without ending the run."""

import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.case import Missing


class Failure(Exception):
    """A side crashed or ran out of time."""


class Worker:
    """Runs functions in `folder`, and keeps what it compiles and prints in `caches`."""

    def __init__(self, folder: Path, caches: Path) -> None:
        context = get_context("spawn")
        caches.mkdir(parents=True, exist_ok=True)
        self.log, self.launched = caches / "log.txt", time.time()
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, folder, self.log))
        self.process.start()
        far_end.close()

    def call[Result](self, function: Callable[[], Result], timeout: float) -> Result:
        try:
            self.connection.send(function)
            if not self.connection.poll(timeout):
                raise Failure(f"no answer in {timeout:.0f} s")
            result: Result = self.connection.recv()
        except (EOFError, OSError) as error:
            self.process.join(5)
            ending = f"the process ended with status {self.process.exitcode}"
            raise Failure(f"{self.log.read_text()[-2000:]}\n{ending}") from error
        if isinstance(result, Missing | Failure):
            raise result
        return result

    def close(self) -> None:
        """End the process, and any that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGTERM)  # joblib's helper outlives it, to tidy up
        self.process.kill()
        self.process.join()
        self.connection.close()


def _serve(connection: Connection, folder: Path, log: Path) -> None:
    os.setsid()
    os.chdir(folder)
    _use_caches(log.parent)
    with log.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    with suppress(EOFError):
        while True:
            connection.send(_outcome(connection.recv()))


def _use_caches(caches: Path) -> None:
    usual = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("MPLCONFIGDIR", str(usual / "matplotlib"))  # fonts are found only once
    for name in ("JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE"):
        os.environ.pop(name, None)  # so bayeswork's own default applies, under XDG_CACHE_HOME
    os.environ.update(
        XDG_CACHE_HOME=str(caches),
        NUMBA_CACHE_DIR=str(caches / "numba"),
        PYTENSOR_FLAGS=f"base_compiledir={caches / 'pytensor'}",
        JOBLIB_TEMP_FOLDER=str(caches),
        TMPDIR=str(caches),
        MPLBACKEND="agg",
    )


def _outcome(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Missing as missing:
        return missing
    except Exception:
        return Failure(traceback.format_exc())
