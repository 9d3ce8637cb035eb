"""Put the encoder step into a stock model's vision tower, and take it out again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from aim_tune.runtime.encoder.packed import PackedTower
from aim_tune.runtime.encoder.tiled import TiledTower
from aim_tune.runtime.undo import Forward, wrap
from analytic.errors import InputError

_TOWERS: dict[str, TiledTower | PackedTower] = {
    "SiglipVisionModel": TiledTower(asks_to_interpolate=True),
    "CLIPVisionModel": TiledTower(class_tokens=1, asks_to_interpolate=True),
    "InternVLVisionModel": TiledTower(class_tokens=1, blocks_input="hidden_states"),
    "Idefics3VisionTransformer": TiledTower(rounds_positions=True),
    "SmolVLMVisionTransformer": TiledTower(rounds_positions=True),
    "Qwen2VisionTransformerPretrainedModel": PackedTower(),
    "Qwen2_5_VisionTransformerPretrainedModel": PackedTower(),
    "Qwen3VLVisionModel": PackedTower(),
    "Qwen3VLMoeVisionModel": PackedTower(),
    "Qwen3_5VisionModel": PackedTower(),
}


@contextmanager
def reduced_encoder(model: Any, ratio: float, method: str) -> Iterator[None]:
    """Run the blocks of the model's vision encoder on the share `ratio` of the patches, until the block ends."""
    with ExitStack() as undo:
        if ratio < 1:
            tower = model.get_encoder("image")
            if (kind := _TOWERS.get(type(tower).__name__)) is None:
                raise InputError(
                    f"encoder_ratio does not know how a {type(tower).__name__} lays out its patches. It works on "
                    "SigLIP, CLIP, InternViT, Idefics3 and Qwen encoders. Leave it out."
                )
            install = {"merge": kind.merge, "downscale": kind.downscale}[method]
            install(undo, tower, ratio)
            wrap(undo, tower, "forward", partial(_with_named_outputs, tower))
        yield


def _with_named_outputs(tower: Any, forward: Forward, kwargs: dict[str, Any]) -> Any:
    """The step finds the tower's outputs by name, also for a caller who wants a tuple."""
    outputs = forward(**kwargs | {"return_dict": True})
    return outputs.to_tuple() if kwargs.get("return_dict", tower.config.return_dict) is False else outputs
