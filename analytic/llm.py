"""The kernels of the language model, for a batch of prompts of `tokens` tokens each."""

import numpy as np

from analytic.deployment import Deployment
from analytic.elementwise import CACHE_WRITE, GATED_ACTIVATION, RESIDUAL, RMS_NORM, ROTARY, ROUTING, elementwise
from analytic.kernels import Amount, Work, attention, cached_attention, concatenate, float32_matmul, matmul, passes
from analytic.memory import cache_bytes
from analytic.shapes import LayerKind, LinearAttention, ModelShape

DELTA_CHUNK = 64
PASS_CALLS = 60
"""Operations outside the layers in one step of `generate()`: embedding, positions, masks and choosing the token."""


def prefill_layer(shape: ModelShape, kind: LayerKind, tokens: Amount, deployment: Deployment) -> Work:
    decoder, batch = shape.decoder, deployment.batch_size
    if kind.shares_kv and deployment.eager:  # No cache needs the other tokens, so transformers runs only the last.
        return decode_layer(shape, kind, tokens, deployment)
    work = _token_wise(shape, kind, tokens * batch, deployment)
    if kind.attention == "conv":
        return work
    if decoder.linear and kind.attention == "linear":
        return work + _delta_rule(decoder.linear, tokens, deployment)
    window = decoder.window if kind.attention == "sliding" else 0
    own, bidirectional = decoder.heads_of(kind), decoder.is_bidirectional(kind)
    sizes = (deployment.device, tokens, decoder.heads, own.kv_heads, own.head_dim)
    causal = attention(*sizes, sequences=batch, causal=True, window=window)
    if not deployment.eager or not (window or bidirectional):
        return work + causal
    # Given an explicit mask, SDPA computes the whole square, on keys and values repeated for every head.
    masked = np.logical_or(bidirectional, tokens >= window)
    repeat = elementwise(deployment, CACHE_WRITE, 2 * batch * tokens * decoder.heads * own.head_dim)
    return work + causal * ~masked + (attention(*sizes, sequences=batch, causal=False) + repeat) * masked


def decode_layer(shape: ModelShape, kind: LayerKind, cached_tokens: Amount, deployment: Deployment) -> Work:
    device = deployment.device
    work = _token_wise(shape, kind, deployment.batch_size, deployment)
    cached = deployment.batch_size * cache_bytes(shape.decoder, kind._replace(shares_kv=False), cached_tokens)
    if kind.attention == "conv":
        return work + passes(device, 2 * cached, 2)
    if kind.attention == "linear":
        return work + (passes(device, 13 * cached, 40) if deployment.eager else passes(device, 2 * cached, 3))
    work += cached_attention(device, cached, shape.decoder.heads / shape.decoder.heads_of(kind).kv_heads)
    if deployment.eager and not kind.shares_kv:
        # transformers grows its cache by copying all of it at every step.
        work += concatenate(device, 2 * cached)
    return work


def head(shape: ModelShape, deployment: Deployment) -> Work:
    """The last position's logits, and whatever else is done once for each pass."""
    decoder, batch, device = shape.decoder, deployment.batch_size, deployment.device
    around = passes(device, 12 * batch * decoder.vocab, PASS_CALLS if deployment.eager else 5)
    return matmul(device, batch, decoder.hidden, decoder.vocab) + around


def delta_rule_flops(linear: LinearAttention, tokens: Amount) -> Amount:
    """The products of the chunked gated delta rule, and its short convolution."""
    within_chunk = DELTA_CHUNK * (2 * linear.key_dim + linear.value_dim)
    with_state = 3 * linear.key_dim * linear.value_dim
    padded = np.ceil(tokens / DELTA_CHUNK) * DELTA_CHUNK
    convolution = tokens * linear.channels * linear.conv_kernel
    return 2 * (padded * linear.value_heads * (within_chunk + with_state) + convolution)


def _delta_rule(linear: LinearAttention, tokens: Amount, deployment: Deployment) -> Work:
    device, batch = deployment.device, deployment.batch_size
    flops = batch * delta_rule_flops(linear, tokens)
    values = 1.0 * batch * tokens * linear.value_heads * linear.value_dim
    states = values * linear.key_dim / DELTA_CHUNK
    if deployment.eager:
        # The plain PyTorch path: float32, with a Python loop over the chunks.
        return float32_matmul(device, flops, 240 * values + 40 * states, 60 + 9 * np.ceil(tokens / DELTA_CHUNK))
    arithmetic_ms = flops / (device.peak_tflops * 1e9 * device.attention.peak_share)
    return Work(flops, arithmetic_ms) + passes(device, 50 * values + 4 * states, 12)


def _token_wise(shape: ModelShape, kind: LayerKind, rows: Amount, deployment: Deployment) -> Work:
    """Everything in a layer that treats each token alone."""
    decoder, weight_bytes = shape.decoder, deployment.weight_bytes(shape)
    work = Work()
    for linear in decoder.linears(kind, fused=not deployment.eager):
        # The experts that get at least one token, if routing is uniform.
        used = linear.copies * (1 - (1 - linear.active / linear.copies) ** rows)
        each = rows * linear.active / used
        work += matmul(deployment.device, each, linear.inputs, linear.outputs, weight_bytes, used)
    work += elementwise(deployment, RMS_NORM, rows * decoder.hidden) * decoder.norms
    work += elementwise(deployment, RESIDUAL, rows * decoder.hidden) * 2
    if decoder.experts and kind.sparse:
        routed = rows * decoder.experts.active
        work += elementwise(deployment, ROUTING, routed * decoder.hidden)
        work += elementwise(deployment, GATED_ACTIVATION, routed * decoder.experts.mlp)
    if mlp := decoder.mlp_of(kind):
        work += elementwise(deployment, GATED_ACTIVATION, rows * mlp)
    if decoder.convolution and kind.attention == "conv":  # a gate, the convolution, and another gate
        values = rows * decoder.hidden
        work += Work(2.0 * values * decoder.convolution.kernel) + elementwise(deployment, GATED_ACTIVATION, values) * 3
    if not kind.attends:
        return work
    own = decoder.heads_of(kind)
    queries, keys = rows * decoder.heads * own.head_dim, 0 if kind.shares_kv else rows * own.kv_heads * own.head_dim
    work += elementwise(deployment, ROTARY, queries + keys) + elementwise(deployment, CACHE_WRITE, 2 * keys)
    if decoder.qk_norm:
        work += elementwise(deployment, RMS_NORM, queries) + elementwise(deployment, RMS_NORM, keys)
    if decoder.gated_attention:
        work += elementwise(deployment, GATED_ACTIVATION, queries)
    return work
