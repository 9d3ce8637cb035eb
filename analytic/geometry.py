"""The tokens that a model's processor makes of given media, worked out from their sizes alone."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analytic.errors import InputError
from analytic.request import Request
from analytic.shapes import AnyRes, CroppedImage, ModelShape, NativeResolution, SplitImage, WholeImage
from analytic.tiles import grid_tiles
from analytic.tiling import anyres_cells, anyres_grid, cropped_grid, native_grid, split_grid

MAX_FRAMES = 100_000

# Text that processors write around video frames. A longer number can add a token.
SMOLVLM_INTRO_TOKENS = 31
SMOLVLM_TIMESTAMP_TOKENS = 10
INTERNVL_FRAME_LABEL_TOKENS = 5
QWEN_TIMESTAMP_TOKENS = 6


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
    parts = []
    images = sum(visual.frames is None for visual in visuals)
    for visual in visuals:
        width, height = shrunk(visual.width, visual.height, image_size)
        match shape.preprocessing:
            case WholeImage() as whole:
                parts.append(_tiles(whole.tokens, whole.patches, visual.frames or 1, whole.separators))
            case AnyRes() as anyres:
                parts += _anyres(anyres, width, height, visual.frames, alone=images == 1)
            case SplitImage() as split:
                parts += _split(split, visual, image_size)
            case CroppedImage() as cropped:
                parts.append(_cropped(cropped, width, height, visual.frames))
            case NativeResolution() as native:
                parts.append(_native(native, width, height, visual.frames))
            case None:
                raise InputError(
                    f"This {shape.model_type} model is text-only, so it takes no images or video. "
                    "Give a multimodal model."
                )
    windows: Counter[int] = Counter()
    for part in parts:
        windows.update(dict(part.windows))
    return Request(
        frames=tuple(tokens for part in parts for tokens in part.frames),
        text_tokens=text_tokens + sum(part.text_tokens for part in parts),
        patches=tuple(length for part in parts for length in part.patches),
        windows=tuple(sorted(windows.items())),
        projected_tokens=sum(part.projected_tokens or sum(part.frames) for part in parts),
    )


def _tiles(tokens: int, patches: int, count: int, separators_each: int = 0, separators: int = 0) -> Request:
    return Request((tokens,) * count, separators + separators_each * count, (patches,) * count)


def _anyres(scheme: AnyRes, width: int, height: int, frames: int | None, alone: bool) -> list[Request]:
    tile = scheme.side**2
    if frames and scheme.video_tokens:
        # OneVision pools a frame after the projector and ends the video with a newline. NeXT-Video pools before.
        projected, newlines = (tile, 1) if scheme.onevision else (scheme.video_tokens, 0)
        return [Request((scheme.video_tokens,) * frames, newlines, (scheme.patches,) * frames, (), projected * frames)]
    if scheme.onevision and not alone:  # several images in one prompt are not tiled
        return [_tiles(tile, scheme.patches, 1, separators=1)]
    grid = anyres_grid(width, height, scheme.pinpoints, scheme.tile_pixels)
    rows, cols = anyres_cells(width, height, grid, scheme.side, scheme.max_patches)
    units = (tile, *np.unique(grid_tiles(rows, cols, scheme.side), return_counts=True)[1].tolist())
    encoded = 1 + math.prod(grid)
    return [Request(units, rows, (scheme.patches,) * encoded, (), tile * encoded)] * (frames or 1)


def _split(scheme: SplitImage, visual: Visual, image_size: int | None) -> list[Request]:
    global_view_marks = 3
    if visual.frames and scheme.video:
        each = SMOLVLM_TIMESTAMP_TOKENS + global_view_marks
        return [_tiles(scheme.tokens, scheme.patches, visual.frames, each, SMOLVLM_INTRO_TOKENS)]
    rows, cols = split_tiles(scheme, visual, image_size)
    marks = 2 * rows * cols + rows + global_view_marks
    return [_tiles(scheme.tokens, scheme.patches, rows * cols + 1, separators=marks)] * (visual.frames or 1)


def split_tiles(scheme: SplitImage, visual: Visual, image_size: int | None) -> tuple[int, int]:
    """Rows and columns of the tiles that come before the global view; none if that is all."""
    longest_edge = scheme.longest_edge and (image_size or scheme.longest_edge)
    rows, cols = split_grid(visual.width, visual.height, longest_edge, scheme.tile_pixels)
    return (rows, cols) if scheme.split and rows * cols > 1 else (0, 0)


def _cropped(scheme: CroppedImage, width: int, height: int, frames: int | None) -> Request:
    if frames:
        return _tiles(scheme.tokens, scheme.patches, frames, INTERNVL_FRAME_LABEL_TOKENS + 2)
    tiles = math.prod(cropped_grid(width, height, scheme.tile_pixels, scheme.min_tiles, scheme.max_tiles))
    return _tiles(scheme.tokens, scheme.patches, tiles + (tiles > 1), separators=2)


def _native(scheme: NativeResolution, width: int, height: int, frames: int | None) -> Request:
    units = math.ceil(frames / scheme.frames_per_token) if frames else 1
    rows, cols = native_cells(scheme, width, height, frames)
    windows: Counter[int] = Counter()
    if side := scheme.window_tokens:
        for top in range(0, rows, side):
            for left in range(0, cols, side):
                windows[min(side, rows - top) * min(side, cols - left) * scheme.patches_per_token] += units
    marks = units * (QWEN_TIMESTAMP_TOKENS + 2) if frames and scheme.timestamped else 2
    tokens = rows * cols
    return Request((tokens,) * units, marks, (tokens * scheme.patches_per_token,) * units, tuple(windows.items()))


def native_cells(scheme: NativeResolution, width: int, height: int, frames: int | None) -> tuple[int, int]:
    """Rows and columns of the tokens of an image, or of each frame of a video."""
    if not frames:
        return native_grid(width, height, scheme.token_pixels, scheme.image_pixels)
    (least, most), pixels, cap = scheme.video_pixels, scheme.token_pixels, scheme.video_token_cap
    if not scheme.timestamped:
        if cap:
            most = max(min(most, int(cap * pixels**2 * 0.9) * scheme.frames_per_token // frames), int(least * 1.05))
        return native_grid(width, height, pixels, (least, most))
    if frames < scheme.frames_per_token:
        raise InputError(f"This model needs at least {scheme.frames_per_token} frames of a video. Raise --frames.")
    if cap:
        most = frames * max(min(cap * pixels**2, most // frames), int(least * 1.05))
    if min(width, height) < pixels:
        grow = pixels / min(width, height)
        width, height = int(width * grow), int(height * grow)
    padded_frames = math.ceil(frames / scheme.frames_per_token) * scheme.frames_per_token
    return native_grid(width, height, pixels, (least, most), padded_frames)
