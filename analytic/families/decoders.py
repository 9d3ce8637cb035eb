"""The language models that can be costed, with the sizes that transformers assumes where a config omits them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from analytic.errors import InputError
from analytic.families.fields import Config, size
from analytic.shapes import MAX_LAYER, Convolution, Decoder, Experts, LinearAttention

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")
_SIZES_IN_ORDER = (*_SIZES, "head_dim", "vocab_size", "max_position_embeddings")

SHARED_KV_REFUSAL = (
    "This model's last layers attend to the keys and values of earlier layers, so they cannot be given fewer tokens "
    "than those. Leave out `l1` and `l2`: merging and the encoder step work."
)


@dataclass(frozen=True)
class DecoderType:
    model_type: str
    sizes: tuple[int | None, ...]
    """Layers, hidden size, MLP size, heads, KV heads, head size, vocabulary and context."""
    defaults: Config = field(default_factory=dict)
    """The config's other defaults. With `num_experts` among them, the model is a mixture of experts."""
    layer_type: Callable[[Config, int], str] = lambda config, layer: "full_attention"
    """Of a layer, from 0, where the config does not list them."""
    traits: Config = field(default_factory=dict)
    """Fields of `Decoder` that no config states."""
    bidirectional_layers: Callable[[Config], tuple[str, ...]] = lambda config: ()
    """The types of layer in which an image's tokens see each other in both directions."""
    refine: Callable[[Config, Decoder], Decoder] = lambda config, decoder: decoder
    """Adds what only this type's config has."""

    def read(self, config: Config) -> Decoder:
        config = {**dict(zip(_SIZES_IN_ORDER, self.sizes, strict=True)), **self.defaults, **config}
        layers, hidden, mlp, heads = (size(config, key) for key in _SIZES[:4])
        if layers > MAX_LAYER:
            raise InputError(f"The model's configuration has {layers:,} layers, and the limit is {MAX_LAYER:,}.")
        types = config.get("layer_types") or [self.layer_type(config, layer) for layer in range(layers)]
        if unknown := set(types) - {"full_attention", "sliding_attention", "linear_attention", "conv"}:
            raise InputError(f"Layers of type {', '.join(sorted(unknown))} cannot be costed.")
        sliding = tuple(layer for layer in range(layers) if types[layer] == "sliding_attention")
        linear = tuple(layer for layer in range(layers) if types[layer] == "linear_attention")
        conv = tuple(layer for layer in range(layers) if types[layer] == "conv")
        both_ways = self.bidirectional_layers(config)
        decoder = Decoder(
            *(layers, hidden, mlp, heads),
            kv_heads=size(config, "num_key_value_heads", heads),
            head_dim=size(config, "head_dim", hidden // heads),
            vocab=size(config, "vocab_size"),
            tied_embeddings=bool(config.get("tie_word_embeddings")),
            context_tokens=_context_tokens(config),
            window=size(config, "sliding_window") if sliding else 0,
            sliding_layers=sliding,
            linear=_linear_attention(config, linear) if linear else None,
            experts=_experts(config, layers) if "num_experts" in self.defaults else None,
            convolution=Convolution(conv, size(config, "conv_L_cache", 3)) if conv else None,
            bidirectional_images=bool(both_ways),
            causal_full_layers=both_ways == ("sliding_attention",),
            **self.traits,
        )
        return self.refine(config, decoder)


def always_sliding(config: Config, layer: int) -> str:
    slides = config["sliding_window"] and config.get("use_sliding_window", True)
    return "sliding_attention" if slides else "full_attention"


def late_sliding(config: Config, layer: int) -> str:
    return always_sliding(config, layer) if layer >= (config["max_window_layers"] or 0) else "full_attention"


QWEN_WINDOW = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
QK_NORM = {"qk_norm": True}
_QWEN3_EXPERTS = QWEN_WINDOW | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}

LLAMA = DecoderType("llama", (32, 4096, 11008, 32, None, None, 32000, 2048))
QWEN2 = DecoderType("qwen2", (32, 4096, 22016, 32, 32, None, 151936, 32768), QWEN_WINDOW, late_sliding)
MISTRAL = DecoderType(
    "mistral", (32, 4096, 14336, 32, 8, None, 32000, 131072), {"sliding_window": 4096}, always_sliding
)
SHARED_DECODERS = (
    LLAMA,
    MISTRAL,
    DecoderType("ministral3", (34, 4096, 14336, 32, 8, 128, 131072, 262144), {"sliding_window": None}, always_sliding),
    QWEN2,
    DecoderType("qwen3", (32, 4096, 22016, 32, 32, 128, 151936, 32768), QWEN_WINDOW, late_sliding, QK_NORM),
    DecoderType("qwen3_moe", (24, 2048, 6144, 32, 4, None, 151936, 32768), _QWEN3_EXPERTS, always_sliding, QK_NORM),
)
"""Those that several families build on. A family's own is in its file."""


def _context_tokens(config: Config) -> int:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    stated = size(config, "max_position_embeddings")  # some configs give it before scaling, and some after
    return max(stated, int(size(rope, "original_max_position_embeddings", stated) * (rope.get("factor") or 1)))


def _linear_attention(config: Config, layers: tuple[int, ...]) -> LinearAttention:
    return LinearAttention(
        layers=layers,
        key_heads=size(config, "linear_num_key_heads", 16),
        key_dim=size(config, "linear_key_head_dim", 128),
        value_heads=size(config, "linear_num_value_heads", 32),
        value_dim=size(config, "linear_value_head_dim", 128),
        conv_kernel=size(config, "linear_conv_kernel_dim", 4),
    )


def _experts(config: Config, layers: int) -> Experts:
    step, dense = size(config, "decoder_sparse_step", 1), config.get("mlp_only_layers") or ()
    return Experts(
        count=size(config, "num_local_experts", config["num_experts"]),
        active=size(config, "num_experts_per_tok"),
        mlp=size(config, "moe_intermediate_size"),
        dense_layers=tuple(layer for layer in range(layers) if layer in dense or (layer + 1) % step),
        shared_mlp=config.get("shared_expert_intermediate_size") or 0,
    )
