"""Turn a conversation into model inputs, with a config's frames and image size."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from torch import Tensor
from transformers.feature_extraction_utils import BatchFeature
from transformers.image_utils import SizeDict
from transformers.video_utils import VideoMetadata

from aim_tune.config import AimConfig
from aim_tune.data import Media, frame_indices, load_frames_at, load_image
from aim_tune.data.image import probe_images
from aim_tune.data.video import probe_video
from analytic.errors import InputError
from analytic.families import scaling_family
from analytic.geometry import shrunk

Messages = Sequence[Mapping[str, Any]]

# For processors that have no rule of their own and would take every frame of a video.
VIDEO_FRAMES = 32
FRAMES_AS_IMAGES = 8


class ModelInputs(BatchFeature):
    """A processor's output, of which `to(device, dtype)` casts only the pixels, as the tuner does.

    Other numbers, such as Qwen2.5-VL's seconds between frames, decide positions, which rounding would move.
    """

    def to(self, *args: Any, **kwargs: Any) -> Self:
        exact = {
            name: value
            for name, value in self.items()
            if isinstance(value, Tensor) and value.is_floating_point() and not name.startswith("pixel_values")
        }
        super().to(*args, **kwargs)
        self.update({name: value.to(self[name].device) for name, value in exact.items()})
        return self


def prepare(processor: Any, messages: Messages, config: AimConfig) -> Any:
    """The inputs for `model.generate` that the tuner would give it, for one conversation in chat format.

    An image is a path, bytes or a PIL image, and a video is a path or bytes. A PDF or TIFF file gives an image for
    each of its pages. URLs are not fetched.
    """
    loaded, options = load_media(processor, messages, config)
    inputs = chat(processor, loaded, tokenize=True, return_dict=True, return_tensors="pt", processor_kwargs=options)
    return ModelInputs(inputs)


def load_media(processor: Any, messages: Messages, config: AimConfig) -> tuple[Messages, dict[str, Any]]:
    """The messages with their pixels in them, and the options that keep the processor from sizing them again."""
    options: dict[str, Any] = {}
    sizing = Sizing(processor.image_processor, config.image_size)
    clips: list[VideoMetadata] = []

    def parts(part: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        kind = part["type"]
        if kind not in ("image", "video"):
            return [part]
        source = part.get(kind, part.get("path", part.get("url")))
        if isinstance(source, Image.Image):
            return [{"type": "image", "image": sizing.fit(source)}]
        found = (source,) if isinstance(source, Media) else _probe(kind, source)
        if kind == "image":
            return [{"type": "image", "image": sizing.fit(load_image(page))} for page in found]
        (video,) = found
        indices = sampled_frames(processor, video, config.frames)
        if not takes_video(processor):
            return [{"type": "image", "image": frame} for frame in load_frames_at(video, indices, sizing.fit).frames]
        clip = load_frames_at(video, indices, partial(shrink, image_size=config.image_size))
        clips.append(VideoMetadata(video.frame_count, clip.fps, duration=clip.duration, frames_indices=clip.indices))
        return [{"type": "video", "video": np.stack([np.asarray(frame) for frame in clip.frames])}]

    loaded = []
    for message in messages:
        content = message["content"]
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        loaded.append({**message, "content": [each for part in content for each in parts(part)]})
    if sizing.scales_first and any(part["type"] == "image" for message in loaded for part in message["content"]):
        options["images_kwargs"] = {"do_resize": False}
    if clips:
        options |= {"video_metadata": clips, "do_sample_frames": False}
    return loaded, options


def chat(processor: Any, messages: Messages, **options: Any) -> Any:
    return processor.apply_chat_template(
        list(messages), add_generation_prompt=True, **options, **no_thinking(processor)
    )


def no_thinking(processor: Any) -> dict[str, bool]:
    """The chat template's option that asks for an answer at once, where the model would otherwise think first."""
    return {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}


def takes_video(processor: Any) -> bool:
    return getattr(processor, "video_processor", None) is not None


def sampled_frames(processor: Any, video: Media, frames: int | None) -> list[int]:
    """The indices of the frames that the model is shown. With no count, its processor's own rule decides."""
    if frames is not None or not takes_video(processor):
        return frame_indices(video, frames or FRAMES_AS_IMAGES)
    sampler = processor.video_processor
    if not (getattr(sampler, "fps", None) or getattr(sampler, "num_frames", None)):
        return frame_indices(video, VIDEO_FRAMES)
    clip = load_frames_at(video, [0])
    metadata = VideoMetadata(video.frame_count, clip.fps, duration=clip.duration)
    return sorted({int(index) for index in sampler.sample_frames(metadata)})


class Sizing:
    """Brings each image to its final size as it is read, so that a prompt's originals are never held together.

    Where the processor would begin by scaling, its own code does that here, which gives the same pixels.
    """

    def __init__(self, image_processor: Any, image_size: int | None) -> None:
        self._processor, self._image_size = image_processor, image_size
        family = scaling_family(image_processor)
        crops_original = getattr(image_processor, "do_pan_and_scan", False)
        self.scales_first = family is not None and image_processor.do_resize and not crops_original
        self.own_size = family is not None and family.own_size

    def fit(self, image: Image.Image) -> Image.Image:
        size = self._processor.size
        if self._image_size and self.own_size:
            size = SizeDict(longest_edge=self._image_size)
        else:
            image = shrink(image, self._image_size)
        if not self.scales_first:
            return image
        pixels = self._processor.process_image(image, do_convert_rgb=True)  # (channels, height, width)
        scaled = self._processor.resize(pixels, size, resample=self._processor.resample)
        return Image.fromarray(np.asarray(scaled).transpose(1, 2, 0))


def shrink(image: Image.Image, image_size: int | None) -> Image.Image:
    size = shrunk(*image.size, image_size)
    return image if size == image.size else image.resize(size, Image.Resampling.BICUBIC)


def _probe(kind: str, source: Any) -> tuple[Media, ...]:
    if isinstance(source, bytes):
        name = f"the {kind}"
    elif isinstance(source, str | Path) and Path(source).exists():
        name, source = str(source), Path(source)
    else:
        raise InputError(f"There is no {kind} file at {str(source)[:200]!r}. Give a local path or the file's bytes.")
    return probe_images(source, name) if kind == "image" else (probe_video(source, name),)
