"""All that is needed to cost any setting of a run again, without the model or the data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.search.budget import Budget
from analytic.cost import Cost, Deployment, costs_of, predict
from analytic.request import Request
from analytic.shapes import ModelShape
from analytic.sweep import Columns


@dataclass(frozen=True)
class ViewRequests:
    """The slice's distinct requests at one number of frames and image size."""

    view: AimConfig
    requests: tuple[Request, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Costing:
    shape: ModelShape
    deployment: Deployment
    statistic: str
    views: tuple[ViewRequests, ...]
    """The first is the unreduced model's."""

    @classmethod
    def of(
        cls, shape: ModelShape, deployment: Deployment, statistic: str, views: Mapping[AimConfig, Sequence[Request]]
    ) -> Self:
        tallies = {view: Counter(requests) for view, requests in views.items()}
        stored = tuple(ViewRequests(view, tuple(tally), tuple(tally.values())) for view, tally in tallies.items())
        return cls(shape, deployment, statistic, stored)

    @property
    def unreduced(self) -> AimConfig:
        return self.views[0].view

    def requests(self, view: AimConfig) -> list[Request]:
        stored = next(each for each in self.views if each.view == view)
        return [request for request, count in zip(stored.requests, stored.counts, strict=True) for _ in range(count)]

    def limits(self, budget: Budget) -> dict[str, float]:
        return budget.limits(self._unreduced_tflops, self.deployment.device)

    @cached_property
    def _unreduced_tflops(self) -> float:
        return self.cost(self.unreduced).llm_tflops

    def cost(self, config: AimConfig) -> Cost:
        return self.costs([config])[config]

    def costs(self, configs: Sequence[AimConfig]) -> dict[AimConfig, Cost]:
        found: dict[AimConfig, Cost] = {}
        for view in {config.view for config in configs}:
            group = [config for config in configs if config.view == view]
            each = costs_of(self.shape, self.requests(view), group, self.deployment, self.statistic)
            found.update(zip(group, each, strict=True))
        return found

    def table(self, configs: Sequence[AimConfig]) -> Columns:
        """The numeric costs of many configs at once."""
        columns: Columns = {}
        for stored in self.views:
            view = stored.view
            rows = [n for n, c in enumerate(configs) if (c.frames, c.image_size) == (view.frames, view.image_size)]
            if rows:
                part = predict(
                    self.shape, self.requests(view), [configs[n] for n in rows], self.deployment, self.statistic
                )
                for key, values in part.items():
                    columns.setdefault(key, np.empty(len(configs)))[rows] = values
        return columns
