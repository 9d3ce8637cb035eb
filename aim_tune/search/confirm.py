"""After the search: cost and score the settings that were tried, then confirm a few on the holdout."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.data import Media
from aim_tune.evaluate.compare import compare, percent
from aim_tune.evaluate.measurements import Measurements, OutOfTime
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.results.budget import Budget
from aim_tune.results.choice import best_fitting, front_of
from aim_tune.results.costing import Costing
from aim_tune.results.holdout import KEPT_ITEMS, Holdout
from aim_tune.results.result import Point, Scores, SearchScore
from aim_tune.search.estimates import with_estimates
from aim_tune.search.halving import SuccessiveHalving

CONFIRMED_NEIGHBOURS = 2
MAPPED_ITEMS = 3


def points_of(found: SuccessiveHalving, costing: Costing) -> list[Point]:
    """The unreduced model and every setting that was tried, as yet without estimated scores."""
    seen = max((len(each.outcomes) for each in found.tried.values()), default=0)
    measurements, places = found.measurements, found.places[:seen]
    labelled = np.array([bool(measurements.items[place].answers) for place in places], dtype=bool)
    reference = measurements.outcomes(places, [costing.unreduced])[0].reshape(seen, len(Outcome._fields))

    def search_score(outcomes: Floats) -> SearchScore:
        columns = Outcome(*outcomes.T)
        return SearchScore(
            len(outcomes), percent(np.asarray(columns.score)[labelled[: len(outcomes)]]), percent(columns.agrees) or 0.0
        )

    costs = costing.costs([costing.unreduced, *(candidate.config for candidate in found.tried)])

    def point(config: AimConfig, loss: float, outcomes: Floats, finalist: bool, label: str | None) -> Point:
        return Point(
            **vars(costs[config]),
            config=config,
            estimate=Scores(),
            basis="estimated",
            loss=100 * float(loss),
            finalist=finalist,
            label=label,
            search=search_score(outcomes) if len(outcomes) else None,
        )

    others = [point(c.config, each.loss, each.outcomes, each.finalist, c.label) for c, each in found.tried.items()]
    return [point(costing.unreduced, 0.0, reference, True, None), *others]


def confirm(
    points: list[Point],
    found: SuccessiveHalving,
    holdout: Sequence[int],
    costing: Costing,
    budget: Budget,
    deadline: float,
) -> tuple[list[Point], Holdout]:
    """Run the contenders with `generate()` on the holdout. The first of `points` is the unreduced model."""
    measurements, contenders = found.measurements, _contenders(points, costing, budget)
    unreduced, configs = costing.unreduced, [point.config for point in contenders]
    together = configs if budget.max_drop is None else configs[:1]

    step = f"Confirming {1 + len(together)} settings on {len(holdout)} held-out items"
    if deadline < float("inf"):  # one batch runs however late it is
        measurements.answers(holdout[: measurements.block], together, step)
    measurements.deadline = deadline
    with suppress(OutOfTime):
        measurements.answers(holdout, together, step)
    places = holdout[: measurements.measured("answer", holdout, [unreduced, *together])]
    items = [measurements.items[place] for place in places]

    answers = {unreduced: measurements.answers(places, [unreduced])[0]}
    results = {unreduced: compare(items, unreduced, answers[unreduced], None)}
    with suppress(OutOfTime):
        for config in configs:
            step = f"Confirming {config} on {len(places)} held-out items"
            answers[config] = measurements.answers(places, [config], step)[0]
            result = results[config] = compare(items, unreduced, answers[unreduced], answers[config])
            change = (found.trusts_labels and result.accuracy_change) or result.agreement_change
            # Nothing after a failed test is certified, but a setting that looks safe is still worth knowing of.
            if budget.max_drop is not None and (not change or -change.value > budget.max_drop):
                break
    measurements.deadline = float("inf")

    trials = [
        replace(
            point,
            config=_as_stored(point.config),
            holdout=results.get(point.config),
            is_contender=point in contenders,
        )
        for point in points
    ]
    limits = [measurements.lengths.most(item, answer) for item, answer in zip(items, answers[unreduced], strict=True)]
    kept = {_as_stored(config): own for config, own in answers.items()}
    return with_estimates(trials), Holdout(tuple(items), tuple(limits), kept)


def _contenders(points: list[Point], costing: Costing, budget: Budget) -> list[Point]:
    """The reduced settings that go to the holdout, safest first."""
    fitting = best_fitting(points, costing, budget)
    front = [point for point in front_of(fitting, budget.axis) if point is not fitting[0]]
    if budget.max_drop is None:  # the cheapest and the middle one, so that the whole front is near a measurement
        front = front[:: max(1, -(-len(front) // CONFIRMED_NEIGHBOURS))]
    picked = [point for point in fitting if point is fitting[0] or point in front or point.label]
    return sorted((point for point in picked if point is not points[0]), key=lambda point: point.loss)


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
    return replace(holdout, maps={_as_stored(config): dict(zip(numbers, maps, strict=True))})


def _as_stored(config: AimConfig) -> AimConfig:
    """As a run folder gives it back, with a name in the place of a user's function."""
    return AimConfig(**config.to_dict())
