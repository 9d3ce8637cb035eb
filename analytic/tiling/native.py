"""No tiles: an image keeps its size within limits on its area."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from analytic.errors import InputError
from analytic.request import Request
from analytic.tiling.square import Grid, tile_grid

_MAX_ASPECT = 200
_TIMESTAMP_TOKENS = 6


@dataclass(frozen=True)
class NativeResolution:
    token_pixels: int
    """The side of the square that one token covers."""
    patches_per_token: int
    frames_per_token: int
    image_pixels: tuple[int, int]
    video_pixels: tuple[int, int]
    timestamped: bool = False
    """Qwen3's video: `video_pixels` bound the whole clip and not a frame, and each frame follows a timestamp."""
    video_token_cap: int | None = None
    """The processor's `max_video_tokens`, where it has `cap_pixels_per_frame` on."""
    window_tokens: int = 0
    """The side of the encoder's attention window."""
    kind: Literal["native"] = "native"

    def request(self, width: int, height: int, frames: int | None, alone: bool) -> Request:
        units = math.ceil(frames / self.frames_per_token) if frames else 1
        rows, cols = self.cells(width, height, frames)
        windows = [(length, count * units) for length, count in self.windows(rows, cols) if self.window_tokens]
        marks = units * (_TIMESTAMP_TOKENS + 2) if frames and self.timestamped else 2
        tokens = rows * cols
        patches = (tokens * self.patches_per_token,) * units
        return Request((tokens,) * units, marks, patches, tuple(windows), grids=((rows, cols),) * units)

    def windows(self, rows: int, cols: int) -> tuple[tuple[int, int], ...]:
        """The patches in a window, and how many windows of a frame have that many. Without any, a frame is one."""
        side = self.window_tokens or max(rows, cols)
        heights, widths = ([min(side, size - start) for start in range(0, size, side)] for size in (rows, cols))
        return tuple(Counter(height * width * self.patches_per_token for height in heights for width in widths).items())

    def grids(self, width: int, height: int, frames: int | None) -> list[Grid]:
        return [tile_grid(1, *self.cells(width, height, frames))]

    def cells(self, width: int, height: int, frames: int | None) -> tuple[int, int]:
        """Rows and columns of the tokens of an image, or of each frame of a video."""
        if not frames:
            return native_grid(width, height, self.token_pixels, self.image_pixels)
        (least, most), pixels, cap = self.video_pixels, self.token_pixels, self.video_token_cap
        if not self.timestamped:
            if cap:
                most = max(min(most, int(cap * pixels**2 * 0.9) * self.frames_per_token // frames), int(least * 1.05))
            return native_grid(width, height, pixels, (least, most))
        if cap:
            most = frames * max(min(cap * pixels**2, most // frames), int(least * 1.05))
        return clip_grid(width, height, pixels, (least, most), frames, self.frames_per_token)


def clip_grid(
    width: int, height: int, token_pixels: int, area: tuple[int, int], frames: int, frames_per_token: int
) -> tuple[int, int]:
    """Rows and columns of each frame's tokens, where `area` bounds the pixels of the whole clip."""
    if frames < frames_per_token:
        raise InputError(f"This model needs at least {frames_per_token} frames of a video. Raise `frames`.")
    if min(width, height) < token_pixels:
        grow = token_pixels / min(width, height)
        width, height = int(width * grow), int(height * grow)
    return native_grid(width, height, token_pixels, area, math.ceil(frames / frames_per_token) * frames_per_token)


def too_narrow(width: int, height: int, most_aspect: int) -> InputError:
    return InputError(
        f"This model's processor refuses a {width}×{height} image, whose sides differ more than "
        f"{most_aspect} times. Crop or pad it."
    )


def native_grid(width: int, height: int, token_pixels: int, area: tuple[int, int], frames: int = 1) -> tuple[int, int]:
    """Rows and columns of tokens, once `frames` such images are scaled to lie within `area` pixels."""
    if max(width, height) / min(width, height) > _MAX_ASPECT:
        raise too_narrow(width, height, _MAX_ASPECT)
    return grid_within(width, height, token_pixels, area, frames)


def grid_within(
    width: int, height: int, token_pixels: int, area: tuple[int, int], frames: int = 1, least_side: int = 0
) -> tuple[int, int]:
    """The same for any aspect ratio. A side is rounded to at least `least_side` tokens before the area is checked."""
    rows, cols = (max(least_side, round(side / token_pixels)) for side in (height, width))
    if frames * rows * cols * token_pixels**2 > area[1]:
        shrink = math.sqrt(frames * height * width / area[1])
        rows, cols = (max(1, math.floor(side / shrink / token_pixels)) for side in (height, width))
    elif frames * rows * cols * token_pixels**2 < area[0]:
        grow = math.sqrt(area[0] / (frames * height * width))
        rows, cols = (math.ceil(side * grow / token_pixels) for side in (height, width))
    return rows, cols
