"""Put the encoder step into the vision tower of a vLLM model, for good."""

from typing import Any

from aim_tune.export.plugin.encoder.packed import PackedEncoder
from aim_tune.export.plugin.encoder.tiled import TiledEncoder
from aim_tune.export.plugin.seams import VllmChanged, looking_in_vllm
from analytic.families import family_of


def reduce_encoder(model: Any, ratio: float, method: str) -> None:
    kind = family_of(model).tower_type(model.config.vision_config.to_dict())
    patcher = TiledEncoder(kind) if kind.sizes else PackedEncoder()
    towers = [each for each in model.modules() if all(hasattr(each, part) for part in patcher.parts)]
    if len(towers) != 1:
        raise VllmChanged(f"its model does not hold one vision encoder with {', '.join(patcher.parts)}")
    with looking_in_vllm():
        {"merge": patcher.merge, "downscale": patcher.downscale}[method](towers[0], ratio)
