"""A search's or an evaluation's result on one screen."""

import math
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from aim_tune.config import AimConfig
from aim_tune.report import wording
from aim_tune.report.verdict import speed_text, verdict_text
from aim_tune.results.budget import LEAST_SPEEDUP
from aim_tune.results.outlook import Outlook
from aim_tune.results.result import Comparison, Result
from aim_tune.text import counted, plain_console, printable, table_of

_SHOWN_ROWS = 8


def print_result(run: Result, next_steps: Sequence[str]) -> None:
    console = plain_console()
    console.print(printable(verdict_text(run)) + "\n", style="bold", soft_wrap=True)
    facts = {
        "Model": f"{run.model}, on {run.data}",
        "Budget": wording.budget_text(run),
        "Choice": wording.choice_text(run),
        "Quality": wording.quality_text(run),
        "Stopwatch": wording.timed_text(run, run.chosen),
        "Prediction": wording.predicted_text(run, run.chosen),
    }
    grid = Table.grid(padding=(0, 2))
    for name, text in facts.items():
        if text:
            grid.add_row(name, printable(text))
    step = -(-len(run.front) // _SHOWN_ROWS)
    console.print(grid, "", table_of(wording.front_rows(run, step), left=2))
    estimated = "   ~ estimated" if run.evidence == "measured" else ""
    more = "   The report has the whole front." if step > 1 else ""
    console.print(f"> chosen   x over the budget{estimated}{more}", style="dim")
    if run.chosen.config != run.baseline.config:
        console.print("", table_of([("Predicted", "Unreduced", "Choice", ""), *wording.savings(run)]))
    _print_notes(console, wording.notes(run))
    console.print("", *next_steps, sep="\n", soft_wrap=True)


def print_devices(runs: Sequence[Result]) -> None:
    console = plain_console()
    console.print(table_of(wording.device_rows(runs), left=3))
    scores = "published" if runs[0].evidence == "published" else "measured, or estimated where marked ~"
    console.print(f'\nTimes, rates and costs are predicted, and scores are {scores}. "There" is at the largest batch.')
    _print_notes(console, [f"{run.costing.deployment.device.name}: {verdict_text(run)}" for run in runs])


def outlook_text(outlook: Outlook) -> str:
    """What is known before the weights load."""
    cost, deployment = outlook.unreduced, outlook.deployment
    parts = {
        "vision encoder": cost.vision_ms,
        "reading the prompt": cost.prefill_ms,
        f"writing {counted(deployment.answer_tokens, 'token')}": cost.request_ms - cost.ttft_ms,
    }
    shares = ", ".join(f"{name} {ms / cost.request_ms:.0%}" for name, ms in parts.items())
    lines = [
        f"A request is predicted to take {wording.number(cost.request_ms)} ms on {deployment.device.name}: {shares}.",
        f"At best, a setting could make it {speed_text(outlook.best_speedup)} (predicted)."
        if outlook.best_speedup >= LEAST_SPEEDUP
        else "No setting is predicted to make it faster there.",
        f"With {counted(outlook.held_out_items, 'held-out item')}, the smallest loss that this slice can prove is "
        f"{outlook.least_provable_drop:.1f} points.",
        f"The search runs on {outlook.machine}, in {outlook.dtype}.",
    ]
    return "\n".join(map(printable, lines))


def duration_text(seconds: float, was_cached: bool) -> str:
    amount, unit = (seconds / 3600, "hours") if seconds > 7200 else (seconds / 60, "minutes")
    duration = "under a minute" if seconds < 60 else f"about {math.ceil(amount)} {unit}"
    proviso = " if the feature cache has all that it needs, and longer if not" if was_cached else ""
    return f"The search should take {duration}{proviso} (estimated)."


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
        console.print(f"\n{counted(len(comparison.changed), 'answer')} changed. --json lists them all.")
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
