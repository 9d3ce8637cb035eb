"""Published GPU measurements, and our predictions of them. Shared by `fit_devices` and `cost_accuracy`."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from analytic import kernels, llm
from analytic.cost import cost_of
from analytic.deployment import Deployment
from analytic.elementwise import RMS_NORM, elementwise
from analytic.hardware import Device
from analytic.request import Request
from analytic.schedule import Setting
from analytic.shapes import Decoder, LayerKind, ModelShape

MEASURED = {
    "a100-80gb": "a100_sxm",
    "h100": "h100_sxm",
    "h200": "h200_sxm",
    "b200": "b200_sxm",
    "b300": "b300_sxm",
    "l40s": "l40s",
    "rtx-pro-6000": "rtx_pro_6000_server",
}
"""Our name of each measured device, and its name in the tables."""
WHOLE_MODEL_DEVICE = "a100-80gb"
WHOLE_MODELS = {
    "NousResearch/Llama-2-7b-hf": Decoder(32, 4096, 11008, 32, 32, 128, 32000),
    "NousResearch/Llama-2-13b-hf": Decoder(40, 5120, 13824, 40, 40, 128, 32000),
    "mistralai/Mistral-7B-v0.1": Decoder(32, 4096, 14336, 32, 8, 128, 32000),
}
EAGER_SCORE_BYTES = 32
"""Eager attention writes, scales, masks, widens, normalises, narrows and reads each score."""

# Whole-model prefill alone cannot tell host overhead, elementwise traffic and arithmetic apart. These can.
RMS_NORM_MS = {1024: 0.0782, 4096: 0.2799, 16384: 0.9856, 32768: 1.9191}
"""transformers' LlamaRMSNorm on 2,048 rows of each width, on an A100-80GB (linkedin/Liger-Kernel@8059abc)."""


class Decoding(NamedTuple):
    """Published times for each new token on an A100-80GB, by batch size."""

    model: str
    prompt_tokens: int
    new_tokens: int
    includes_prefill: bool
    ms_per_token: dict[int, float]

    def at(self, *batches: int) -> "Decoding":
        return self._replace(ms_per_token={batch: self.ms_per_token[batch] for batch in batches})


def _from_seconds(model: str, seconds: dict[int, float]) -> Decoding:
    """optimum-benchmark gives the time of all 511 steps after the first token."""
    return Decoding(model, 256, 512, False, {batch: 1e3 * total / 511 for batch, total in seconds.items()})


OPTIMUM_13B = Decoding(
    "NousResearch/Llama-2-13b-hf", 512, 512, True, {1: 36.96, 2: 37.35, 4: 37.89, 8: 47.37, 16: 69.94}
)
"""huggingface/optimum@0a0337f, tests/benchmark/README.md"""
BENCHMARK_7B = _from_seconds(
    "NousResearch/Llama-2-7b-hf", {1: 13.2, 2: 13.4, 4: 13.7, 8: 13.9, 16: 17.1, 32: 26.4, 64: 44.2}
)
"""huggingface/optimum-benchmark@f75d9f9, examples/running-llamas/artifacts/Llama-7b/short_report.csv, the fp16 rows"""
BENCHMARK_13B = _from_seconds("NousResearch/Llama-2-13b-hf", {1: 17.0, 2: 17.0, 4: 17.6, 8: 19.9, 16: 27.5, 32: 41.1})
"""The same for Llama-13b, at c8bbe4e."""
HOST_BOUND, CACHE_BOUND = OPTIMUM_13B.at(1, 2, 4), BENCHMARK_7B.at(16, 32, 64)
"""What the host's overhead and the copying of the cache are fitted to. No fit sees the other decoding times."""


def read(data: Path, table: str, device: str | None = None) -> pd.DataFrame:
    rows = pd.read_csv(data / "gpu" / f"{table}.csv")
    return rows if device is None else rows[rows.device == MEASURED[device]]


def gemm_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    return kernels.matmul(device, *rows[["m", "k", "n"]].to_numpy(float).T).elapsed_ms(device, eager=False)


def attention_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    sizes = rows[["tokens", "heads", "kv_heads", "head_dim"]].to_numpy(float).T
    return kernels.attention(device, *sizes, causal=True).elapsed_ms(device, eager=False)


def whole_model_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    """These runs are plain forward passes, which compute float32 logits at every position."""
    times = []
    for row in rows.itertuples():
        decoder, deployment = WHOLE_MODELS[row.model], Deployment(device, batch_size=row.batch)
        shape = ModelShape("llama", decoder)
        layer = llm.prefill_layer(shape, LayerKind("full", False), row.tokens, deployment)
        if row.attention == "eager":
            layer += kernels.passes(device, EAGER_SCORE_BYTES * row.batch * decoder.heads * row.tokens**2, 6)
        head = llm.head(shape, replace(deployment, batch_size=1))
        head += kernels.matmul(device, row.batch * row.tokens, decoder.hidden, decoder.vocab)
        times.append(decoder.layers * layer.elapsed_ms(device, eager=True) + head.elapsed_ms(device, eager=True))
    return np.array(times)


def rms_norm_ms(device: Device) -> np.ndarray:
    """Timed by CUDA events, so without the host's share."""
    return elementwise(Deployment(device), RMS_NORM, 2048 * np.array(list(RMS_NORM_MS))).device_ms(device, eager=True)


def decode_ms(device: Device, run: Decoding) -> np.ndarray:
    shape, request = ModelShape("llama", WHOLE_MODELS[run.model]), Request((), run.prompt_tokens)
    times = []
    for batch in run.ms_per_token:
        cost = cost_of(shape, [request], Setting(), Deployment(device, batch_size=batch, answer_tokens=run.new_tokens))
        times.append(cost.request_ms / run.new_tokens if run.includes_prefill else cost.decode_ms_per_token)
    return np.array(times)
