"""`aim-tune` and `aim-tune select`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from aim_tune.cli import options
from aim_tune.cli.progress import progress_display
from aim_tune.results.budget import Budget
from analytic.errors import InputError

if TYPE_CHECKING:
    from aim_tune.results.result import Result

RUNS = Path("aim-runs")


def search(
    context: Context,
    *,
    model: options.Model = None,
    data: options.Data = None,
    sample: options.SampleFlags,
    generation: options.GenerationFlags,
    text_tokens: options.TextTokens = None,
    limits: options.BudgetFlags,
    serving: options.ServingFlags,
    setting: options.SettingFlags,
    effort: options.SearchFlags,
    reading: options.ReadingFlags,
    out: options.Out = None,
    images: options.Images = True,
    as_json: options.Json = False,
) -> None:
    """Find how far a model's visual tokens can be cut within a budget, and what that loses.

    With no command it searches, chooses and writes a run folder.
    --frames and --image-size define the unreduced model.
    Any other flag of a setting fixes that value.
    With no --model it plans from the AIM paper's published scores.
    """
    if command := context.invoked_subcommand:
        for each in context.command.params:
            if context.params[each.name or ""] not in (each.default, ()):
                raise InputError(f"Put {each.opts[0]} after the command, as in `aim-tune {command} {each.opts[0]} …`.")
        return
    from aim_tune.tuning import tune

    def default_folder(name: str) -> Path:
        nonlocal out
        # The name ends in the hash that tells runs apart. It starts with the model's, which a move may have changed.
        out = min(RUNS.glob(f"*-{name.rpartition('-')[2]}"), default=RUNS / name)
        return out

    given: options.Given = (
        sample | generation | serving | setting | effort | {"budget": Budget(**limits), "text_tokens": text_tokens}
    )
    with progress_display() as progress:
        items = options.slice_from(data, sample, reading)
        run = tune(model, items, out=out or default_folder, images=images, progress=progress, **given)
    if os.environ.get("RANK", "0") == "0":
        _show(run, out, as_json)


def select(
    run: options.Run,
    *,
    limits: options.BudgetFlags,
    keep_limits: Annotated[
        bool, Option(help="Keep the run's limits where you give no new one.", rich_help_panel=options.BUDGET)
    ] = True,
    serving: options.ServingFlags,
    out: options.Out = None,
    images: options.Images = True,
    as_json: options.Json = False,
) -> None:
    """Choose again for another device or budget, without the model. What you leave out stays as in the run."""
    from aim_tune.results import choice
    from aim_tune.results.result import Result, folder_of

    chosen = choice.select(Result.load(run), Budget(**limits), keep_limits=keep_limits, **serving)
    if out is not None:
        from aim_tune.report.run_files import write_copy

        write_copy(chosen, out, folder_of(run), images)
    _show(chosen, out, as_json)


def _show(run: "Result", folder: Path | None, as_json: bool) -> None:
    if as_json:
        print(run.to_json(), end="")
        return
    from aim_tune.report.terminal import print_result

    steps = [f"Report: {folder / 'report.html'}"] if folder else []
    if run.evidence == "measured" and folder:
        steps.append(f"Next:   {shlex.join(['aim-tune', 'export', str(folder)])}")
    elif run.evidence == "measured":
        steps.append("Next:   add --out FOLDER to keep this choice, and export that folder.")
    if run.evidence == "published":
        command = ["aim-tune", "--model", "YOUR_MODEL", "--data", "val.jsonl"]
        command += ["--device", run.costing.deployment.device.name]
        for name, limit in vars(run.budget).items():
            if limit is not None:
                command += [options.flag(name), f"{limit:g}"]
        steps.append(f"To measure your own model on your own data:\n  {shlex.join(command)}")
    print_result(run, steps)
