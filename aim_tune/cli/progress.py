"""Progress on stderr: a bar with the time left on a terminal, and plain lines in a log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from aim_tune.progress import Progress

_LOG_EVERY_SECONDS = 30


def tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def is_leader() -> bool:
    """Under torchrun, only the first process prints a result."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def progress_display() -> Iterator[Progress]:
    from rich.console import Console
    from rich.progress import Progress as Bar

    # Other libraries' advice and bars would bury ours. The user's own settings still win.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    console = Console(stderr=True)
    if not console.is_terminal:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    bar = Bar(console=console, transient=True, disable=not console.is_terminal, speed_estimate_period=3600)
    task, logged = bar.add_task(""), ("", 0.0)

    def show(step: str, done: int, total: int) -> None:
        nonlocal logged
        if not done:
            bar.reset(task, total=total, description=step)
            bar.start()
        bar.update(task, completed=done)
        if bar.disable and (step != logged[0] or time.monotonic() - logged[1] > _LOG_EVERY_SECONDS):
            console.print(f"{step}: {done} of {total} batches" if done else step, highlight=False)
            logged = (step, time.monotonic())

    try:
        yield show
    finally:
        if not bar.disable:
            bar.stop()
