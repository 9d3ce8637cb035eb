"""Published GPU measurements, and our predictions of them. Shared by `fit_devices` and `cost_accuracy`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from analytic import kernels, llm
from analytic.deployment import Deployment
from analytic.hardware import Device
from analytic.shapes import Decoder, LayerKind, ModelShape

MEASURED = {
    "a100-80gb": "a100_sxm",
    "h100": "h100_sxm",
    "h200": "h200_sxm",
    "b200": "b200_sxm",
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


def read(data: Path, table: str, device: str | None = None) -> pd.DataFrame:
    rows = pd.read_csv(data / "gpu" / f"{table}.csv")
    return rows if device is None else rows[rows.device == MEASURED[device]]


def gemm_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    return kernels.matmul(device, *rows[["m", "k", "n"]].to_numpy(float).T).device_ms


def attention_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    sizes = rows[["tokens", "heads", "kv_heads", "head_dim"]].to_numpy(float).T
    return kernels.attention(device, *sizes, causal=True).device_ms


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
