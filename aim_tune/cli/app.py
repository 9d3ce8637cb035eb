"""The `aim-tune` program: its commands, and how a failure becomes an exit code."""

import errno
import sys

import typer

from aim_tune.cli.cost import cost
from aim_tune.cli.data import data
from aim_tune.cli.devices import calibrate, devices
from aim_tune.cli.evaluate import evaluate
from aim_tune.cli.export import export, verify
from aim_tune.cli.search import search, select
from aim_tune.search.budget import NothingFits
from analytic.errors import InputError

EXAMPLES = """\b
aim-tune --device a100 --budget-tflops 15
aim-tune --model HuggingFaceTB/SmolVLM-256M-Instruct --image-size 512 --budget-fraction 0.6
aim-tune --model llava-hf/llava-onevision-qwen2-7b-ov-hf --data val.jsonl --device l4 --budget-ms 200
"""

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, epilog=EXAMPLES)
app.callback(invoke_without_command=True)(search)
app.command()(select)
app.command()(export)
app.command()(verify)
app.command("eval")(evaluate)
app.command()(cost)
app.command()(data)
app.command()(devices)
app.command()(calibrate)


def main() -> None:
    try:
        app()
    except NothingFits as error:
        print(error, file=sys.stderr)
        sys.exit(3)
    except (InputError, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        print(f"Error: {error}" + ". Free some space; the same command then goes on." * is_full, file=sys.stderr)
        sys.exit(2)
