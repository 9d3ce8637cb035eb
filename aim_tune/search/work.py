"""How much a search may compute. Work is counted in predicted FLOPs, so that it is the same on every machine."""

from collections.abc import Iterable, Sequence

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media
from aim_tune.evaluate.measurements import Weights
from aim_tune.results.costing import Costing
from analytic.cost import typical_request

_OTHER_PASSES = 0.3
"""What is set aside for starting up, the stopwatch and the report."""
_ENCODING_OVERHEAD = 0.12
"""Decoding, resizing and merging patches take time but few FLOPs. As a share of the plain encoder's, on SmolVLM."""
_LEAST_ITEMS = 64
"""A smaller slice may do the work of this many items, since fewer would leave room for no search at all."""


class Work:
    """A pass is the unreduced model on every item, with nothing shared. We encode each image once for each encoding."""

    def __init__(self, costing: Costing, items: Sequence[Item], passes: float) -> None:
        self.costing, self.items = costing, items
        self._weights: dict[AimConfig, Weights] = {}
        self._encoded: set[tuple[AimConfig, tuple[Media, ...]]] = set()
        self._answered: set[tuple[AimConfig, int]] = set()
        prompt_tokens = typical_request(costing.requests(costing.unreduced)).tokens
        self._answer_tflops = costing.unreduced_cost.llm_tflops * costing.deployment.answer_tokens / prompt_tokens
        self.allowed = (passes - _OTHER_PASSES) * max(len(items), _LEAST_ITEMS) * sum(self.weigh(costing.unreduced))
        self.spent = 0.0

    @property
    def left(self) -> float:
        return self.allowed - self.spent

    def weigh(self, config: AimConfig) -> Weights:
        self._learn([config])
        return self._weights[config]

    def price(self, configs: Sequence[AimConfig], places: Sequence[int]) -> float:
        """Of running `configs` on the items at `places`, less what has been run already."""
        self._learn(configs)
        encodings = {config.encoding: self._weights[config].encoder for config in configs}
        media = {self.items[place].media for place in places}
        encoder = sum(tflops * sum((e, each) not in self._encoded for each in media) for e, tflops in encodings.items())
        llm = sum(
            self._weights[c].llm * sum((c, p) not in self._answered for p in places) for c in dict.fromkeys(configs)
        )
        return encoder + llm

    def spend(self, configs: Sequence[AimConfig], places: Sequence[int]) -> None:
        self.spent += self.price(configs, places)
        for config in configs:
            encoding = config.encoding
            self._encoded.update((encoding, self.items[place].media) for place in places)
            self._answered.update((config, place) for place in places)

    def affordable(
        self, configs: Iterable[AimConfig], places: Sequence[int], most: float, least: int = 0
    ) -> list[AimConfig]:
        """The first `least` of `configs`, and each further one that keeps the price within `most`."""
        taken: list[AimConfig] = []
        for config in dict.fromkeys(configs):
            if len(taken) < least or self.price([self.costing.unreduced, *taken, config], places) <= most:
                taken.append(config)
        return taken

    def _learn(self, configs: Sequence[AimConfig]) -> None:
        if new := [config for config in configs if config not in self._weights]:
            costs, overhead = self.costing.table(new), _ENCODING_OVERHEAD * self.costing.unreduced_cost.vision_tflops
            for config, encoder, llm in zip(new, costs["vision_tflops"], costs["llm_tflops"], strict=True):
                self._weights[config] = Weights(float(encoder) + overhead, float(llm) + self._answer_tflops)
