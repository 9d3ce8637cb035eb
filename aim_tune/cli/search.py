"""`aim-tune` and `aim-tune select`."""

import hashlib
import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from aim_tune.cli import options
from aim_tune.cli.progress import is_leader, progress_display, tell
from aim_tune.profiling.local import measure_if_new
from aim_tune.results.budget import Budget, NothingFits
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
    """Find the fastest way to run an image or video LLM that keeps its accuracy.

    With no command, it tries settings on your data, times the best, and says whether to use it.
    --frames and --image-size define the unreduced model, with which all is compared.
    Any other flag of a setting fixes that value.
    With no --model, it plans from the AIM paper's published scores.
    """
    if command := context.invoked_subcommand:
        for each in context.command.params:
            if context.params[each.name or ""] not in (each.default, ()):
                raise InputError(f"Put {each.opts[0]} after the command, as in `aim-tune {command} {each.opts[0]} …`.")
        return
    from aim_tune.tuning import tune

    folder = out

    def default_folder(name: str) -> Path:
        nonlocal folder
        # The name ends in the hash that tells runs apart. It starts with the model's, which a move may have changed.
        folder = min(RUNS.glob(f"*-{name.rpartition('-')[2]}"), default=RUNS / name)
        return folder

    given: options.Given = (
        sample | generation | serving | setting | effort | {"budget": Budget(**limits), "text_tokens": text_tokens}
    )
    with progress_display() as progress:
        items = options.slice_from(data, sample, reading)
        run = tune(model, items, out=out or default_folder, images=images, progress=progress, notify=tell, **given)
    if not is_leader():
        return
    if folder is None:
        _show_and_keep_plan(run, as_json)
    else:
        _show(run, folder, as_json)


def _show_and_keep_plan(run: "Result", as_json: bool) -> None:
    """The answer comes first, since drawing the plot takes longer than finding it."""
    unique = hashlib.sha256(repr((run.budget, run.costing, run.trials)).encode()).hexdigest()[:8]
    folder = RUNS / f"{Path(run.model).name}-{unique}"
    try:
        _show(run, folder, as_json)
        sys.stdout.flush()
    finally:  # also when the reader has gone, as `head` does
        _keep_plan(run, folder, as_json)


def _keep_plan(run: "Result", folder: Path, as_json: bool) -> None:
    from aim_tune.report.run_files import write_copy

    try:
        write_copy(run, folder)
    except OSError as error:
        tell(f"The answer stands, but {folder} could not be written ({error.strerror}). Give another --out.")
    else:
        if as_json:
            tell(f"Wrote {folder}")


def select(
    run: options.Run,
    *,
    limits: options.BudgetFlags,
    keep_limits: Annotated[
        bool, Option(help="Keep the run's limits where you give no new one.", rich_help_panel=options.BUDGET)
    ] = True,
    trial: Annotated[
        int | None, Option(help="Take this trial of trials.csv, with no limits.", rich_help_panel=options.BUDGET)
    ] = None,
    serving: options.ServingFlagsByDevice,
    out: options.Out = None,
    images: options.Images = True,
    as_json: options.Json = False,
) -> None:
    """Choose again for another device or budget, without the model. What you leave out stays as in the run."""
    from aim_tune.results import choice
    from aim_tune.results.result import Result, folder_of

    loaded, budget = Result.load(run), Budget(**limits)
    if len(serving) > 1 and out is not None:
        raise InputError("A run folder holds one choice. With --out, give one --device.")
    for flags in serving:
        measure_if_new(flags.get("device"), tell)
    if len(serving) > 1:
        _compare_devices(loaded, budget, keep_limits, trial, serving, as_json)
        return
    chosen = choice.select(loaded, budget, keep_limits=keep_limits, trial=trial, **serving[0])
    if out is not None:
        from aim_tune.report.run_files import write_copy

        write_copy(chosen, out, folder_of(run), images)
    _show(chosen, out, as_json)


def _compare_devices(
    run: "Result", budget: Budget, keep_limits: bool, trial: int | None, servings: list[options.Given], as_json: bool
) -> None:
    from aim_tune.report.terminal import print_devices
    from aim_tune.results.choice import select_or_explain

    runs = [select_or_explain(run, budget, keep_limits, trial, **serving) for serving in servings]
    if all(each.nothing_fits for each in runs):
        raise NothingFits("\n".join(f"{each.costing.deployment.device.name}: {each.nothing_fits}" for each in runs))
    if as_json:
        print(json.dumps({"devices": [json.loads(each.to_json()) for each in runs]}, indent=1))
    else:
        print_devices(runs)


def _show(run: "Result", folder: Path | None, as_json: bool) -> None:
    if as_json:
        print(run.to_json(), end="")
        return
    from aim_tune.report.terminal import print_result

    print_result(run, _next_steps(run, folder))


def _next_steps(run: "Result", folder: Path | None) -> list[str]:
    from aim_tune.report.verdict import command_to_take
    from aim_tune.results.verdict import fastest_unproved

    steps = []
    if folder:
        steps.append(f"Saved in {folder}: report.html, pareto.png, aim_config.json")
        if unproved := fastest_unproved(run):
            steps.append(f"To take the faster setting without a proof:\n  {command_to_take(run, unproved, folder)}")
    if run.verdict != "keep" and folder:
        when = "To serve it" if run.verdict == "use" else "To serve it all the same"
        steps.append(f"{when}:\n  {shlex.join(['aim-tune', 'export', str(folder)])}")
    elif run.verdict != "keep":
        steps.append("To serve it, add --out FOLDER, and export that folder.")
    if run.evidence == "published":
        words = ["aim-tune", "--model", "YOUR_MODEL", "--data", "val.jsonl"]
        words += ["--device", run.costing.deployment.device.name]
        for name, limit in vars(run.budget).items():
            if limit is not None:
                words += [options.flag(name), f"{limit:g}"]
        steps.append(f"To measure your own model on your own data:\n  {shlex.join(words)}")
    return steps
