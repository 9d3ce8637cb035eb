"""How wide a quantized checkpoint's weights are. Its config may give each matrix another width, or leave some out."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from analytic.deployment import WEIGHT_BYTES
from analytic.families.fields import Config
from analytic.shapes import ModelShape

_LEFT_OUT = ("ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert", "llm_int8_skip_modules")
_DECODER_PATHS = ("model.language_model", "language_model.model", "model.text_model", "model")
_OTHER_NAMES = {
    "self_attn.o_proj": ("self_attn.out_proj",),
    "mlp.gate": ("router.proj",),
    "mlp.gate_proj": ("mlp.gate_up_proj", "feed_forward.w1"),
    "mlp.up_proj": ("mlp.gate_up_proj", "feed_forward.w3"),
    "mlp.down_proj": ("feed_forward.w2",),
}


@dataclass(frozen=True)
class _Width:
    bits: int
    bytes: float
    """For each weight, with its share of a scale."""


_UNQUANTIZED = _Width(16, WEIGHT_BYTES[16])


class _Modules:
    """A list of modules as these configs write it: paths or parts of paths, globs, and `re:` before a pattern."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.paths = set(entries)
        patterns = [entry.removeprefix("re:") for entry in self.paths if entry.startswith("re:")]
        patterns += [fnmatch.translate(entry) for entry in self.paths if "*" in entry and not entry.startswith("re:")]
        self.patterns = list(map(re.compile, patterns))

    def has_any(self, paths: Iterable[str]) -> bool:
        for path in paths:
            parts = path.split(".")
            spans = (".".join(parts[start:stop]) for stop in range(len(parts) + 1) for start in range(stop))
            if not self.paths.isdisjoint(spans) or any(pattern.match(path) for pattern in self.patterns):
                return True
        return False


def quantized(shape: ModelShape, scheme: Config) -> ModelShape:
    """The shape under this `quantization_config`. A matrix with no stated width counts as 16 bits."""
    usual, named = _usual_width(scheme), []
    for group in (scheme.get("config_groups") or {}).values():
        width, targets = _group_width(group.get("weights") or {}), group.get("targets") or ["Linear"]
        named.append((_Modules(targets), width))
        if "Linear" in targets:
            usual = width
    if usual == _UNQUANTIZED and not named:
        return shape

    left_out = _Modules(entry for key in _LEFT_OUT for entry in scheme.get(key) or ())
    weights = Counter[_Width]()
    for layer, kind in enumerate(shape.decoder.kinds()):
        for linear in shape.decoder.linears(kind):
            paths = _paths(layer, linear.name, shape.model_type)
            width = next((width for modules, width in named if modules.has_any(paths)), usual)
            weights[_UNQUANTIZED if left_out.has_any(paths) else width] += (
                linear.inputs * linear.outputs * linear.copies
            )
    bits = next((width.bits for width, _ in weights.most_common() if width.bits < 16), 16)
    mean = sum(width.bytes * count for width, count in weights.items()) / weights.total()
    return replace(shape, weight_bits=bits, bytes_per_weight=mean)


def _paths(layer: int, name: str, model_type: str) -> list[str]:
    """What checkpoints may call a matrix."""
    names = [name, *_OTHER_NAMES.get(name, ()), name.replace("shared_expert", "shared_experts")]
    if model_type.startswith("gemma4"):  # its `mlp` is the shared one, and its experts stand beside that
        names = [each.replace("mlp.experts", "experts").replace(".shared_expert.", ".") for each in names]
    return [f"{decoder}.layers.{layer}.{each}" for decoder in _DECODER_PATHS for each in set(names)]


def _usual_width(scheme: Config) -> _Width:
    if scheme.get("load_in_4bit"):
        return _width(4)
    if scheme.get("load_in_8bit") or scheme.get("quant_method") == "fp8":
        return _width(8)
    return _width(scheme.get("bits") or 16)


def _group_width(weights: Config) -> _Width:
    width, group_size = _width(weights.get("num_bits") or 16), weights.get("group_size") or 0
    if width == _UNQUANTIZED or group_size < 1:
        return width
    # The floating-point formats with small groups, NVFP4 and MXFP4, have scales of one byte.
    scale_bytes = 1 if group_size <= 32 and weights.get("type") != "int" else 2
    return _Width(width.bits, width.bits / 8 + scale_bytes / group_size)


def _width(bits: int) -> _Width:
    stored = 4 if bits <= 4 else 8 if bits <= 8 else 16
    return _Width(stored, WEIGHT_BYTES[stored])
