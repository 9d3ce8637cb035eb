"""Fit the built-in devices to measured kernels, and write `analytic/fitted.json`.

python -m studies.fit_devices DATA_FOLDER
"""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pandas as pd
import typer

import analytic
from analytic.devices import find_device
from analytic.fitting import ATTENTION, EAGER, MATMUL, Ranges, fit
from analytic.hardware import Device
from studies import gpu_measurements as measured
from studies.gpu_measurements import MEASURED, WHOLE_MODEL_DEVICE, attention_ms, gemm_ms, read, whole_model_ms


def fit_gemm(device: Device, rows: pd.DataFrame) -> Device:
    return fit(device, MATMUL, lambda trial: gemm_ms(trial, rows), rows.latency_ms)


def fit_attention(device: Device, rows: pd.DataFrame) -> Device:
    return fit(device, ATTENTION, lambda trial: attention_ms(trial, rows), rows.latency_ms)


def fit_whole_models(device: Device, rows: pd.DataFrame) -> Device:
    """Each of the four numbers comes from the measurements that isolate it."""
    device = fit(device, _only("eager.pass_share"), measured.rms_norm_ms, list(measured.RMS_NORM_MS.values()))
    for name, run in (("eager.call_us", measured.HOST_BOUND), ("eager.concat_gbs_per_sm", measured.CACHE_BOUND)):
        device = fit(device, _only(name), partial(measured.decode_ms, run=run), list(run.ms_per_token.values()))
    return fit(device, _only("eager.slowdown"), lambda trial: whole_model_ms(trial, rows), rows.latency_ms)


def _only(name: str) -> Ranges:
    return {name: EAGER[name]}


def main(data: Path) -> None:
    fitted = {}
    for name in MEASURED:
        device = fit_attention(fit_gemm(find_device(name), read(data, "gemm", name)), read(data, "attention", name))
        fitted[name] = {"matmul": asdict(device.matmul), "attention": asdict(device.attention)}
        if name == WHOLE_MODEL_DEVICE:
            fitted["eager"] = asdict(fit_whole_models(device, read(data, "end_to_end")).eager)
    text = json.dumps(fitted, indent=2, sort_keys=True) + "\n"
    Path(analytic.__file__).with_name("fitted.json").write_text(text)
    print(text)


if __name__ == "__main__":
    typer.run(main)
