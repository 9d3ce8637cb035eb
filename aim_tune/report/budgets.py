"""The page's axes, and what `select` chooses at each budget along them."""

from contextlib import suppress
from dataclasses import dataclass, replace

from aim_tune.results.budget import COSTS, Budget, NothingFits
from aim_tune.results.choice import best_fitting, decide
from aim_tune.results.result import Point, Result

_HAIR = 1e-9
"""Moves a limit just past a cost, by more than rounding can undo."""


@dataclass(frozen=True)
class Axis:
    key: str
    """A field of `Point`."""
    name: str
    unit: str
    meaning: str
    limit: str
    """The field of `Budget` that limits it."""

    @property
    def title(self) -> str:
        name, unit = COSTS.get(self.key, (self.name, self.unit))
        return f"{name[0].upper()}{name[1:]}, {unit}"

    def cost(self, point: Point) -> float:
        cost: float = getattr(point, self.key)
        return cost

    def budget(self, run: Result, most: float) -> Budget:
        if self.limit == "speedup":
            return Budget(speedup=max(1.0, self.cost(run.baseline) / most))
        return Budget(**{self.limit: most})


AXES = (
    Axis("request_ms", "Request time", "ms", "the time for a whole request, to the answer's last word", "speedup"),
    Axis("ttft_ms", "First token", "ms", "the wait until the answer begins", "ttft_ms"),
    Axis("prefill_ms", "Prefill time", "ms", "the time that the language model takes to read the prompt", "ms"),
    Axis("llm_tflops", "FLOPs", "TFLOPs", "the arithmetic to read the prompt, in trillions of operations", "tflops"),
    Axis("memory_gb", "Memory", "GB", "the most memory that the device needs", "memory_gb"),
    Axis(
        "cost_per_1k_requests", "Money", "per 1,000 requests", "the device's hire, in your price's currency", "speedup"
    ),
)


@dataclass(frozen=True)
class Stop:
    """What is chosen from the budget `limit` upwards, until the next stop."""

    limit: float
    point: Point


def axes_of(run: Result) -> list[Axis]:
    """Money needs a price, and prefill time is of interest only to a run that limits it."""
    known = [axis for axis in AXES if getattr(run.baseline, axis.key) is not None]
    return [axis for axis in known if axis.key != "prefill_ms" or run.axis == axis.key]


def stops_along(run: Result, axis: Axis) -> list[Stop]:
    """Cheapest first, with a limit on `axis` in the place of all the run's own."""
    stops: list[Stop] = []
    most = max(map(axis.cost, run.trials)) * (1 + _HAIR)
    with suppress(NothingFits):
        while True:
            budget = axis.budget(run, most)
            chosen, best = decide(replace(run, budget=budget)).chosen, best_fitting(run.trials, run.costing, budget)[0]
            # The choice can change only once one of these two no longer fits.
            limit = max(axis.cost(chosen), axis.cost(best))
            if stops and stops[-1].point.config == chosen.config:
                stops.pop()
            stops.append(Stop(limit, chosen))
            most = limit * (1 - _HAIR)
    return stops[::-1]
