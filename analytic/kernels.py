"""The time of single kernels on a device. Every size may be an array, and the result then is one too."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from analytic.hardware import Device

Amount = Any
"""A number, or an array of them."""

TILE = 128
"""The side of the output tile that one SM works on, and the query rows of one attention block."""
WARP = 32
CPU_KEY_BLOCK = 512
"""PyTorch's CPU attention skips masked keys only in whole blocks."""


@dataclass(frozen=True)
class Work:
    """Some kernels' matrix FLOPs and device time, and the operations that the host must issue for them."""

    flops: Amount = 0.0
    arithmetic_ms: Amount = 0.0
    memory_ms: Amount = 0.0
    launch_ms: Amount = 0.0
    calls: Amount = 0.0

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(add, vars(self).values(), vars(other).values()))

    def __mul__(self, times: Amount) -> "Work":
        return Work(*(value * times for value in vars(self).values()))

    @staticmethod
    def stack(works: Sequence["Work"]) -> "Work":
        """One work of arrays, from works of numbers."""
        return Work(*np.array([list(vars(work).values()) for work in works], float).T)

    def take(self, index: Amount) -> "Work":
        return Work(*(np.take(value, index) for value in vars(self).values()))

    def device_ms(self, device: Device, eager: bool) -> Amount:
        return self.arithmetic_ms * (device.eager.slowdown if eager else 1) + self.memory_ms + self.launch_ms

    def host_ms(self, device: Device, eager: bool) -> Amount:
        return self.calls * device.eager.call_us / 1e3 * eager

    def elapsed_ms(self, device: Device, eager: bool) -> Amount:
        """A GPU runs while the host issues the next operations; a CPU does both in turn."""
        combine = np.maximum if device.kind == "gpu" else np.add
        return combine(self.device_ms(device, eager), self.host_ms(device, eager))

    def bound(self, device: Device, eager: bool) -> str:
        """What takes most of the time."""
        parts = {"arithmetic": self.arithmetic_ms, "memory": self.memory_ms, "kernel launches": self.launch_ms}
        rival_ms = self.device_ms(device, eager) if device.kind == "gpu" else max(parts.values())
        return "host overhead" if self.host_ms(device, eager) > rival_ms else max(parts, key=parts.__getitem__)


def matmul(
    device: Device, rows: Amount, inputs: Amount, outputs: Amount, weight_bytes: float = 2, groups: Amount = 1
) -> Work:
    """[rows, inputs] × [inputs, outputs] in 16 bits. One kernel does `groups` such products, as for experts."""
    fit = device.matmul
    cells = groups * rows * outputs * 1.0
    paid = cells
    if device.kind == "gpu":
        padded_rows = _round_up(rows, WARP)
        tiles = groups * np.ceil(rows / TILE) * np.ceil(outputs / TILE)
        whole_waves = _round_up(tiles, device.sms) * np.minimum(padded_rows, TILE) * TILE
        paid = (1 - fit.wave_share) * groups * padded_rows * outputs + fit.wave_share * whole_waves
    moved = groups * inputs * (outputs * weight_bytes + 2.0 * rows) + 2 * cells
    arithmetic = 2 * inputs * paid / (device.peak_tflops * 1e9 * fit.peak_share)
    memory = _transfer_ms(device, moved) / fit.bandwidth_share
    powers = arithmetic**fit.knee + memory**fit.knee
    both, arithmetic_share = powers ** (1 / fit.knee), arithmetic**fit.knee / powers
    return Work(
        flops=2 * inputs * cells,
        arithmetic_ms=both * arithmetic_share,
        memory_ms=both * (1 - arithmetic_share) + fit.writeback * _transfer_ms(device, 2 * cells),
        launch_ms=fit.launch_us / 1e3,
        calls=1,
    )


