"""Which of a run's settings a server runs. `export` and `verify` both ask here, so they cannot disagree."""

import shlex
from pathlib import Path

from aim_tune.search.budget import NothingFits
from aim_tune.search.choice import best_fitting, select
from aim_tune.search.result import Point, Result
from analytic.errors import InputError
from analytic.steps.prune import CUSTOM_RANKER

TARGETS = ("transformers", "vllm", "sglang", "llama.cpp")


def load_measured(folder: Path) -> Result:
    run = Result.load(folder)
    if run.evidence != "measured":
        raise InputError(
            "This run is a plan from the paper's published scores, so it has no model to serve. "
            "Run `aim-tune --model YOUR_MODEL` first."
        )
    return run


def point_for(run: Result, folder: Path, target: str) -> Point:
    if target not in TARGETS:
        raise InputError(f"--target must be one of {', '.join(TARGETS)}, not {target!r}.")
    config = run.chosen.config
    if target == "transformers":
        if config.l1 is not None and config.ranker == CUSTOM_RANKER:
            raise InputError("This setting ranks with your own function, which no export holds. Serve it with `apply`.")
    elif target == "vllm":
        if config.l1 is not None:
            raise InputError(f"The run chose {config}, and vLLM cannot prune between layers. {_offer(run, folder)}")
    elif config.reduces:
        return _input_only(run, target)
    return run.chosen


def _offer(run: Result, folder: Path) -> str:
    search = "Run the search again with --target vllm, which spends every trial on merging."
    try:
        best = select(run, target="vllm").chosen
    except NothingFits:
        return f"None of its merge-only settings fits the budget. {search}"
    here = folder.resolve()
    command = shlex.join(["aim-tune", "select", str(here), "--target", "vllm", "--out", f"{here}-vllm"])
    return (
        f"Its best merge-only setting is {best.config}. To take that, export the folder that this writes:\n  {command}"
    )


def _input_only(run: Result, target: str) -> Point:
    confirmed = [point for point in run.trials if not point.config.reduces and point.holdout]
    if run.budget.max_drop is not None:
        confirmed = [p for p in confirmed if (change := run.change(p)) and -change.low <= run.budget.max_drop]
    try:
        return best_fitting(confirmed, run.costing, run.budget)[0]
    except NothingFits as error:
        raise InputError(
            f"{target} can only limit frames and image size, and the run confirmed no such setting within its budget. "
            "Search again with --ratio 1 --target vllm --search-inputs, or export to vllm or transformers."
        ) from error
