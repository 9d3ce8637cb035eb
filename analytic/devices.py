"""The known devices, and finding one by a name as people type it."""

import json
import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path

from analytic.device_files import LOCAL, Description, read_device_file, saved_files
from analytic.errors import InputError
from analytic.hardware import AttentionFit, Device, EagerFit, MatmulFit


@dataclass(frozen=True)
class Datasheet:
    peak_tflops: float
    bandwidth_gbs: float
    memory_gb: float
    sms: int
    float32_tflops: float
    kin: str
    """The device whose fit this one uses: itself, if it was measured."""
    aliases: str = ""
    capped: bool = False
    """Its tensor cores are held far below what the chip could do, so power and memory rarely keep them from peak."""


DATASHEETS = {
    "v100": Datasheet(125, 900, 32, 80, 15.7, "a100-80gb", "v100-sxm v100-sxm-32gb v100-32gb"),
    "v100-16gb": Datasheet(125, 900, 16, 80, 15.7, "a100-80gb", "v100-sxm-16gb"),
    "v100-pcie": Datasheet(112, 900, 32, 80, 14, "a100-80gb", "v100-pcie-32gb"),
    "t4": Datasheet(65, 320, 16, 40, 8.1, "l40s"),
    "a10": Datasheet(125, 600, 24, 72, 31.2, "l40s", "a10-pcie"),
    "a10g": Datasheet(70, 600, 24, 80, 35, "rtx-pro-6000", capped=True),
    "a40": Datasheet(149.7, 696, 48, 84, 37.4, "a100-80gb"),
    "a100": Datasheet(312, 1555, 40, 108, 19.5, "a100-80gb", "a100-40gb a100-sxm-40gb a100-pcie-40gb"),
    "a100-80gb": Datasheet(312, 2039, 80, 108, 19.5, "a100-80gb", "a100-sxm a100-sxm-80gb"),
    "a100-80gb-pcie": Datasheet(312, 1935, 80, 108, 19.5, "a100-80gb"),
    "a800": Datasheet(312, 2039, 80, 108, 19.5, "a100-80gb", "a800-sxm"),
    "l4": Datasheet(121, 300, 24, 58, 30.3, "l40s"),
    "l40": Datasheet(181, 864, 48, 142, 90.5, "rtx-pro-6000"),
    "l40s": Datasheet(362, 864, 48, 142, 91.6, "l40s"),
    "rtx-3090": Datasheet(71, 936, 24, 82, 35.6, "rtx-pro-6000", capped=True),
    "rtx-4090": Datasheet(165.2, 1008, 24, 128, 82.6, "rtx-pro-6000", capped=True),
    "rtx-5090": Datasheet(209.5, 1792, 32, 170, 104.8, "rtx-pro-6000", capped=True),
    "rtx-a6000": Datasheet(154.8, 768, 48, 84, 38.7, "a100-80gb"),
    "rtx-6000-ada": Datasheet(364.25, 960, 48, 142, 91.1, "l40s", "rtx-6000-ada-generation"),
    "rtx-pro-6000": Datasheet(467.8, 1597, 96, 188, 120, "rtx-pro-6000", "rtx-pro-6000-server"),
    "h20": Datasheet(148, 4000, 96, 78, 32, "h100", "h20-sxm", capped=True),
    "h100": Datasheet(989, 3350, 80, 132, 67, "h100", "h100-sxm h100-80gb h100-sxm-80gb"),
    "h100-pcie": Datasheet(756, 2000, 80, 114, 51, "h100", "h100-pcie-80gb"),
    "h100-nvl": Datasheet(835.5, 3900, 94, 132, 60, "h100"),
    "h800": Datasheet(989, 3350, 80, 132, 59.3, "h100", "h800-sxm"),
    "h200": Datasheet(989, 4800, 141, 132, 67, "h200", "h200-sxm"),
    "gh200": Datasheet(990, 4000, 96, 132, 67, "h100", "gh200-480gb"),
    "b200": Datasheet(2250, 7700, 180, 148, 75, "b200", "b200-sxm b200-hgx"),
    "b300": Datasheet(2250, 7750, 288, 148, 77, "b300", "b300-sxm b300-sxm-ac b300-hgx"),
    "mi300x": Datasheet(1307.4, 5300, 192, 304, 163.4, "l40s", "mi300x-oam"),
    "jetson-agx-orin": Datasheet(42.6, 204.8, 64, 16, 5.3, "a100-80gb", "orin agx-orin jetson-orin"),
}
DEFAULT_KIN = "a100-80gb"
CAPPED_PEAK_SHARE = 0.95
"""Assumed, since no capped card was measured."""
PASS_GBS_PER_SM = 14
"""PyTorch's strided elementwise kernels are limited by the SMs: a B200 runs RoPE only 1.7 times as fast as an A100."""

