"""How each model family lays its frames out in the prompt. A new family is one row of FAMILIES."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analytic.errors import InputError
from analytic.tiles import grid_tiles

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Run:
    """An unbroken run of image or video placeholders."""

    is_video: bool
    newline: NDArray[np.bool_]
    """[tokens]: the slots that hold the model's newline embedding."""
    positions: Numbers | None
    """[3, tokens]: the time, row and column of each token under M-RoPE."""


@dataclass(frozen=True)
class Family:
    frames: Callable[[Run, Any], Numbers]
    """From a run and the model's config, each token's frame or tile, counted from 0; -1 is never reduced."""
    mrope: bool = False
    """Survivors keep their own positions, instead of being renumbered."""
    bidirectional: bool = False
    """An image's tokens see each other in both directions."""


def _whole(run: Run, config: Any) -> Numbers:
    return np.zeros(len(run.newline), np.int64)


def _every(run: Run, tokens: int) -> Numbers:
    return np.where(run.newline, -1, (np.cumsum(~run.newline) - 1) // tokens)


def _side(config: Any) -> int:
    return config.vision_config.image_size // config.vision_config.patch_size


def _llava(run: Run, config: Any) -> Numbers:
    tower = config.vision_config.model_type
    if tower == "pixtral":  # Its rows are separated by text tokens, so no run is a whole frame.
        raise InputError("LLaVA models with a Pixtral vision tower are not supported.")
    # The config's image_seq_length is often a stale default, so count what the tower gives.
    class_tokens = (tower == "clip_vision_model") - (config.vision_feature_select_strategy == "default")
    return _every(run, _side(config) ** 2 + class_tokens)


def _internvl(run: Run, config: Any) -> Numbers:
    side = config.vision_config.image_size[0] // config.vision_config.patch_size[0]
    return _every(run, int(side * config.downsample_ratio) ** 2)


def _anyres(run: Run, config: Any) -> Numbers:
    """Each image is a base image, then rows of equal length that cross its tiles, each closed by a newline."""
    side = _side(config)
    frames = np.full(len(run.newline), -1)
    lines = np.diff(np.flatnonzero(run.newline), prepend=-1).tolist()
    line = start = number = 0
    while line < len(lines):
        columns, rows = lines[line] - side**2 - 1, 1
        while line + rows < len(lines) and lines[line + rows] == columns + 1:
            rows += 1
        frames[start : start + side**2] = number
        start += side**2
        grid = frames[start : start + rows * (columns + 1)].reshape(rows, columns + 1)
        grid[:, :columns] = number + 1 + grid_tiles(rows, columns, side)
        line, start, number = line + rows, start + grid.size, frames.max() + 1
    if start != len(frames):
        raise InputError("These image features do not have the rows and newlines that this model's tiles have.")
    return frames


def _llava_next_video(run: Run, config: Any) -> Numbers:
    return _every(run, (_side(config) // config.spatial_pool_stride) ** 2) if run.is_video else _anyres(run, config)


def _llava_onevision(run: Run, config: Any) -> Numbers:
    return _every(run, ((_side(config) + 1) // 2) ** 2) if run.is_video else _anyres(run, config)


def _qwen(run: Run, config: Any) -> Numbers:
    """A frame starts wherever the row and column return to their first values."""
    if not run.is_video:
        return _whole(run, config)
    if run.positions is None or (len(run.newline) > 1 and (run.positions[1] == run.positions[2]).all()):
        raise InputError("The video's frames cannot be told apart without M-RoPE positions. Pass video_grid_thw.")
    return np.cumsum((run.positions[1:] == run.positions[1:, :1]).all(axis=0)) - 1


FAMILIES = {
    "llava": Family(_llava),
    "llava_next": Family(_anyres),
    "llava_next_video": Family(_llava_next_video),
    "llava_onevision": Family(_llava_onevision),
    "qwen2_vl": Family(_qwen, mrope=True),
    "qwen2_5_vl": Family(_qwen, mrope=True),
    "qwen3_vl": Family(_qwen, mrope=True),
    "qwen3_vl_moe": Family(_qwen, mrope=True),
    "qwen3_5": Family(_qwen, mrope=True),
    "idefics3": Family(_whole),
    "smolvlm": Family(_whole),
    "internvl": Family(_internvl),
    "gemma3": Family(_whole, bidirectional=True),
}


def family_of(model: Any) -> Family:
    model_type = getattr(getattr(model, "config", None), "model_type", type(model).__name__)
    if model_type not in FAMILIES:
        raise InputError(f"Models of type {model_type!r} are not supported. These are: {', '.join(FAMILIES)}.")
    return FAMILIES[model_type]
