"""Cost many settings at once.

A layer's cost depends only on its kind and its token count, so it is tabled once for every count. A setting's cost is
then a sum of look-ups along its schedule.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from analytic import llm, memory, vision
from analytic.deployment import Deployment
from analytic.request import Request
from analytic.roofline import head_roofline, layer_roofline
from analytic.schedule import Setting
from analytic.shapes import LayerKind, ModelShape
from analytic.steps.step import Counts, Tally

CostColumns = dict[str, NDArray[np.float64]]


class Sweep:
    """The cost of each of `settings`, for any request of up to `most_tokens` tokens."""

    def __init__(self, shape: ModelShape, settings: Sequence[Setting], deployment: Deployment, most_tokens: int = 0):
        self.shape, self.settings, self.deployment, self.most_tokens = shape, settings, deployment, most_tokens
        self.steps = [step.cost(settings, shape, deployment, most_tokens) for step in settings[0].steps()]
        self.kinds = shape.decoder.kinds()
        self.weight_bytes = memory.weight_bytes(shape, deployment)
        self.head_ms = llm.head(shape, deployment).elapsed_ms(deployment.device, deployment.eager)
        self.visual_tokens = lru_cache(maxsize=1)(self._visual_tokens)

    @cached_property
    def tables(self) -> dict[LayerKind, NDArray[np.float64]]:
        lengths = np.maximum(np.arange(self.most_tokens + 1), 1)
        return {kind: _layer_table(self.shape, kind, lengths, self.deployment) for kind in set(self.kinds)}

    def _visual_tokens(self, frames: tuple[int, ...]) -> Counts:
        visual = np.broadcast_to(np.int64(sum(frames)), (self.shape.layers, len(self.settings)))
        for step in self.steps:
            visual = step.tokens_left(frames, visual)
        return visual

    def tally(self, request: Request) -> Tally:
        encoding = vision.encode(self.shape.tower, request, self.deployment)
        encoding_bytes = memory.vision_activation_bytes(self.shape.tower, request)
        tally = Tally(request, self.visual_tokens(request.frames), encoding, encoding_bytes)
        for step in self.steps:
            step.add_to(tally)
        return tally

    def cost(self, request: Request) -> CostColumns:
        shape, deployment, decoder, device = self.shape, self.deployment, self.shape.decoder, self.deployment.device
        tally = self.tally(request)
        tokens = tally.visual + request.text_tokens
        totals = np.zeros((len(self.settings), 6))
        for layer, kind in enumerate(self.kinds):
            totals += self.tables[kind].take(tokens[layer], axis=0)
        tflops, roofline_ms, layers_ms, decode_ms, cache_bytes, peak_cache_bytes = totals.T
        head_tflops, head_roofline_ms = head_roofline(decoder, device)

        vision_ms = tally.vision.elapsed_ms(device, deployment.eager)
        merge_ms = tally.merging.elapsed_ms(device, eager=True)
        llm_ms = layers_ms + self.head_ms
        prefill_ms = merge_ms + tally.ranking_ms + llm_ms
        decode_ms = decode_ms + self.head_ms

        in_llm = peak_cache_bytes + memory.layer_activation_bytes(decoder, tokens[0], deployment) + tally.ranking_bytes
        in_llm = np.maximum(in_llm, tally.merging_bytes) + memory.prompt_bytes(shape, request.tokens, deployment)
        working_bytes = np.maximum(in_llm, tally.vision_bytes)
        columns = {
            "llm_tflops": tflops + head_tflops,
            "roofline_ms": roofline_ms + head_roofline_ms,
            "vision_tflops": tally.vision.flops / deployment.batch_size / 1e12,
            "vision_ms": vision_ms,
            "merge_ms": merge_ms,
            "rank_ms": tally.ranking_ms,
            "llm_ms": llm_ms,
            "prefill_ms": prefill_ms,
            "ttft_ms": vision_ms + prefill_ms,
            "decode_ms_per_token": decode_ms,
            "request_ms": vision_ms + prefill_ms + (deployment.answer_tokens - 1) * decode_ms,
            "weights_gb": self.weight_bytes / 1e9,
            "kv_cache_gb": deployment.batch_size * cache_bytes / 1e9,
            "memory_gb": (self.weight_bytes + deployment.batch_size * working_bytes + memory.RUNTIME_BYTES) / 1e9,
        }
        return {key: np.broadcast_to(values, len(self.settings)) for key, values in columns.items()}


def _layer_table(shape: ModelShape, kind: LayerKind, tokens: NDArray, deployment: Deployment) -> NDArray[np.float64]:
    """[tokens, 6]. Decoding is costed halfway through the answer, which is its mean."""
    decoder, device, eager = shape.decoder, deployment.device, deployment.eager
    return np.column_stack(
        [
            *layer_roofline(decoder, kind, tokens, device),
            llm.prefill_layer(shape, kind, tokens, deployment).elapsed_ms(device, eager),
            llm.decode_layer(shape, kind, tokens + deployment.answer_tokens / 2, deployment).elapsed_ms(device, eager),
            memory.cache_bytes(decoder, kind, tokens),
            memory.peak_cache_bytes(decoder, kind, tokens, deployment),
        ]
    )
