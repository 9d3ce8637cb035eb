"""All that is needed to cost any setting of a run again, without the model or the data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Self, TypeVar

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.results.budget import Budget, budget_used
from analytic.cost import STATISTICS, Cost, Deployment, costs_of, predict
from analytic.errors import one_of
from analytic.request import Request
from analytic.shapes import ModelShape
from analytic.steps.preprocess import Preprocessing
from analytic.sweep import CostColumns
from analytic.throughput import throughputs_of

Costed = TypeVar("Costed", bound=Cost)


@dataclass(frozen=True)
class RequestCounts:
    """The slice's distinct requests under one preprocessing, which `result.json` calls a view."""

    view: AimConfig
    requests: tuple[Request, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Costing:
    shape: ModelShape
    deployment: Deployment
    statistic: str
    views: tuple[RequestCounts, ...]

    @classmethod
    def of(
        cls, shape: ModelShape, deployment: Deployment, statistic: str, requests: Mapping[AimConfig, Sequence[Request]]
    ) -> Self:
        """From the requests under each preprocessing. The first is the unreduced model's."""
        tallies = {preprocessing: Counter(each) for preprocessing, each in requests.items()}
        stored = tuple(RequestCounts(key, tuple(tally), tuple(tally.values())) for key, tally in tallies.items())
        return cls(shape, deployment, one_of("statistic", statistic, STATISTICS), stored)

    @property
    def preprocessings(self) -> list[AimConfig]:
        return [stored.view for stored in self.views]

    @property
    def unreduced(self) -> AimConfig:
        return self.views[0].view

    def requests(self, preprocessing: AimConfig) -> list[Request]:
        stored = self.views[self.preprocessings.index(preprocessing)]
        return [request for request, count in zip(stored.requests, stored.counts, strict=True) for _ in range(count)]

    def limits(self, budget: Budget) -> dict[str, float]:
        return budget.limits(self.unreduced_cost, self.deployment.device)

    def fitting(self, points: Iterable[Costed], budget: Budget) -> list[Costed]:
        """Those that are within the budget's limits on cost."""
        limits = self.limits(budget)
        return [point for point in points if budget_used(vars(point), limits) <= 1]

    @cached_property
    def unreduced_cost(self) -> Cost:
        return self.cost(self.unreduced)

    def with_deployment(self, **changes: Any) -> Self:
        return replace(self, deployment=replace(self.deployment, **changes))

    def describe(self, config: AimConfig) -> str:
        """The setting in plain words, without the frames and image size that it shares with the unreduced model."""
        own = dict(set(config.preprocessing.key()) - set(self.unreduced.key()))
        inputs: dict[str, Any] = {each.name: own.get(each.name) for each in Preprocessing.parameters()}
        return replace(config, **inputs).describe(self.shape.layers)

    def cost(self, config: AimConfig) -> Cost:
        return self.costs([config])[config]

    def costs(self, configs: Sequence[AimConfig]) -> dict[AimConfig, Cost]:
        found: dict[AimConfig, Cost] = {}
        for requests, _, group in self.by_preprocessing(configs):
            found.update(
                zip(group, costs_of(self.shape, requests, group, self.deployment, self.statistic), strict=True)
            )
        return found

    def predictions(self, configs: Sequence[AimConfig]) -> dict[AimConfig, dict[str, Any]]:
        """For each config, the fields of its `Cost` and its `Throughput`, which together are a point's predictions."""
        found = {config: dict(vars(cost)) for config, cost in self.costs(configs).items()}
        for requests, _, group in self.by_preprocessing(configs):
            rates = throughputs_of(self.shape, requests, group, self.deployment, self.statistic)
            for config, own in zip(group, rates, strict=True):
                found[config] |= vars(own)
        return found

    def table(self, configs: Sequence[AimConfig]) -> CostColumns:
        """The numeric costs of many configs at once."""
        columns: CostColumns = {}
        for requests, rows, group in self.by_preprocessing(configs):
            for key, values in predict(self.shape, requests, group, self.deployment, self.statistic).items():
                columns.setdefault(key, np.empty(len(configs)))[rows] = values
        return columns

    def by_preprocessing(
        self, configs: Sequence[AimConfig]
    ) -> Iterator[tuple[list[Request], list[int], list[AimConfig]]]:
        """The requests under each preprocessing, with the places of the configs that have it, and those configs."""
        values_of = attrgetter(*(each.name for each in Preprocessing.parameters()))
        places = defaultdict(list)
        for place, config in enumerate(configs):
            places[values_of(config)].append(place)
        for rows in places.values():
            yield self.requests(configs[rows[0]].preprocessing), rows, [configs[row] for row in rows]
