"""Measure this machine, and fit a device to the measurements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from aim_tune.evaluate.clock import hardware_name, median_ms
from aim_tune.evaluate.loading import DTYPES, best_device, choose_dtype
from aim_tune.profiling.probes import SIZES, Bench, Probe
from aim_tune.runtime.cudnn import without_cudnn
from analytic.devices import DEFAULT_KIN, find_device
from analytic.fitting import ATTENTION, EAGER, MATMUL, Ranges, fit
from analytic.hardware import Device

_COPY_BYTES = 2**28
_PEAK_SIDE = {"cpu": 1024, "gpu": 4096}
_PEAK_SECONDS = 1


@dataclass(frozen=True)
class _Timed:
    """A device under the stopwatch."""

    device: Device
    start_us: float = 0.0
    """What each timed run pays once, for cold caches and for waiting on the device. Kernels inside a model do not."""


def calibrate(name: str, seconds: float, progress: Callable[[float], None]) -> tuple[Device, float]:
    """A device that stands for the one that evaluation runs on, and the median error of its fit to the timings."""
    place, dtype = best_device(), DTYPES[choose_dtype(None)]
    with torch.inference_mode(), without_cudnn():
        bench = Bench(place, dtype, SIZES["cpu" if place.type == "cpu" else "gpu"])
        device, probes = measure_limits(name, bench), list(bench.probes())
        measured_ms = median_ms([run for probe in probes for run in probe.runs], place, seconds, progress)
    return fit_probes(device, probes, measured_ms)


def measure_limits(name: str, bench: Bench) -> Device:
    """In place of a datasheet: the rates of a large matrix product and a large copy. The fits are still to be made."""
    kind = "cpu" if bench.place.type == "cpu" else "gpu"
    side = _PEAK_SIDE[kind]
    square, block = bench.random(side, side), torch.ones(2, _COPY_BYTES // 4, device=bench.place)
    wide = square.float()
    runs = [partial(torch.mm, square, square), partial(torch.mm, wide, wide), partial(block[0].copy_, block[1])]
    narrow_ms, wide_ms, copy_ms = median_ms(runs, bench.place, _PEAK_SECONDS, lambda done: None).tolist()
    memory_bytes, sms = psutil.virtual_memory().total, torch.get_num_threads()
    if bench.place.type == "cuda":
        properties = torch.cuda.get_device_properties(bench.place)
        memory_bytes, sms = properties.total_memory, properties.multi_processor_count
    return replace(
        find_device(DEFAULT_KIN),
        name=name,
        kind="cpu" if kind == "cpu" else "gpu",
        peak_tflops=round(2 * side**3 / narrow_ms / 1e9, 4),
        float32_tflops=round(2 * side**3 / wide_ms / 1e9, 4),
        bandwidth_gbs=round(2 * _COPY_BYTES / copy_ms / 1e6, 2),
        memory_gb=round(memory_bytes / 1e9, 1),
        sms=sms,
        basis=f"calibrated on {hardware_name(bench.place, bench.dtype)}",
    )


def fit_probes(device: Device, probes: Sequence[Probe], measured_ms: NDArray[np.float64]) -> tuple[Device, float]:
    """The fitted device, and the median error of the fit."""
    # The limits were measured, so a share of them may well pass 1.
    ranges: Ranges = MATMUL | ATTENTION | EAGER
    ranges |= {"matmul.peak_share": (0.05, 0.9, 3), "matmul.bandwidth_share": (0.02, 0.8, 3)}
    if device.kind == "cpu":
        # A CPU has no waves of tiles, and its operations start when the host calls them.
        device = replace(
            device,
            matmul=replace(device.matmul, wave_share=0),
            attention=replace(device.attention, tail=0),
            eager=replace(device.eager, pass_us=0),
        )
        del ranges["matmul.wave_share"], ranges["attention.tail"]
        ranges["eager.exp_ns"] = (0, 0.3, 50)
        ranges["attention.cached_ns"] = (0, 0.3, 50)
        ranges["attention.reread_rows"] = (0, 10, 200)
    ranges = {f"device.{path}": bounds for path, bounds in ranges.items()} | {"start_us": (0, 30, 1000)}
    weights = [probe.weight for probe in probes for _ in probe.runs]
    timed = fit(_Timed(device), ranges, partial(_predict_ms, probes), measured_ms, weights)
    return timed.device, float(np.median(np.abs(_predict_ms(probes, timed) / measured_ms - 1)))


def _predict_ms(probes: Sequence[Probe], timed: _Timed) -> NDArray[np.float64]:
    return np.concatenate([probe.predict_ms(timed.device) for probe in probes]) + timed.start_us / 1e3
