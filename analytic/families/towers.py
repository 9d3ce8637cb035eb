"""The kinds of vision encoder, with the sizes that transformers assumes where a config omits them."""

from dataclasses import dataclass, replace
from typing import Literal

from analytic.families.fields import Config, size
from analytic.shapes import Tower

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "image_size", "patch_size")


@dataclass(frozen=True)
class TowerType:
    """A kind of vision encoder, as cost and the encoder step need to know it."""

    sizes: tuple[int, ...] = ()
    """The defaults of _SIZES. An encoder without them takes images of any size."""
    layout: Literal["packed", "glm", "pixtral", "siglip2", "gemma4"] = "packed"
    """How one that takes any size holds its patches. Qwen's is the packed one."""
    class_tokens: int = 0
    """They come before the patches, and are never merged or resized."""
    pooling_head: bool = False
    asks_to_interpolate: bool = False
    """Whether it must be told to stretch its positions over a grid of another size. The others just do."""
    rounds_positions: bool = False
    """Whether it stretches them by rounding each patch's place down, which skips the last row and column."""
    blocks_input: str = "inputs_embeds"


CLIP = TowerType((12, 768, 3072, 12, 224, 32), class_tokens=1, asks_to_interpolate=True)
SIGLIP = TowerType((12, 768, 3072, 12, 224, 16), pooling_head=True, asks_to_interpolate=True)
SHARED_TOWERS = {"clip_vision_model": CLIP, "siglip_vision_model": SIGLIP}


@dataclass(frozen=True)
class Vit:
    tower: Tower
    pixels: int
    side: int
    patches: int

    def with_projector(self, *matrices: tuple[int, int]) -> Tower:
        return replace(self.tower, projector=matrices)


def read_tower(vision: Config, defaults: tuple[int, int, int, int, int]) -> tuple[Tower, int]:
    """An encoder of any size and the side of its patch, from the default layers, sizes, heads and patch."""
    layers, hidden, mlp, heads, patch = map(size, [vision] * 5, (*_SIZES[:4], "patch_size"), defaults)
    return Tower(layers, hidden, mlp, heads, size(vision, "num_channels", 3) * patch**2, ()), patch


def read_vit(config: Config) -> Vit:
    vision, kind = config["vision_config"], config["tower_type"]
    layers, hidden, mlp, heads, pixels, patch = map(size, [vision] * 6, _SIZES, kind.sizes)
    head = kind.pooling_head and vision.get("vision_use_head", True)
    tower = Tower(layers, hidden, mlp, heads, size(vision, "num_channels", 3) * patch**2, (), pooling_head=head)
    return Vit(tower, pixels, pixels // patch, (pixels // patch) ** 2 + kind.class_tokens)
