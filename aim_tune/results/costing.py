"""All that is needed to cost any setting of a run again, without the model or the data."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.results.budget import Budget
from analytic.cost import STATISTICS, Cost, Deployment, costs_of, predict
from analytic.errors import one_of
from analytic.request import Request
from analytic.shapes import ModelShape
from analytic.steps.preprocess import Preprocessing
from analytic.sweep import CostColumns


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
        return budget.limits(self._unreduced_tflops, self.deployment.device)

    @cached_property
    def _unreduced_tflops(self) -> float:
        return self.cost(self.unreduced).llm_tflops

    def cost(self, config: AimConfig) -> Cost:
        return self.costs([config])[config]

    def costs(self, configs: Sequence[AimConfig]) -> dict[AimConfig, Cost]:
        found: dict[AimConfig, Cost] = {}
        for requests, _, group in self.by_preprocessing(configs):
            found.update(
                zip(group, costs_of(self.shape, requests, group, self.deployment, self.statistic), strict=True)
            )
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
