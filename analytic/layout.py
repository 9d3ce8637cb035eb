"""Where in a picture each visual token lies."""

import math

import numpy as np
from numpy.typing import NDArray

from analytic.geometry import Visual, native_cells, shrunk, split_tiles
from analytic.shapes import AnyRes, CroppedImage, NativeResolution, Preprocessing, SplitImage, WholeImage
from analytic.tiling import anyres_cells, anyres_grid, cropped_grid

Grid = NDArray[np.int64]
"""[rows, columns] over a whole picture: each token's place among the reducible tokens of its prompt."""


def token_grids(scheme: Preprocessing, visual: Visual, image_size: int | None) -> list[tuple[int, Grid]]:
    """The grids of a prompt's only image or video, each with the number of its frame. Tiles are joined into one."""
    grids, start = [], 0
    step = scheme.frames_per_token if isinstance(scheme, NativeResolution) else 1
    each_frame = _frame_grids(scheme, visual, image_size)
    for frame in range(0, visual.frames or 1, step):
        for grid in each_frame:
            grids.append((frame, grid + start))
            start += int(grid.max()) + 1
    return grids


def _frame_grids(scheme: Preprocessing, visual: Visual, image_size: int | None) -> list[Grid]:
    width, height = shrunk(visual.width, visual.height, image_size)
    match scheme:
        case WholeImage():
            return [_tiles(scheme.tokens)]
        case AnyRes() if visual.frames and scheme.video_tokens:
            return [_tiles(scheme.video_tokens)]
        case AnyRes() if visual.frames and scheme.onevision:
            return [_tiles(scheme.side**2)]
        case AnyRes():
            canvas = anyres_grid(width, height, scheme.pinpoints, scheme.tile_pixels)
            return [
                _tiles(scheme.side**2),
                _rows(*anyres_cells(width, height, canvas, scheme.side, scheme.max_patches)),
            ]
        case NativeResolution():
            return [_rows(*native_cells(scheme, width, height, visual.frames))]
        case SplitImage() if not (visual.frames and scheme.video):
            rows, columns = split_tiles(scheme, visual, image_size)
        case CroppedImage() if not visual.frames:
            rows, columns = cropped_grid(width, height, scheme.tile_pixels, scheme.min_tiles, scheme.max_tiles)
        case _:
            rows = columns = 1
    return [_tiles(scheme.tokens, rows, columns)] * (rows * columns > 1) + [_tiles(scheme.tokens)]


def _rows(rows: int, columns: int) -> Grid:
    return np.arange(rows * columns).reshape(rows, columns)


def _tiles(tokens: int, rows: int = 1, columns: int = 1) -> Grid:
    """Square tiles, one after the other. A class token comes first in its tile, and lies nowhere."""
    side = math.isqrt(tokens)
    cells = _rows(rows * columns, tokens)[:, tokens - side**2 :]
    return cells.reshape(rows, columns, side, side).swapaxes(1, 2).reshape(rows * side, columns * side)
