"""Cost many settings at once.

A layer's cost depends only on its kind and its token count, so it is tabled once for every count. A setting's cost is
then a sum of look-ups along its schedule.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from analytic import llm, memory, vision
from analytic.deployment import Deployment
from analytic.kernels import Amount, Work
from analytic.request import Request
from analytic.roofline import head_roofline, layer_roofline
from analytic.schedule import Setting
from analytic.shapes import LayerKind, ModelShape
from analytic.steps.step import Counts, Stage, Step, Tally, distinct

CostColumns = dict[str, NDArray[np.float64]]


class _Variants:
    """The distinct ways in which `settings` use `steps`, and each step's cost for those."""

    def __init__(
        self,
        steps: list[type[Step]],
        settings: Sequence[Setting],
        shape: ModelShape,
        deployment: Deployment,
        most_tokens: int,
    ) -> None:
        values_of = attrgetter(*(parameter.name for step in steps for parameter in step.parameters()))
        _, self.variant_of = distinct(list(map(values_of, settings)))
        _, first_rows = np.unique(self.variant_of, return_index=True)
        self.settings = [settings[row] for row in first_rows.tolist()]
        self.costs = [step.cost(self.settings, shape, deployment, most_tokens) for step in steps]

    def tallied(self, tally: Tally) -> Tally:
        for cost in self.costs:
            cost.add_to(tally)
        return tally

    def spread(self, amount: Amount) -> NDArray[np.float64]:
        """From one amount, or one for each variant, to one for each setting."""
        return np.full(len(self.settings), amount)[self.variant_of]

    def spread_work(self, work: Work) -> Work:
        return Work(*map(self.spread, vars(work).values()))


class Sweep:
    """The cost of each of `settings`, for any request of up to `most_tokens` tokens.

    The steps up to the encoder change only the encoder's figures, and the later steps only the LLM's. A search crosses
    every variant of one side with every variant of the other, so each side is costed once for each of its own.
    """

    def __init__(self, shape: ModelShape, settings: Sequence[Setting], deployment: Deployment, most_tokens: int = 0):
        self.shape, self.deployment, self.most_tokens = shape, deployment, most_tokens
        self.encoders = _Variants(settings[0].steps(last=Stage.ENCODER), settings, shape, deployment, most_tokens)
        self.schedules = _Variants(settings[0].steps(Stage.PROMPT), settings, shape, deployment, most_tokens)
        self.kinds = shape.decoder.kinds()
        self.weight_bytes = memory.weight_bytes(shape, deployment)
        self.head_ms = llm.head(shape, deployment).elapsed_ms(deployment.device, deployment.eager)
        self.head_tflops, self.head_roofline_ms = head_roofline(shape.decoder, deployment.device)
        # Requests that differ only in their text share these, if they follow each other.
        self._counts = lru_cache(maxsize=1)(self._schedule_counts)
        self._encoding = lru_cache(maxsize=1)(self._encoder_tally)

    @cached_property
    def tables(self) -> dict[LayerKind, NDArray[np.float64]]:
        lengths = np.maximum(np.arange(self.most_tokens + 1), 1)
        return {kind: _layer_table(self.shape, kind, lengths, self.deployment) for kind in set(self.kinds)}

    def visual_tokens(self, frames: tuple[int, ...]) -> Counts:
        return self._counts(frames)[:, self.schedules.variant_of]

    def tally(self, request: Request) -> Tally:
        """With an amount for each setting."""
        encoding, reducing = self._encoding(replace(request, text_tokens=0)), self._llm_tally(request)
        return Tally(
            request,
            visual=self.visual_tokens(request.frames),
            vision=self.encoders.spread_work(encoding.vision),
            vision_bytes=self.encoders.spread(encoding.vision_bytes),
            merging=self.schedules.spread_work(reducing.merging),
            merging_bytes=self.schedules.spread(reducing.merging_bytes),
            ranking_ms=self.schedules.spread(reducing.ranking_ms),
            ranking_bytes=self.schedules.spread(reducing.ranking_bytes),
        )

    def cost(self, request: Request) -> CostColumns:
        deployment = self.deployment
        encoding = self._encoding(replace(request, text_tokens=0))
        vision_ms = self.encoders.spread(encoding.vision.elapsed_ms(deployment.device, deployment.eager))
        columns = {key: self.schedules.spread(values) for key, values in self._llm_cost(request).items()}
        ttft_ms = vision_ms + columns["prefill_ms"]
        working_bytes = np.maximum(columns.pop("working_bytes"), self.encoders.spread(encoding.vision_bytes))
        return columns | {
            "vision_tflops": self.encoders.spread(encoding.vision.flops / deployment.batch_size / 1e12),
            "vision_ms": vision_ms,
            "ttft_ms": ttft_ms,
            "request_ms": ttft_ms + (deployment.answer_tokens - 1) * columns["decode_ms_per_token"],
            "memory_gb": (self.weight_bytes + deployment.batch_size * working_bytes + memory.RUNTIME_BYTES) / 1e9,
        }

    def _schedule_counts(self, frames: tuple[int, ...]) -> Counts:
        visual = np.broadcast_to(np.int64(sum(frames)), (self.shape.layers, len(self.schedules.settings)))
        for cost in self.schedules.costs:
            visual = cost.tokens_left(frames, visual)
        return visual

    def _encoder_tally(self, request: Request) -> Tally:
        tower = self.shape.tower
        unreduced = np.full((self.shape.layers, len(self.encoders.settings)), sum(request.frames))
        work = vision.encode(tower, request, self.deployment)
        return self.encoders.tallied(Tally(request, unreduced, work, memory.vision_activation_bytes(tower, request)))

    def _llm_tally(self, request: Request) -> Tally:
        return self.schedules.tallied(Tally(request, self._counts(request.frames), vision=Work(), vision_bytes=0.0))

    def _llm_cost(self, request: Request) -> dict[str, Amount]:
        """For each variant of the steps after the encoder."""
        shape, deployment = self.shape, self.deployment
        tally = self._llm_tally(request)
        tokens = tally.visual + request.text_tokens
        totals = np.zeros((len(self.schedules.settings), 6))
        for layer, kind in enumerate(self.kinds):
            totals += self.tables[kind].take(tokens[layer], axis=0)
        tflops, roofline_ms, layers_ms, decode_ms, cache_bytes, peak_cache_bytes = totals.T

        merge_ms = tally.merging.elapsed_ms(deployment.device, eager=True)
        llm_ms = layers_ms + self.head_ms
        activation_bytes = memory.layer_activation_bytes(shape.decoder, tokens[0], deployment)
        peak_bytes = np.maximum(peak_cache_bytes + activation_bytes + tally.ranking_bytes, tally.merging_bytes)
        return {
            "llm_tflops": tflops + self.head_tflops,
            "roofline_ms": roofline_ms + self.head_roofline_ms,
            "merge_ms": merge_ms,
            "rank_ms": tally.ranking_ms,
            "llm_ms": llm_ms,
            "prefill_ms": merge_ms + tally.ranking_ms + llm_ms,
            "decode_ms_per_token": decode_ms + self.head_ms,
            "weights_gb": self.weight_bytes / 1e9,
            "kv_cache_gb": deployment.batch_size * cache_bytes / 1e9,
            "working_bytes": peak_bytes + memory.prompt_bytes(shape, request.tokens, deployment),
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
