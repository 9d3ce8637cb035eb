"""Processors whose frames are grids of any shape, in which a token is a square of patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from analytic.request import Request
from analytic.tiling.native import clip_grid, grid_within, too_narrow
from analytic.tiling.square import Grid, nearest_grid, tile_grid

Cells = tuple[int, int]
"""The rows and columns of a frame's tokens."""

_MARKS = 2
"""The tokens that open and close an image."""


@dataclass(frozen=True)
class AnySize:
    patch_pixels: int
    fold: int
    """The patches along the side of a token."""

    @property
    def token_pixels(self) -> int:
        return self.patch_pixels * self.fold

    def cells(self, width: int, height: int, frames: int | None) -> Cells:
        raise NotImplementedError

    def grids(self, width: int, height: int, frames: int | None) -> list[Grid]:
        return [tile_grid(1, *self.cells(width, height, frames))]

    def _request(self, grids: Sequence[Cells], marks: int, padded_tokens: int = 0, projected: int = 0) -> Request:
        """With `padded_tokens`, the encoder gets that many tokens' patches for each frame, whatever its size."""
        tokens = tuple(rows * columns for rows, columns in grids)
        patches = tuple((padded_tokens or count) * self.fold**2 for count in tokens)
        return Request(tokens, marks, patches, projected_tokens=projected or None, grids=tuple(grids))


@dataclass(frozen=True)
class FramePairs(AnySize):
    """GLM's: limits on the pixels of a whole clip, where an image counts as the frames that one token covers."""

    frames_per_token: int
    image_pixels: tuple[int, int]
    video_pixels: tuple[int, int]
    timestamp_tokens: int
    kind: Literal["pairs"] = "pairs"

    def request(self, width: int, height: int, frames: int | None, alone: bool) -> Request:
        if not frames:
            return self._request([self.cells(width, height, None)], _MARKS)
        units = math.ceil(frames / self.frames_per_token)
        marks = _MARKS + units * (_MARKS + self.timestamp_tokens)
        return self._request([self.cells(width, height, frames)] * units, marks)

    def cells(self, width: int, height: int, frames: int | None) -> Cells:
        area, group = self.video_pixels if frames else self.image_pixels, self.frames_per_token
        return clip_grid(width, height, self.token_pixels, area, frames or group, group)


@dataclass(frozen=True)
class LongestEdge(AnySize):
    """Pixtral's: an image is shrunk to `longest_edge`, and a text token ends each of its rows."""

    longest_edge: int
    kind: Literal["longest edge"] = "longest edge"

    def request(self, width: int, height: int, frames: int | None, alone: bool) -> Request:
        (rows, columns), count = self.cells(width, height, frames), frames or 1
        return self._request([(rows, columns)] * count, rows * count)

    def cells(self, width: int, height: int, frames: int | None) -> Cells:
        excess = max(1, max(width, height) / self.longest_edge)
        rows, columns = (math.ceil(math.floor(side / excess) / self.token_pixels) for side in (height, width))
        if not rows * columns:
            raise too_narrow(width, height, self.longest_edge)
        return rows, columns


@dataclass(frozen=True)
class TokenBudget(AnySize):
    """Gemma 4's: an image is scaled, up as well as down, to the largest grid within a number of tokens."""

    image_tokens: int
    video_tokens: int
    kind: Literal["budget"] = "budget"

    def request(self, width: int, height: int, frames: int | None, alone: bool) -> Request:
        cells, timestamp = self.cells(width, height, frames), 7
        if frames:
            return self._request([cells] * frames, frames * (timestamp + _MARKS), self.video_tokens)
        return self._request([cells], _MARKS, self.image_tokens)

    def cells(self, width: int, height: int, frames: int | None) -> Cells:
        most = self.video_tokens if frames else self.image_tokens
        scale = math.sqrt(most * self.token_pixels**2 / (width * height))
        rows, columns = (math.floor(scale * side / self.token_pixels) for side in (height, width))
        if not rows:
            return 1, min(width // height, most)
        if not columns:
            return min(height // width, most), 1
        return rows, columns


@dataclass(frozen=True)
class TilesAndThumbnail(AnySize):
    """LFM2-VL's: a small image keeps its shape. A large one is cut into square tiles, and a thumbnail follows them."""

    tokens: tuple[int, int]
    """The least and the most of a small image or a thumbnail."""
    tolerance: float
    """An image is large above this many times the most tokens."""
    tile_pixels: int
    """0 where no image is cut."""
    tiles: tuple[int, int]
    thumbnail: bool
    kind: Literal["thumbnail"] = "thumbnail"

    def request(self, width: int, height: int, frames: int | None, alone: bool) -> Request:
        side, tiles = self.tile_pixels // self.token_pixels, math.prod(self._cut(width, height))
        grids, marks = [self.cells(width, height, frames)], _MARKS
        if tiles > 1:
            grids = [(side, side)] * tiles + (grids if self.thumbnail else [])
            marks += len(grids)
        count, padded = frames or 1, max(self.tokens[1], side**2)
        if math.prod(grids[-1]) > padded:  # one row of tokens is too long to be padded to the others' length
            raise too_narrow(width, height, self.tokens[1])
        return self._request(grids * count, marks * count, padded, projected=padded * len(grids) * count)

    def grids(self, width: int, height: int, frames: int | None) -> list[Grid]:
        whole, (rows, columns) = super().grids(width, height, frames), self._cut(width, height)
        if rows * columns == 1:
            return whole
        tiles = tile_grid((self.tile_pixels // self.token_pixels) ** 2, rows, columns)
        return [tiles, *whole] if self.thumbnail else [tiles]

    def cells(self, width: int, height: int, frames: int | None) -> Cells:
        """Of a small image, or of a large one's thumbnail."""
        least, most = (count * self.token_pixels**2 for count in self.tokens)
        return grid_within(width, height, self.token_pixels, (least, most), least_side=1)

    def _cut(self, width: int, height: int) -> Cells:
        """Rows and columns of tiles."""
        pixels = self.token_pixels
        area = math.prod(max(self.patch_pixels, round(side / pixels) * pixels) for side in (height, width))
        if not self.tile_pixels or area <= self.tokens[1] * pixels**2 * self.tolerance:
            return 1, 1
        return nearest_grid(width, height, self.tile_pixels, *self.tiles)
