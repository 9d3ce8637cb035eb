"""What a setting may cost, or lose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from analytic.hardware import Device
from analytic.parameter import Parameter, Parameters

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


def _limit(help: str) -> Parameter:
    return Parameter(help, "a number above 0", lambda limit: 0 < limit < math.inf)


_SHARE = ("a share above 0 and up to 1 (for 60%, give 0.6)", lambda share: 0 < share <= 1)
_POINTS = ("in points, from 0 to 100", lambda points: 0 <= points <= 100)


@dataclass(frozen=True)
class Budget(Parameters):
    tflops: Annotated[float | None, _limit("LLM prefill, counted as the paper does.")] = None
    fraction: Annotated[float | None, Parameter("The same, as a share of the unreduced model's.", *_SHARE)] = None
    ms: Annotated[float | None, _limit("LLM prefill time, with AIM's own work.")] = None
    ttft_ms: Annotated[float | None, _limit("Time to first token, with the vision encoder too.")] = None
    memory_gb: Annotated[float | None, _limit("Weights, cache and activations.")] = None
    max_drop: Annotated[
        float | None, Parameter("Take the cheapest setting that is shown to lose no more points.", *_POINTS)
    ] = None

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


def budget_used(costs: Mapping[str, Any], limits: Mapping[str, float]) -> Any:
    """The largest share of any limit that is used, for one setting or a table. At most 1 fits."""
    return np.max([costs[key] / limit for key, limit in limits.items()], axis=0)


def nothing_fits(cheapest: object, costs: Mapping[str, Any], limits: Mapping[str, float], among: str) -> NothingFits:
    over = [
        f"{costs[key]:.4g} {COSTS[key][1]} of {COSTS[key][0]} against a limit of {limit:.4g}"
        for key, limit in limits.items()
        if costs[key] > limit
    ]
    advice = "Raise the budget, or choose another `device`."
    if costs["memory_gb"] > limits["memory_gb"]:
        advice = "Choose a larger `device` or memory budget, or lower `weight_bits` or `batch_size`."
    return NothingFits(f"Nothing fits. The cheapest {among} ({cheapest}) needs {' and '.join(over)}. {advice}")
