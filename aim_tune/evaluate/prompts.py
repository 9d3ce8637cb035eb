"""An item as a conversation, as token ids, and as a request to cost. None of this needs the weights."""

from collections.abc import Sequence
from typing import Any

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media
from aim_tune.inputs import chat, sampled_frames, takes_video
from analytic.errors import InputError
from analytic.geometry import Visual, request_for
from analytic.request import Request
from analytic.shapes import ModelShape

PLACEHOLDER_QUESTION = "What is this?"


def conversation(media: Sequence[Media], question: str) -> list[dict[str, Any]]:
    content = [{"type": each.kind, each.kind: each} for each in media]
    return [{"role": "user", "content": [*content, {"type": "text", "text": question}]}]


class Prompts:
    """Builds each question's ids without preprocessing its media again."""

    def __init__(self, processor: Any, shape: ModelShape) -> None:
        self.processor, self.shape = processor, shape
        self._ids: dict[tuple[tuple[str, ...], str], list[int]] = {}
        self._frames: dict[tuple[Media, int | None], list[int]] = {}

    def unexpanded(self, media: Sequence[Media], question: str) -> list[int]:
        """The ids of the chat, with one placeholder for each image or video."""
        kinds = tuple(each.kind if takes_video(self.processor) else "image" for each in media)
        if (kinds, question) not in self._ids:
            content = [*({"type": kind} for kind in kinds), {"type": "text", "text": question}]
            text = chat(self.processor, [{"role": "user", "content": content}], tokenize=False)
            self._ids[kinds, question] = self.processor.tokenizer.encode(text, add_special_tokens=False)
        return self._ids[kinds, question]

    def frames(self, video: Media, count: int | None) -> list[int]:
        if (video, count) not in self._frames:
            self._frames[video, count] = sampled_frames(self.processor, video, count)
        return self._frames[video, count]

    def request(self, item: Item, view: AimConfig, text_tokens: int | None = None) -> Request:
        visuals = [
            Visual(each.width, each.height, len(self.frames(each, view.frames)) if each.kind == "video" else None)
            for each in item.media
        ]
        text_tokens = text_tokens or len(self.unexpanded((), item.question))
        return request_for(self.shape, visuals, text_tokens, view.image_size)

    def tokens(self, item: Item, view: AimConfig) -> int:
        return self.request(item, view).tokens

    def check(self, items: Sequence[Item], view: AimConfig) -> None:
        """Refuse the items that the model cannot be asked, all in one go."""
        context = self.shape.decoder.context_tokens
        marks = {str(mark) for kind in ("image", "video") if (mark := getattr(self.processor, f"{kind}_token", None))}
        problems = []
        for item in items:
            if found := sorted(mark for mark in marks if mark in item.question):
                problems.append(f"row {item.row}: the question holds the model's media placeholder {found[0]}")
            elif context and (tokens := self.tokens(item, view)) > context:
                problems.append(
                    f"row {item.row}: {tokens:,} tokens are past the model's limit of {context:,}; "
                    "lower --frames or --image-size"
                )
        if problems:
            more = [f"and {len(problems) - 20} more"] if len(problems) > 20 else []
            raise InputError("\n  ".join(["Some items do not suit this model:", *problems[:20], *more]))
