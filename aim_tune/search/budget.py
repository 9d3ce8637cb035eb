"""What a setting may cost, or lose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from analytic.errors import InputError
from analytic.hardware import Device

DEFAULT_FRACTION = 0.5

COSTS = {
    "ttft_ms": ("time to first token", "ms"),
    "prefill_ms": ("LLM prefill time", "ms"),
    "llm_tflops": ("LLM prefill", "TFLOPs"),
    "memory_gb": ("memory", "GB"),
}
"""The costs that a budget can limit. The first that it does limit is the front's axis."""


class NothingFits(Exception):
    """No setting meets the budget. The message names the one that comes closest."""


@dataclass(frozen=True)
class Budget:
    tflops: float | None = None
    fraction: float | None = None
    """Of the unreduced model's LLM FLOPs."""
    ms: float | None = None
    ttft_ms: float | None = None
    memory_gb: float | None = None
    max_drop: float | None = None
    """Asks the reverse: the cheapest setting that loses no more points than this."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None:
                continue
            if name == "max_drop":
                if not 0 <= value <= 100:
                    raise InputError(f"--max-drop is in points, from 0 to 100, not {value:g}.")
            elif not 0 < value < math.inf:
                raise InputError(f"--budget-{name.replace('_', '-')} must be a number above 0, not {value:g}.")
        if self.fraction is not None and self.fraction > 1:
            raise InputError(f"--budget-fraction is a share up to 1, not {self.fraction:g}. For 60%, give 0.6.")

    @property
    def is_empty(self) -> bool:
        return self == Budget()

    def updated(self, changes: "Budget") -> "Budget":
        """With the limits that `changes` gives. `tflops` and `fraction` are one limit, said in two ways."""
        kept = replace(self, tflops=None, fraction=None) if changes.tflops or changes.fraction else self
        return replace(kept, **{name: value for name, value in vars(changes).items() if value is not None})

    @property
    def axis(self) -> str:
        return next(iter(self._own(1.0)), "llm_tflops")

    def limits(self, unreduced_tflops: float, device: Device) -> dict[str, float]:
        """The most that each cost may be. The device's memory is always one of them."""
        own = self._own(unreduced_tflops)
        return own | {"memory_gb": min(own.get("memory_gb", math.inf), device.memory_gb)}

    def _own(self, unreduced_tflops: float) -> dict[str, float]:
        tflops = [limit for limit in (self.tflops, self.fraction and self.fraction * unreduced_tflops) if limit]
        given = (self.ttft_ms, self.ms, min(tflops, default=None), self.memory_gb)
        return {key: limit for key, limit in zip(COSTS, given, strict=True) if limit is not None}


def strain(costs: Mapping[str, Any], limits: Mapping[str, float]) -> Any:
    """The largest share of any limit that is used, for one setting or a table. At most 1 fits."""
    return np.max([costs[key] / limit for key, limit in limits.items()], axis=0)


def nothing_fits(cheapest: object, costs: Mapping[str, Any], limits: Mapping[str, float], among: str) -> NothingFits:
    over = [
        f"{costs[key]:.4g} {COSTS[key][1]} of {COSTS[key][0]} against a limit of {limit:.4g}"
        for key, limit in limits.items()
        if costs[key] > limit
    ]
    advice = "Raise the budget, or choose another --device."
    if costs["memory_gb"] > limits["memory_gb"]:
        advice = "Choose a larger --device or memory budget, or lower --weight-bits or --batch-size."
    return NothingFits(f"Nothing fits. The cheapest {among} ({cheapest}) needs {' and '.join(over)}. {advice}")
