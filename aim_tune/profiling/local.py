"""Save calibrations, and measure this machine the first time that it is named. Torch loads only to measure."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from aim_tune.files import write_whole
from analytic.device_files import LOCAL, devices_folder, saved_files
from analytic.hardware import Device

_SHORT_SECONDS = 12


def device_path(name: str) -> Path:
    return devices_folder() / f"{name.lower()}.json"


def save_device(device: Device, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, json.dumps(asdict(device), indent=2) + "\n")


def is_unmeasured(device: str | None) -> bool:
    """Whether `device` names this machine, and that has no calibration yet."""
    return device is not None and device.strip().lower() == LOCAL and LOCAL not in saved_files()


def measure_if_new(device: str | None, notify: Callable[[str], None]) -> None:
    """A short `aim-tune calibrate`. Under torchrun the other processes wait, so that they do not disturb it."""
    if not is_unmeasured(device):
        return
    from aim_tune.evaluate.process_group import ProcessGroup
    from aim_tune.profiling.calibrate import calibrate

    def measure() -> Device:
        notify(f"Measuring this machine once, to save it as the device {LOCAL}. Keep it idle for a moment.")
        return calibrate(LOCAL, _SHORT_SECONDS, lambda done: None)[0]

    save_device(ProcessGroup().from_leader(measure), device_path(LOCAL))
