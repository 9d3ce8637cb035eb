"""Square tiles of equal length, followed by one more for the whole image."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from analytic.request import Request

Grid = NDArray[np.int64]
"""[rows, columns] over a whole picture: each token's place among the reducible tokens."""

_SPLIT_MAX_PIXELS = 4096


def tile_grid(tokens: int, rows: int = 1, columns: int = 1) -> Grid:
    """Square tiles, one after the other. A class token comes first in its tile, and lies nowhere."""
    side = math.isqrt(tokens)
    cells = np.arange(rows * columns * tokens).reshape(-1, tokens)[:, tokens - side**2 :]
    return cells.reshape(rows, columns, side, side).swapaxes(1, 2).reshape(rows * side, columns * side)


@dataclass(frozen=True)
class SquareTiles:
    patches: int
    tokens: int

    def cut(self, width: int, height: int, frames: int | None) -> tuple[int, int]:
        """Rows and columns of tiles. One by one means the whole image alone."""
        return 1, 1

    def text_tokens(self, rows: int, columns: int, frames: int | None) -> int:
        """What the processor writes around the tiles. A longer number in a frame's label can add a token."""
        raise NotImplementedError

    def request(self, width: int, height: int, frames: int | None, alone: bool) -> Request:
        rows, columns = self.cut(width, height, frames)
        tiles = (rows * columns + 1 if rows * columns > 1 else 1) * (frames or 1)
        return Request((self.tokens,) * tiles, self.text_tokens(rows, columns, frames), (self.patches,) * tiles)

    def grids(self, width: int, height: int, frames: int | None) -> list[Grid]:
        tiles = tile_grid(self.tokens, *self.cut(width, height, frames))
        return [tiles, tile_grid(self.tokens)] if tiles.size > self.tokens else [tiles]


@dataclass(frozen=True)
class WholeImage(SquareTiles):
    """Every image becomes one tile."""

    separators: int = 0
    kind: Literal["whole"] = "whole"

    def text_tokens(self, rows: int, columns: int, frames: int | None) -> int:
        return self.separators * (frames or 1)


@dataclass(frozen=True)
class SplitImage(SquareTiles):
    """An image is scaled to `longest_edge`, up as well as down, and then cut."""

    tile_pixels: int
    longest_edge: int | None
    """None where the processor does not resize."""
    split: bool = True
    video: bool = False
    kind: Literal["split"] = "split"

    def cut(self, width: int, height: int, frames: int | None) -> tuple[int, int]:
        if not self.split or (frames and self.video):
            return 1, 1
        return split_grid(width, height, self.longest_edge, self.tile_pixels)

    def text_tokens(self, rows: int, columns: int, frames: int | None) -> int:
        video_intro, timestamp, whole_image_marks = 31, 10, 3
        if frames and self.video:
            return video_intro + frames * (timestamp + whole_image_marks)
        tile_marks = 2 * rows * columns + rows if rows * columns > 1 else 0
        return (tile_marks + whole_image_marks) * (frames or 1)


@dataclass(frozen=True)
class CroppedImage(SquareTiles):
    """An image is cut into the grid that is nearest in aspect ratio."""

    tile_pixels: int
    min_tiles: int
    max_tiles: int
    kind: Literal["cropped"] = "cropped"

    def cut(self, width: int, height: int, frames: int | None) -> tuple[int, int]:
        return (1, 1) if frames else nearest_grid(width, height, self.tile_pixels, self.min_tiles, self.max_tiles)

    def text_tokens(self, rows: int, columns: int, frames: int | None) -> int:
        frame_label, marks = 5, 2
        return frames * (frame_label + marks) if frames else marks


def nearest_grid(width: int, height: int, tile_pixels: int, least: int, most: int) -> tuple[int, int]:
    """Rows and columns of `least` to `most` tiles, whose aspect ratio is nearest the image's."""
    best, best_error = (1, 1), math.inf
    grids = [(cols, rows) for cols in range(1, most + 1) for rows in range(1, most // cols + 1)]
    for cols, rows in sorted(grids, key=math.prod):
        error = abs(width / height - cols / rows)
        fills_half = width * height > 0.5 * tile_pixels**2 * cols * rows
        if cols * rows >= least and (error < best_error or (error == best_error and fills_half)):
            best, best_error = (rows, cols), error
    return best


def split_grid(width: int, height: int, longest_edge: int | None, tile_pixels: int) -> tuple[int, int]:
    if longest_edge is not None:
        wide = width >= height
        width, height = _scaled(width, height, longest_edge)
        width, height = (width, max(height + height % 2, 1)) if wide else (max(width + width % 2, 1), height)
        if max(width, height) > _SPLIT_MAX_PIXELS:
            width, height = (max(side, 1) for side in _scaled(width, height, _SPLIT_MAX_PIXELS))
    width, height = _scaled(width, height, math.ceil(max(width, height) / tile_pixels) * tile_pixels)
    return math.ceil(height / tile_pixels), math.ceil(width / tile_pixels)


def _scaled(width: int, height: int, longest: int) -> tuple[int, int]:
    aspect = width / height
    return (longest, int(longest / aspect)) if width >= height else (int(longest * aspect), longest)
