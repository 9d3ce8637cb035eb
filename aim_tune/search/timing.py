"""The end of a run: time its choice against the unreduced model, on a few held-out requests."""

from collections.abc import Sequence

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.evaluate.measurements import Measurements
from aim_tune.evaluate.stopwatch import time_in_turns
from aim_tune.results.result import Timed
from aim_tune.search.confirm import as_stored

TIMED_REQUESTS = (3, 5)
"""The fewest and the most. One for every so many held-out items keeps the timing a small part of a search."""
_ITEMS_FOR_EACH = 20
MOST_ANSWER_TOKENS = 512
_STEP = "Timing whole requests"


def timings_of(
    measurements: Measurements,
    searched: Sequence[int],
    holdout: Sequence[int],
    configs: Sequence[AimConfig],
    answer_tokens: int,
    device: str,
) -> tuple[Timed, ...]:
    """The unreduced model's, and that of each of `configs`. All answers have the same length.

    One of the `searched` items warms the model up, and the timed ones are held out.
    """
    configs = list(dict.fromkeys([measurements.unreduced, *configs]))
    answer_tokens = min(answer_tokens, MOST_ANSWER_TOKENS)
    warm_up = _distinct_requests(measurements, searched)[0]
    places = _distinct_requests(measurements, holdout)[: np.clip(len(holdout) // _ITEMS_FOR_EACH, *TIMED_REQUESTS)]
    # Times compare only with those that were taken in turn with them.
    kind = f"timed on {device}, {answer_tokens} tokens, in turns of {[str(config) for config in configs]}"
    if measurements.measured(kind, places, configs) < len(places):
        measurements.progress(_STEP, 0, 1)
        times = _time(measurements, warm_up, places, configs, answer_tokens)
        entries = [
            {"kind": kind, "config": config.to_dict(), "items": places, "values": [times[p][n] for p in places]}
            for n, config in enumerate(configs)
        ]
        measurements.processes.gather(lambda: measurements.cache.record(entries))
        measurements.progress(_STEP, 1, 1)

    medians = [np.median([measurements.cache.of(kind, c)[place] for place in places], axis=0).tolist() for c in configs]
    whole, first = medians[0]
    return tuple(
        Timed(as_stored(config), device, whole, own_whole, first, own_first, len(places), answer_tokens)
        for config, (own_whole, own_first) in zip(configs, medians, strict=True)
    )


def _time(
    measurements: Measurements, warm_up: int, places: list[int], configs: list[AimConfig], answer_tokens: int
) -> dict[int, list[list[float]]]:
    """Each process takes some of the requests, and runs those under every setting."""
    processes = measurements.processes

    def time_own_share() -> dict[int, list[list[float]]]:
        if not (own := places[processes.rank :: processes.size]):
            return {}
        items = [measurements.items[place] for place in own]
        times = time_in_turns(measurements.evaluator, measurements.items[warm_up], items, configs, answer_tokens)
        return dict(zip(own, times, strict=True))

    return {place: times for share in processes.gather(time_own_share) for place, times in share.items()}


def _distinct_requests(measurements: Measurements, places: Sequence[int]) -> list[int]:
    """One for each image or video. Those whose prompts have a length of their own come first."""
    with_media = {measurements.items[place].media: place for place in reversed(places)}
    distinct = [place for place in places if with_media[measurements.items[place].media] == place]
    distinct = [place for place in distinct if measurements.items[place].media] or distinct
    by_length: dict[int, int] = {}
    for place in distinct:
        by_length.setdefault(
            measurements.lengths.prompts.tokens(measurements.items[place], measurements.unreduced), place
        )
    return list(dict.fromkeys([*by_length.values(), *distinct]))
