"""What a setting may cost, or lose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from analytic.cost import Cost
from analytic.hardware import Device
from analytic.parameter import Parameter, Parameters

SAFE_POINTS = 3.0
"""The loss that counts as keeping the accuracy, where the user names none."""
LEAST_SPEEDUP = 1.02
"""A smaller gain is not worth a change to the model."""

COSTS = {
    "request_ms": ("request time", "ms"),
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
_SPEEDUP = ("1 or more (for twice as fast, give 2)", lambda speedup: 1 <= speedup < math.inf)
_POINTS = ("in points, from 0 to 100", lambda points: 0 <= points <= 100)


@dataclass(frozen=True)
class Budget(Parameters):
    tflops: Annotated[float | None, _limit("Most TFLOPs for the LLM to read the prompt, as the paper counts.")] = None
    fraction: Annotated[float | None, Parameter("The same, as a share of the unreduced model's.", *_SHARE)] = None
    ms: Annotated[float | None, _limit("Longest time for the LLM to read the prompt, without the encoder.")] = None
    ttft_ms: Annotated[float | None, _limit("Longest time to the first token, with the vision encoder.")] = None
    memory_gb: Annotated[float | None, _limit("Most memory for the weights, cache and activations.")] = None
    max_drop: Annotated[
        float | None, Parameter("Take the fastest setting that is proved to lose at most so many points.", *_POINTS)
    ] = None
    speedup: Annotated[
        float | None, Parameter("Make the whole request at least so many times faster on the device.", *_SPEEDUP)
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
        """The cost along which the front is drawn."""
        given = (self.speedup, self.ttft_ms, self.ms, self.tflops or self.fraction, self.memory_gb)
        return next((key for key, limit in zip(COSTS, given, strict=True) if limit), "request_ms")

    @property
    def objective(self) -> str:
        """The cost that a search trades against the loss. Under `max_drop` the choice is the fastest that is safe."""
        return self.axis if self.max_drop is None else "request_ms"

    @property
    def safe_points(self) -> float:
        return SAFE_POINTS if self.max_drop is None else self.max_drop

    def limits(self, unreduced: Cost, device: Device) -> dict[str, float]:
        """The most that each cost may be. The device's memory is always one of them."""
        tflops = [limit for limit in (self.tflops, self.fraction and self.fraction * unreduced.llm_tflops) if limit]
        given = {
            "request_ms": self.speedup and unreduced.request_ms / self.speedup,
            "ttft_ms": self.ttft_ms,
            "prefill_ms": self.ms,
            "llm_tflops": min(tflops, default=None),
            "memory_gb": min(self.memory_gb or math.inf, device.memory_gb),
        }
        return {key: limit for key, limit in given.items() if limit is not None}


def budget_used(costs: Mapping[str, Any], limits: Mapping[str, float]) -> Any:
    """The largest share of any limit that is used, for one setting or a table. At most 1 fits."""
    return np.max([costs[key] / limit for key, limit in limits.items()], axis=0)


def nothing_fits(cheapest: str, costs: Mapping[str, Any], limits: Mapping[str, float], among: str) -> NothingFits:
    over = [
        f"{costs[key]:.4g} {COSTS[key][1]} of {COSTS[key][0]} against a limit of {limit:.4g}"
        for key, limit in limits.items()
        if costs[key] > limit
    ]
    advice = "Raise the budget, or choose another `device`."
    if costs["request_ms"] > limits.get("request_ms", math.inf):
        advice = "Lower `speedup`, raise `batch_size`, or choose another `device` (local is this machine)."
    if costs["memory_gb"] > limits["memory_gb"]:
        advice = "Choose a larger `device` or memory budget, or lower `weight_bits` or `batch_size`."
    return NothingFits(f"Nothing fits. The cheapest {among} ({cheapest}) needs {' and '.join(over)}. {advice}")