def attention(
    device: Device,
    tokens: Amount,
    heads: Amount,
    kv_heads: Amount,
    head_dim: Amount,
    *,
    sequences: Amount = 1,
    causal: bool,
    window: int = 0,
) -> Work:
    """Fused self-attention. Its FLOPs count the whole square, as torch's counter does; its time does not."""
    fit = device.attention
    square = tokens**2.0
    reach = np.minimum(tokens, window) if window else tokens
    if device.kind == "gpu":
        scores = reach * (tokens - reach / 2) if causal else square
        width, tail = _round_up(head_dim, WARP), fit.tail * device.sms * TILE * reach
    else:
        scores = (square + diagonal_blocks(tokens, CPU_KEY_BLOCK)) / 2 if causal else square
        scores = scores * (1 + fit.reread_rows / _cpu_query_block(tokens))
        width, tail = head_dim, 0
    score_ms = 4 * 128 * (width + fit.softmax_dims) / (128 + fit.softmax_dims) / (device.peak_tflops * 1e9)
    return Work(
        flops=4 * sequences * heads * head_dim * square,
        arithmetic_ms=score_ms / fit.peak_share * (sequences * heads * scores + tail),
        memory_ms=fit.traffic * _transfer_ms(device, 4.0 * sequences * tokens * head_dim * (heads + kv_heads)),
        launch_ms=fit.launch_us / 1e3,
        calls=1,
    )


def cached_attention(device: Device, cache_bytes: Amount, heads_per_kv_head: Amount) -> Work:
    """One new token attends to a cache. On a GPU that takes as long as reading it."""
    return Work(
        arithmetic_ms=cache_bytes / 2 * heads_per_kv_head * device.attention.cached_ns / 1e6,
        memory_ms=_transfer_ms(device, cache_bytes) / device.matmul.bandwidth_share,
        launch_ms=device.attention.launch_us / 1e3,
        calls=1,
    )


def concatenate(device: Device, moved_bytes: Amount) -> Work:
    """The traffic of `torch.cat`. It works out the place of each value, so the SMs may limit it before memory does."""
    memory_ms = passes(device, moved_bytes, 0).memory_ms
    if gbs_per_sm := device.eager.concat_gbs_per_sm:
        memory_ms = np.maximum(memory_ms, moved_bytes / (gbs_per_sm * device.sms * 1e6))
    return Work(memory_ms=memory_ms)


def float32_matmul(device: Device, flops: Amount, moved_bytes: Amount, calls: Amount = 1) -> Work:
    """Batched products that do not use tensor cores."""
    arithmetic_ms = flops / (device.float32_tflops * 1e9 * device.matmul.peak_share)
    return Work(flops=flops, arithmetic_ms=arithmetic_ms) + passes(device, moved_bytes, calls)


def passes(device: Device, moved_bytes: Amount, calls: Amount, exps: Amount = 0) -> Work:
    """Elementwise operations, reductions and copies that read and write `moved_bytes` in all."""
    fit = device.eager
    return Work(
        arithmetic_ms=exps * fit.exp_ns / 1e6,
        memory_ms=_transfer_ms(device, moved_bytes) / fit.pass_share,
        launch_ms=calls * fit.pass_us / 1e3,
        calls=calls,
    )


def transposition(device: Device, moved_bytes: Amount) -> Work:
    """The time that `passes` over `moved_bytes` take in addition, when one of their tensors is transposed."""
    return passes(device, moved_bytes * (device.eager.transposed_slowdown - 1), 0)


def diagonal_blocks(tokens: Amount, side: Amount) -> Amount:
    """The cells in the diagonal blocks of a square matrix, which a causal kernel computes whole."""
    return tokens // side * side**2 + (tokens % side) ** 2


def _cpu_query_block(tokens: Amount) -> Amount:
    """How many queries PyTorch's CPU attention takes at a time. It goes through all the keys again for each block."""
    return np.select([np.less(tokens, 192), np.less(tokens, 768)], [32, 64], 256)


def _transfer_ms(device: Device, moved_bytes: Amount) -> Amount:
    return moved_bytes / (device.bandwidth_gbs * 1e6)


def _round_up(value: Amount, multiple: int) -> Amount:
    return np.ceil(value / multiple) * multiple
