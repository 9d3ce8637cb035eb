"""A stock processor that samples frames and sizes images as the tuner did."""

import copy
from collections.abc import Mapping
from typing import Any
from urllib.request import urlopen

from transformers.image_utils import load_image

from aim_tune.config import AimConfig
from aim_tune.inputs import Messages, ModelInputs, Sizing, load_media, no_thinking, shrink
from analytic.errors import InputError

_FETCH_SECONDS = 60
# `transformers serve` adds these to every request with a video.
_SAMPLING = ("num_frames", "fps", "do_sample_frames", "load_audio_from_video")


def with_setting(stock: Any, config: AimConfig) -> Any:

    def fitted(images: Any) -> Any:
        if isinstance(images, list | tuple):
            return [fitted(each) for each in images]
        return shrink(load_image(images), config.image_size)

    class Processor(type(stock)):  # type: ignore[misc]
        def __call__(self, images: Any = None, text: Any = None, videos: Any = None, **options: Any) -> Any:
            if videos is not None:
                raise InputError("Pass videos through apply_chat_template, which picks the frames that were tuned.")
            if images is not None and config.image_size:
                if Sizing(stock.image_processor, config.image_size).own_size:
                    options["size"] = {"longest_edge": config.image_size}
                else:
                    images = fitted(images)
            return stock(images=images, text=text, **options)

        def apply_chat_template(self, conversation: Any, *args: Any, **options: Any) -> Any:
            if not options.get("tokenize"):
                return stock.apply_chat_template(conversation, *args, **options)
            conversations, _ = stock._normalize_conversations(conversation)
            loaded = [load_media(stock, _fetched(messages), config) for messages in conversations]
            ours = {name: value for _, own in loaded for name, value in own.items()}
            if "video_metadata" in ours:
                ours["video_metadata"] = [clip for _, own in loaded for clip in own.get("video_metadata", ())]
            theirs = _without_sampling(options.get("processor_kwargs") or {})
            options = no_thinking(stock) | _without_sampling(options) | {"processor_kwargs": theirs | ours}
            inputs = stock.apply_chat_template([messages for messages, _ in loaded], *args, **options)
            return ModelInputs(inputs) if isinstance(inputs, Mapping) else inputs

    Processor.__name__ = type(stock).__name__
    processor = copy.copy(stock)
    processor.__class__ = Processor
    return processor


def _without_sampling(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _SAMPLING}


def _fetched(messages: Messages) -> Messages:
    """The stock processor takes media as data URLs and fetches web addresses, so this one does too."""

    def fetch(part: Mapping[str, Any]) -> Mapping[str, Any]:
        kind = part["type"]
        source = part.get(kind, part.get("url"))
        if kind not in ("image", "video") or not isinstance(source, str):
            return part
        if not source.startswith(("data:", "http://", "https://")):
            return part
        with urlopen(source, timeout=_FETCH_SECONDS) as response:
            return {"type": kind, kind: response.read()}

    def content(parts: Any) -> Any:
        return parts if isinstance(parts, str) else [fetch(part) for part in parts or ()]

    return [{**message, "content": content(message.get("content"))} for message in messages]
