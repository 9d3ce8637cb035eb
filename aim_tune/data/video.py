"""Sampling frames from a video, or from a part of one."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from aim_tune.data.image import image_bytes
from aim_tune.data.limits import MAX_CLIP_PIXELS, MAX_FRAMES
from aim_tune.data.media import Media, Source, Span, joint_digest
from aim_tune.data.video_reader import VideoReader, open_video
from analytic.errors import InputError


@dataclass(frozen=True)
class Clip:
    frames: list[Image.Image]
    indices: list[int]
    fps: float
    """The mean rate of the whole video, not of the sample."""
    duration: float


def probe_video(source: Source, name: str, span: Span | None = None) -> Media:
    """Describe a video. Its first and last frames are decoded, because a broken download lacks the last."""
    with open_video(source, name) as reader:
        shown = _within(reader, span, name)
        (width, height), *_ = (frame.size for frame in reader.frames(sorted({shown[0], shown[-1]})))
        if len(shown) == len(reader.seconds):
            span = None
        file_digest = reader.digest()
        digest = joint_digest(file_digest, shown) if span else file_digest
        mime_type = "video/mp4" if span else reader.mime_type
    return Media("video", digest, name, width, height, source, mime_type, len(shown), span, file_digest=file_digest)


def frame_indices(media: Media, count: int) -> list[int]:
    """The first frame of each of `count` equal parts, or every frame of a shorter video.

    So the frames for 8 are among those for 16 and 32, which lets them share their encoding. A count of 1 gives the
    middle frame, because the first is often black.
    """
    if not 1 <= count <= MAX_FRAMES:
        raise InputError(f"`frames` must be between 1 and {MAX_FRAMES}, not {count}.")
    count = min(count, media.frame_count)
    if count == 1:
        return [media.frame_count // 2]
    return [part * media.frame_count // count for part in range(count)]


def load_frames_at(
    media: Media, indices: Sequence[int], fit: Callable[[Image.Image], Image.Image] | None = None
) -> Clip:
    """The frames at these ascending indices. `fit` shrinks each as it is read, so only one is ever at full size."""
    most = MAX_CLIP_PIXELS // (media.width * media.height)
    if len(indices) > most:
        raise InputError(
            f"{len(indices)} frames of {media.name} ({media.width}×{media.height}) are past the limit of {most} "
            "at that size. Lower `frames`, or shrink the video."
        )
    with open_video(media.source, media.name) as reader:
        shown = _within(reader, media.span, media.name)
        size = (media.width, media.height)
        frames = []
        for frame in reader.frames([shown[i] for i in indices]):
            if frame.size != size:  # recordings of calls and screens change size midway
                frame = frame.resize(size)
            frames.append(fit(frame) if fit else frame)
        fps = _mean_fps(reader.seconds[shown.start : shown.stop])
    return Clip(frames, list(indices), fps, len(shown) / fps)


def media_bytes(media: Media) -> tuple[bytes, str]:
    """A file to send to a server, and its MIME type. A part of a video, or a folder of frames, is made into one."""
    if media.kind == "image":
        return image_bytes(media)
    if media.span or not (isinstance(media.source, bytes) or media.source.is_file()):
        with open_video(media.source, media.name) as reader:
            shown = _within(reader, media.span, media.name)
            fps = _mean_fps(reader.seconds[shown.start : shown.stop])
            return encode_video(reader.frames(shown), (media.width, media.height), fps), media.mime_type
    return media.source if isinstance(media.source, bytes) else media.source.read_bytes(), media.mime_type


def encode_video(frames: Iterable[Image.Image], size: tuple[int, int], fps: float) -> bytes:
    """An H.264 MP4 file, the same bytes every time."""
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        options = {"crf": "16", "preset": "ultrafast", "threads": "1"}
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in size)  # 4:2:0 colour needs even sides
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return file.getvalue()


def _mean_fps(seconds: np.ndarray) -> float:
    return round(float((len(seconds) - 1) / (seconds[-1] - seconds[0])), 6) if len(seconds) > 1 else 1.0


def _within(reader: VideoReader, span: Span | None, name: str) -> range:
    if span is None:
        return range(len(reader.seconds))
    shown = range(np.searchsorted(reader.seconds, span[0]), np.searchsorted(reader.seconds, span[1], side="right"))
    if not shown:
        raise InputError(
            f"{name} has no frame from {span[0]:g} s to {span[1]:g} s; its last is at {reader.seconds[-1]:.1f} s"
        )
    return shown
