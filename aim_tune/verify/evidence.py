"""Ask a server the held-out items, and note what it shows of the setting that it runs."""

import json
from dataclasses import dataclass
from typing import Any

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.results.costing import Costing
from aim_tune.verify.client import Refused, Reply, Server, media_part
from aim_tune.verify.tokens import Expected, expectations

_NO_PENALTY = {"transformers": {"frequency_penalty": 0}, "llama.cpp": {"repeat_penalty": 1}}


@dataclass(frozen=True)
class Count:
    """The tokens that an item's media added to the prompt, by the server's own count."""

    measured: int
    predicted: int
    unreduced: int
    """Predicted, at the same frames and image size."""
    slack: int

    def is_near(self, tokens: int) -> bool:
        return abs(self.measured - tokens) <= self.slack


@dataclass(frozen=True)
class Layers:
    """The visual tokens that each layer received."""

    measured: tuple[int, ...]
    predicted: tuple[int, ...]


@dataclass(frozen=True)
class SelfReport:
    """What a transformers export says of itself, and what its layers were seen to get."""

    id: str
    setting: str
    layers: Layers


@dataclass(frozen=True)
class ServerCheck:
    server: Server
    model: str
    target: str
    config: AimConfig
    costing: Costing

    def answer(self, item: Item, max_new_tokens: int) -> Reply:
        return self.server.stream(**self._body(item, max_new_tokens))

    def count(self, item: Item, reply: Reply) -> Count:
        """The same question without its media gives the text's tokens, so no tokenizer is needed here."""
        added = reply.prompt_tokens - self.server.complete(**self._body(item, 1, with_media=False)).prompt_tokens
        expected = self._nearest(item, added)
        return Count(added, expected.added(self._counts_merged), expected.added(False), expected.slack)

    def probe(self, item: Item, count: Count) -> SelfReport | None:
        """None if the model is not one of our exports."""
        try:
            reply = self.server.complete(**self._body(item, 1), generation_config=json.dumps({"aim_probe": True}))
            report = json.loads(reply.text)
            name, setting, lengths = str(report["id"]), str(report["setting"]), [*map(int, report["tokens_per_layer"])]
        except Refused as error:
            if error.status not in (400, 422):
                raise
            return None
        except (json.JSONDecodeError, KeyError, TypeError):
            return None
        expected = self._nearest(item, count.measured)
        measured = tuple(length - (reply.prompt_tokens - expected.visual) for length in lengths)
        predicted = tuple(self.config.tokens_per_layer(expected.merged, self.costing.shape.layers))
        return SelfReport(name, setting, Layers(measured, predicted))

    @property
    def _counts_merged(self) -> bool:
        return self.target == "vllm"

    def _nearest(self, item: Item, added: int) -> Expected:
        choices = expectations(item, self.config, self.costing)
        return min(choices, key=lambda each: abs(each.added(self._counts_merged) - added))

    def _body(self, item: Item, max_tokens: int, with_media: bool = True) -> dict[str, Any]:
        """Greedy and without penalties, as the tuner decodes. `transformers serve` rejects unknown fields."""
        return {
            "model": self.model,
            "messages": item.chat(media_part if with_media else lambda _: None),
            "max_tokens": max_tokens,
            "temperature": 0,
            **_NO_PENALTY.get(self.target, {"repetition_penalty": 1}),
        }
