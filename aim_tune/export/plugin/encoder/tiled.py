"""vLLM's towers that encode tiles of one size: Idefics3's, CLIP and SigLIP. None of their tiles is padded."""

import math
from typing import Any

import torch
from torch import Tensor

from aim_tune.export.plugin.encoder.attention import weigh_keys
from aim_tune.export.plugin.seams import intercept_forward
from aim_tune.reduce.patches import shrink_positions
from aim_tune.runtime.encoder.call import Call
from aim_tune.runtime.encoder.tiled import TiledTower
from aim_tune.runtime.undo import Forward
from analytic.families.towers import TowerType
from analytic.steps.encode import scaled_side


class TiledEncoder:
    parts = ("embeddings", "encoder", "post_layernorm")

    def __init__(self, kind: TowerType) -> None:
        self.kind, self.shared = kind, TiledTower(kind)
        self.call = Call()  # a worker encodes one batch at a time

    def merge(self, tower: Any, ratio: float) -> None:
        def enter_blocks(forward: Forward, kwargs: dict[str, Any]) -> Any:
            return forward(**kwargs | {"inputs_embeds": self.shared.merged(kwargs["inputs_embeds"], ratio, self.call)})

        intercept_forward(tower.encoder, enter_blocks, "inputs_embeds")
        weigh_keys(tower.encoder.layers, self.call)
        self._restore_output(tower)

    def downscale(self, tower: Any, ratio: float) -> None:
        embeddings, class_tokens = tower.embeddings, self.kind.class_tokens
        patch, places = embeddings.patch_size, embeddings.num_positions
        side = scaled_side(math.isqrt(places - class_tokens), ratio)

        def enter_embeddings(forward: Forward, kwargs: dict[str, Any]) -> Any:
            pixels = self.shared.shrunk(kwargs["pixel_values"], (patch, patch), ratio, self.call)
            return forward(**kwargs | {"pixel_values": pixels})

        def look_up(forward: Forward, kwargs: dict[str, Any]) -> Tensor:
            """As transformers stretches the positions. vLLM's CLIP cannot."""
            table = forward(torch.arange(places, device=embeddings.position_embedding.weight.device))
            grid = shrink_positions(table[class_tokens:], side, side, keep_edges=self.kind.rounds_positions)
            return torch.cat([table[:class_tokens], grid])

        intercept_forward(embeddings, enter_embeddings, "pixel_values")
        intercept_forward(embeddings.position_embedding, look_up)
        self._restore_output(tower)

    def _restore_output(self, tower: Any) -> None:
        """After the last norm, as in transformers. LLaVA has none, and may read the states of several blocks."""

        def leave(forward: Forward, kwargs: dict[str, Any]) -> Any:
            output = forward(**kwargs)
            return [*map(self.call.restore, output)] if isinstance(output, list) else self.call.restore(output)

        intercept_forward(tower.encoder if tower.post_layernorm is None else tower, leave)
