"""What a model family declares. Cost, the runtime and the vLLM plugin all read it, and it needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analytic.errors import InputError
from analytic.families.decoders import DecoderType
from analytic.families.fields import Config
from analytic.families.towers import SHARED_TOWERS, TowerType
from analytic.shapes import Tower
from analytic.tiling import Tiling

Numbers = NDArray[np.int64]
"""Each token's frame or tile, counted from 0. A token with -1 is never reduced."""
Vision = tuple[Tower, Tiling]


def join_frames(parts: Sequence[Numbers]) -> Numbers:
    """Put parts one after the other, and number each part's frames on from those before it."""
    firsts = np.cumsum([0, *(part.max() + 1 for part in parts[:-1])])
    return np.concatenate([np.where(part < 0, -1, part + first) for part, first in zip(parts, firsts, strict=True)])


@dataclass(frozen=True)
class TokenRun:
    """An unbroken run of image or video placeholders in a transformers prompt."""

    is_video: bool
    newline: NDArray[np.bool_]
    """[tokens]: the slots that hold the model's newline embedding."""
    positions: NDArray[np.int64] | None
    """[3, tokens]: the time, row and column of each token under M-RoPE."""

    def every(self, tokens: int) -> Numbers:
        """Frames of equal length, with any newlines left out."""
        return np.where(self.newline, -1, (np.cumsum(~self.newline) - 1) // tokens)


@dataclass(frozen=True)
class Encoded:
    """What both vLLM's processor and its model know of one image or video."""

    modality: str
    tokens: int
    size: Sequence[int]
    """Its grid of patches, or its height and width, where the model is given one of them."""


@dataclass(frozen=True)
class Vllm:
    stock: str
    """vLLM's own model class, under `vllm.model_executor.models`."""
    frames: Callable[[Encoded, Any], Numbers]
    video: bool = False
    several_images: bool = True
    """Whether a prompt with several images gets the same tokens as in transformers."""


@dataclass(frozen=True)
class Family:
    model_type: str
    decoder: DecoderType
    tower: TowerType
    read: Callable[[Config, Config, Config, int], Vision]
    """From the settings of the model (with its `tower_type`) and its two processors, and the LLM's hidden size."""
    frames: Callable[[TokenRun, Any], Numbers] = lambda run, config: run.every(len(run.newline))
    """From a run and the model's config. By default, text separates the frames, so that a run is one."""
    vllm: Vllm | None = None
    """None where the plugin does not serve it."""
    mrope: bool = False
    """Survivors keep their own positions, instead of being renumbered."""
    video_newlines: int = 0
    """The newline tokens that end a video's features."""
    video_as_images: bool = False
    """A video has its own pixels, but its placeholders are those of images."""
    split_rows: bool = False
    """A text token follows each row of an image, and another one its last row. So a frame is several runs."""
    block_marks: str = ""
    """The input that marks the images, where their tokens may see each other in both directions."""
    idle_weights: Callable[[Config, int], int] = lambda config, hidden: 0
    """From the model's settings and the LLM's hidden size, to `ModelShape.idle_weights`."""
    scaling_processors: tuple[str, ...] = ()
    """Its image processors whose first step is to scale an image, by their class names before `ImageProcessor`."""
    own_size: bool = False
    """The processor scales every image to a longest edge of its own, which is where the image size goes."""
    any_decoder: bool = True
    """Whether `text_config` may name another type of decoder."""
    any_tower: bool = False
    """The same for `vision_config`."""
    flat: bool = False
    """Whether the decoder's sizes may stand at the top of the config."""
    tied: bool = False
    """The default of `tie_word_embeddings`."""
    inherits_tie: bool = False
    """Whether `text_config` can turn that on."""

    @property
    def bidirectional(self) -> bool:
        return bool(self.block_marks)

    def tower_type(self, vision_config: Config) -> TowerType:
        if not self.any_tower or (name := vision_config.get("model_type")) is None:
            return self.tower
        if name not in SHARED_TOWERS:
            known = " and ".join(SHARED_TOWERS)
            raise InputError(f"A vision encoder of type {name!r} cannot be costed or reduced. Only {known} can.")
        return SHARED_TOWERS[name]
