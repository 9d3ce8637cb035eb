"""Answers and outcomes of settings on a slice's items. Each is computed once, by one process, and written down."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.lengths import AnswerLengths
from aim_tune.evaluate.measurement_cache import Entry, MeasurementCache
from aim_tune.evaluate.outcomes import Floats, Judge
from aim_tune.evaluate.process_group import ProcessGroup
from aim_tune.evaluate.trace import trace_tokens
from aim_tune.results.holdout import Answer, TokenMap

Progress = Callable[[str, int, int], None]
"""Told the name of a step, how much of it is done, and its size."""


class OutOfTime(Exception):
    """The deadline has passed. All that was measured before it is in the measurement cache."""


def block_items(prompt_tokens: float) -> int:
    """How many items are run together. Sixteen-bit results depend on the batch, so this ignores the machine."""
    return 16 if prompt_tokens <= 256 else 8 if prompt_tokens <= 1024 else 2 if prompt_tokens <= 4096 else 1


class Measurements:
    def __init__(
        self,
        items: Sequence[Item],
        unreduced: AimConfig,
        lengths: AnswerLengths,
        load: Callable[[], Evaluator],
        block: int,
        cache: MeasurementCache,
        progress: Progress | None = None,
    ) -> None:
        self.items, self.unreduced, self.block, self.cache = items, unreduced, block, cache
        self.progress = progress or (lambda *_: None)
        self.lengths, self.processes = lengths, ProcessGroup()
        self.deadline = float("inf")
        self._load = load
        self._judge = lru_cache(maxsize=None)(self._new_judge)

    @cached_property
    def evaluator(self) -> Evaluator:
        """Loaded when first needed, so that a finished run replays without the weights."""
        return self._load()

    def answers(
        self, places: Sequence[int], configs: Sequence[AimConfig], step: str = "Answering"
    ) -> list[list[Answer]]:
        """[configs][items]: the answers of the real `generate()`."""
        # The unreduced model goes first, since its answers decide how long the others may be.
        self._fill("answer", places, [self.unreduced, *configs], self._generate, step)
        return [[Answer(**stored[place]) for place in places] for stored in self._stored("answer", configs)]

    def outcomes(self, places: Sequence[int], configs: Sequence[AimConfig], step: str = "Scoring") -> Floats:
        """[configs, items, the fields of `Outcome`], by teacher forcing."""
        self.answers(places, [self.unreduced], step)
        self._fill("outcome", places, configs, self._force, step)
        return np.array([[stored[place] for place in places] for stored in self._stored("outcome", configs)])

    def token_maps(self, places: Sequence[int], config: AimConfig) -> list[list[TokenMap]]:
        """For each item, which must have one image or video: what `config` merges and prunes."""

        def trace(block: list[int], _: list[AimConfig]) -> dict[AimConfig, list[Any]]:
            traced = (trace_tokens(self.evaluator, self.items[place], config) for place in block)
            return {config: [[asdict(each) for each in maps] for maps in traced]}

        self._fill("maps", places, [config], trace, "Mapping the tokens that survive")
        return [[TokenMap(**each) for each in self.cache.of("maps", config)[place]] for place in places]

    def measured(self, kind: str, places: Sequence[int], configs: Sequence[AimConfig]) -> int:
        """How many of the first `places` every one of `configs` has."""
        stored = self._stored(kind, configs)
        return next((n for n, place in enumerate(places) if any(place not in each for each in stored)), len(places))

    def _stored(self, kind: str, configs: Sequence[AimConfig]) -> list[dict[int, Any]]:
        return [self.cache.of(kind, config) for config in configs]

    def _fill(
        self,
        kind: str,
        places: Sequence[int],
        configs: Sequence[AimConfig],
        compute: Callable[[list[int], list[AimConfig]], dict[AimConfig, list[Any]]],
        step: str,
    ) -> None:
        stored = dict(zip(configs, self._stored(kind, configs), strict=True))
        # A block always falls to the same process, which then has its features.
        queues: list[list[tuple[list[int], list[AimConfig]]]] = [[] for _ in range(self.processes.size)]
        for number, start in enumerate(range(0, len(places), self.block)):
            block = list(places[start : start + self.block])
            if missing := [config for config, have in stored.items() if any(place not in have for place in block)]:
                queues[number % self.processes.size].append((block, missing))

        def own_share(wave: int) -> list[Entry]:
            return [
                {"kind": kind, "config": config.to_dict(), "items": block, "values": values}
                for block, missing in queues[self.processes.rank][wave : wave + 1]
                for config, values in compute(block, missing).items()
            ]

        waves = max(map(len, queues))
        for wave in range(waves):
            if self.processes.from_leader(lambda: time.monotonic() > self.deadline):
                raise OutOfTime
            self.progress(step, wave, waves)
            entries = [entry for share in self.processes.gather(partial(own_share, wave)) for entry in share]
            self.processes.gather(partial(self.cache.record, entries))
            self.progress(step, wave + 1, waves)

    def _generate(self, block: list[int], configs: list[AimConfig]) -> dict[AimConfig, list[Any]]:
        items = [self.items[place] for place in block]
        values: dict[AimConfig, list[Any]] = {}
        if self.unreduced in configs:
            unreduced = self.evaluator.generate(items, self.unreduced)
            values[self.unreduced] = [vars(answer) for answer in unreduced]
        else:
            unreduced = [Answer(**self.cache.of("answer", self.unreduced)[place]) for place in block]
        for config in (config for config in configs if config != self.unreduced):
            answers = self.evaluator.generate(items, config, unreduced)
            values[config] = [{"text": answer.text, "cut": answer.cut} for answer in answers]
        return values

    def _force(self, block: list[int], configs: list[AimConfig]) -> dict[AimConfig, list[Any]]:
        items, judges = [self.items[place] for place in block], [self._judge(place) for place in block]
        outcomes = {config: [judge.unreduced() for judge in judges] for config in configs if config == self.unreduced}
        reduced = [config for config in configs if config != self.unreduced]
        for encoding in dict.fromkeys(config.encoding for config in reduced):
            group = [config for config in reduced if config.encoding == encoding]
            outcomes |= zip(
                group, map(list, zip(*self.evaluator.force(items, judges, group), strict=True)), strict=True
            )
        return {config: np.round(each, 6).tolist() for config, each in outcomes.items()}

    def _new_judge(self, place: int) -> Judge:
        return Judge(self.items[place], Answer(**self.cache.of("answer", self.unreduced)[place]), self.evaluator.decode)
