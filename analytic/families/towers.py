"""Vision encoders of fixed resolution, with the sizes that transformers assumes where a config omits them."""

from dataclasses import dataclass, replace

from analytic.errors import InputError
from analytic.families.fields import Config, size
from analytic.shapes import Tower

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "image_size", "patch_size")
_ENCODERS = {
    "clip_vision_model": (12, 768, 3072, 12, 224, 32),
    "siglip_vision_model": (12, 768, 3072, 12, 224, 16),
    "internvl_vision": (24, 1024, 4096, 16, 448, 14),
    "idefics3_vision": (12, 1152, 3072, 16, 224, 32),
}


@dataclass(frozen=True)
class Vit:
    tower: Tower
    pixels: int
    side: int
    patches: int

    def with_projector(self, *matrices: tuple[int, int]) -> Tower:
        return replace(self.tower, projector=matrices)


def read_vit(config: Config) -> Vit:
    vision, model_type = config["vision_config"], config["vision_config"]["model_type"]
    if model_type not in _ENCODERS:
        raise InputError(
            f"A vision encoder of type {model_type!r} cannot be costed. The supported types are {', '.join(_ENCODERS)}."
        )
    layers, hidden, mlp, heads, pixels, patch = map(size, [vision] * 6, _SIZES, _ENCODERS[model_type])
    head = model_type == "siglip_vision_model" and vision.get("vision_use_head", True)
    tower = Tower(layers, hidden, mlp, heads, size(vision, "num_channels", 3) * patch**2, (), pooling_head=head)
    class_token = model_type in ("clip_vision_model", "internvl_vision")
    return Vit(tower, pixels, pixels // patch, (pixels // patch) ** 2 + class_token)
