"""The work that calibration times: single kernels, small random models, and AIM's merging and ranking."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers import AutoModel, AutoModelForCausalLM, LlamaConfig, SiglipVisionConfig

from aim_tune.evaluate.clock import Call
from aim_tune.reduce.attention import LayerAttention, Visibility
from aim_tune.reduce.pagerank import pagerank
from analytic import kernels, llm, vision
from analytic.deployment import Deployment
from analytic.hardware import Device
from analytic.kernels import Amount, Work
from analytic.memory import cache_bytes
from analytic.request import Request
from analytic.shapes import Decoder, LayerKind, ModelShape, Tower
from analytic.steps.prune import score

DENSE = LayerKind("full", False)
PATCH = 16
MODEL_WEIGHT = 3
"""Whole models are what is to be predicted, and there are fewer runs of them than of single kernels."""


@dataclass(frozen=True)
class Sizes:
    """Large enough to fill the device and to spill its cache, and small enough for a round of a few seconds."""

    decoders: tuple[Decoder, ...]
    """One is deep, or the fit would charge each layer for what a call costs only once."""
    tokens: tuple[int, ...]
    towers: tuple[Tower, ...]
    images: tuple[tuple[int, int], ...]
    """How many images, and the patches along their side."""
    caches: tuple[tuple[int, int], ...]
    """How many sequences, and the tokens that each has in the KV cache."""
    repeats: int
    """Kernels launched in a row, so that waiting for the device is a small part of their time."""


def _tower(layers: int, hidden: int, heads: int) -> Tower:
    return Tower(layers, hidden, 4 * hidden, heads, 3 * PATCH**2, projector=())


SIZES = {
    "cpu": Sizes(
        decoders=(Decoder(20, 512, 1408, 8, 2, 64, 16000), Decoder(3, 1280, 3456, 10, 5, 128, 16000)),
        tokens=(24, 72, 200, 520, 1100),
        towers=(_tower(2, 640, 10), _tower(1, 1152, 16)),
        images=((1, 18), (1, 32), (3, 27)),
        caches=((1, 300), (1, 1500), (6, 1100)),
        repeats=1,
    ),
    "gpu": Sizes(
        decoders=(Decoder(24, 1024, 2816, 16, 4, 64, 32000), Decoder(6, 3072, 11008, 24, 8, 128, 32000)),
        tokens=(48, 200, 700, 2100, 6000),
        towers=(_tower(12, 768, 12), _tower(8, 1152, 16)),
        images=((1, 24), (6, 32), (24, 27)),
        caches=((1, 6000), (8, 2100), (24, 2100)),
        repeats=8,
    ),
}


@dataclass(frozen=True)
class Probe:
    runs: Sequence[Call]
    predict_ms: Callable[[Device], Amount]
    """One time for each run."""
    weight: float = 1
    """How much an error in one of these runs counts in the fit."""


@dataclass(frozen=True)
class Bench:
    place: torch.device
    dtype: torch.dtype
    sizes: Sizes

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.place, dtype=self.dtype)

    def probes(self) -> Iterator[Probe]:
        yield self._matmuls()
        for causal in (True, False):
            yield self._attention(causal)
        yield from self._cache()
        yield self._transposed()
        for decoder in self.sizes.decoders:
            yield self._language_model(decoder)
            yield self._ranking(decoder)
        for tower in self.sizes.towers:
            yield self._encoder(tower)

    def _repeated(self, calls: Sequence[Call], work: Callable[[Device], Work]) -> Probe:
        def repeat(call: Call) -> None:
            for _ in range(self.sizes.repeats):
                call()

        runs = [partial(repeat, call) for call in calls]
        return Probe(runs, lambda device: self.sizes.repeats * work(device).elapsed_ms(device, eager=False))

    def _matmuls(self) -> Probe:
        matrices = [(each.hidden, width) for each in self.sizes.decoders for width in (each.hidden, each.mlp)]
        shapes = [(rows, *matrix) for rows, matrix in product(self.sizes.tokens, matrices)]
        calls = [partial(linear, self.random(m, k), self.random(n, k)) for m, k, n in shapes]
        return self._repeated(calls, lambda device: kernels.matmul(device, *np.array(shapes, float).T))

    def _attention(self, causal: bool) -> Probe:
        shapes = [(n, each.heads, each.heads, each.head_dim) for n in self.sizes.tokens for each in self.sizes.decoders]
        attend: Callable[..., Tensor] = partial(scaled_dot_product_attention, is_causal=causal)
        calls = [partial(attend, *self.random(3, 1, n, heads, dim).transpose(2, 3)) for n, heads, _, dim in shapes]
        sizes = np.array(shapes, float).T
        return self._repeated(calls, lambda device: kernels.attention(device, *sizes, causal=causal))

    def _cache(self) -> Iterator[Probe]:
        """The two kernels of a decoding step that grow with the KV cache: attending to it, and appending to it."""
        attending, appending, sizes = [], [], []
        for decoder, (batch, tokens) in product(self.sizes.decoders, self.sizes.caches):
            keys, values = self.random(2, batch, decoder.kv_heads, tokens, decoder.head_dim)
            query, new = (self.random(batch, n, 1, decoder.head_dim) for n in (decoder.heads, decoder.kv_heads))
            attending.append(partial(scaled_dot_product_attention, query, keys, values, enable_gqa=True))
            appending.append(partial(torch.cat, [keys, new], dim=2))
            sizes.append((batch * cache_bytes(decoder, DENSE, tokens), decoder.heads / decoder.kv_heads))
        cached, heads_per_kv_head = np.array(sizes).T
        yield self._repeated(attending, lambda device: kernels.cached_attention(device, cached, heads_per_kv_head))
        # Reading and writing the keys moves as many bytes as keys and values hold.
        yield self._repeated(
            appending, lambda device: kernels.concatenate(device, cached) + kernels.passes(device, 0, 1)
        )

    def _transposed(self) -> Probe:
        """What a stock encoder block does twice to a residual stream that is laid out channel by channel."""

        def copy_and_add(stream: Tensor) -> Tensor:
            return stream + stream.contiguous()

        shapes = [(count, tower.hidden, side**2) for tower in self.sizes.towers for count, side in self.sizes.images]
        calls = [partial(copy_and_add, self.random(*shape).mT) for shape in shapes]
        moved = 10.0 * np.prod(shapes, axis=1)
        return self._repeated(
            calls, lambda device: kernels.passes(device, moved, 2) + kernels.transposition(device, moved)
        )

    def _language_model(self, decoder: Decoder) -> Probe:
        """Prefill at each length, and one token alone, which is what a decoding step costs before its cache grows."""
        config = LlamaConfig(
            num_hidden_layers=decoder.layers,
            hidden_size=decoder.hidden,
            intermediate_size=decoder.mlp,
            num_attention_heads=decoder.heads,
            num_key_value_heads=decoder.kv_heads,
            vocab_size=decoder.vocab,
        )
        model, shape = self._built(AutoModelForCausalLM, config), ModelShape("llama", decoder)
        tokens = np.array([1, *self.sizes.tokens])
        prompts = [torch.randint(decoder.vocab, (1, length), device=self.place) for length in tokens.tolist()]

        def predict_ms(device: Device) -> Amount:
            deployment = Deployment(device)
            layer_ms = llm.prefill_layer(shape, DENSE, tokens, deployment).elapsed_ms(device, eager=True)
            return decoder.layers * layer_ms + llm.head(shape, deployment).elapsed_ms(device, eager=True)

        return Probe([partial(model, prompt, logits_to_keep=1) for prompt in prompts], predict_ms, MODEL_WEIGHT)

    def _encoder(self, tower: Tower) -> Probe:
        runs, requests = [], []
        for count, side in self.sizes.images:
            config = SiglipVisionConfig(
                num_hidden_layers=tower.layers,
                hidden_size=tower.hidden,
                intermediate_size=tower.mlp,
                num_attention_heads=tower.heads,
                image_size=side * PATCH,
                patch_size=PATCH,
                vision_use_head=False,
            )
            # With channels last, the residual stream is not transposed. `_transposed` times what that would add.
            pixels = self.random(count, side * PATCH, side * PATCH, 3).permute(0, 3, 1, 2)
            runs.append(partial(self._built(AutoModel, config), pixels))
            requests.append(Request((), 0, (side**2,) * count))

        def predict_ms(device: Device) -> Amount:
            return [vision.encode(tower, each, Deployment(device)).elapsed_ms(device, eager=True) for each in requests]

        return Probe(runs, predict_ms, MODEL_WEIGHT)

    def _ranking(self, decoder: Decoder) -> Probe:
        tokens = np.array(self.sizes.tokens[1:])
        runs = [partial(self._rank, *self._queries_and_keys(decoder, length)) for length in tokens.tolist()]

        def predict_ms(device: Device) -> Amount:
            return score(decoder, "pagerank", tokens, Deployment(device)).elapsed_ms(device, eager=True)

        return Probe(runs, predict_ms)

    def _queries_and_keys(self, decoder: Decoder, tokens: int) -> list[Tensor]:
        return [self.random(1, tokens, n, decoder.head_dim).transpose(1, 2) for n in (decoder.heads, decoder.kv_heads)]

    def _rank(self, queries: Tensor, keys: Tensor) -> Tensor:
        order = torch.arange(queries.shape[2], device=self.place)[None]
        everyone = order >= 0
        return pagerank(LayerAttention(queries, keys, keys.shape[-1] ** -0.5, Visibility(), everyone, everyone, order))

    def _built(self, kind: Any, config: Any) -> Any:
        with self.place:
            return kind.from_config(config, dtype=self.dtype).eval()
