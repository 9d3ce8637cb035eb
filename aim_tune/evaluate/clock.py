"""Wall-clock time around work that a GPU may finish late."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from aim_tune.evaluate.loading import device_name

Call = Callable[[], object]
LEAST_ROUNDS = 3


def hardware_name(place: torch.device, dtype: torch.dtype) -> str:
    return f"{device_name(place)}, {str(dtype).removeprefix('torch.')}"


def now_ms(place: torch.device) -> float:
    """The time once everything queued on `place` is done."""
    torch.get_device_module(place).synchronize()
    return time.perf_counter() * 1e3


def median_ms(
    runs: Sequence[Call], place: torch.device, seconds: float, progress: Callable[[float], None]
) -> NDArray[np.float64]:
    """Time `runs` in turn, round after round, for about `seconds`. `progress` is told the share that is done.

    Taking turns spreads any disturbance over all of them, and leaves none its weights in the cache.
    """
    begun = now_ms(place)
    rounds: list[list[float]] = []
    while len(rounds) <= LEAST_ROUNDS or now_ms(place) - begun < seconds * 1e3:
        rounds.append([])
        for run in runs:
            start = now_ms(place)
            run()
            rounds[-1].append(now_ms(place) - start)
        progress(min(1.0, (now_ms(place) - begun) / (seconds * 1e3), len(rounds) / (LEAST_ROUNDS + 1)))
    return np.median(rounds[1:], axis=0)  # the first round compiles and allocates
