"""Run commands one after another within a time limit. Each has its own process, so a crash or a hang ends only it."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).parents[2]
GRACE_SECONDS = 5
"""For an interrupted command to say how far it got."""


@dataclass(frozen=True)
class Part:
    name: str
    command: Callable[[], list[str]]
    """Called when the part's turn comes, since it may use what an earlier one wrote."""
    weight: float
    """Its share of the time. What it leaves goes to the later parts."""
    read: Callable[[str], Any] = json.loads
    """From the last line that it prints to its figures."""


def run_parts(parts: Sequence[Part], seconds: float, logs: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each part's name and outcome, as it ends."""
    deadline = time.monotonic() + seconds - GRACE_SECONDS
    for number, part in enumerate(parts):
        start = time.monotonic()
        limit = (deadline - start) * part.weight / sum(later.weight for later in parts[number:])
        outcome = _run(part, limit, logs) if limit > 0 else {"status": "out of time"}
        yield part.name, outcome | {"seconds": round(time.monotonic() - start, 1)}


def _run(part: Part, limit: float, logs: Path) -> dict[str, Any]:
    output, errors = logs / f"{part.name}.out", logs / f"{part.name}.err"
    # The folder is ours to remove, because a killed command would leave its checkpoint behind.
    with TemporaryDirectory() as scratch, output.open("wb") as stdout, errors.open("wb") as stderr:
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "TMPDIR": scratch, "AIM_TUNE_CACHE": scratch}
        process = subprocess.Popen(
            part.command(), cwd=ROOT, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
        )
        try:
            code = process.wait(limit)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            _stop(process)
    if code == 0:
        with suppress(ValueError):
            return {"status": "done", "figures": part.read(_last_line(output))}
    return {
        "status": "out of time" if code is None else "failed",
        "last_line": _last_line(output) or _last_line(errors),
    }


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End the command and any workers that it started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _last_line(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
