"""LLM prefill as the AIM paper counts it, in the convention of LLM-Viewer (Yuan et al., arXiv 2402.16363).

One request, 16-bit weights, unfused attention over the whole square, and every operation at the datasheet's limit.
That convention knows only dense layers: here experts count by their active share, and linear attention by its products.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from analytic.hardware import Device
from analytic.kernels import Amount
from analytic.llm import delta_rule_flops
from analytic.shapes import Decoder, LayerKind

FlopsAndTraffic = tuple[Amount, Amount]
"""FLOPs, and 16-bit elements moved."""


def layer_roofline(decoder: Decoder, kind: LayerKind, tokens: Amount, device: Device) -> tuple[Amount, Amount]:
    """TFLOPs and milliseconds."""
    return _total(_layer_operations(decoder, kind, tokens * 1.0), device)


def head_roofline(decoder: Decoder, device: Device) -> tuple[Amount, Amount]:
    weights = decoder.hidden * decoder.vocab
    return _total([(weights, weights + decoder.hidden + decoder.vocab)], device)


def _layer_operations(decoder: Decoder, kind: LayerKind, n: Amount) -> Iterator[FlopsAndTraffic]:
    seen = n
    if kind.shares_kv:  # only the last token goes through such a layer
        n = np.ones_like(n)
    for linear in decoder.linears(kind):
        weights, rows = linear.inputs * linear.outputs, n * linear.active
        yield 2 * rows * weights, weights * np.minimum(linear.copies, rows) + rows * (linear.inputs + linear.outputs)
    if decoder.linear and kind.attention == "linear":
        yield delta_rule_flops(decoder.linear, n), 2 * n * decoder.linear.channels
    elif decoder.convolution and kind.attention == "conv":
        yield 2 * n * decoder.hidden * decoder.convolution.kernel, 2 * n * decoder.hidden
    else:
        own = decoder.heads_of(kind)
        scores, queries = n * seen * decoder.heads, n * own.head_dim * decoder.heads
        keys = seen * own.head_dim * own.kv_heads
        yield 2 * scores * own.head_dim, 2 * keys + scores
        yield 5 * scores, 2 * scores
        yield 2 * scores * own.head_dim, scores + keys + queries
    values = n * decoder.hidden
    yield from [(7 * values, 2 * values), (values, 2 * values)] * 2
    yield 2 * values, 3 * values  # the activation, which LLM-Viewer sizes by the hidden width and not the MLP's


def _total(operations: Iterable[FlopsAndTraffic], device: Device) -> tuple[Amount, Amount]:
    tflops = ms = 0.0
    for flops, elements in operations:
        tflops += flops / 1e12
        ms += np.maximum(flops / (device.peak_tflops * 1e9), 2 * elements / (device.bandwidth_gbs * 1e6))
    return tflops, ms
