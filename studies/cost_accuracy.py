"""The error of the GPU model on measurements left out of its fit, beside the plain roofline's.

python -m studies.cost_accuracy DATA_FOLDER
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from sklearn.model_selection import GroupKFold

from analytic.devices import find_device
from analytic.hardware import Device
from analytic.roofline import head_roofline, layer_roofline
from analytic.shapes import LayerKind
from studies import gpu_measurements as measured
from studies.fit_devices import fit_attention, fit_gemm, fit_whole_models

Fit = Callable[[Device, pd.DataFrame], Device]
Predict = Callable[[Device, pd.DataFrame], np.ndarray]
FOLDS = 5
LENDERS = {
    "a100-80gb": "h100",
    "h100": "a100-80gb",
    "h200": "h100",
    "b200": "h100",
    "b300": "b200",
    "l40s": "a100-80gb",
    "rtx-pro-6000": "l40s",
}
"""For each measured device, another one whose fit it is also predicted with."""


def held_out_errors(device: Device, rows: pd.DataFrame, shape: list[str], fit: Fit, predict: Predict) -> np.ndarray:
    """Each row's relative error, from a fit that saw no row with the same `shape`, at any length."""
    groups = rows.groupby(shape).ngroup()
    predicted = np.empty(len(rows))
    for seen, unseen in GroupKFold(min(FOLDS, groups.nunique())).split(rows, groups=groups):
        predicted[unseen] = predict(fit(device, rows.iloc[seen]), rows.iloc[unseen])
    return predicted / rows.latency_ms.to_numpy() - 1


def gemm_errors(data: Path, name: str) -> np.ndarray:
    return held_out_errors(find_device(name), measured.read(data, "gemm", name), ["n", "k"], fit_gemm, measured.gemm_ms)


def attention_errors(data: Path, name: str) -> np.ndarray:
    rows, shape = measured.read(data, "attention", name), ["heads", "kv_heads", "head_dim"]
    return held_out_errors(find_device(name), rows, shape, fit_attention, measured.attention_ms)


def whole_model_errors(data: Path) -> np.ndarray:
    device, rows = find_device(measured.WHOLE_MODEL_DEVICE), measured.read(data, "end_to_end")
    return held_out_errors(device, rows, ["model"], fit_whole_models, measured.whole_model_ms)


def decode_errors() -> pd.DataFrame:
    """The shipped numbers against each published decoding time, and whether a fit saw that time."""
    device, rows = find_device(measured.WHOLE_MODEL_DEVICE), []
    fitted = [run.at(batch) for run in (measured.HOST_BOUND, measured.CACHE_BOUND) for batch in run.ms_per_token]
    for run in (measured.OPTIMUM_13B, measured.BENCHMARK_13B, measured.BENCHMARK_7B):
        for (batch, ms), predicted in zip(run.ms_per_token.items(), measured.decode_ms(device, run), strict=True):
            rows.append((run.model, run.prompt_tokens, batch, ms, predicted / ms - 1, run.at(batch) in fitted))
    return pd.DataFrame(rows, columns=["model", "prompt_tokens", "batch", "measured_ms", "error", "fitted"])


def roofline_ms(device: Device, flops: pd.Series, elements: pd.Series) -> np.ndarray:
    return np.maximum(flops / device.peak_tflops / 1e9, 2 * elements / device.bandwidth_gbs / 1e6)


def gemm_roofline_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    return roofline_ms(device, 2.0 * rows.m * rows.n * rows.k, rows.m * rows.n + rows.n * rows.k + rows.m * rows.k)


def attention_roofline_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    """Fused and causal, which is kinder to the roofline than the paper's convention."""
    width = rows.tokens * rows.head_dim
    return roofline_ms(device, 2.0 * rows.tokens * width * rows.heads, 2 * width * (rows.heads + rows.kv_heads))


def whole_model_roofline_ms(device: Device, rows: pd.DataFrame) -> np.ndarray:
    """The paper's convention for one request, times the batch."""
    times = []
    for row in rows.itertuples():
        decoder = measured.WHOLE_MODELS[row.model]
        layer_ms = layer_roofline(decoder, LayerKind("full", False), row.tokens, device)[1]
        times.append(row.batch * (decoder.layers * layer_ms + head_roofline(decoder, device)[1]))
    return np.array(times)


def summary(errors: np.ndarray) -> str:
    return "{:.1%} ({:.0%})".format(*np.percentile(np.abs(errors), [50, 90]))


def main(data: Path) -> None:
    def errors(predict: Predict, device: Device, rows: pd.DataFrame) -> np.ndarray:
        return predict(device, rows) / rows.latency_ms - 1

    print("Median absolute error (90th percentile). Borrowed: with the fits of a device that is not this one.\n")
    table = []
    for name, lender in LENDERS.items():
        device, gemms, attentions = find_device(name), *(measured.read(data, t, name) for t in ("gemm", "attention"))
        borrowing = replace(device, matmul=find_device(lender).matmul, attention=find_device(lender).attention)
        table.append(
            {
                "device": name,
                "GEMM": summary(gemm_errors(data, name)),
                "GEMM roofline": summary(errors(gemm_roofline_ms, device, gemms)),
                "attention": summary(attention_errors(data, name)),
                "attention roofline": summary(errors(attention_roofline_ms, device, attentions)),
                "borrowed from": lender,
                "GEMM borrowed": summary(errors(measured.gemm_ms, borrowing, gemms)),
                "attention borrowed": summary(errors(measured.attention_ms, borrowing, attentions)),
            }
        )
    print(pd.DataFrame(table).to_string(index=False))

    device, rows = find_device(measured.WHOLE_MODEL_DEVICE), measured.read(data, "end_to_end")
    rows = rows.assign(ours=whole_model_errors(data), roofline=errors(whole_model_roofline_ms, device, rows))
    print(f"\nWhole models under transformers on {device.name}, each left out of the fit in turn:\n")
    print(pd.concat([rows, rows.assign(model="all")]).groupby("model")[["ours", "roofline"]].agg(summary).to_string())
    decoding = decode_errors()
    print(f"\nDecoding on {device.name}:\n\n{decoding.round(3).to_string(index=False)}")
    print(f"\nLeft out of the fit: {summary(decoding.error[~decoding.fitted])}")


if __name__ == "__main__":
    typer.run(main)
