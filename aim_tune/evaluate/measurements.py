"""Answers and outcomes of settings on a slice's items. Each is computed once, by one process, and written down."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from torch import OutOfMemoryError

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media
from aim_tune.evaluate.evaluator import Evaluator, TooLarge, as_too_large
from aim_tune.evaluate.lengths import AnswerLengths
from aim_tune.evaluate.measurement_cache import Entry, MeasurementCache
from aim_tune.evaluate.outcomes import Floats, Judge
from aim_tune.evaluate.process_group import ProcessGroup
from aim_tune.evaluate.sharing import share_out
from aim_tune.evaluate.trace import trace_tokens
from aim_tune.progress import Progress
from aim_tune.results.holdout import Answer, TokenMap


class Weights(NamedTuple):
    """The work of one item under a setting, in any one unit."""

    encoder: float
    llm: float


class _Job(NamedTuple):
    kind: str
    configs: Sequence[AimConfig]
    compute: Callable[[list[int], list[AimConfig]], dict[AimConfig, list[Any]]]
    """From places and settings to each setting's values."""


class _Task(NamedTuple):
    """The least that one process does. Its tasks on the same places run together, and share their first layers."""

    places: tuple[int, ...]
    config: AimConfig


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
        self.weigh: Callable[[AimConfig], Weights] = lambda config: Weights(1.0, 1.0)
        self.skipped: dict[AimConfig, str] = {}
        """The settings that ran out of memory, each with the message."""
        self.seconds = 0.0
        """Spent on measuring, once the weights were loaded."""
        self._load = load
        self._encoded: set[tuple[tuple[Media, ...], AimConfig]] = set()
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
        reduced = [config for config in configs if config != self.unreduced]
        self._fill(places, [self._unreduced_answers, _Job("answer", reduced, self._generate)], step)
        return [[Answer(**stored[place]) for place in places] for stored in self._stored("answer", configs)]

    def outcomes(self, places: Sequence[int], configs: Sequence[AimConfig], step: str = "Scoring") -> Floats:
        """[configs, items, the fields of `Outcome`], by teacher forcing."""
        self._fill(places, [self._unreduced_answers, _Job("outcome", configs, self._force)], step)
        return np.array([[stored[place] for place in places] for stored in self._stored("outcome", configs)])

    def token_maps(self, places: Sequence[int], config: AimConfig) -> list[list[TokenMap]]:
        """For each item, which must have one image or video: what `config` merges and prunes."""

        def trace(block: list[int], _: list[AimConfig]) -> dict[AimConfig, list[Any]]:
            traced = (trace_tokens(self.evaluator, self.items[place], config) for place in block)
            return {config: [[asdict(each) for each in maps] for maps in traced]}

        self._fill(places, [_Job("maps", [config], trace)], "Mapping the tokens that survive")
        return [[TokenMap(**each) for each in self.cache.of("maps", config)[place]] for place in places]

    def measured(self, kind: str, places: Sequence[int], configs: Sequence[AimConfig]) -> int:
        """How many of the first `places` every one of `configs` has."""
        stored = self._stored(kind, configs)
        return next((n for n, place in enumerate(places) if any(place not in each for each in stored)), len(places))

    def _stored(self, kind: str, configs: Sequence[AimConfig]) -> list[dict[int, Any]]:
        return [self.cache.of(kind, config) for config in configs]

    @property
    def _unreduced_answers(self) -> _Job:
        return _Job("answer", [self.unreduced], self._generate)

    def _fill(self, places: Sequence[int], jobs: Sequence[_Job], step: str) -> None:
        """Do what is missing of the jobs, in waves of a block for each process. Raises `TooLarge` after the rest."""
        blocks = [places[start : start + self.block] for start in range(0, len(places), self.block)]
        blocks = [block for block in blocks if any(self._tasks(job, [block]) for job in jobs)]
        waves = [blocks[start : start + self.processes.size] for start in range(0, len(blocks), self.processes.size)]
        for number, wave in enumerate(waves):
            if self.processes.from_leader(lambda: time.monotonic() > self.deadline):
                raise OutOfTime
            self.progress(step, number, len(waves))
            self.processes.gather(lambda: bool(self.evaluator))
            begun = time.monotonic()
            if self.processes.size > 1:
                self._encode([task for job in jobs for task in self._tasks(job, wave)])
            for job in jobs:
                self._run(job, self._tasks(job, wave))
            self.seconds += time.monotonic() - begun
            self.progress(step, number + 1, len(waves))
        if message := next((self.skipped[c] for job in jobs for c in job.configs if c in self.skipped), None):
            raise TooLarge(message)

    def _tasks(self, job: _Job, blocks: Sequence[Sequence[int]]) -> list[_Task]:
        tasks = []
        for block, config in product(blocks, dict.fromkeys(job.configs)):
            stored = self.cache.of(job.kind, config)
            missing = tuple(place for place in block if place not in stored)
            if missing and config not in self.skipped:
                tasks.append(_Task(missing, config))
        return tasks

    def _encode(self, tasks: Sequence[_Task]) -> None:
        """Several processes may need one image's features, so each is first put in the feature cache by just one."""
        wanted = {(self.items[place].media, task.config.encoding): place for task in tasks for place in task.places}
        new = [(place, key[1]) for key, place in wanted.items() if key not in self._encoded]
        self._encoded.update(wanted)
        shares = share_out(new, [self.weigh(encoding).encoder for _, encoding in new], self.processes.size)

        def encode_own_share() -> None:
            for place, encoding in shares[self.processes.rank]:
                with suppress(OutOfMemoryError):  # its task will meet that too, and say so
                    self.evaluator.features.batch([self.items[place]], encoding)

        self.processes.gather(encode_own_share)

    def _run(self, job: _Job, tasks: Sequence[_Task]) -> None:
        weights = [len(task.places) * self.weigh(task.config).llm for task in tasks]
        shares = share_out(tasks, weights, self.processes.size)

        def run_own_share() -> list[Entry]:
            together = defaultdict(list)
            for task in shares[self.processes.rank]:
                together[task.places].append(task.config)
            return [entry for places, configs in together.items() for entry in self._entries(job, [*places], configs)]

        entries = [entry for share in self.processes.gather(run_own_share) for entry in share]
        by_name = {str(config.to_dict()): config for config in job.configs}
        self.skipped |= {by_name[str(each["config"])]: each["too_large"] for each in entries if "too_large" in each}
        self.processes.gather(partial(self.cache.record, [each for each in entries if "too_large" not in each]))

    def _entries(self, job: _Job, places: list[int], configs: list[AimConfig]) -> list[Entry]:
        """A setting that runs out of memory does not take the others with it."""
        try:
            with as_too_large():
                found = job.compute(places, configs).items()
            return [{"kind": job.kind, "config": c.to_dict(), "items": places, "values": values} for c, values in found]
        except TooLarge as error:
            if configs == [self.unreduced]:
                raise
            if len(configs) == 1:
                return [{"config": configs[0].to_dict(), "too_large": str(error)}]
        return [entry for config in configs for entry in self._entries(job, places, [config])]

    def _generate(self, block: list[int], configs: list[AimConfig]) -> dict[AimConfig, list[Any]]:
        items = [self.items[place] for place in block]
        if configs == [self.unreduced]:
            return {self.unreduced: [vars(answer) for answer in self.evaluator.generate(items, self.unreduced)]}
        unreduced = [Answer(**self.cache.of("answer", self.unreduced)[place]) for place in block]
        answers = {config: self.evaluator.generate(items, config, unreduced) for config in configs}
        return {config: [{"text": each.text, "cut": each.cut} for each in own] for config, own in answers.items()}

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
