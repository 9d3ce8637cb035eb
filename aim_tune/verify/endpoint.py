"""One model on one server, and how to ask it as the tuner did."""

import json
from dataclasses import dataclass
from typing import Any, Self
from uuid import uuid4

from aim_tune.data import Item, Media
from aim_tune.export.points import TARGETS
from aim_tune.verify.client import Refused, Server, media_part
from analytic.errors import InputError, one_of

_OWNERS = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}
# No penalties, in each server's own words. `transformers serve` rejects the fields that it does not know.
_OPTIONS: dict[str, dict[str, Any]] = {
    "transformers": {"frequency_penalty": 0},
    "vllm": {"repetition_penalty": 1},
    "sglang": {"repetition_penalty": 1},
    "llama.cpp": {"repeat_penalty": 1, "cache_prompt": False},
}


@dataclass(frozen=True)
class Probe:
    """What a transformers export says of itself, and what its layers were seen to get."""

    id: str
    setting: str
    prompt_tokens: int
    tokens_per_layer: tuple[int, ...]


@dataclass(frozen=True)
class Endpoint:
    server: Server
    model: str
    target: str
    model_type: str

    @classmethod
    def find(cls, server: Server, model: str | None, target: str | None, model_type: str, option: str) -> Self:
        """Ask the server for what is not given. `option` is the argument by which the user names its model."""
        listed = server.models()
        if model is None and len(listed) != 1:
            raise InputError(f"{server.url} lists {len(listed)} models. Say which to ask with `{option}`.")
        owner = listed[0]["owned_by"] if listed else None
        target = one_of("target", target or _OWNERS.get(str(owner), "transformers"), TARGETS)
        return cls(server, listed[0]["id"] if model is None else model, target, model_type)

    @property
    def is_uncached(self) -> bool:
        """Whether our requests get no help from media that the server has seen. `transformers serve` keeps none."""
        return self.target != "sglang"

    def request(self, item: Item, max_tokens: int, with_media: bool = True) -> dict[str, Any]:
        """Greedy, without penalties and with thinking off, as the tuner decodes."""
        body = {
            "model": self.model,
            "messages": item.chat(self._unseen_part if with_media else lambda _: None),
            "max_tokens": max_tokens,
            "temperature": 0,
            **_OPTIONS[self.target],
        }
        # A template that has no such switch ignores it, but vLLM refuses it with Mistral's own tokenizer.
        if not self.model_type.startswith("mistral"):
            body["chat_template_kwargs"] = {"enable_thinking": False}
        return body

    def probe(self, item: Item) -> Probe | None:
        """None if the model is not one of our transformers exports."""
        if self.target != "transformers":
            return None
        try:
            reply = self.server.complete(**self.request(item, 1), generation_config=json.dumps({"aim_probe": True}))
            report = json.loads(reply.text)
            lengths = tuple(map(int, report["tokens_per_layer"]))
            return Probe(str(report["id"]), str(report["setting"]), reply.prompt_tokens, lengths)
        except Refused as error:
            if error.status not in (400, 422):
                raise
            return None
        except (json.JSONDecodeError, KeyError, TypeError):
            return None

    def _unseen_part(self, media: Media) -> dict[str, Any]:
        """vLLM's processor, encoder and prefix caches all know media by this id, where one is given."""
        return media_part(media) | ({"uuid": uuid4().hex} if self.target == "vllm" else {})
