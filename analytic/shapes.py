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


@dataclass(frozen=True)
class Convolution:
    """Layers that mix each token with the few before it, and keep only those in place of a KV cache."""

    layers: tuple[int, ...]
    kernel: int


@dataclass(frozen=True)
class Heads:
    kv_heads: int
    head_dim: int
    keys_are_values: bool = False
    """One matrix makes both."""


@dataclass(frozen=True)
class SharedKV:
    """The last layers, which attend to the keys and values of earlier layers and make none of their own."""

    layers: int
    mlp: int


@dataclass(frozen=True)
class LayerInputs:
    """A further small embedding of each token for each layer."""

    width: int
    vocab: int


class LayerKind(NamedTuple):
    attention: Literal["full", "sliding", "linear", "conv"]
    sparse: bool
    shares_kv: bool = False
    projects_inputs: bool = False
    """The `LayerInputs` of all the layers are made from this one's tokens."""

    @property
    def attends(self) -> bool:
        """Whether it has queries, keys and attention scores."""
        return self.attention in ("full", "sliding")


class Linear(NamedTuple):
    """A weight matrix. Of its `copies` (experts), each token goes through `active`."""

    inputs: int
    outputs: int
    copies: int = 1
    active: int = 1
    name: str = ""
    """What most checkpoints call it within a layer."""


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
    causal_full_layers: bool = False
    """`bidirectional_images` holds in the sliding layers alone."""
    convolution: Convolution | None = None
    full_heads: Heads | None = None
    """Of the layers with no window, where they differ from the others."""
    shared_kv: SharedKV | None = None
    layer_inputs: LayerInputs | None = None

    def kind(self, layer: int) -> LayerKind:
        """What layer number `layer`, from 0, is made of."""
        attention: Literal["full", "sliding", "linear", "conv"] = "sliding" if layer in self.sliding_layers else "full"
        if self.linear and layer in self.linear.layers:
            attention = "linear"
        if self.convolution and layer in self.convolution.layers:
            attention = "conv"
        return LayerKind(
            attention,
            sparse=self.experts is not None and layer not in self.experts.dense_layers,
            shares_kv=self.shared_kv is not None and layer >= self.layers - self.shared_kv.layers,
            projects_inputs=self.layer_inputs is not None and layer == 0,
        )

    def kinds(self) -> list[LayerKind]:
        return [self.kind(layer) for layer in range(self.layers)]

    def heads_of(self, kind: LayerKind) -> Heads:
        return self.full_heads if self.full_heads and kind.attention == "full" else Heads(self.kv_heads, self.head_dim)

    def mlp_of(self, kind: LayerKind) -> int:
        """The width of a layer's plain MLP, or 0 where it has only experts."""
        if self.experts and kind.sparse:
            return self.experts.shared_mlp
        return self.shared_kv.mlp if self.shared_kv and kind.shares_kv else self.mlp

    def is_bidirectional(self, kind: LayerKind) -> bool:
        return self.bidirectional_images and not (self.causal_full_layers and kind.attention == "full")

    @property
    def embedding_weights(self) -> int:
        """Of the tables that tokens are looked up in, and of the head."""
        weights = self.vocab * self.hidden * (1 if self.tied_embeddings else 2)
        if self.layer_inputs:
            weights += self.layer_inputs.vocab * self.layers * self.layer_inputs.width
        return weights

    def linears(self, kind: LayerKind, fused: bool = False) -> list[Linear]:
        """A layer's matrices. With `fused`, those that read the same input are joined, as serving engines do."""
        linears = self._block(*self._mixer(kind), fused)
        if self.experts and kind.sparse:
            count, active, width = self.experts.count, self.experts.active, self.experts.mlp
            linears += [
                Linear(self.hidden, count, name="mlp.gate"),
                Linear(self.hidden, 2 * width, count, active, "mlp.experts.0.up_proj"),
                Linear(width, self.hidden, count, active, "mlp.experts.0.down_proj"),
            ]
        if width := self.mlp_of(kind):
            mlp = "mlp.shared_expert" if kind.sparse else "mlp"
            up = {f"{mlp}.gate_proj": width, f"{mlp}.up_proj": width}
            linears += self._block(up, f"{mlp}.down_proj", width, fused)
        if self.layer_inputs:
            width = self.layer_inputs.width
            linears += self._block({"per_layer_input_gate": width}, "per_layer_projection", width, fused)
            if kind.projects_inputs:
                linears.append(Linear(self.hidden, self.layers * width, name="per_layer_model_projection"))
        return linears

    def _mixer(self, kind: LayerKind) -> tuple[dict[str, int], str, int]:
        """The part that mixes tokens: the width of each matrix that leads in, and the one that leads out."""
        if kind.attention == "conv":
            return {"conv.in_proj": 3 * self.hidden}, "conv.out_proj", self.hidden
        if self.linear and kind.attention == "linear":
            heads, inner = self.linear.value_heads, self.linear.value_heads * self.linear.value_dim
            widths = {"qkv": self.linear.channels, "z": inner, "b": heads, "a": heads}
            return {f"linear_attn.in_proj_{name}": each for name, each in widths.items()}, "linear_attn.out_proj", inner
        own = self.heads_of(kind)
        inner = self.heads * own.head_dim
        widths = {"self_attn.q_proj": 2 * inner if self.gated_attention else inner}
        if not kind.shares_kv:
            widths["self_attn.k_proj"] = own.kv_heads * own.head_dim
            if not own.keys_are_values:
                widths["self_attn.v_proj"] = own.kv_heads * own.head_dim
        return widths, "self_attn.o_proj", inner

    def _block(self, widths: dict[str, int], way_out: str, inner: int, fused: bool) -> list[Linear]:
        if fused:
            widths = {"+".join(widths): sum(widths.values())}
        ways_in = [Linear(self.hidden, width, name=name) for name, width in widths.items()]
        return [*ways_in, Linear(inner, self.hidden, name=way_out)]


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
    position_table: int = 0
    """The rows of a table that a matrix product blends into each patch's position embedding."""
    rotary: bool = False
    """It has rotary positions, as every `packed` one has."""
    padded: bool = False
    """Images of any size go through side by side, padded to one length."""
    joined: bool = False
    """They go through as one sequence under a mask, so that SDPA's work is the square of all their patches."""
    pools_by_product: bool = False
    """A matrix product over all of an image's patches averages those of each token."""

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
    """Below 16 for a quantized checkpoint: the width that most of its quantized weights have."""
    bytes_per_weight: float | None = None
    """Of a quantized checkpoint: the mean over the LLM's matrices, whose widths may differ, with their scales."""
    idle_weights: int = 0
    """Those that are loaded and take part in no product, such as an audio encoder's."""

    @property
    def layers(self) -> int:
        return self.decoder.layers
