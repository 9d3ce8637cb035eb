"""One measured run from start to finish: cost, claim the folder, search, confirm, decide and write."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any

from aim_tune.config import AimConfig
from aim_tune.evaluate.evaluator import TooLarge
from aim_tune.evaluate.measurement_cache import MeasurementCache
from aim_tune.evaluate.measurements import Measurements
from aim_tune.evaluate.process_group import ProcessGroup
from aim_tune.evaluate.subject import Subject
from aim_tune.progress import Progress
from aim_tune.results.budget import NothingFits
from aim_tune.results.choice import decide_or_explain
from aim_tune.results.costing import Costing
from aim_tune.results.folder import MEASUREMENTS, claimed
from aim_tune.results.holdout import Holdout
from aim_tune.results.outlook import Outlook
from aim_tune.results.paired import split
from aim_tune.results.result import Result
from aim_tune.results.verdict import fastest_unproved
from aim_tune.search.confirm import as_stored, confirm, points_of
from aim_tune.search.forecast import check_any_answer_fits, expected_work, guess_answer_tokens, outlook_of
from aim_tune.search.halving import SuccessiveHalving
from aim_tune.search.identity import identity_of, provenance_of, run_name
from aim_tune.search.maps import with_maps
from aim_tune.search.plan import Plan
from aim_tune.search.preprocessings import preprocessings_of
from aim_tune.search.screen import screen
from aim_tune.search.space import Space
from aim_tune.search.study import default_trials, run_study
from aim_tune.search.timing import timings_of
from aim_tune.search.work import Work
from aim_tune.text import counted

SEARCH_SHARE_OF_TIME = 0.6
_FIRST_ANSWERS = 16
"""The items whose answers show how long an answer is."""


@dataclass(frozen=True)
class Listener:
    """Told how a search is going."""

    progress: Progress | None
    outlook: Callable[[Outlook], None]
    """Before the weights load."""
    seconds_left: Callable[[float, bool], None]
    """An estimate from the pace of the first answers, and whether the feature cache spared those the encoder."""


def run_search(
    subject: Subject,
    plan: Plan,
    start: float,
    folder_for: Callable[[str], Path | None],
    save: Callable[[Result, Path, Holdout], None],
    listener: Listener,
) -> Result:
    """`folder_for` makes the run folder's path from a name unique to this command, and `save` writes a result there."""
    items, time_limit = subject.data.items, plan.search.time_limit or math.inf
    search_places, holdout_places = split(items, plan.seed)
    space, identity = _space(subject, plan), identity_of(subject, plan)
    name = run_name(subject, plan, identity)
    folder = folder_for(name)
    with _resumed(subject, folder, identity, listener.progress) as measurements:
        if measurements.processes.leads:
            listener.outlook(outlook_of(subject, space, holdout_places))
        seconds = {"setup": time.monotonic() - start}
        with _timed(seconds, "search", measurements):
            space = _for_real_answers(space, plan, measurements, search_places)
            deadline = start + SEARCH_SHARE_OF_TIME * time_limit
            found = _start_race(space, plan, measurements, search_places, holdout_places, deadline, listener)
            encodings = screen(space, found)
            candidates = space.candidates(encodings, list(found.tried))
            search = plan.search
            run_study(
                found, candidates, trials=search.trials, seed=plan.seed, url=search.storage, folder=folder, name=name
            )
            points = points_of(found, space.costing)
        with _timed(seconds, "holdout", measurements):
            trials, holdout = confirm(points, found, holdout_places, start + time_limit)

        notes = list(subject.data.notes)
        if not candidates:
            notes.append("No reduced setting that fits is predicted to be cheaper here, so none was run.")
        if not found.finished or len(holdout.items) < len(holdout_places):
            notes.append("The time limit ended this run early. The same command goes on from here.")
        notes += [
            f'"{space.costing.describe(each)}" ran out of memory, and was left out.' for each in measurements.skipped
        ]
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
            costing=space.costing,
            notes=tuple(notes),
            provenance=identity | provenance_of(subject, len(search_places), holdout),
            seconds=seconds,
        )
        run = decide_or_explain(run)

        # Stored settings have a name in the place of a user's function.
        runnable = {as_stored(point.config): point.config for point in points}
        with _timed(seconds, "stopwatch", measurements):
            machine = f"{subject.machine.name}, {subject.dtype}"
            run = _with_timings(run, measurements, search_places, holdout_places, runnable, machine)
        if folder is not None:
            try:
                holdout = with_maps(holdout, holdout_places, measurements, runnable[run.chosen.config])
            except TooLarge:
                run = replace(run, notes=(*run.notes, "The page's pictures of tokens ran out of memory."))
            measurements.processes.from_leader(lambda: save(run, folder, holdout))
    if run.nothing_fits:
        raise NothingFits(run.nothing_fits + (f" The front is in {folder / 'report.html'}." if folder else ""))
    return run


