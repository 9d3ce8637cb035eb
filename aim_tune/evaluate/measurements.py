"""Answers and outcomes of settings on a slice's items. Each is computed once, by one process, and written down."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.crew import Crew
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.ledger import Entry, Ledger
from aim_tune.evaluate.outcomes import Answer, Floats, Judge
from aim_tune.evaluate.trace import trace_tokens
from aim_tune.search.holdout import TokenMap

Progress = Callable[[str, int, int], None]
"""Told the name of a step, how much of it is done, and its size."""


class OutOfTime(Exception):
    """The deadline has passed. All that was measured before it is in the ledger."""


def block_items(prompt_tokens: float) -> int:
    """How many items are run together. Sixteen-bit results depend on the batch, so this ignores the machine."""
    return 16 if prompt_tokens <= 256 else 8 if prompt_tokens <= 1024 else 2 if prompt_tokens <= 4096 else 1


class Measurements:
    def __init__(
        self,
        items: Sequence[Item],
        unreduced: AimConfig,
        load: Callable[[], Evaluator],
        block: int,
        ledger: Ledger,
        progress: Progress | None = None,
    ) -> None:
        self.items, self.unreduced, self.block, self.ledger = items, unreduced, block, ledger
        self.progress = progress or (lambda *_: None)
        self.crew = Crew()
        self.deadline = float("inf")
        self._load = load
        self._judges: dict[int, Judge] = {}

    @cached_property
    def evaluator(self) -> Evaluator:
        """Loaded when first needed, so that a finished run replays without the weights."""
        return self._load()

    def answers(self, places: Sequence[int], configs: Sequence[AimConfig], step: str = "Answering") -> list[list[str]]:
        """[configs][items]: the text of the real `generate()`."""
        self._fill("answer", places, configs, self._generate, step)
        return [[stored[place]["text"] for place in places] for stored in self._stored("answer", configs)]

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
        return [[TokenMap(**each) for each in self.ledger.of("maps", config)[place]] for place in places]

    def measured(self, kind: str, places: Sequence[int], configs: Sequence[AimConfig]) -> int:
        """How many of the first `places` every one of `configs` has."""
        stored = self._stored(kind, configs)
        return next((n for n, place in enumerate(places) if any(place not in each for each in stored)), len(places))

    def _stored(self, kind: str, configs: Sequence[AimConfig]) -> list[dict[int, Any]]:
        return [self.ledger.of(kind, config) for config in configs]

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
        queues: list[list[tuple[list[int], list[AimConfig]]]] = [[] for _ in range(self.crew.size)]
        for number, start in enumerate(range(0, len(places), self.block)):
            block = list(places[start : start + self.block])
            if missing := [config for config, have in stored.items() if any(place not in have for place in block)]:
                queues[number % self.crew.size].append((block, missing))

        def own_share(wave: int) -> list[Entry]:
            return [
                {"kind": kind, "config": config.to_dict(), "items": block, "values": values}
                for block, missing in queues[self.crew.rank][wave : wave + 1]
                for config, values in compute(block, missing).items()
            ]

        waves = max(map(len, queues))
        for wave in range(waves):
            if self.crew.from_leader(lambda: time.monotonic() > self.deadline):
                raise OutOfTime
            self.progress(step, wave, waves)
            entries = [entry for share in self.crew.gather(partial(own_share, wave)) for entry in share]
            self.crew.gather(partial(self.ledger.record, entries))
            self.progress(step, wave + 1, waves)

    def _generate(self, block: list[int], configs: list[AimConfig]) -> dict[AimConfig, list[Any]]:
        items = [self.items[place] for place in block]
        answers = {config: self.evaluator.generate(items, config) for config in configs}
        return {
            config: [asdict(answer) if config == self.unreduced else {"text": answer.text} for answer in each]
            for config, each in answers.items()
        }

    def _force(self, block: list[int], configs: list[AimConfig]) -> dict[AimConfig, list[Any]]:
        items, judges = [self.items[place] for place in block], [self._judge(place) for place in block]
        outcomes = {config: [judge.unreduced() for judge in judges] for config in configs if config == self.unreduced}
        reduced = [config for config in configs if config != self.unreduced]
        for view in dict.fromkeys(config.preprocessing for config in reduced):
            group = [config for config in reduced if config.preprocessing == view]
            outcomes |= zip(
                group, map(list, zip(*self.evaluator.force(items, judges, group), strict=True)), strict=True
            )
        return {config: np.round(each, 6).tolist() for config, each in outcomes.items()}

    def _judge(self, place: int) -> Judge:
        if place not in self._judges:
            answer = Answer(**self.ledger.of("answer", self.unreduced)[place])
            self._judges[place] = Judge(self.items[place], answer, self.evaluator.decode)
        return self._judges[place]
