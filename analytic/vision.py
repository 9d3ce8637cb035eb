"""The kernels of the vision encoder and projector."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from analytic.deployment import Deployment
from analytic.elementwise import (
    ACTIVATION,
    COPY,
    FLOAT32_ROTARY,
    GATED_ACTIVATION,
    LAYER_NORM,
    RESIDUAL,
    RMS_NORM,
    elementwise,
)
from analytic.kernels import Work, attention, matmul, passes
from analytic.request import Request
from analytic.shapes import Tower

PASS_CALLS = 60
"""Operations outside the layers: padding masks, positions, pooling, and placing the features in the prompt."""


def encode(
    tower: Tower | None,
    request: Request,
    deployment: Deployment,
    embedded_patches: int = 0,
    pooled: Request | None = None,
) -> Work:
    """Where the blocks get fewer patches, `embedded_patches` are embedded, and those of `pooled` are pooled."""
    if tower is None or not request.patches:
        return Work()
    device, batch = deployment.device, deployment.batch_size
    rows = batch * sum(request.patches)
    embedded = batch * embedded_patches or rows
    work = matmul(device, embedded, tower.patch_values + tower.position_table, tower.hidden)
    work += passes(device, 14.0 * embedded * (tower.patch_values + tower.hidden), PASS_CALLS)
    work += _token_wise(tower, rows, deployment) * tower.layers
    whole = Counter(request.patches).items()
    work += _attend(tower, whole, deployment) * (tower.layers - tower.windowed_layers)
    work += _attend(tower, request.windows or whole, deployment) * tower.windowed_layers
    if tower.pooling_head:
        work += matmul(device, rows, tower.hidden, 2 * tower.hidden)
    projected = batch * (request.projected_tokens or sum(request.frames))
    if tower.pools_by_product:
        work += matmul(device, projected, max((pooled or request).patches), tower.hidden)
    for inputs, outputs in tower.projector * (1 + tower.deepstack):
        work += matmul(device, projected, inputs, outputs) + elementwise(deployment, COPY, projected * outputs)
    return work


def _token_wise(tower: Tower, rows: int, deployment: Deployment) -> Work:
    work = Work()
    for linear in tower.linears(fused=not deployment.eager):
        work += matmul(deployment.device, rows, linear.inputs, linear.outputs)
    norm, activation = (RMS_NORM, GATED_ACTIVATION) if tower.gated_mlp else (LAYER_NORM, ACTIVATION)
    values = rows * tower.hidden
    work += (elementwise(deployment, norm, values) + elementwise(deployment, RESIDUAL, values)) * 2
    work += elementwise(deployment, activation, rows * tower.mlp)
    if tower.packed or tower.rotary:
        work += elementwise(deployment, FLOAT32_ROTARY, 2 * values) + elementwise(deployment, COPY, values)
    return work


def _attend(tower: Tower, lengths: Iterable[tuple[int, int]], deployment: Deployment) -> Work:
    """One layer's attention within sequences, given as (length, how many)."""
    work = Work()
    sizes = (tower.heads, tower.heads, tower.hidden // tower.heads)
    if tower.joined and deployment.eager:
        patches = deployment.batch_size * sum(length * count for length, count in lengths)
        return attention(deployment.device, patches, *sizes, causal=False)
    for length, count in lengths:
        sequences = count * deployment.batch_size
        together = attention(deployment.device, length, *sizes, sequences=sequences, causal=False)
        if tower.packed and deployment.eager:
            # With SDPA, transformers loops over a packed batch's sequences in Python.
            alone = attention(deployment.device, length, *sizes, causal=False)
            together = replace(alone, calls=2) * sequences
        work += together
    return work
