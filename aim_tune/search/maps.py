"""Follow the tokens of a few held-out pictures through the choice and each confirmed setting, for the page."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from aim_tune.config import AimConfig
from aim_tune.data import Media
from aim_tune.evaluate.evaluator import TooLarge
from aim_tune.evaluate.measurements import Measurements
from aim_tune.results.holdout import KEPT_ITEMS, Holdout, TokenMap
from aim_tune.search.confirm import as_stored

MAPPED_ITEMS = 3
_MOST_TRACES = 7
"""In all, since each may cost as much as reading a prompt. The choice gets its items first."""


def with_maps(holdout: Holdout, places: Sequence[int], measurements: Measurements, config: AimConfig) -> Holdout:
    """`config` is the choice, and `places` are the holdout's in the slice."""
    first: dict[Media, int] = {}
    for number, item in enumerate(holdout.items[:KEPT_ITEMS]):
        if len(item.media) == 1:
            first.setdefault(item.media[0], number)
    if not first:
        return holdout

    def traced(setting: AimConfig, count: int) -> dict[int, list[TokenMap]]:
        numbers = list(first.values())[:count]
        return dict(zip(numbers, measurements.token_maps([places[n] for n in numbers], setting), strict=True))

    maps = {}
    if config != measurements.unreduced:
        maps[as_stored(config)] = traced(config, MAPPED_ITEMS)
    others = [each for each in holdout.answers if each != measurements.unreduced and each not in maps]
    left = _MOST_TRACES - MAPPED_ITEMS * len(maps)
    for other in others:
        # A stored setting has only the name of a user's ranker, whose function the choice may have.
        runnable = replace(other, ranker=config.ranker) if other.lacks_function and callable(config.ranker) else other
        if not runnable.lacks_function:
            with suppress(TooLarge):
                maps[other] = traced(runnable, min(MAPPED_ITEMS, max(1, left // len(others))))
    return replace(holdout, maps=maps)
