"""The library's two entry points, `tune` and `evaluate_setting`. Torch loads only if a model is to be run."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aim_tune.config import AimConfig
from aim_tune.model_files import ModelFiles, read_model
from aim_tune.search.budget import DEFAULT_FRACTION, Budget
from aim_tune.search.result import Comparison, Result
from analytic.cost import Deployment
from analytic.devices import find_device
from analytic.errors import InputError
from analytic.presets import PRESETS

if TYPE_CHECKING:
    from aim_tune.data import Slice
    from aim_tune.evaluate.subject import Subject

MAX_TRIALS = 2000


def tune(
    model: str | Path | None = None,
    data: "str | Path | Slice | None" = None,
    *,
    budget: Budget | None = None,
    device: str = "a100",
    target: str = "transformers",
    batch_size: int = 1,
    weight_bits: int = 16,
    statistic: str = "mean",
    limit: int | None = None,
    frames: int | None = None,
    image_size: int | None = None,
    text_tokens: int | None = None,
    ratio: float | None = None,
    l1: int | None = None,
    l2: int | None = None,
    floor: float | None = None,
    ranker: str | Callable[..., Any] | None = None,
    weighted: bool | None = None,
    search_inputs: bool | None = None,
    trials: int | None = None,
    time_limit: float | None = None,
    dtype: str | None = None,
    seed: int = 0,
    storage: str | None = None,
    out: str | Path | Callable[[str], Path] | None = None,
    images: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
) -> Result:
    """Find the best setting within `budget` on `device`. The arguments are the command's flags.

    With no `model`, or a preset and no `data`, it plans from the paper's published scores. `out` is the run folder, or
    a function that makes its path from a name unique to the call; without it nothing is written and nothing resumes.
    Raises `InputError` for bad input and `NothingFits` if no setting meets the budget.
    """
    start = time.monotonic()
    budget = Budget(fraction=DEFAULT_FRACTION) if budget is None or budget.is_empty else budget
    deployment = Deployment(find_device(device), target.lower(), batch_size, weight_bits)
    pins = AimConfig.fixed_values(ratio=ratio, l1=l1, l2=l2, floor=floor, ranker=ranker, weighted=weighted)
    view = AimConfig(frames=frames, image_size=image_size)
    other_views = budget.ttft_ms is not None if search_inputs is None else search_inputs
    if not deployment.eager and (l1 or l2 or floor):
        raise InputError("vLLM cannot prune between layers. Leave out --l1, --l2 and --floor, or change --target.")
    if trials is not None and not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"--trials must be from 1 to {MAX_TRIALS}, not {trials}.")
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"--time-limit is in seconds and must be above 0, not {time_limit:g}.")

    preset = "llava-ov-7b" if model is None else str(model).strip().lower()
    if preset in PRESETS and data is None:
        if image_size or frames not in (None, PRESETS[preset].paper_frames):
            raise InputError("The published scores hold only for the paper's frames and image size. Give your --model.")
        from aim_tune.search.published import plan_published

        run = plan_published(preset, budget, deployment, pins, other_views, text_tokens)
        if isinstance(out, str | Path):
            from aim_tune.report.run_files import write_copy

            write_copy(run, Path(out))
        return run
    if model is None:
        raise InputError("--data is scored with a model. Give --model too.")
    subject = _subject(read_model(str(model)), data, limit, seed, view, dtype)

    from aim_tune.search.measured import Plan, run_search

    def folder_for(name: str) -> Path | None:
        return out(name) if callable(out) else None if out is None else Path(out)

    plan = Plan(budget, deployment, pins, other_views, statistic.lower(), text_tokens, trials, seed)
    return run_search(subject, plan, folder_for, storage, (start, start + (time_limit or math.inf)), progress, images)


def evaluate_setting(
    model: str | Path,
    config: AimConfig,
    data: "str | Path | Slice | None" = None,
    *,
    limit: int | None = None,
    dtype: str | None = None,
    seed: int = 0,
    progress: Callable[[str, int, int], None] | None = None,
) -> Comparison:
    """Score `config` against the unreduced model with the same frames and image size, by the real `generate()`."""
    subject = _subject(read_model(str(model)), data, limit, seed, config.preprocessing, dtype)

    from aim_tune.evaluate.compare import compare
    from aim_tune.evaluate.paired import groups_of

    items = subject.data.items
    places = groups_of(items).argsort(kind="stable").tolist()
    configs = [config.preprocessing, config] if config.reduces else [config.preprocessing]
    answers = subject.measurements(progress=progress).answers(places, configs)
    return compare([items[place] for place in places], answers[0], answers[1] if config.reduces else None)


def load_slice(data: "str | Path | Slice | None", limit: int | None, seed: int, frames: int | None) -> "Slice":
    """The user's data, or else the built-in slice: clips if frames are asked for, and otherwise images."""
    from aim_tune.data import Slice, demo_slice, read_slice

    if data is None:
        return demo_slice("video" if frames else "image", seed, limit)
    if not isinstance(data, Slice):
        return read_slice(data, limit=limit, seed=seed)
    if limit is not None and limit < len(data.items):
        raise InputError("This slice is already read. Pass the limit to read_slice.")
    return data


def _subject(
    files: ModelFiles,
    data: "str | Path | Slice | None",
    limit: int | None,
    seed: int,
    view: AimConfig,
    dtype: str | None,
) -> "Subject":
    checked = load_slice(data, limit, seed, view.frames)

    from aim_tune.evaluate.subject import Subject

    return Subject.of(files, checked, view, dtype)
