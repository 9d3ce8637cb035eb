"""One measured run from start to finish: cost, claim the folder, search, confirm, decide and write."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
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
from aim_tune.results.result import Result
from aim_tune.search.live import confirm, points_of, with_maps
from aim_tune.search.plan import Plan
from aim_tune.search.preprocessings import preprocessings_of
from aim_tune.search.space import build_space
from aim_tune.search.split import split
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
    data, processes, seconds = subject.data, ProcessGroup(), plan.search.time_limit or math.inf
    parts = split(data.items, plan.seed)
    labelled = any(item.answers for item in data.items)
    requests = preprocessings_of(subject, plan.searches_inputs and labelled, plan.text_tokens)
    costing = Costing.of(subject.files.shape, plan.deployment, plan.statistic, requests)
    space = build_space(costing, plan.budget, plan.fixed, plan.searches_inputs)
    identity = _identity(subject, plan)
    meaning = (plan.budget, plan.deployment, plan.statistic, plan.text_tokens, plan.search.trials)
    unique = joint_digest(identity, meaning, [each.config.key() for each in space])[:8]
    name = f"{Path(subject.files.source).name}-{unique}"
    folder = folder_for(name)

    with ExitStack() as held:

        def claim() -> list[Any]:
            if folder is None:
                return []
            held.enter_context(claimed(folder, identity))
            return MeasurementCache.read(folder / MEASUREMENTS)

        cache = MeasurementCache(folder / MEASUREMENTS if folder and processes.leads else None)
        cache.recall(processes.from_leader(claim))
        measurements = subject.measurements(cache, progress if processes.leads else None)

        begun = time.monotonic()
        found = run_study(
            measurements,
            parts.search,
            space,
            trials=plan.search.trials,
            seed=plan.seed,
            favour_budget=plan.budget.max_drop is None,
            deadline=start + SEARCH_SHARE_OF_TIME * seconds,
            url=plan.search.storage,
            folder=folder,
            name=name,
            axis=plan.budget.axis,
        )
        points = points_of(found, measurements, parts.search, costing)
        searched, search_encoding = time.monotonic(), _encoding_seconds(measurements)
        trials, holdout = confirm(
            points, measurements, parts.holdout, costing, plan.budget, found.trusts_labels, start + seconds
        )

        notes = list(data.notes)
        if not space:
            notes.append("No reduced setting that fits is predicted to be cheaper here, so none was run.")
        if not found.finished or len(holdout.items) < len(parts.holdout):
            notes.append("The time limit ended this run early. The same command goes on from here.")
        run = Result(
            evidence="measured",
            model=subject.files.source,
            data=data.name,
            measure="accuracy" if trials[0].accuracy is not None and found.trusts_labels else "agreement",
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
            runnable = next(point.config for point in points if point.config.key() == run.chosen.config.key())
            holdout = with_maps(holdout, parts.holdout, measurements, runnable)
            processes.from_leader(lambda: save(run, folder, holdout))
        if run.nothing_fits:
            raise NothingFits(run.nothing_fits + (f" The front is in {folder / 'report.html'}." if folder else ""))
        return run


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


def _versions() -> dict[str, str]:
    versions = {}
    for name in ("aim-tune", "torch", "transformers", "optuna"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
