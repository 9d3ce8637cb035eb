"""A search's or an evaluation's result on one screen."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from aim_tune.config import AimConfig
from aim_tune.report import wording
from aim_tune.results.result import Comparison, Result
from aim_tune.text import plain_console, printable, table_of

_SHOWN_ROWS = 8


def print_result(run: Result, next_steps: Sequence[str]) -> None:
    console = plain_console()
    step = -(-len(run.front) // _SHOWN_ROWS)
    console.print(table_of(wording.front_rows(run, step), left=2))
    more = "   The report has the whole front." if step > 1 else ""
    console.print(f"> chosen   x over the budget{more}", style="dim")
    console.print()
    facts = {
        "Model": f"{run.model}, on {run.data}",
        "Budget": wording.budget_text(run),
        "Choice": wording.recommendation(run),
        "Quality": wording.quality_text(run),
    }
    grid = Table.grid(padding=(0, 2))
    for name, text in facts.items():
        grid.add_row(name, printable(text), style="bold" if name == "Choice" else None)
    console.print(grid, "", table_of([("Predicted", "Unreduced", "Choice", "Gain"), *wording.savings(run)]))
    _print_notes(console, wording.notes(run))
    console.print("", *next_steps, sep="\n", soft_wrap=True)


def print_comparison(config: AimConfig, comparison: Comparison, notes: Sequence[str]) -> None:
    console = plain_console()
    console.print(
        f"{config}: measured on {comparison.items} items with generate(), against {comparison.compared_with}\n"
    )
    console.print(table_of(wording.category_rows(comparison)))
    if comparison.accuracy_change and comparison.accuracy_change.worst_drop:
        console.print(
            f"\nChange in accuracy, with its 95% interval: {wording.interval_text(comparison.accuracy_change)}"
        )
    if changed := comparison.changed[:_SHOWN_ROWS]:
        console.print(f"\n{len(comparison.changed)} answers changed. --json lists them all.")
        cells = [
            (each.id, each.question.partition("\n")[0], each.unreduced, each.reduced, "|".join(each.answers))
            for each in changed
        ]
        header = ("Item", "Question", "Unreduced", "Setting", "Label")
        console.print(table_of([header, *([cell[:48] for cell in row] for row in cells)], left=5))
    _print_notes(console, [*notes, *wording.scoring_notes(comparison, "accuracy")])


def _print_notes(console: Console, notes: Sequence[str]) -> None:
    if notes:
        console.print("\n" + "\n".join(map(printable, notes)), style="yellow", soft_wrap=True)
