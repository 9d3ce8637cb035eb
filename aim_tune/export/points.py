"""Which of a run's settings a server runs. `export` and `verify` both ask here, so they cannot disagree."""

import shlex
from pathlib import Path

from aim_tune.results.budget import NothingFits
from aim_tune.results.choice import best_fitting, certified, select
from aim_tune.results.result import Point, Result
from analytic.deployment import TARGETS as SEARCH_TARGETS
from analytic.errors import InputError
from analytic.families import VLLM_FAMILIES

TARGETS = ("transformers", "vllm", "sglang", "llama.cpp")


def load_chosen(folder: Path) -> Result:
    run = Result.load(folder)
    if run.nothing_fits:
        raise InputError(f"This run has no choice. {run.nothing_fits} `aim-tune select` can choose under other limits.")
    return run


def load_measured(folder: Path) -> Result:
    run = load_chosen(folder)
    if run.evidence != "measured":
        raise InputError(
            "This run is a plan from the paper's published scores, so it has no items or answers to check a server "
            "with. Run a search with your `model` and `data` first."
        )
    return run


def point_for(run: Result, folder: Path, target: str) -> Point:
    config = run.chosen.config
    if config.lacks_function:
        raise InputError("This setting ranks with your own function, which no export holds. Serve it with apply().")
    if target == "vllm" and config.reduces and (model_type := run.costing.shape.model_type) not in VLLM_FAMILIES:
        raise no_plugin(model_type)
    if config.runs_on(target):
        return run.chosen
    if target in SEARCH_TARGETS:
        action = next(step.action for step in config.steps_on() if target not in step.targets)
        raise InputError(f"The run chose {config}, and vLLM cannot {action}. {_offer(run, folder)}")
    return _input_only(run, target)


def no_plugin(model_type: str) -> InputError:
    return InputError(
        f"The vLLM plugin runs {', '.join(VLLM_FAMILIES)}, and this model is {model_type}. "
        "Export with `target` transformers."
    )


def _offer(run: Result, folder: Path) -> str:
    search = "Run the search again with `target` vllm, which tries only what vLLM can run."
    try:
        best = select(run, target="vllm").chosen
    except NothingFits:
        return f"None of its settings that vLLM can run fits the budget. {search}"
    here = folder.resolve()
    command = shlex.join(["aim-tune", "select", str(here), "--target", "vllm", "--out", f"{here}-vllm"])
    return f"Its best setting for vLLM is {best.config}. To take that, export the folder that this writes:\n  {command}"


def _input_only(run: Result, target: str) -> Point:
    eligible = [point for point in run.trials if point.config.runs_on(target)]
    try:
        eligible = best_fitting(eligible, run.costing, run.budget)
        if run.budget.max_drop is not None:
            eligible = certified(run, eligible, run.budget.max_drop)
        return next(point for point in eligible if point.holdout)
    except (NothingFits, StopIteration) as error:
        raise InputError(
            f"{target} can only limit frames and image size, and the run confirmed no such setting within its budget. "
            "Search again with `ratio` 1, `target` vllm and `search_inputs`, or export to vllm or transformers."
        ) from error
