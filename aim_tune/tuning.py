"""The library's two entry points, `tune` and `evaluate_setting`. Torch loads only if a model is to be run."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aim_tune.config import AimConfig
from aim_tune.model_files import read_model
from aim_tune.options import Generation, Sample, Search, Serving, take
from aim_tune.profiling.local import is_unmeasured, measure_if_new
from aim_tune.progress import Progress
from aim_tune.results.budget import SAFE_POINTS, Budget
from aim_tune.results.result import Comparison, Result
from aim_tune.search.plan import Plan
from analytic.errors import InputError
from analytic.presets import DEFAULT_PRESET, PRESETS
from analytic.steps.preprocess import Preprocessing

if TYPE_CHECKING:
    from aim_tune.data import Slice
    from aim_tune.evaluate.subject import Subject
    from aim_tune.results.holdout import Holdout


def tune(
    model: str | Path | None = None,
    data: "str | Path | Slice | None" = None,
    *,
    budget: Budget | None = None,
    text_tokens: int | None = None,
    out: str | Path | Callable[[str], Path] | None = None,
    images: bool = True,
    progress: Progress | None = None,
    notify: Callable[[str], None] | None = None,
    **options: Any,
) -> Result:
    """Find the best setting within `budget`. `options` are the fields of the groups in `aim_tune.options`, and those
    of `AimConfig`: its frames and image size define the unreduced model, and any other fixes that value.

    With no `model`, or a preset and no `data`, it plans from the paper's published scores. `out` is the run folder, or
    a function that makes its path from a name unique to the call; without it nothing is written and nothing resumes.
    With no `budget`, it finds the fastest setting that is proved to lose at most 3 points. `notify` is told what to
    expect of the search, as text. Raises `InputError` for bad input, and `NothingFits` if none meets the budget.
    """
    start = time.monotonic()
    sample, generation, serving = take(Sample, options), take(Generation, options), take(Serving, options)
    unreduced, search = AimConfig(**vars(take(Preprocessing, options))), take(Search, options)
    budget = Budget(max_drop=SAFE_POINTS) if budget is None or budget.is_empty else budget
    fixed = AimConfig.fixed_values(serving.target, **options)
    notify = notify or (lambda text: None)

    def planned() -> Plan:
        measure_if_new(serving.device, notify)
        deployment, answer_tokens = serving.deployment(), serving.answer_tokens
        return Plan(budget, deployment, serving.statistic, fixed, search, text_tokens, sample.seed, answer_tokens)

    preset = DEFAULT_PRESET if model is None else str(model).strip().lower()
    if preset in PRESETS and data is None:
        if unreduced not in (AimConfig(), AimConfig(frames=PRESETS[preset].paper_frames)):
            raise InputError("The published scores hold only for the paper's frames and image size. Give your `model`.")
        from aim_tune.search.published import plan_published

        run = plan_published(preset, planned())
        if isinstance(out, str | Path):
            from aim_tune.report.run_files import write_copy

            write_copy(run, Path(out))
        return run
    if model is None:
        raise InputError("`data` is scored with a model. Give `model` too.")
    # A wrong device is refused before anything slow, and a wrong model or data before this machine is measured.
    plan = None if is_unmeasured(serving.device) else planned()
    subject = _subject(model, data, unreduced, sample, generation)
    AimConfig.check_searchable(serving.target, subject.files.shape.model_type)
    plan = plan or planned()

    from aim_tune.report.run_files import write_run
    from aim_tune.report.terminal import duration_text, outlook_text
    from aim_tune.search.run import Listener, run_search

    def folder_for(name: str) -> Path | None:
        return out(name) if callable(out) else None if out is None else Path(out)

    def save(run: Result, folder: Path, holdout: "Holdout") -> None:
        write_run(run, folder, holdout.stored(), holdout, images)

    listener = Listener(progress, lambda each: notify(outlook_text(each)), lambda *each: notify(duration_text(*each)))
    return run_search(subject, plan, start, folder_for, save, listener)


def evaluate_setting(
    model: str | Path,
    config: AimConfig,
    data: "str | Path | Slice | None" = None,
    *,
    baseline: AimConfig | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Score `config` against the unreduced model, by the real `generate()`.

    That has the frames and image size of `baseline`, such as a run's `baseline.config`, or else those of `config`.
    `options` are the fields of `Sample` and `Generation`, in `aim_tune.options`.
    """
    unreduced, sample = (baseline or config).preprocessing, take(Sample, options)
    subject = _subject(model, data, unreduced, sample, Generation(**options))
    subject.prompts.check(subject.data.items, config.preprocessing)

    from aim_tune.evaluate.compare import compare
    from aim_tune.results.paired import groups_of

    items = subject.data.items
    places = groups_of(items).argsort(kind="stable").tolist()
    before, after = subject.measurements(progress=progress).answers(places, [unreduced, config])
    is_same = config.preprocessing == unreduced and not config.reduces
    return compare([items[place] for place in places], unreduced, before, None if is_same else after)


def load_slice(data: "str | Path | Slice | None", sample: Sample, unreduced: AimConfig) -> "Slice":
    """The user's data, or else the built-in slice: clips if frames are asked for, and otherwise images."""
    from aim_tune.data import Slice, demo_slice, read_slice

    if data is None:
        return demo_slice("video" if unreduced.frames else "image", sample.seed, sample.limit)
    if not isinstance(data, Slice):
        return read_slice(data, limit=sample.limit, seed=sample.seed)
    if sample.limit is not None and sample.limit < len(data.items):
        raise InputError("This slice is already read. Pass the limit to read_slice.")
    return data


def _subject(
    model: str | Path, data: "str | Path | Slice | None", unreduced: AimConfig, sample: Sample, generation: Generation
) -> "Subject":
    files, checked = read_model(str(model)), load_slice(data, sample, unreduced)

    from aim_tune.evaluate.subject import Subject

    return Subject.of(files, checked, unreduced, generation.dtype, generation.max_new_tokens)