def _space(subject: Subject, plan: Plan) -> Space:
    more_frames = plan.tries_more_frames and any(item.answers for item in subject.data.items)
    requests = preprocessings_of(subject, more_frames, plan.text_tokens)
    deployment = replace(plan.deployment, answer_tokens=plan.answer_tokens or guess_answer_tokens(subject))
    costing = Costing.of(subject.files.shape, deployment, plan.statistic, requests)
    space = Space.of(costing, plan.budget, plan.fixed, plan.searches_inputs)
    if plan.answer_tokens:
        space.check_budget()
    else:
        check_any_answer_fits(space)
    return space


def _for_real_answers(space: Space, plan: Plan, measurements: Measurements, places: Sequence[int]) -> Space:
    """Costed for the mean length of the unreduced model's first answers, unless the user gave a length."""
    places = _first_wave(measurements, places)
    (answers,) = measurements.answers(
        places, [measurements.unreduced], f"Answering {counted(len(places), 'item')} unreduced"
    )
    if plan.answer_tokens is None:
        tokens = round(mean(len(answer.tokens) for answer in answers[:_FIRST_ANSWERS]))
        space = replace(space, costing=space.costing.with_deployment(answer_tokens=tokens))
        space.check_budget()
    return space


def _first_wave(measurements: Measurements, places: Sequence[int]) -> Sequence[int]:
    """Processes that would otherwise wait answer the items of later rungs."""
    return places[: max(_FIRST_ANSWERS, measurements.processes.size * measurements.block)]


def _start_race(
    space: Space,
    plan: Plan,
    measurements: Measurements,
    places: Sequence[int],
    holdout: Sequence[int],
    deadline: float,
    listener: Listener,
) -> SuccessiveHalving:
    work, unreduced = Work(space.costing, measurements.items, plan.search.passes), [measurements.unreduced]
    measurements.weigh = work.weigh
    if measurements.seconds and measurements.processes.leads:
        pace = measurements.seconds / work.price(unreduced, _first_wave(measurements, places))
        trials = plan.search.trials or default_trials(len(places))
        seconds = pace * expected_work(space, work, trials, len(holdout))
        was_cached = not measurements.evaluator.features.has_encoded
        listener.seconds_left(min(seconds, plan.search.time_limit or math.inf), was_cached)
    reserve = work.price(unreduced, holdout)  # the race leaves the contenders as much as the unreduced model needs
    work.spend(unreduced, [*holdout, *places[:_FIRST_ANSWERS]])
    return SuccessiveHalving(measurements, places, plan.budget, work, reserve, deadline)


def _with_timings(
    run: Result,
    measurements: Measurements,
    searched: Sequence[int],
    holdout: Sequence[int],
    runnable: dict[AimConfig, AimConfig],
    device: str,
) -> Result:
    configs = [runnable[point.config] for point in (run.chosen, fastest_unproved(run)) if point]
    try:
        timings = timings_of(measurements, searched, holdout, configs, run.costing.deployment.answer_tokens, device)
    except TooLarge:
        return replace(run, notes=(*run.notes, "The stopwatch ran out of memory, so nothing was timed."))
    return replace(run, timings=timings)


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


def _encoding_seconds(measurements: Measurements) -> float:
    return measurements.evaluator.features.seconds if "evaluator" in vars(measurements) else 0.0
