"""The `aim-tune` program: its commands, and how a failure becomes an exit code."""

import errno
import sys
from collections.abc import Callable
from typing import Any

import typer

from aim_tune.cli.cost import cost
from aim_tune.cli.data import data
from aim_tune.cli.devices import calibrate, devices
from aim_tune.cli.evaluate import evaluate
from aim_tune.cli.export import export
from aim_tune.cli.options import with_flags, with_groups
from aim_tune.cli.plot import plot, report
from aim_tune.cli.search import search, select
from aim_tune.cli.verify import verify
from aim_tune.results.budget import NothingFits
from analytic.errors import InputError


def _examples(*arguments: str) -> str:
    return "Examples:\n\n\b\n" + "\n".join(f"aim-tune {each}".rstrip() for each in arguments)


app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    epilog=_examples(
        "--device a100 --budget-tflops 15",
        "--model HuggingFaceTB/SmolVLM-256M-Instruct --image-size 512 --budget-fraction 0.6",
        "--model llava-hf/llava-onevision-qwen2-7b-ov-hf --data val.jsonl --device l4 --budget-ms 200",
    ),
)
app.callback(invoke_without_command=True)(with_groups(search))

COMMANDS: dict[str, dict[str, tuple[Callable[..., None], str]]] = {
    "Before a search": {
        "cost": (cost, "--model llava-ov-7b --ratio 0.25 --l1 14 --l2 22 --device h100"),
        "eval": (evaluate, "--model HuggingFaceTB/SmolVLM-256M-Instruct --data val.jsonl --ratio 0.25"),
        "data": (data, "val.jsonl"),
        "devices": (devices, ""),
        "calibrate": (calibrate, ""),
    },
    "After a search": {
        "select": (select, "RUN --device l4 --budget-ms 200 --out RUN-l4"),
        "plot": (plot, "RUN --x ttft --device a100 --device l4 --out fronts.svg"),
        "report": (report, "RUN --no-images --out shared.html"),
        "export": (export, "RUN --target vllm"),
        "verify": (verify, "RUN --url http://127.0.0.1:8000 --concurrency 8"),
    },
}
for group, commands in COMMANDS.items():
    for name, (function, example) in commands.items():
        app.command(name, rich_help_panel=group, epilog=_examples(f"{name} {example}"))(with_groups(function))


def _message(error: Exception) -> str:
    program: Any = typer.main.get_command(app)
    flags = {flag for command in (program, *program.commands.values()) for each in command.params for flag in each.opts}
    return with_flags(str(error), flags)


def main() -> None:
    try:
        app()
    except NothingFits as error:
        print(_message(error), file=sys.stderr)
        sys.exit(3)
    except (InputError, OSError) as error:
        message = _message(error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            message += ". Free some space; the same command then goes on."
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
