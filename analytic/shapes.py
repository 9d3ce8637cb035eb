"""The sizes of a model that decide its cost. Run folders store these, so a new field needs a default."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from analytic.tiling import Tiling

MAX_LAYER = 10_000


@dataclass(frozen=True)
class Experts:
    count: int
    active: int
    mlp: int
    dense_layers: tuple[int, ...] = ()
    """Layers, from 0, that have a plain MLP instead."""
    shared_mlp: int = 0
    """The width of a plain MLP that every token goes through as well."""


@dataclass(frozen=True)
class LinearAttention:
    """Gated DeltaNet layers, which keep a fixed state in place of a KV cache."""

    layers: tuple[int, ...]
    key_heads: int
    key_dim: int
    value_heads: int
    value_dim: int
    conv_kernel: int

    @property
    def channels(self) -> int:
        """The width of q, k and v together."""
        return 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim


class LayerKind(NamedTuple):
    attention: Literal["full", "sliding", "linear"]
    sparse: bool


class Linear(NamedTuple):
    """A weight matrix. Of its `copies` (experts), each token goes through `active`."""

    inputs: int
    outputs: int
    copies: int = 1
    active: int = 1


@dataclass(frozen=True)
class Decoder:
    layers: int
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    tied_embeddings: bool = False
    context_tokens: int | None = None
    norms: int = 2
    qk_norm: bool = False
    gated_attention: bool = False
    bidirectional_images: bool = False
    window: int = 0
    sliding_layers: tuple[int, ...] = ()
    linear: LinearAttention | None = None
    experts: Experts | None = None

    def kind(self, layer: int) -> LayerKind:
        """What layer number `layer`, from 0, is made of."""
        sparse = self.experts is not None and layer not in self.experts.dense_layers
        if self.linear and layer in self.linear.layers:
            return LayerKind("linear", sparse)
        return LayerKind("sliding" if layer in self.sliding_layers else "full", sparse)

    def kinds(self) -> list[LayerKind]:
        return [self.kind(layer) for layer in range(self.layers)]

    def linears(self, kind: LayerKind, fused: bool = False) -> list[Linear]:
        """A layer's matrices. With `fused`, those that read the same input are joined, as serving engines do."""
        if self.linear and kind.attention == "linear":
            inner = self.linear.value_heads * self.linear.value_dim
            widths = [self.linear.channels, inner, self.linear.value_heads, self.linear.value_heads]
        else:
            inner, kv = self.heads * self.head_dim, self.kv_heads * self.head_dim
            widths = [2 * inner if self.gated_attention else inner, kv, kv]
        attention = [Linear(self.hidden, width) for width in ([sum(widths)] if fused else widths)]
        if self.experts and kind.sparse:
            count, active, width = self.experts.count, self.experts.active, self.experts.mlp
            router = Linear(self.hidden, count)
            mlp = [router, Linear(self.hidden, 2 * width, count, active), Linear(width, self.hidden, count, active)]
            if self.experts.shared_mlp:
                mlp += self._gated_mlp(self.experts.shared_mlp, fused)
        else:
            mlp = self._gated_mlp(self.mlp, fused)
        return [*attention, Linear(inner, self.hidden), *mlp]

    def _gated_mlp(self, width: int, fused: bool) -> list[Linear]:
        up = [Linear(self.hidden, 2 * width)] if fused else [Linear(self.hidden, width)] * 2
        return [*up, Linear(width, self.hidden)]


@dataclass(frozen=True)
class Tower:
    """A ViT encoder and the projector that follows it."""

    layers: int
    hidden: int
    mlp: int
    heads: int
    patch_values: int
    """The numbers in one patch: channels × frames × pixels."""
    projector: tuple[tuple[int, int], ...]
    """The inputs and outputs of each matrix that a projected token goes through."""
    packed: bool = False
    """Qwen's kind: images of any size in one sequence, with rotary positions and one matrix for q, k and v."""
    gated_mlp: bool = False
    windowed_layers: int = 0
    pooling_head: bool = False
    deepstack: int = 0
    """Further copies of the projector, whose features are added to the LLM's first layers."""
    interpolates_positions: bool = False
    """Each patch's position embedding is blended from four, in float32."""

    def linears(self, fused: bool = False) -> list[Linear]:
        square = Linear(self.hidden, self.hidden)
        qkv = [Linear(self.hidden, 3 * self.hidden)] if fused or self.packed else [square] * 3
        up = [Linear(self.hidden, self.mlp)] * (2 if self.gated_mlp else 1)
        return [*qkv, square, *up, Linear(self.mlp, self.hidden)]


@dataclass(frozen=True)
class ModelShape:
    model_type: str
    decoder: Decoder
    tower: Tower | None = None
    """None for a text-only model, as is `preprocessing`."""
    preprocessing: Tiling | None = None
    weight_bits: int = 16
    """Below 16 for a quantized checkpoint."""

    @property
    def layers(self) -> int:
        return self.decoder.layers
