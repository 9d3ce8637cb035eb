"""The `aim-tune` program: its commands, and how a failure becomes an exit code."""

import sys

import typer

from aim_tune.cli.cost import cost
from aim_tune.cli.data import data
from aim_tune.cli.devices import calibrate, devices
from analytic.errors import InputError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(data)
app.command()(cost)
app.command()(devices)
app.command()(calibrate)


@app.callback()
def search() -> None:
    """Search."""


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
