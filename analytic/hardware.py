"""A device: its datasheet, and how close real kernels come to it. Calibrations and run folders store these."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class MatmulFit:
    launch_us: float
    peak_share: float
    bandwidth_share: float
    knee: float
    """How arithmetic and memory time combine: 1 adds them, and infinity takes the larger, as a roofline does."""
    wave_share: float
    """The share paid of the time that SMs stand idle in the last wave of tiles."""
    writeback: float
    """The share of the output's write that arithmetic does not hide."""


@dataclass(frozen=True)
class AttentionFit:
    launch_us: float
    peak_share: float
    """At a head size of 128."""
    softmax_dims: float
    """The softmax's cost for each score, as extra head dimensions. It makes narrow heads less efficient."""
    tail: float
    """Blocks of query rows for which the device waits, part idle, at the end."""
    traffic: float
    """Unhidden passes over q, k, v and the output."""
    cached_ns: float = 0.0
    """While decoding, the time of one query head's work on one cached number, beyond reading it. A GPU hides it."""
    reread_rows: float = 0.0
    """On a CPU, each block of queries reads all the keys again, which takes as long as this many more queries."""


@dataclass(frozen=True)
class EagerFit:
    """The work around the matrix kernels, when PyTorch runs one operation at a time."""

    call_us: float
    """Host time for each operation, Python included."""
    pass_share: float
    """The share of the bandwidth that elementwise operations reach."""
    slowdown: float = 1.0
    """How much longer arithmetic takes in a whole model than in a benchmark of one kernel."""
    pass_us: float = 3.0
    """The device time of the smallest operation."""
    exp_ns: float = 0.0
    """The time of one exponential or tanh beyond its memory traffic. A GPU hides it."""
    concat_gbs_per_sm: float | None = None
    """The rate at which one SM copies in `torch.cat`. Without it, that is an elementwise operation like any other."""
    transposed_slowdown: float = 1.0
    """How much longer an elementwise operation takes when one of its tensors is transposed in memory."""


@dataclass(frozen=True)
class Device:
    name: str
    peak_tflops: float
    """Dense, for 16-bit inputs with 32-bit accumulation."""
    bandwidth_gbs: float
    memory_gb: float
    sms: int
    float32_tflops: float
    matmul: MatmulFit
    attention: AttentionFit
    eager: EagerFit
    basis: str
    """Where the three fits come from, in words for the user."""
    kind: Literal["gpu", "cpu"] = "gpu"
    format_version: int = 1
