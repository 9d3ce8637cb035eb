"""Follow the tokens of a few held-out pictures through a setting, for the page."""

from collections.abc import Sequence
from dataclasses import replace

from aim_tune.config import AimConfig
from aim_tune.data import Media
from aim_tune.evaluate.measurements import Measurements
from aim_tune.results.holdout import KEPT_ITEMS, Holdout
from aim_tune.search.confirm import as_stored

MAPPED_ITEMS = 3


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
    return replace(holdout, maps={as_stored(config): dict(zip(numbers, maps, strict=True))})
