"""`aim-tune` and `aim-tune select`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from aim_tune.cli import data as reading
from aim_tune.cli import options
from aim_tune.cli.progress import progress_display
from aim_tune.cli.slices import slice_from
from analytic.errors import InputError

if TYPE_CHECKING:
    from aim_tune.search.result import Result

SEARCH = "Search"
RUNS = Path("aim-runs")

SearchInputs = Annotated[
    bool | None,
    Option(
        "--search-inputs/--no-search-inputs",
        help="Search frames and image size too. By default, only under --budget-ttft-ms.",
        rich_help_panel=SEARCH,
    ),
]
Trials = Annotated[int | None, Option(help="Settings to try: 48, or fewer on a small slice.", rich_help_panel=SEARCH)]
TimeLimit = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Stop about then, with the best answer so far.", rich_help_panel=SEARCH),
]
Storage = Annotated[
    str | None, Option(metavar="URL", help="Keep the Optuna study in this database.", rich_help_panel=SEARCH)
]


def search(
    context: Context,
    model: options.Model = None,
    data: options.Data = None,
    limit: options.Limit = None,
    frames: options.Frames = None,
    image_size: options.ImageSize = None,
    text_tokens: options.TextTokens = None,
    max_new_tokens: options.MaxNewTokens = None,
    dtype: options.Dtype = None,
    seed: options.Seed = 0,
    budget_tflops: options.BudgetTflops = None,
    budget_fraction: options.BudgetFraction = None,
    budget_ms: options.BudgetMs = None,
    budget_ttft_ms: options.BudgetTtftMs = None,
    budget_memory_gb: options.BudgetMemoryGb = None,
    max_drop: options.MaxDrop = None,
    device: options.Device = None,
    target: options.Target = None,
    batch_size: options.BatchSize = 1,
    weight_bits: options.WeightBits = 16,
    statistic: options.Statistic = "mean",
    ratio: options.Ratio = None,
    l1: options.L1 = None,
    l2: options.L2 = None,
    floor: options.Floor = None,
    ranker: options.Ranker = None,
    weighted: options.Weighted = None,
    search_inputs: SearchInputs = None,
    trials: Trials = None,
    time_limit: TimeLimit = None,
    storage: Storage = None,
    media_dir: reading.MediaDir = None,
    column: reading.Column = None,
    prompt: reading.Prompt = None,
    metric: reading.Metric = None,
    skip_bad_rows: reading.SkipBadRows = False,
    allow_urls: reading.AllowUrls = False,
    out: options.Out = None,
    images: options.Images = True,
    as_json: options.Json = False,
) -> None:
    """Find how far a model's visual tokens can be cut within a budget, and what that loses.

    With no command it searches, chooses and writes a run folder. A setting's flag pins that knob.
    With no --model it plans from the AIM paper's published scores.
    """
    if context.invoked_subcommand is not None:
        if given := [
            each.opts[0] for each in context.command.params if context.params[each.name or ""] not in (each.default, ())
        ]:
            raise InputError(
                f"Put {given[0]} after the command, as in `aim-tune {context.invoked_subcommand} {given[0]} …`."
            )
        return
    from aim_tune.search.budget import Budget
    from aim_tune.tuning import tune

    budget = Budget(budget_tflops, budget_fraction, budget_ms, budget_ttft_ms, budget_memory_gb, max_drop)

    def default_folder(name: str) -> Path:
        nonlocal out
        # The name ends in the hash that tells runs apart. It starts with the model's, which a move may have changed.
        out = min(RUNS.glob(f"*-{name.rpartition('-')[2]}"), default=RUNS / name)
        return out

    with progress_display() as progress:
        run = tune(
            model,
            slice_from(context.params),
            budget=budget,
            device=device or "a100",
            target=target or "transformers",
            batch_size=batch_size,
            weight_bits=weight_bits,
            statistic=statistic,
            limit=limit,
            frames=frames,
            image_size=image_size,
            text_tokens=text_tokens,
            max_new_tokens=max_new_tokens,
            ratio=ratio,
            l1=l1,
            l2=l2,
            floor=floor,
            ranker=ranker and ranker.lower(),
            weighted=weighted,
            search_inputs=search_inputs,
            trials=trials,
            time_limit=time_limit,
            dtype=dtype,
            seed=seed,
            storage=storage,
            out=out or default_folder,
            images=images,
            progress=progress,
        )
    if os.environ.get("RANK", "0") == "0":
        _show(run, out, as_json)


def select(
    run: options.Run,
    budget_tflops: options.BudgetTflops = None,
    budget_fraction: options.BudgetFraction = None,
    budget_ms: options.BudgetMs = None,
    budget_ttft_ms: options.BudgetTtftMs = None,
    budget_memory_gb: options.BudgetMemoryGb = None,
    max_drop: options.MaxDrop = None,
    keep_limits: Annotated[
        bool, Option(help="Keep the run's limits where you give no new one.", rich_help_panel=options.BUDGET)
    ] = True,
    device: options.Device = None,
    target: options.Target = None,
    batch_size: Annotated[
        int | None, Option(help="Requests served together.", rich_help_panel=options.DEPLOYMENT)
    ] = None,
    weight_bits: Annotated[int | None, Option(help="16, 8 or 4.", rich_help_panel=options.DEPLOYMENT)] = None,
    out: options.Out = None,
    images: options.Images = True,
    as_json: options.Json = False,
) -> None:
    """Choose again for another device or budget, without the model. What you leave out stays as in the run."""
    from aim_tune.search import choice
    from aim_tune.search.budget import Budget
    from aim_tune.search.result import Result, folder_of

    budget = Budget(budget_tflops, budget_fraction, budget_ms, budget_ttft_ms, budget_memory_gb, max_drop)
    changes = {"target": target and target.lower(), "batch_size": batch_size, "weight_bits": weight_bits}
    chosen = choice.select(
        Result.load(run), budget, device, keep_limits=keep_limits, **{k: v for k, v in changes.items() if v is not None}
    )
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
        flags = {
            f"--{name if name == 'max_drop' else f'budget-{name}'}": value for name, value in vars(run.budget).items()
        }
        given = [
            word
            for flag, value in flags.items()
            if value is not None
            for word in (flag.replace("_", "-"), f"{value:g}")
        ]
        command = [
            "aim-tune",
            "--model",
            "YOUR_MODEL",
            "--data",
            "val.jsonl",
            "--device",
            run.costing.deployment.device.name,
        ]
        steps.append(f"To measure your own model on your own data:\n  {shlex.join(command + given)}")
    print_result(run, steps)
