"""One measured run from start to finish: cost, claim the folder, race, confirm, decide and write."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import optuna

from aim_tune.data.media import joint_digest
from aim_tune.evaluate.loading import best_device
from aim_tune.evaluate.measurement_cache import MeasurementCache
from aim_tune.evaluate.measurements import Measurements, Progress
from aim_tune.evaluate.process_group import ProcessGroup
from aim_tune.evaluate.subject import Subject
from aim_tune.report.run_files import PAGE, write_run
from aim_tune.results.budget import Budget, NothingFits
from aim_tune.results.choice import decide, without_choice
from aim_tune.results.costing import Costing
from aim_tune.results.folder import MEASUREMENTS, SCORING_RULES, claimed
from aim_tune.results.result import Result
from aim_tune.search.live import confirm, points_of, with_maps
from aim_tune.search.preprocessings import preprocessings_of
from aim_tune.search.race import TRIALS, Race
from aim_tune.search.space import Candidate, build_space
from aim_tune.search.split import split
from aim_tune.search.study import StudyRecord, open_storage
from aim_tune.source_digest import source_digest
from analytic.cost import Deployment
from analytic.steps.step import Values

SEARCH_SHARE_OF_TIME = 0.6


@dataclass(frozen=True)
class Plan:
    """What to search for, and how hard."""

    budget: Budget
    deployment: Deployment
    pins: Values
    other_views: bool
    statistic: str = "mean"
    text_tokens: int | None = None
    trials: int | None = None
    seed: int = 0


def run_search(
    subject: Subject,
    plan: Plan,
    folder_for: Callable[[str], Path | None],
    storage: str | None,
    span: tuple[float, float],
    progress: Progress | None,
    images: bool,
) -> Result:
    """`folder_for` makes the run folder's path from a name unique to this command. `span` is start and deadline."""
    data, processes = subject.data, ProcessGroup()
    parts = split(data.items, plan.seed)
    labelled = any(item.answers for item in data.items)
    views = preprocessings_of(subject, plan.other_views and labelled, plan.text_tokens)
    costing = Costing.of(subject.files.shape, plan.deployment, plan.statistic, views)
    space = build_space(costing, plan.budget, plan.pins, plan.other_views)
    identity = _identity(subject, plan)
    unique = joint_digest(identity, replace(plan, pins={}), [each.config.to_dict() for each in space])[:8]
    name = f"{Path(subject.files.source).name}-{unique}"
    folder = folder_for(name)

    with ExitStack() as held:
        held.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        records: list[StudyRecord] = []

        def claim() -> list[Any]:
            if folder is not None:
                held.enter_context(claimed(folder, identity))
            if space:
                records.append(StudyRecord(open_storage(storage, folder), name, plan.budget.axis, space))
            return [] if folder is None else MeasurementCache.read(folder / MEASUREMENTS)

        def enter(candidate: Candidate) -> None:
            processes.from_leader(lambda: records[0].enter(candidate))

        cache = MeasurementCache(folder / MEASUREMENTS if folder and processes.leads else None)
        cache.recall(processes.from_leader(claim))
        measurements = subject.measurements(cache, progress if processes.leads else None)

        start, deadline = span
        begun = time.monotonic()
        race = Race(measurements, parts.search, on_entry=enter)
        if space:
            search_deadline = start + SEARCH_SHARE_OF_TIME * (deadline - start)
            # A few items cannot tell many settings apart.
            count = plan.trials or min(TRIALS, max(12, 3 * len(parts.search) // 2))
            race.run(space, count, plan.seed, search_deadline, plan.budget.max_drop is None)
            processes.from_leader(lambda: records[0].close(race))
        points = points_of(race, costing)
        searched, search_encoding = time.monotonic(), _encoding_seconds(measurements)
        trials, holdout = confirm(
            points, measurements, parts.holdout, costing, plan.budget, race.trusts_labels, deadline
        )

        itself = trials[0].holdout
        assert itself is not None
        notes = list(data.notes)
        if not space:
            notes.append("No reduced setting that fits is predicted to be cheaper here, so none was run.")
        if (space and not race.finished) or itself.items < len(parts.holdout):
            notes.append("The time limit ended this run early. The same command goes on from here.")
        run = Result(
            evidence="measured",
            model=subject.files.source,
            data=data.name,
            measure="accuracy" if itself.accuracy is not None and race.trusts_labels else "agreement",
            budget=plan.budget,
            chosen=trials[0],
            baseline=trials[0],
            front=(),
            trials=tuple(trials),
            costing=costing,
            notes=tuple(notes),
            provenance=identity
            | {
                "model": subject.files.source,
                "demo": data.is_demo,
                "search_items": len(parts.search),
                "holdout_rows": [item.row for item in holdout.items],
                "evaluated_on": best_device().type,
                "versions": _versions(),
            },
            seconds={
                "setup": begun - start,
                "search": searched - begun,
                "search_encoding": search_encoding,
                "holdout": time.monotonic() - searched,
                "holdout_encoding": _encoding_seconds(measurements) - search_encoding,
            },
        )
        try:
            run = decide(run)
        except NothingFits as error:
            run = without_choice(run, str(error))
        if folder is not None:
            runnable = next(p.config for p in points if p.config.to_dict() == run.chosen.config.to_dict())
            holdout = with_maps(holdout, parts.holdout, measurements, runnable)
            processes.from_leader(lambda: write_run(run, folder, holdout.stored(), holdout, images))
        if run.nothing_fits:
            raise NothingFits(run.nothing_fits + (f" What was measured is in {folder / PAGE}." if folder else ""))
        return run


def _identity(subject: Subject, plan: Plan) -> dict[str, Any]:
    """All that a stored measurement depends on."""
    ranker = plan.pins.get("ranker")
    return {
        "scoring_rules": SCORING_RULES,
        # A folder may move, so it is known by its content alone.
        "model": f"the folder with content {subject.files.revision}" if subject.files.folder else subject.files.source,
        "revision": subject.files.revision,
        "dtype": subject.dtype,
        "frames": subject.unreduced.frames,
        "image_size": subject.unreduced.image_size,
        "data_hash": subject.data.digest,
        "max_new_tokens": subject.lengths.max_new_tokens,
        "seed": plan.seed,
        "own_ranker": source_digest(ranker) if callable(ranker) else None,
    }


def _encoding_seconds(measurements: Measurements) -> float:
    return measurements.evaluator.features.seconds if "evaluator" in vars(measurements) else 0.0


def _versions() -> dict[str, str]:
    versions = {}
    for name in ("aim-tune", "torch", "transformers", "optuna"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
