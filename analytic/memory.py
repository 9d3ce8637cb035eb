"""Bytes of weights, cache and activations."""

import numpy as np

from analytic.deployment import Deployment
from analytic.kernels import Amount
from analytic.request import Request
from analytic.shapes import Decoder, LayerKind, ModelShape, Tower

RUNTIME_BYTES = 1e9
"""An allowance for the driver's context, library workspaces and allocator slack."""


def weight_bytes(shape: ModelShape, deployment: Deployment) -> float:
    """All matrices, idle experts included. Norms, biases and position tables add under 1% and are left out."""
    decoder, tower = shape.decoder, shape.tower
    layers = sum(each.inputs * each.outputs * each.copies for kind in decoder.kinds() for each in decoder.linears(kind))
    others = decoder.embedding_weights + shape.idle_weights
    if tower:
        others += (tower.layers + tower.pooling_head) * sum(each.inputs * each.outputs for each in tower.linears())
        others += (1 + tower.deepstack) * sum(inputs * outputs for inputs, outputs in tower.projector)
        others += tower.patch_values * tower.hidden
    return layers * deployment.weight_bytes(shape) + 2 * others


def cache_bytes(decoder: Decoder, kind: LayerKind, tokens: Amount) -> Amount:
    """What one layer keeps of one sequence of `tokens` tokens."""
    if (linear := decoder.linear) and kind.attention == "linear":
        state = 4 * linear.value_heads * linear.key_dim * linear.value_dim + 2 * linear.channels * linear.conv_kernel
        return np.full(np.shape(tokens), float(state))
    if decoder.convolution and kind.attention == "conv":
        return np.full(np.shape(tokens), 2.0 * decoder.hidden * decoder.convolution.kernel)
    if kind.shares_kv:
        return np.zeros(np.shape(tokens))
    kept = np.minimum(tokens, decoder.window - 1) if kind.attention == "sliding" else tokens
    own = decoder.heads_of(kind)
    return 4.0 * own.kv_heads * own.head_dim * kept


def peak_cache_bytes(decoder: Decoder, kind: LayerKind, tokens: Amount, deployment: Deployment) -> Amount:
    """The same by the end of the answer. After prefill, a window in transformers keeps the whole prompt alive."""
    if deployment.eager and kind.attention == "sliding":
        kind = kind._replace(attention="full")
    return cache_bytes(decoder, kind, tokens + deployment.answer_tokens)


def vision_activation_bytes(tower: Tower | None, request: Request) -> float:
    """The peak while one request is encoded."""
    if tower is None:
        return 0.0
    patches = sum(request.patches)
    return patches * pixel_bytes(tower) + max(embedding_bytes(tower, patches), block_bytes(tower, patches))


def pixel_bytes(tower: Tower) -> float:
    """Of one patch, in float32 and in 16 bits."""
    return 6.0 * tower.patch_values


def embedding_bytes(tower: Tower, patches: int) -> float:
    """The peak before the encoder's first block."""
    return patches * tower.hidden * (44.0 if tower.interpolates_positions else 6.0)


def block_bytes(tower: Tower, patches: int) -> float:
    """The peak inside one of the encoder's blocks: the residual stream, and the MLP's intermediates."""
    mask_bytes = 2.0 * patches**2 if tower.joined else 0.0
    return mask_bytes + 2.0 * patches * (5 * tower.hidden + tower.mlp * (3 if tower.gated_mlp else 2))


def prompt_bytes(shape: ModelShape, prompt_tokens: int, deployment: Deployment) -> float:
    """What exists at the prompt's full length whatever is merged: features, embeddings and any mask."""
    decoder, copies = shape.decoder, 3 + 3 * (shape.tower.deepstack if shape.tower else 0)
    masked = deployment.eager and (decoder.bidirectional_images or 0 < decoder.window <= prompt_tokens)
    # A table's rows and a projection for every layer, with the float32 copies that its norm makes.
    layer_inputs = 8 * decoder.layers * decoder.layer_inputs.width if decoder.layer_inputs else 0
    return 2.0 * prompt_tokens * (copies * decoder.hidden + layer_inputs) + 4.0 * prompt_tokens**2 * masked


def layer_activation_bytes(decoder: Decoder, tokens: Amount, deployment: Deployment) -> Amount:
    """The peak inside a layer: the residual stream, and the MLP's intermediates."""
    inner = 3 * decoder.mlp
    if experts := decoder.experts:
        inner = max(
            inner if experts.dense_layers else 3 * experts.shared_mlp,
            experts.active * (4 * experts.mlp + 3 * decoder.hidden),
        )
    if decoder.linear and deployment.eager:
        inner = max(inner, 24 * decoder.linear.value_heads * decoder.linear.value_dim)
    return 2.0 * tokens * (4 * decoder.hidden + inner)
