"""An item as a conversation, as token ids, and as a request to cost. None of this needs the weights."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

from jinja2 import TemplateError

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media, visuals_of
from aim_tune.inputs import chat, sampled_frames, takes_video
from analytic.errors import InputError
from analytic.geometry import request_for
from analytic.request import Request
from analytic.shapes import ModelShape


def conversation(item: Item) -> list[dict[str, Any]]:
    """The item's chat, as `prepare` takes it."""
    return item.chat(lambda media: {"type": media.kind, media.kind: media})


class Prompts:
    """Builds each item's token ids from its text alone, which is much quicker than running the processor on media."""

    def __init__(self, processor: Any, shape: ModelShape) -> None:
        self.processor, self.shape = processor, shape
        self._ids: dict[tuple[Item, bool], list[int]] = {}
        self.frames = cache(partial(sampled_frames, processor))
        """Gives the indices of a video's sampled frames, for a number of frames or None for the model's default."""
        names = ("image_token", "video_token", "boi_token")
        self.placeholders = {str(token) for name in names if (token := getattr(processor, name, None))}
        """The tokens that stand for an image or a video in a chat template's text."""

    @cached_property
    def opens_reasoning(self) -> bool:
        """Whether the chat template ends in an open <think>, so that the model always reasons before it answers."""
        question = [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}]
        return chat(self.processor, question, tokenize=False).rstrip().endswith("<think>")

    def encode(self, text: str) -> list[int]:
        return self.processor.tokenizer.encode(text, add_special_tokens=False)

    def unexpanded(self, item: Item, with_media: bool = True) -> list[int]:
        """The ids of the chat, with one placeholder for each image or video."""

        def placeholder(media: Media) -> dict[str, str] | None:
            return {"type": media.kind if takes_video(self.processor) else "image"} if with_media else None

        if (item, with_media) not in self._ids:
            self._ids[item, with_media] = self.encode(chat(self.processor, item.chat(placeholder), tokenize=False))
        return self._ids[item, with_media]

    def request(self, item: Item, preprocessing: AimConfig, text_tokens: int | None = None) -> Request:
        visuals = visuals_of(item.media, lambda video: len(self.frames(video, preprocessing.frames)))
        text_tokens = text_tokens or len(self.unexpanded(item, with_media=False))
        return request_for(self.shape, visuals, text_tokens, preprocessing.image_size)

    def tokens(self, item: Item, preprocessing: AimConfig) -> int:
        return self.request(item, preprocessing).tokens

    def check(self, items: Sequence[Item], preprocessing: AimConfig) -> None:
        """Refuse the items that the model cannot be asked, all in one go."""
        problems = [f"row {item.row}: {problem}" for item in items if (problem := self._problem(item, preprocessing))]
        if problems:
            more = [f"and {len(problems) - 20} more"] if len(problems) > 20 else []
            raise InputError("\n  ".join(["Some items do not suit this model:", *problems[:20], *more]))

    def _problem(self, item: Item, preprocessing: AimConfig) -> str | None:
        texts = [part for message in item.messages for part in message.parts if isinstance(part, str)]
        if found := sorted(token for token in self.placeholders if any(token in text for text in texts)):
            return f"its text holds the model's media placeholder {found[0]}"
        try:
            tokens = self.tokens(item, preprocessing)
        except TemplateError as error:
            return f"the model's chat template refuses its messages ({error})"
        except InputError as error:
            return str(error)
        context = self.shape.decoder.context_tokens
        if context and tokens > context:
            return f"{tokens:,} tokens are past the model's limit of {context:,}; lower `frames` or `image_size`"
        return None
