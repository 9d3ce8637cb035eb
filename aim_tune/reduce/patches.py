"""Shorten what a vision encoder's blocks receive, and make their output a whole grid again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from aim_tune.reduce.ward import ward_merge
from analytic.steps.merge import runs_at_a_time
from analytic.ward import ENCODER_PACE

SPARE_CHANNELS = 8
"""Fused kernels take heads whose size is a multiple of 8."""


@dataclass(frozen=True)
class Survivors:
    """What is left of a packed sequence of patches."""

    hidden: Tensor
    """[survivors, width]"""
    origin: Tensor
    """[survivors]: the patch whose place each has."""
    sizes: Tensor
    """[survivors]: how many patches each stands for."""
    survivor: Tensor
    """[patches]: the survivor that each patch went into."""


def merge_patches(hidden: Tensor, lengths: Sequence[int], keeps: Sequence[int]) -> Survivors:
    """Merge [patches, width] within consecutive runs of `lengths`, each a tile or a window, down to `keeps`."""
    device, width = hidden.device, hidden.shape[1]
    alike: dict[tuple[int, int], list[tuple[int, int]]] = {}
    starts = zip(accumulate(lengths, initial=0), accumulate(keeps, initial=0), strict=True)
    for sizes, start in zip(zip(lengths, keeps, strict=True), starts, strict=False):
        alike.setdefault(sizes, []).append(start)

    count = sum(keeps)
    result = Survivors(
        hidden=hidden.new_empty(count, width),
        origin=hidden.new_empty(count, dtype=torch.long),
        sizes=hidden.new_empty(count, dtype=torch.float32),
        survivor=hidden.new_empty(len(hidden), dtype=torch.long),
    )
    for (length, keep), runs in alike.items():
        step = runs_at_a_time(length * width, "cpu" if hidden.is_cpu else "gpu")
        for chunk in torch.tensor(runs, device=device).split(step):
            first_patch, first_survivor = chunk[:, :1], chunk[:, 1:]
            patches = (first_patch + torch.arange(length, device=device)).flatten()
            survivors = (first_survivor + torch.arange(keep, device=device)).flatten()
            merged = ward_merge(hidden.index_select(0, patches).view(-1, length, width), keep, pace=ENCODER_PACE)
            result.hidden.index_copy_(0, survivors, merged.means.flatten(0, 1))
            result.origin.index_copy_(0, survivors, (merged.origin + first_patch).flatten())
            result.sizes.index_copy_(0, survivors, merged.sizes.flatten().float())
            result.survivor.index_copy_(0, patches, (merged.survivor + first_survivor).flatten())
    return result


def with_sizes(query: Tensor, key: Tensor, value: Tensor, log_sizes: Tensor, scale: float) -> tuple[Tensor, ...]:
    """Widen the heads so that a kernel which takes no bias adds `log_sizes`, one for each key, to its logits.

    A spare channel is 1 in each query, and the bias in each key. The output's spare channels are 0.
    """
    size = query.shape[-1]
    query, key, value = (pad(each, (0, SPARE_CHANNELS)) for each in (query, key, value))
    query[..., size] = 1
    key[..., size] = log_sizes.to(key.device) / scale
    return query, key, value


def shrink(pixels: Tensor, height: int, width: int) -> Tensor:
    """Resize [images, channels, rows, columns] as an image library would."""
    # The filter has no half-precision kernel on a CPU.
    small = interpolate(pixels.float(), (height, width), mode="bicubic", antialias=True)
    # With channels last, each patch's embedding comes out in one piece, and no block has to copy it.
    return small.to(pixels.dtype).contiguous(memory_format=torch.channels_last)


def shrink_positions(table: Tensor, rows: int, columns: int, keep_edges: bool = True) -> Tensor:
    """Resize a square grid's position embeddings [places, width] to [rows × columns, width]."""
    side = math.isqrt(len(table))
    grid = table.view(1, side, side, -1).permute(0, 3, 1, 2)
    small = interpolate(grid, (rows, columns), mode="bicubic", align_corners=keep_edges)
    return small.permute(0, 2, 3, 1).reshape(rows * columns, -1)


def enlarge(grid: Tensor, rows: int, columns: int) -> Tensor:
    """Resize an encoder's output [tiles, rows, columns, width] bilinearly."""
    return interpolate(grid.permute(0, 3, 1, 2), (rows, columns), mode="bilinear").permute(0, 2, 3, 1)
