"""Every measurement of a run, one line for each batch. A search that is replayed over it resumes for free."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from aim_tune.config import AimConfig
from analytic.errors import InputError

Entry = dict[str, Any]
"""`kind` (such as "answer" or "outcome"), `config`, `items` (places in the slice) and one of `values` for each item."""


class MeasurementCache:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._values: dict[tuple[Any, ...], dict[int, Any]] = defaultdict(dict)

    @staticmethod
    def read(path: Path) -> list[Entry]:
        """The stored entries. A last line that a kill or a full disk cut short is taken off the file."""
        if not path.exists():
            return []
        whole, _, torn = path.read_bytes().rpartition(b"\n")
        if torn:
            os.truncate(path, path.stat().st_size - len(torn))
        try:
            return [entry for line in whole.splitlines() for entry in json.loads(line)]
        except ValueError as error:
            raise InputError(f"{path} is damaged ({error}). Delete it to measure again.") from error

    def recall(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.of(entry["kind"], AimConfig(**entry["config"])).update(
                zip(entry["items"], entry["values"], strict=True)
            )

    def record(self, entries: list[Entry]) -> None:
        if self.path is not None and entries:
            with self.path.open("a") as file:
                file.write(json.dumps(entries, separators=(",", ":")) + "\n")
        self.recall(entries)

    def of(self, kind: str, config: AimConfig) -> dict[int, Any]:
        return self._values[kind, config.key()]