_NOISE = {"nvidia", "amd", "tesla", "geforce", "rtx", "instinct", "blackwell", "edition", "gpu", "hbm", "fp16", "only"}


def find_device(name_or_file: str | Path) -> Device:
    """A built-in device, a saved calibration, or the device that a file describes."""
    name = str(name_or_file).strip()
    if Path(name).suffix.lower() in (".json", ".toml"):
        return _from_file(Path(name).expanduser())
    saved = saved_files()
    for saved_name, path in saved.items():
        if _words(saved_name) == _words(name):
            return _from_file(path)
    if built_in := built_in_name(name):
        return _built_in(built_in)
    if name.lower() == LOCAL:
        raise InputError(f"The device {LOCAL} is this machine, which is not measured yet. Run `aim-tune calibrate`.")
    names = [*DATASHEETS, *saved]
    close = get_close_matches(name.lower(), names, n=1)
    raise InputError(
        f"Unknown device {name!r}. {f'Did you mean {close[0]}? ' if close else ''}Choose from {', '.join(names)}; "
        "or measure this machine with `aim-tune calibrate`; or give a .toml or .json file with peak_tflops, "
        "bandwidth_gbs and memory_gb."
    )


def known_devices() -> list[Device]:
    return [*map(_built_in, DATASHEETS), *map(_from_file, saved_files().values())]


def built_in_name(typed: str) -> str | None:
    """The built-in device that `typed` names, whatever its case, punctuation, word order and vendor's words."""
    for name, sheet in DATASHEETS.items():
        for alias in (name, *sheet.aliases.split()):
            if _words(typed) in (_words(alias), _words(f"{alias} {sheet.memory_gb:.0f}")):
                return name
    return None


def _words(name: str) -> list[str]:
    """The name `NVIDIA A100-SXM4-80GB` gives 80, a100 and sxm. The G of an A10G is no unit."""
    text = re.sub(r"(sxm|hbm)\d?e?|(rtx|pro|pcie)", r" \1\2 ", name.lower())
    text = re.sub(r"(?<![a-z]10)(?<=\d)\s*g(?:i?b)?\b", " ", text.replace("_", " "))
    text = re.sub(r"\b([abhltv])[ -](?=\d)", r"\1", text)
    return sorted(set(re.findall(r"[^\W_]+", text)) - _NOISE)


def _built_in(name: str) -> Device:
    sheet = DATASHEETS[name]
    fits = json.loads(files("analytic").joinpath("fitted.json").read_text())
    matmul, attention = MatmulFit(**fits[sheet.kin]["matmul"]), AttentionFit(**fits[sheet.kin]["attention"])
    eager = EagerFit(**fits["eager"])
    eager = replace(eager, pass_share=min(eager.pass_share, PASS_GBS_PER_SM * sheet.sms / sheet.bandwidth_gbs))
    basis = "fitted to measured kernels" if sheet.kin == name else f"borrowed from {sheet.kin}"
    if sheet.capped:
        matmul = replace(matmul, peak_share=CAPPED_PEAK_SHARE)
        attention = replace(attention, peak_share=CAPPED_PEAK_SHARE)
        eager = replace(eager, slowdown=1.0)
        basis += f", at {CAPPED_PEAK_SHARE:.0%} of peak"
    return Device(
        *(name, sheet.peak_tflops, sheet.bandwidth_gbs, sheet.memory_gb, sheet.sms, sheet.float32_tflops),
        matmul=matmul,
        attention=attention,
        eager=eager,
        basis=basis,
    )


def _from_file(path: Path) -> Device:
    found = read_device_file(path)
    return _described(found, path) if isinstance(found, Description) else found


def _described(description: Description, path: Path) -> Device:
    kin_name = built_in_name(description.like or DEFAULT_KIN)
    if kin_name is None:
        raise InputError(f"{path}: `like` must be one of {', '.join(DATASHEETS)}, not {description.like!r}.")
    kin = _built_in(kin_name)
    peak_tflops = description.peak_tflops or kin.peak_tflops
    return replace(
        kin,
        name=description.name or path.stem,
        peak_tflops=peak_tflops,
        bandwidth_gbs=description.bandwidth_gbs or kin.bandwidth_gbs,
        memory_gb=description.memory_gb or kin.memory_gb,
        sms=description.sms or kin.sms,
        float32_tflops=description.float32_tflops or kin.float32_tflops * peak_tflops / kin.peak_tflops,
        basis=kin.basis if kin.basis.startswith("borrowed") else f"borrowed from {kin_name}",
    )
