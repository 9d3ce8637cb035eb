"""Turn a conversation into model inputs, with a config's frames and image size."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers.video_utils import VideoMetadata

from aim_tune.config import AimConfig
from aim_tune.data import Media, frame_indices, load_frames_at, load_image
from aim_tune.data.image import probe_image
from aim_tune.data.video import probe_video
from analytic.errors import InputError
from analytic.geometry import shrunk

Messages = Sequence[Mapping[str, Any]]

# For processors that have no rule of their own and would take every frame of a video.
VIDEO_FRAMES = 32
FRAMES_AS_IMAGES = 8


def prepare(processor: Any, messages: Messages, config: AimConfig) -> Any:
    """The inputs for `model.generate` that the tuner would give it, for one conversation in chat format.

    An image is a path, bytes or a PIL image, and a video is a path or bytes. URLs are not fetched.
    """
    options: dict[str, Any] = {}
    tiles = hasattr(processor.image_processor, "max_image_size")
    if tiles and config.image_size:  # Idefics3 scales every image to its own longest edge, up as well as down.
        options["images_kwargs"] = {"size": {"longest_edge": config.image_size}}
    clips: list[VideoMetadata] = []

    def fitted(image: Image.Image) -> Image.Image:
        return image if tiles else _shrink(image, config.image_size)

    def parts(part: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        kind = part["type"]
        if kind not in ("image", "video"):
            return [part]
        source = part.get(kind, part.get("path", part.get("url")))
        if isinstance(source, Image.Image):
            return [{"type": "image", "image": fitted(source)}]
        media = source if isinstance(source, Media) else _probe(kind, source)
        if kind == "image":
            return [{"type": "image", "image": fitted(load_image(media))}]
        clip = load_frames_at(media, sampled_frames(processor, media, config.frames))
        if not takes_video(processor):
            return [{"type": "image", "image": fitted(frame)} for frame in clip.frames]
        clips.append(VideoMetadata(media.frame_count, clip.fps, duration=clip.duration, frames_indices=clip.indices))
        pixels = [np.asarray(_shrink(frame, config.image_size)) for frame in clip.frames]
        return [{"type": "video", "video": np.stack(pixels)}]

    loaded = []
    for message in messages:
        content = message["content"]
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        loaded.append({**message, "content": [each for part in content for each in parts(part)]})
    if clips:
        options |= {"video_metadata": clips, "do_sample_frames": False}
    return chat(processor, loaded, tokenize=True, return_dict=True, return_tensors="pt", processor_kwargs=options)


def chat(processor: Any, messages: Messages, **options: Any) -> Any:
    """Apply the chat template, asking for an answer at once where the model would otherwise think first."""
    if "enable_thinking" in str(processor.chat_template):
        options["enable_thinking"] = False
    return processor.apply_chat_template(list(messages), add_generation_prompt=True, **options)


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


def _shrink(image: Image.Image, image_size: int | None) -> Image.Image:
    size = shrunk(*image.size, image_size)
    return image if size == image.size else image.resize(size, Image.Resampling.BICUBIC)


def _probe(kind: str, source: Any) -> Media:
    probe = probe_image if kind == "image" else probe_video
    if isinstance(source, bytes):
        return probe(source, f"the {kind}")
    if not isinstance(source, str | Path) or not Path(source).exists():
        raise InputError(f"There is no {kind} file at {str(source)[:200]!r}. Give a local path or the file's bytes.")
    return probe(Path(source), str(source))
