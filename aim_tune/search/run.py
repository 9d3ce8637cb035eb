"""One measured run from start to finish: cost, claim the folder, search, confirm, decide and write."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from aim_tune.data.media import joint_digest
from aim_tune.evaluate.loading import best_device
from aim_tune.evaluate.measurement_cache import MeasurementCache
from aim_tune.evaluate.measurements import Measurements, Progress
from aim_tune.evaluate.process_group import ProcessGroup
from aim_tune.evaluate.subject import Subject
from aim_tune.results.budget import NothingFits
from aim_tune.results.choice import decide, without_choice
from aim_tune.results.costing import Costing
from aim_tune.results.folder import MEASUREMENTS, SCORING_RULES, claimed
from aim_tune.results.holdout import Holdout
from aim_tune.results.paired import split
from aim_tune.results.result import Result
from aim_tune.search.confirm import confirm, points_of, with_maps
from aim_tune.search.plan import Plan
from aim_tune.search.preprocessings import preprocessings_of
from aim_tune.search.space import Candidate, build_space
from aim_tune.search.study import run_study
from aim_tune.source_digest import source_digest
from analytic.steps.preprocess import Preprocessing

SEARCH_SHARE_OF_TIME = 0.6


def run_search(
    subject: Subject,
    plan: Plan,
    start: float,
    folder_for: Callable[[str], Path | None],
    save: Callable[[Result, Path, Holdout], None],
    progress: Progress | None,
) -> Result:
    """`folder_for` makes the run folder's path from a name unique to this command, and `save` writes a result there."""
    items, time_limit = subject.data.items, plan.search.time_limit or math.inf
    search_places, holdout_places = split(items, plan.seed)
    more_frames = plan.searches_inputs and any(item.answers for item in items)
    requests = preprocessings_of(subject, more_frames, plan.text_tokens)
    costing = Costing.of(subject.files.shape, plan.deployment, plan.statistic, requests)
    space = build_space(costing, plan.budget, plan.fixed, plan.searches_inputs)

    identity = _identity(subject, plan)
    name = _run_name(subject, plan, identity, space)
    folder = folder_for(name)
    with _resumed(subject, folder, identity, progress) as measurements:
        seconds = {"setup": time.monotonic() - start}
        with _timed(seconds, "search", measurements):
            found = run_study(
                measurements,
                search_places,
                space,
                trials=plan.search.trials,
                seed=plan.seed,
                favour_budget=plan.budget.max_drop is None,
                deadline=start + SEARCH_SHARE_OF_TIME * time_limit,
                url=plan.search.storage,
                folder=folder,
                name=name,
                axis=plan.budget.axis,
            )
            points = points_of(found, costing)
        with _timed(seconds, "holdout", measurements):
            trials, holdout = confirm(points, found, holdout_places, costing, plan.budget, start + time_limit)

        notes = list(subject.data.notes)
        if not space:
            notes.append("No reduced setting that fits is predicted to be cheaper here, so none was run.")
        if not found.finished or len(holdout.items) < len(holdout_places):
            notes.append("The time limit ended this run early. The same command goes on from here.")
        run = Result(
            evidence="measured",
            model=subject.files.source,
            data=subject.data.name,
            measure="accuracy" if trials[0].accuracy is not None and found.trusts_labels else "agreement",
            budget=plan.budget,
            chosen=trials[0],
            baseline=trials[0],
            front=(),
            trials=tuple(trials),
            costing=costing,
            notes=tuple(notes),
            provenance=identity | _provenance(subject, len(search_places), holdout),
            seconds=seconds,
        )
        try:
            run = decide(run)
        except NothingFits as error:
            run = without_choice(run, str(error))

        if folder is not None:
            runnable = next(point.config for point in points if point.config.key() == run.chosen.config.key())
            holdout = with_maps(holdout, holdout_places, measurements, runnable)
            measurements.processes.from_leader(lambda: save(run, folder, holdout))
    if run.nothing_fits:
        raise NothingFits(run.nothing_fits + (f" The front is in {folder / 'report.html'}." if folder else ""))
    return run


@contextmanager
def _resumed(
    subject: Subject, folder: Path | None, identity: dict[str, Any], progress: Progress | None
) -> Iterator[Measurements]:
    """The leader holds the folder, and every process starts from the measurements that are in it."""
    processes = ProcessGroup()
    cache = MeasurementCache(folder / MEASUREMENTS if folder and processes.leads else None)
    with ExitStack() as held:
        if folder is not None:
            processes.from_leader(lambda: held.enter_context(claimed(folder, identity)))
            cache.recall(processes.from_leader(lambda: MeasurementCache.read(folder / MEASUREMENTS)))
        yield subject.measurements(cache, progress if processes.leads else None)


@contextmanager
def _timed(seconds: dict[str, float], step: str, measurements: Measurements) -> Iterator[None]:
    """Note how long a step takes, and how much of that goes to encoding media."""
    begun, encoding = time.monotonic(), _encoding_seconds(measurements)
    yield
    seconds[step] = time.monotonic() - begun
    seconds[f"{step}_encoding"] = _encoding_seconds(measurements) - encoding


def _run_name(subject: Subject, plan: Plan, identity: dict[str, Any], space: list[Candidate]) -> str:
    meaning = (plan.budget, plan.deployment, plan.statistic, plan.text_tokens, plan.search.trials)
    unique = joint_digest(identity, meaning, [each.config.key() for each in space])[:8]
    return f"{Path(subject.files.source).name}-{unique}"


def _identity(subject: Subject, plan: Plan) -> dict[str, Any]:
    """All that a stored measurement depends on."""
    own_function = next(filter(callable, plan.fixed.values()), None)
    return {
        "scoring_rules": SCORING_RULES,
        # A folder may move, so it is known by its content alone.
        "model": f"the folder with content {subject.files.revision}" if subject.files.folder else subject.files.source,
        "revision": subject.files.revision,
        "dtype": subject.dtype,
        **{each.name: getattr(subject.unreduced, each.name) for each in Preprocessing.parameters()},
        "data_hash": subject.data.digest,
        "max_new_tokens": subject.lengths.max_new_tokens,
        "seed": plan.seed,
        "own_ranker": own_function and source_digest(own_function),
    }


def _encoding_seconds(measurements: Measurements) -> float:
    return measurements.evaluator.features.seconds if "evaluator" in vars(measurements) else 0.0


def _provenance(subject: Subject, search_items: int, holdout: Holdout) -> dict[str, Any]:
    versions = {}
    for name in ("aim-tune", "torch", "transformers", "optuna"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return {
        "model": subject.files.source,
        "demo": subject.data.is_demo,
        "search_items": search_items,
        "holdout_rows": [item.row for item in holdout.items],
        "evaluated_on": best_device().type,
        "versions": versions,
    }
