"""How image processors resize and cut an image. Each function rounds as its original in transformers does."""

import math
from collections.abc import Sequence

from analytic.errors import InputError

IDEFICS_MAX_PIXELS = 4096
QWEN_MAX_ASPECT = 200


def anyres_grid(width: int, height: int, pinpoints: Sequence[Sequence[int]], tile_pixels: int) -> tuple[int, int]:
    """Rows and columns of tiles in the canvas that keeps most of the image's pixels, and then wastes fewest."""

    def merit(canvas: Sequence[int]) -> tuple[int, int]:
        scale = min(canvas[1] / width, canvas[0] / height)
        return min(int(width * scale) * int(height * scale), width * height), -canvas[0] * canvas[1]

    canvas_height, canvas_width = max(pinpoints, key=merit)
    return canvas_height // tile_pixels, canvas_width // tile_pixels


def anyres_cells(width: int, height: int, grid: tuple[int, int], side: int, max_patches: int | None) -> tuple[int, int]:
    """Rows and columns of tokens once the padding is cut from a `grid` of tiles, and OneVision has scaled it down."""
    rows, cols = grid[0] * side, grid[1] * side
    if width / height > cols / rows:
        rows -= (rows - int(round(height * (cols / width), 7))) // 2 * 2
    else:
        cols -= (cols - int(round(width * (rows / height), 7))) // 2 * 2
    if max_patches is not None and (excess := math.sqrt(rows * cols / (max_patches * side**2))) > 1.1:
        return int(rows // excess), int(cols // excess)
    return rows, cols


def split_grid(width: int, height: int, longest_edge: int | None, tile_pixels: int) -> tuple[int, int]:
    """Rows and columns of Idefics3's tiles. One by one means the global view alone."""
    if longest_edge is not None:
        wide = width >= height
        width, height = _scaled(width, height, longest_edge)
        width, height = (width, max(height + height % 2, 1)) if wide else (max(width + width % 2, 1), height)
        if max(width, height) > IDEFICS_MAX_PIXELS:
            width, height = (max(side, 1) for side in _scaled(width, height, IDEFICS_MAX_PIXELS))
    width, height = _scaled(width, height, math.ceil(max(width, height) / tile_pixels) * tile_pixels)
    return math.ceil(height / tile_pixels), math.ceil(width / tile_pixels)


def _scaled(width: int, height: int, longest: int) -> tuple[int, int]:
    aspect = width / height
    return (longest, int(longest / aspect)) if width >= height else (int(longest * aspect), longest)


def cropped_grid(width: int, height: int, tile_pixels: int, min_tiles: int, max_tiles: int) -> tuple[int, int]:
    """Rows and columns of InternVL's tiles, without the thumbnail."""
    grids = [(cols, rows) for cols in range(1, max_tiles + 1) for rows in range(1, max_tiles // cols + 1)]
    best, best_error = (1, 1), math.inf
    for cols, rows in sorted(grids, key=math.prod):
        error = abs(width / height - cols / rows)
        fills_half = width * height > 0.5 * tile_pixels**2 * cols * rows
        if cols * rows >= min_tiles and (error < best_error or (error == best_error and fills_half)):
            best, best_error = (rows, cols), error
    return best


def native_grid(width: int, height: int, token_pixels: int, area: tuple[int, int], frames: int = 1) -> tuple[int, int]:
    """Rows and columns of Qwen's tokens, once `frames` such images are scaled to lie within `area` pixels."""
    if max(width, height) / min(width, height) > QWEN_MAX_ASPECT:
        raise InputError(
            f"This model's processor refuses a {width}×{height} image, whose sides differ more than "
            f"{QWEN_MAX_ASPECT} times. Crop or pad it."
        )
    rows, cols = round(height / token_pixels), round(width / token_pixels)
    if frames * rows * cols * token_pixels**2 > area[1]:
        shrink = math.sqrt(frames * height * width / area[1])
        rows, cols = (max(1, math.floor(side / shrink / token_pixels)) for side in (height, width))
    elif frames * rows * cols * token_pixels**2 < area[0]:
        grow = math.sqrt(area[0] / (frames * height * width))
        rows, cols = (math.ceil(side * grow / token_pixels) for side in (height, width))
    return rows, cols
