"""After the search: cost and score the settings that were tried, then confirm a few on the holdout."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.evaluate.compare import compare, percent
from aim_tune.evaluate.evaluator import TooLarge
from aim_tune.evaluate.measurements import OutOfTime
from aim_tune.evaluate.outcomes import Floats, Outcome
from aim_tune.results.costing import Costing
from aim_tune.results.holdout import Holdout
from aim_tune.results.result import Point, Scores, SearchScore
from aim_tune.search.contenders import contenders_of
from aim_tune.search.estimates import with_estimates
from aim_tune.search.halving import SuccessiveHalving
from aim_tune.text import counted


def points_of(found: SuccessiveHalving, costing: Costing) -> list[Point]:
    """The unreduced model and every setting that was tried, as yet without estimated scores."""
    labelled = np.array([bool(found.measurements.items[place].answers) for place in found.places], dtype=bool)

    def search_score(outcomes: Floats) -> SearchScore:
        columns = Outcome(*outcomes.T)
        return SearchScore(
            len(outcomes), percent(np.asarray(columns.score)[labelled[: len(outcomes)]]), percent(columns.agrees) or 0.0
        )

    predictions = costing.predictions([costing.unreduced, *found.tried])

    def point(config: AimConfig, loss: float, outcomes: Floats, finalist: bool, label: str | None) -> Point:
        return Point(
            **predictions[config],
            config=config,
            estimate=Scores(),
            basis="estimated",
            loss=100 * float(loss),
            finalist=finalist,
            label=label,
            search=search_score(outcomes) if len(outcomes) else None,
        )

    others = [
        point(c, each.loss, each.outcomes, each.finalist, each.candidate.label) for c, each in found.tried.items()
    ]
    return [point(costing.unreduced, 0.0, found.reference, True, None), *others]


def confirm(
    points: list[Point], found: SuccessiveHalving, holdout: Sequence[int], deadline: float
) -> tuple[list[Point], Holdout]:
    """Run the contenders with `generate()` on the holdout. The first of `points` is the unreduced model."""
    while True:
        points = [point for point in points if point.config not in found.measurements.skipped]
        try:
            return _confirm(points, found, holdout, deadline)
        except TooLarge:  # choose again without that setting
            if not any(point.config in found.measurements.skipped for point in points):
                raise


def _confirm(
    points: list[Point], found: SuccessiveHalving, holdout: Sequence[int], deadline: float
) -> tuple[list[Point], Holdout]:
    measurements, budget, contenders = found.measurements, found.budget, contenders_of(points, found, holdout)
    unreduced, configs = measurements.unreduced, [point.config for point in contenders]
    measurements.deadline = float("inf")
    together = configs if budget.max_drop is None else configs[:1]

    step = f"Confirming {counted(1 + len(together), 'setting')} on {counted(len(holdout), 'held-out item')}"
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
            step = f'Confirming "{found.work.costing.describe(config)}" on {counted(len(places), "held-out item")}'
            answers[config] = measurements.answers(places, [config], step)[0]
            result = results[config] = compare(items, unreduced, answers[unreduced], answers[config])
            change = (found.trusts_labels and result.accuracy_change) or result.agreement_change
            # Nothing after a failed test is certified, but a setting that looks safe is still worth knowing of.
            # So only a loss that is clearly over the limit ends the holdout.
            if budget.max_drop is not None and (not change or -change.high > budget.max_drop):
                break
    measurements.deadline = float("inf")

    trials = [
        replace(
            point,
            config=as_stored(point.config),
            holdout=results.get(point.config),
            is_contender=point in contenders,
        )
        for point in points
    ]
    limits = [measurements.lengths.most(item, answer) for item, answer in zip(items, answers[unreduced], strict=True)]
    kept = {as_stored(config): own for config, own in answers.items()}
    return with_estimates(trials), Holdout(tuple(items), tuple(limits), kept)


def as_stored(config: AimConfig) -> AimConfig:
    """As a run folder gives it back, with a name in the place of a user's function."""
    return AimConfig(**config.to_dict())
