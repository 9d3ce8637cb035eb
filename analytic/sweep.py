"""Cost many settings at once.

A layer's cost depends only on its kind and its token count, so it is tabled once for every count. A setting's cost is
then a sum of look-ups along its schedule.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from analytic import llm, memory, reduction, vision
from analytic.deployment import Deployment
from analytic.request import Request
from analytic.roofline import head_roofline, layer_roofline
from analytic.schedule import Setting, layer_counts, merged_count, share_of
from analytic.shapes import LayerKind, ModelShape

Columns = dict[str, NDArray[np.float64]]


class Sweep:
    """The cost of each of `settings`, for any request of up to `most_tokens` tokens."""

    def __init__(self, shape: ModelShape, settings: Sequence[Setting], deployment: Deployment, most_tokens: int):
        self.shape, self.deployment = shape, deployment
        self.ratios, self.ratio_of = _distinct([setting.ratio for setting in settings])
        self.floors, self.floor_of = _distinct([setting.floor for setting in settings])
        rankers, ranker_of = _distinct([setting.ranker for setting in settings])
        # A setting that does not prune is one whose pruning starts after the last layer.
        self.l1 = np.array([setting.l1 or shape.layers for setting in settings], np.int64)
        self.l2 = np.array([setting.l2 or shape.layers + 1 for setting in settings], np.int64)
        self.reduces = np.array([setting.ratio < 1 or setting.l1 is not None for setting in settings])
        self.kinds = shape.decoder.kinds()
        lengths = np.maximum(np.arange(most_tokens + 1), 1)
        self.tables = {kind: _layer_table(shape, kind, lengths, deployment) for kind in set(self.kinds)}
        # Linear attention has no scores: such a layer drops tokens by an earlier layer's, as cheaply as at random.
        self.rank_ms = np.concatenate(
            [
                reduction.rank(shape.decoder, ranker, lengths, deployment).elapsed_ms(deployment.device, eager=True)
                for ranker in [*rankers, "random"]
            ]
        )
        self.ranker_offset, self.unscored_offset = ranker_of * len(lengths), len(rankers) * len(lengths)
        self.weight_bytes = memory.weight_bytes(shape, deployment)
        self.head_ms = llm.head(shape, deployment).elapsed_ms(deployment.device, deployment.eager)
        self.reduce = lru_cache(maxsize=1)(self._reduce)

    def _reduce(self, frames: tuple[int, ...]) -> tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.float64]]:
        """Visual tokens [layers, settings], which layers rank [layers - 1, settings], and merging's time."""
        sizes, counts = np.unique(np.array(frames, np.int64), return_counts=True)
        kept = np.array([[merged_count(size, ratio) for size in sizes.tolist()] for ratio in self.ratios], np.int64)
        merged = kept @ counts
        first = merged[self.ratio_of]
        last = np.array([share_of(merged, floor) for floor in self.floors])[self.floor_of, self.ratio_of]
        visual = layer_counts(first, last, self.l1, self.l2, np.arange(1, self.shape.layers + 1)[:, None])
        merging = reduction.merge(self.shape, frames, self.ratios, self.deployment)
        merge_ms = merging.elapsed_ms(self.deployment.device, eager=True)[self.ratio_of] * self.reduces
        return visual, (visual[1:] < visual[:-1]) & (visual[1:] > 0), merge_ms

    def cost(self, request: Request) -> Columns:
        shape, deployment, decoder = self.shape, self.deployment, self.shape.decoder
        visual, ranks, merge_ms = self.reduce(request.frames)
        tokens = visual + request.text_tokens
        totals, rank_ms = np.zeros((len(merge_ms), 6)), np.zeros(len(merge_ms))
        for layer, kind in enumerate(self.kinds):
            totals += self.tables[kind].take(tokens[layer], axis=0)
            if layer + 1 < shape.layers:
                offset = self.unscored_offset if kind.attention == "linear" else self.ranker_offset
                rank_ms += self.rank_ms.take(tokens[layer] + offset) * ranks[layer]
        tflops, roofline_ms, layers_ms, decode_ms, cache_bytes, peak_cache_bytes = totals.T
        head_tflops, head_roofline_ms = head_roofline(decoder, deployment.device)

        encoding = vision.encode(shape.tower, request, deployment)
        vision_ms = np.full_like(rank_ms, encoding.elapsed_ms(deployment.device, deployment.eager))
        llm_ms = layers_ms + self.head_ms
        prefill_ms = merge_ms + rank_ms + llm_ms
        decode_ms = decode_ms + self.head_ms

        in_llm = peak_cache_bytes + memory.layer_activation_bytes(decoder, tokens[0], deployment)
        in_llm += reduction.rank_bytes(decoder, tokens[0], deployment) * ranks.any(axis=0)
        in_llm = np.maximum(in_llm, reduction.merge_bytes(shape, request.frames, deployment) * self.reduces)
        in_llm += memory.prompt_bytes(shape, request.tokens, deployment)
        working_bytes = np.maximum(in_llm, memory.vision_activation_bytes(shape.tower, request))
        return {
            "llm_tflops": tflops + head_tflops,
            "roofline_ms": roofline_ms + head_roofline_ms,
            "vision_tflops": np.full_like(rank_ms, encoding.flops / deployment.batch_size / 1e12),
            "vision_ms": vision_ms,
            "merge_ms": merge_ms,
            "rank_ms": rank_ms,
            "llm_ms": llm_ms,
            "prefill_ms": prefill_ms,
            "ttft_ms": vision_ms + prefill_ms,
            "decode_ms_per_token": decode_ms,
            "request_ms": vision_ms + prefill_ms + (deployment.answer_tokens - 1) * decode_ms,
            "weights_gb": np.full_like(rank_ms, self.weight_bytes / 1e9),
            "kv_cache_gb": deployment.batch_size * cache_bytes / 1e9,
            "memory_gb": (self.weight_bytes + deployment.batch_size * working_bytes + memory.RUNTIME_BYTES) / 1e9,
        }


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


def _distinct(values: list) -> tuple[list, NDArray[np.intp]]:
    """The distinct values, and the place of each of `values` among them."""
    places: dict = {}
    index = np.array([places.setdefault(value, len(places)) for value in values], np.intp)
    return list(places), index
