"""Let each survivor keep its own M-RoPE position, although vLLM numbers a prompt before its encoder has run.

Text keeps the positions that it has in the unreduced prompt, whichever tokens survive, so only rows and columns are
unknown in advance. Every placeholder is first given the corner of its frame. A survivor's row and column then travel
with its embedding, through the encoder cache and any chunking, and are added just before the layers run. Qwen3-VL's
deepstack features reach the layers by the same route: spare channels, then a buffer whose address never changes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.multimodal.inputs import PlaceholderRange

from aim_tune.export.manifest import Manifest
from aim_tune.export.plugin.seams import overrides
from analytic.families.family import Encoded

_BASE = 256  # bfloat16 holds whole numbers up to here, so a row or a column takes two digits
_CHANNELS = 4


class KeptPositions(torch.nn.Module):
    """Mixed into a Qwen model."""

    manifest: Manifest
    config: Any
    cell_offsets: Tensor

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        # The row and column of each token of the current step.
        offsets = torch.zeros(2, vllm_config.scheduler_config.max_num_batched_tokens, dtype=torch.long)
        self.register_buffer("cell_offsets", offsets, persistent=False)

    @overrides
    def get_mrope_input_positions(self, input_tokens: list[int], mm_features: list[Any]) -> tuple[Tensor, int]:
        """Let the stock model number the unreduced prompt, and pick from that."""
        repeats, corners = np.ones(len(input_tokens), np.int64), np.arange(len(input_tokens))
        for feature in mm_features:
            place, cells = feature.mm_position, math.prod(self._grid(feature.data[f"{feature.modality}_grid_thw"].data))
            kept = self.manifest.config.merged_count(cells)
            slots = np.arange(place.length) if place.is_embed is None else np.flatnonzero(place.is_embed.cpu())
            frames = place.offset + slots.reshape(-1, kept)
            repeats[frames[:, -1]] += cells - kept
            corners[frames] = frames[:, :1]
        starts = np.concatenate([[0], repeats.cumsum()]).tolist()

        def unreduced(feature: Any) -> Any:
            start, stop = (starts[feature.mm_position.offset + n] for n in (0, feature.mm_position.length))
            return replace(feature, mm_position=PlaceholderRange(start, stop - start))

        stock: Any = super()
        tokens = np.repeat(input_tokens, repeats).tolist()
        positions, delta = stock.get_mrope_input_positions(tokens, [unreduced(each) for each in mm_features])
        return positions[:, np.take(starts, corners)], delta + len(tokens) - len(input_tokens)

    def spare_channels(self, items: Sequence[Encoded]) -> np.ndarray:
        """[tokens, 4]: the digits of every token's row and column, before merging."""
        cells = []
        for item in items:
            rows, columns = self._grid(item.size)
            cells.append(np.stack(np.divmod(np.arange(item.tokens) % (rows * columns), columns), axis=1))
        return np.concatenate(np.divmod(np.concatenate(cells), _BASE), axis=1)

    @overrides
    def embed_input_ids(
        self, input_ids: Tensor, multimodal_embeddings: Any = None, *, is_multimodal: Tensor | None = None
    ) -> Tensor:
        if multimodal_embeddings is not None and len(multimodal_embeddings):
            digits = torch.cat([each[:, -_CHANNELS:] for each in multimodal_embeddings]).long()
            self.cell_offsets.T[: len(input_ids)][is_multimodal] = digits[:, :2] * _BASE + digits[:, 2:]
            multimodal_embeddings = [each[:, :-_CHANNELS] for each in multimodal_embeddings]
        stock: Any = super()
        return stock.embed_input_ids(input_ids, multimodal_embeddings, is_multimodal=is_multimodal)

    def forward(self, input_ids: Tensor | None, positions: Tensor, *args: Any, **kwargs: Any) -> Any:
        # In place, because CUDA graphs read positions from the runner's buffer, which it refills at every step.
        positions[1:] += self.cell_offsets[:, : positions.shape[1]]
        self.cell_offsets.zero_()
        return super().forward(input_ids, positions, *args, **kwargs)

    def _grid(self, size: Any) -> tuple[int, int]:
        merge_size = self.config.vision_config.spatial_merge_size
        return int(size[1]) // merge_size, int(size[2]) // merge_size
