"""Where and how a model is served."""

import math
from dataclasses import dataclass

from analytic.errors import InputError, one_of
from analytic.hardware import Device
from analytic.shapes import ModelShape

TARGETS = ("transformers", "vllm")
WEIGHT_BYTES = {16: 2.0, 8: 1.0, 4: 0.5 + 2 / 64}
"""Bytes for each weight. Four-bit weights carry a 16-bit scale for every 64."""

MAX_BATCH_SIZE = 4096
MAX_TOKENS = 2_000_000


@dataclass(frozen=True)
class Deployment:
    device: Device
    target: str = "transformers"
    batch_size: int = 1
    """Requests served together. Times and memory are the whole batch's."""
    weight_bits: int = 16
    """For the LLM's layers. Embeddings, the vision encoder, activations and the cache stay at 16 bits."""
    answer_tokens: int = 64
    price_per_hour: float | None = None
    """Of the device, in any currency."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", one_of("target", self.target, TARGETS))
        if self.weight_bits not in WEIGHT_BYTES:
            raise InputError(f"`weight_bits` must be 16, 8 or 4, not {self.weight_bits!r}.")
        if not 1 <= self.batch_size <= MAX_BATCH_SIZE:
            raise InputError(f"`batch_size` must be from 1 to {MAX_BATCH_SIZE}, not {self.batch_size!r}.")
        if not 1 <= self.answer_tokens <= MAX_TOKENS:
            raise InputError(f"`answer_tokens` must be from 1 to {MAX_TOKENS:,}, not {self.answer_tokens!r}.")
        if self.price_per_hour is not None and not 0 < self.price_per_hour < math.inf:
            raise InputError(f"`price_per_hour` must be a price above 0, not {self.price_per_hour!r}.")

    @property
    def eager(self) -> bool:
        """Whether Python launches unfused operations one by one, as opposed to replaying fused graphs."""
        return self.target == "transformers"

    def weight_bytes(self, shape: ModelShape) -> float:
        """A quantized checkpoint keeps its own width."""
        if shape.bytes_per_weight and shape.weight_bits <= self.weight_bits:
            return shape.bytes_per_weight
        return WEIGHT_BYTES[min(self.weight_bits, shape.weight_bits)]
