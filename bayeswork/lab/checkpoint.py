"""Keeps a study's finished jobs in one SQLite file, so that an interruption loses none."""

import io
import json
import sqlite3
from collections.abc import Collection, Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bayeswork.errors import FileError
from bayeswork.lab.truth import Data

# SQLite's mark for a file's own format: "bwLb".
APPLICATION_ID = 0x62774C62


class Checkpoint:
    """A file of another kind is refused, as is one with other `settings` than the `free` ones."""

    def __init__(
        self, path: str | PathLike[str], settings: Mapping[str, Any], free: Collection[str]
    ) -> None:
        self.path = Path(path).absolute()
        text = json.dumps(settings, default=lambda value: np.asarray(value).tolist())
        if not self.path.exists() or not self.path.stat().st_size:
            self._execute(
                f"PRAGMA application_id = {APPLICATION_ID}",
                "CREATE TABLE study (settings TEXT)",
                "CREATE TABLE jobs (part INT, first INT, arrays BLOB, UNIQUE (part, first))",
                ("INSERT INTO study VALUES (?)", text),
            )
        if self._execute("PRAGMA application_id") != [(APPLICATION_ID,)]:
            raise FileError(f"{self.path} is not a study's checkpoint. Name another file.")
        # A study that stopped at a mistake has nothing to keep, and must not bar the mended one.
        if not self._execute("SELECT 1 FROM jobs LIMIT 1"):
            self._execute(("UPDATE study SET settings = ?", text))
        #: As first saved. A study that is given no seed takes the one that is here.
        self.settings = json.loads(self._execute("SELECT settings FROM study")[0][0])
        for name, value in json.loads(text).items():
            if name not in free and self.settings.get(name) != value:
                raise self.refusal(f"its {name} is {self.settings.get(name)}, not {value}")

    def load(self, part: int) -> dict[int, Data]:
        """The finished jobs of one part of a study, by the number of their first data set."""
        rows = self._execute(("SELECT first, arrays FROM jobs WHERE part = ?", part))
        return {first: dict(np.load(io.BytesIO(blob), allow_pickle=False)) for first, blob in rows}

    def save(self, part: int, first: int, arrays: Mapping[str, Any]) -> None:
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        row = part, first, buffer.getvalue()
        self._execute(("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?)", *row))

    def refusal(self, reason: str) -> FileError:
        return FileError(
            f"{self.path} is the checkpoint of another study: {reason}. Name another file, or "
            "delete this one to begin again."
        )

    def _execute(self, *statements: Any) -> list[Any]:
        """Run the statements as one transaction, and return the last one's rows."""
        try:
            with closing(sqlite3.connect(self.path, autocommit=False)) as database, database:
                for each in statements:
                    sql, *values = [each] if isinstance(each, str) else each
                    rows = database.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise FileError(f"Cannot use {self.path} as a checkpoint: {error}.") from error
        return rows
