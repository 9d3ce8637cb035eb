"""The tokens that a model's processor makes of given media, worked out from their sizes alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from analytic.errors import InputError
from analytic.request import Request
from analytic.shapes import ModelShape
from analytic.tiling import SplitImage, Tiling
from analytic.tiling.square import Grid

MAX_FRAMES = 100_000


@dataclass(frozen=True)
class Visual:
    """An image, or with `frames` a video from which that many frames are handed to the processor."""

    width: int
    height: int
    frames: int | None = None

    def __post_init__(self) -> None:
        if self.width < 1 or self.height < 1:
            raise InputError(f"An image cannot be {self.width}×{self.height} pixels.")
        if self.frames is not None and not 1 <= self.frames <= MAX_FRAMES:
            raise InputError(f"A video needs 1 to {MAX_FRAMES:,} frames, not {self.frames:,}.")


def shrunk(width: int, height: int, image_size: int | None) -> tuple[int, int]:
    """Width and height once the longest side is at most `image_size`. Nothing is enlarged."""
    longest = max(width, height)
    if image_size is None or longest <= image_size:
        return width, height
    return max(1, round(width * image_size / longest)), max(1, round(height * image_size / longest))


def request_for(shape: ModelShape, visuals: Sequence[Visual], text_tokens: int, image_size: int | None) -> Request:
    """One prompt with `visuals` in it. Separators, newlines and timestamps are added to `text_tokens`."""
    parts, windows = [], Counter[int]()
    images = sum(visual.frames is None for visual in visuals)
    for visual in visuals:
        tiling, width, height = _resized(shape, visual, image_size)
        parts.append(tiling.request(width, height, visual.frames, alone=images == 1))
        windows.update(dict(parts[-1].windows))
    return Request(
        frames=tuple(tokens for part in parts for tokens in part.frames),
        text_tokens=text_tokens + sum(part.text_tokens for part in parts),
        patches=tuple(length for part in parts for length in part.patches),
        windows=tuple(sorted(windows.items())),
        projected_tokens=sum(part.projected_tokens or sum(part.frames) for part in parts),
        grids=tuple(grid for part in parts for grid in part.grids),
    )


def token_grids(shape: ModelShape, visual: Visual, image_size: int | None) -> list[tuple[int, Grid]]:
    """The grids of a prompt's only image or video, each with the number of its frame. Tiles are joined into one."""
    tiling, width, height = _resized(shape, visual, image_size)
    grids, start = [], 0
    for frame in range(0, visual.frames or 1, getattr(tiling, "frames_per_token", 1)):
        for grid in tiling.grids(width, height, visual.frames):
            grids.append((frame, grid + start))
            start += int(grid.max()) + 1
    return grids


def _resized(shape: ModelShape, visual: Visual, image_size: int | None) -> tuple[Tiling, int, int]:
    tiling = shape.preprocessing
    if tiling is None:
        raise InputError(
            f"This {shape.model_type} model is text-only, so it takes no images or video. Give a multimodal model."
        )
    if not isinstance(tiling, SplitImage):
        return tiling, *shrunk(visual.width, visual.height, image_size)
    if tiling.longest_edge and image_size:
        tiling = replace(tiling, longest_edge=image_size)
    return tiling, visual.width, visual.height
