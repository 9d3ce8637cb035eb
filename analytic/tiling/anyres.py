"""AnyRes: a base image, then a grid of tiles on one of a list of canvases, read in rows that end in a newline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from analytic.request import Request
from analytic.tiling.square import Grid, tile_grid


def anyres_layout(rows: int, columns: int, side: int) -> NDArray[np.int64]:
    """The tile of each token of an image with `rows` × `columns` cells: 0 for the base image, and -1 for newlines.

    The cells are centred on the fewest tiles of `side` × `side` that cover them, as the processor centres the image.
    The rule needs no image size because `generate()` has dropped that by the time the LLM runs.
    """

    def bands(cells: int) -> NDArray[np.int64]:
        return (np.arange(cells) + -cells % side // 2) // side

    lines = np.full((rows, columns + 1), -1)
    lines[:, :-1] = 1 + bands(rows)[:, None] * math.ceil(columns / side) + bands(columns)
    return np.concatenate([np.zeros(side**2, np.int64), lines.ravel()])


@dataclass(frozen=True)
class AnyRes:
    pinpoints: tuple[tuple[int, int], ...]
    """The height and width of each canvas."""
    tile_pixels: int
    side: int
    """Tokens along the side of a tile."""
    patches: int
    max_patches: int | None = None
    video_tokens: int | None = None
    """Tokens of a video frame; None where the model has no video processor."""
    onevision: bool = False
    kind: Literal["anyres"] = "anyres"

    def request(self, width: int, height: int, frames: int | None, alone: bool) -> Request:
        tile, count = self.side**2, frames or 1
        if frames and self.video_tokens:
            # OneVision pools a frame after the projector and ends the video with a newline. NeXT-Video pools before.
            projected, newlines = (tile, 1) if self.onevision else (self.video_tokens, 0)
            return Request((self.video_tokens,) * frames, newlines, (self.patches,) * frames, (), projected * frames)
        if self.onevision and not alone:  # several images in one prompt are not tiled
            return Request((tile,), 1, (self.patches,))
        rows, columns = self.cells(width, height)
        layout = anyres_layout(rows, columns, self.side)
        sizes = tuple(np.bincount(layout[layout >= 0]).tolist())
        encoded = count * (1 + math.prod(self._canvas(width, height)))
        return Request(sizes * count, rows * count, (self.patches,) * encoded, (), tile * encoded)

    def grids(self, width: int, height: int, frames: int | None) -> list[Grid]:
        if frames and self.video_tokens:
            return [tile_grid(self.video_tokens)]
        rows, columns = self.cells(width, height)
        if not rows * columns:  # cutting the padding off a thin strip leaves only the base image
            return [tile_grid(self.side**2)]
        return [tile_grid(self.side**2), tile_grid(1, rows, columns)]

    def cells(self, width: int, height: int) -> tuple[int, int]:
        """Rows and columns of tokens once the canvas's padding is cut, and they are scaled down to `max_patches`."""
        rows, cols = (tiles * self.side for tiles in self._canvas(width, height))
        if width / height > cols / rows:
            rows -= (rows - int(round(height * (cols / width), 7))) // 2 * 2
        else:
            cols -= (cols - int(round(width * (rows / height), 7))) // 2 * 2
        if self.max_patches and (excess := math.sqrt(rows * cols / (self.max_patches * self.side**2))) > 1.1:
            return int(rows // excess), int(cols // excess)
        return rows, cols

    def _canvas(self, width: int, height: int) -> tuple[int, int]:
        """Rows and columns of tiles in the canvas that keeps most of the image's pixels, and then wastes fewest."""

        def merit(canvas: Sequence[int]) -> tuple[int, int]:
            scale = min(canvas[1] / width, canvas[0] / height)
            return min(int(width * scale) * int(height * scale), width * height), -canvas[0] * canvas[1]

        canvas_height, canvas_width = max(self.pinpoints, key=merit)
        return canvas_height // self.tile_pixels, canvas_width // self.tile_pixels
