"""Search on the real model: race the settings, then confirm a few on the holdout."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.data import Media
from aim_tune.evaluate.compare import compare, percent
from aim_tune.evaluate.measurements import Measurements, OutOfTime
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.search.budget import Budget
from aim_tune.search.choice import best_fitting, front_of
from aim_tune.search.costing import Costing
from aim_tune.search.holdout import KEPT_ITEMS, Holdout
from aim_tune.search.race import Race
from aim_tune.search.result import Point, SearchScore

CONFIRMED_NEIGHBOURS = 2
MAPPED_ITEMS = 3
_LEAST_SLOPE = 0.1


def points_of(race: Race, costing: Costing) -> list[Point]:
    """The unreduced model and every raced setting, with accuracy and agreement as changes from 0 for now."""
    measurements = race.measurements
    seen = max((len(standing.outcomes) for standing in race.standings.values()), default=0)
    places = race.places[:seen]
    labelled = np.array([bool(measurements.items[place].answers) for place in places], dtype=bool)
    reference = measurements.outcomes(places, [costing.unreduced])[0].reshape(seen, len(Outcome._fields))

    def search_score(outcomes: Floats) -> SearchScore:
        columns = Outcome(*outcomes.T)
        return SearchScore(
            len(outcomes), percent(np.asarray(columns.score)[labelled[: len(outcomes)]]), percent(columns.agrees) or 0.0
        )

    # One slope for each measure turns the smooth loss into points. Fitted over all trials, it is steadier than any
    # one trial's count of changed answers, and it keeps the front in the order that the choice uses.
    standings = race.standings.values()
    weighted = np.array([len(each.outcomes) * each.loss for each in standings])
    scale = max(weighted @ [each.loss for each in standings], 1e-12)
    drops = [Outcome(*(reference[: len(each.outcomes)] - each.outcomes).mean(axis=0)) for each in standings]
    share = labelled.mean() if labelled.any() else 1.0
    accuracy_slope = max(_LEAST_SLOPE, weighted @ [drop.score for drop in drops] / scale / share)
    agreement_slope = max(_LEAST_SLOPE, weighted @ [drop.agrees for drop in drops] / scale)

    costs = costing.costs([costing.unreduced, *(candidate.config for candidate in race.standings)])

    def point(config: AimConfig, loss: float, outcomes: Floats, finalist: bool, label: str | None) -> Point:
        return Point(
            **vars(costs[config]),
            config=config,
            accuracy=float(-100 * accuracy_slope * loss),
            agreement=float(-100 * agreement_slope * loss),
            basis="estimated",
            loss=100 * float(loss),
            finalist=finalist,
            label=label,
            search=search_score(outcomes) if len(outcomes) else None,
        )

    raced = [
        point(c.config, s.loss + s.handicap, s.outcomes, c in race.running, c.label) for c, s in race.standings.items()
    ]
    return [point(costing.unreduced, 0.0, reference, True, None), *raced]


def confirm(
    points: list[Point],
    measurements: Measurements,
    holdout: Sequence[int],
    costing: Costing,
    budget: Budget,
    deadline: float,
) -> tuple[list[Point], Holdout]:
    """Run the choice, the alternatives and some of the front with `generate()`, and anchor the estimates there."""
    fitting = best_fitting(points, costing, budget)
    others = [point for point in reversed(front_of(fitting, budget.axis)) if point is not fitting[0]]
    if budget.max_drop is None:
        others = others[:: max(1, len(others) // CONFIRMED_NEIGHBOURS)][:CONFIRMED_NEIGHBOURS]
    wanted = [points[0], fitting[0], *others, *(point for point in fitting if point.label)]
    configs = list(dict.fromkeys(point.config for point in wanted))

    step = f"Confirming {len(configs)} settings on {len(holdout)} held-out items"
    if deadline < float("inf"):  # one batch runs however late it is
        measurements.answers(holdout[: measurements.block], configs, step)
    measurements.deadline = deadline
    with suppress(OutOfTime):
        measurements.answers(holdout, configs, step)
    measurements.deadline = float("inf")
    places = holdout[: measurements.measured("answer", holdout, configs)]
    answers = measurements.answers(places, configs)

    items = [measurements.items[place] for place in places]
    results = {config: compare(items, answers[0], own) for config, own in zip(configs[1:], answers[1:], strict=True)}
    unreduced = results[configs[0]] = compare(items, answers[0], None)

    def anchored(score: float | None, change: float | None) -> float | None:
        return None if score is None or change is None else min(100.0, max(0.0, score + change))

    texts = {AimConfig(**config.to_dict()): own for config, own in zip(configs, answers, strict=True)}
    trials = [
        replace(
            point,
            config=AimConfig(**point.config.to_dict()),
            accuracy=anchored(unreduced.accuracy, point.accuracy),
            agreement=anchored(100.0, point.agreement),
            holdout=results.get(point.config),
        )
        for point in points
    ]
    return trials, Holdout(tuple(items), texts)


def with_maps(holdout: Holdout, places: Sequence[int], measurements: Measurements, config: AimConfig) -> Holdout:
    """Add what `config` does to the tokens of a few different pictures. `places` are the holdout's in the slice."""
    first: dict[Media, int] = {}
    for number, item in enumerate(holdout.items[:KEPT_ITEMS]):
        if len(item.media) == 1:
            first.setdefault(item.media[0], number)
    numbers = list(first.values())[:MAPPED_ITEMS]
    if not (numbers and config.reduces):
        return holdout
    maps = measurements.token_maps([places[number] for number in numbers], config)
    return replace(holdout, maps={AimConfig(**config.to_dict()): dict(zip(numbers, maps, strict=True))})
