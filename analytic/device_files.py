"""Device files: calibrations that we save, and short descriptions that people type."""

import json
import math
import os
import re
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_data_path

from analytic.errors import InputError
from analytic.hardware import Device

DeviceFile = TypeVar("DeviceFile")

LOCAL = "local"
"""The name under which this machine is saved."""

_REQUIRED = ("peak_tflops", "bandwidth_gbs", "memory_gb")
_MAY_BE_ZERO = {
    "launch_us",
    "wave_share",
    "writeback",
    "softmax_dims",
    "tail",
    "traffic",
    "call_us",
    "pass_us",
    "exp_ns",
    "cached_ns",
    "reread_rows",
}


@dataclass(frozen=True)
class Description:
    """A datasheet. What it leaves out, and the fits, come from the built-in device that it is `like`."""

    name: str | None = None
    like: str | None = None
    peak_tflops: float | None = None
    bandwidth_gbs: float | None = None
    memory_gb: float | None = None
    sms: int | None = None
    float32_tflops: float | None = None
    format_version: int = 1


def devices_folder() -> Path:
    return Path(os.environ.get("AIM_TUNE_DEVICES") or user_data_path("aim-tune") / "devices")


def saved_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(devices_folder().glob("*")) if path.suffix in (".json", ".toml")}


def read_device_file(path: Path) -> Device | Description:
    if not path.is_file():
        raise InputError(f"The device file {path} does not exist.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        parsed = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid {path.suffix[1:].upper()}: {error}") from error
    if not isinstance(parsed, dict):
        raise InputError(f"{path} must hold one object, with the keys {', '.join(_REQUIRED)}.")
    values = {re.sub(r"[\s-]+", "_", key.strip().lower()): value for key, value in parsed.items()}
    if values.get("format_version", 1) != 1:
        raise InputError(f"{path} has format_version {values['format_version']!r}. Upgrade aim-tune to read it.")
    if "matmul" in values:
        return _checked(Device, values, path)
    keys = [field.name for field in fields(Description)]
    if unknown := [key for key in values if key not in keys]:
        raise InputError(f"{path}: unknown key {unknown[0]!r}. The keys are {', '.join(keys)}.")
    if not values.get("like") and (missing := [key for key in _REQUIRED if values.get(key) is None]):
        raise InputError(f"{path} lacks {', '.join(missing)}. Add that, or `like` with a built-in device's name.")
    return _checked(Description, values, path)


def _checked(kind: type[DeviceFile], values: dict[str, Any], path: Path) -> DeviceFile:
    from pydantic import TypeAdapter, ValidationError

    adapter = TypeAdapter(kind)
    try:
        value = adapter.validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from error
    _check_positive(adapter.dump_python(value), path)
    return value


def _check_positive(values: dict[str, Any], path: Path) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _check_positive(value, path)
        elif isinstance(value, int | float) and not (0 < value < math.inf or (value == 0 and key in _MAY_BE_ZERO)):
            raise InputError(f"{path}: {key} must be a positive number, not {value}.")
