"""A run folder belongs to one model, slice and preprocessing, and to one process at a time."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from aim_tune.files import write_whole
from analytic.errors import InputError

IDENTITY = "run.json"
HOLDOUT = "holdout.json"
MEASUREMENTS = "measurements.jsonl"
SCORING_RULES = 2
"""Increase this whenever prompts, answers or scores change their meaning, so that no run resumes from older ones."""


@contextmanager
def claimed(folder: Path, identity: Mapping[str, Any]) -> Iterator[None]:
    """Lock `folder` for the run that `identity` describes. It must be new, empty, or from the same run."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`out` must be a folder, and {folder} is a file.")
    if folder.exists() and not (folder / IDENTITY).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files, which a run could overwrite. Give a new or empty `out`.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another run is using {folder}. Wait for it, or give another `out`.") from error
    with lock:
        if not (folder / IDENTITY).exists():
            write_whole(folder / IDENTITY, json.dumps(identity, indent=1) + "\n")
        elif differences := _differences(folder / IDENTITY, identity):
            raise InputError(f"{folder} holds another run ({'; '.join(differences)}). Give another `out`.")
        yield


def _differences(path: Path, identity: Mapping[str, Any]) -> list[str]:
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        return [f"its {IDENTITY} is not one of ours"]
    if "scoring_rules" in identity and "dtype" in stored and stored.get("scoring_rules") != SCORING_RULES:
        return ["another release measured it, under other rules of scoring; it still opens, but cannot be resumed"]
    return [f"{key} is {stored.get(key)}, not {value}" for key, value in identity.items() if stored.get(key) != value]
