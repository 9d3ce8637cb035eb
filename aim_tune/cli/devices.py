"""`aim-tune devices` and `aim-tune calibrate`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from aim_tune.cli import options
from aim_tune.profiling.local import device_path, save_device
from aim_tune.text import plain_console, table_of
from analytic.device_files import LOCAL
from analytic.devices import built_in_name, known_devices
from analytic.errors import InputError


def devices(as_json: options.Json = False) -> None:
    """List the devices that --device accepts, with their speed and memory.

    These are the built-in GPUs, and any machine saved by `aim-tune calibrate`.
    """
    known = known_devices()
    if as_json:
        print(json.dumps({"devices": [asdict(device) for device in known]}))
        return
    rows = [("Device", "TFLOPS", "GB/s", "GB", "Efficiency")]
    for each in known:
        rows.append((each.name, f"{each.peak_tflops:g}", f"{each.bandwidth_gbs:g}", f"{each.memory_gb:g}", each.basis))
    console, table = plain_console(), table_of(rows)
    table.columns[-1].justify, table.columns[-1].no_wrap = "left", False
    console.print(table)
    console.print(
        "\nTFLOPS (16-bit, without sparsity), memory bandwidth and memory are published figures, or measured ones for "
        "a calibrated device.\nEfficiency is how close real work comes to them. A GPU without measurements borrows it "
        "from a similar one.\nTo add a device, run `aim-tune calibrate` on it, or give --device a .toml file with "
        "peak_tflops, bandwidth_gbs and memory_gb."
    )


def calibrate(
    name: Annotated[str, Option(help="Save it under this name, which --device will then accept.")] = LOCAL,
    seconds: Annotated[
        float, Option(min=1, max=3600, help="How long to time for. Longer is steadier on a noisy machine.")
    ] = 40,
    out: Annotated[
        Path | None, Option(help="Save to this .json file instead. --device takes it on any machine.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Time this machine, so that predictions can be made for it.

    It measures the GPU, or the CPU if there is none, and needs no download.
    Keep the machine idle while it runs, which is about a minute.
    Afterwards, give --device local to `aim-tune cost` or to a search.
    """
    if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name.lower().endswith((".json", ".toml")):
        raise InputError(f"--name must be up to 64 letters, digits, dots and dashes, such as my-l4; not {name!r}.")
    if built_in_name(name):
        raise InputError(f"{name} names a built-in device. Choose another --name, such as my-{name}.")
    path = out or device_path(name)
    if path.suffix.lower() != ".json" or path.is_dir():
        raise InputError(f"--out must name a .json file, not {path}.")
    path.parent.mkdir(parents=True, exist_ok=True)  # a place that cannot be made is refused before the timing

    from rich.progress import Progress

    from aim_tune.profiling import calibrate as calibration

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Timing this machine", total=1)
        device, error = calibration.calibrate(name, seconds, lambda done: bar.update(task, completed=done))
    save_device(device, path)
    if as_json:
        print(json.dumps({**asdict(device), "device": str(out or name), "path": str(path), "median_fit_error": error}))
        return
    print(
        f"{name}: {device.basis}.\nMeasured {device.peak_tflops:.3g} TFLOPS and {device.bandwidth_gbs:.0f} GB/s. "
        f"The fit is within {error:.1%} of its timings (median).\nSaved to {path}. Check it with:\n"
        f"  aim-tune cost --model MODEL --device {out or name} --measure"
    )
