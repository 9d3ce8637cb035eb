"""The language models that can be costed, with the sizes that transformers assumes where a config omits them."""

from typing import Any

from analytic.configs.fields import Config, size
from analytic.errors import InputError
from analytic.schedule import MAX_LAYER
from analytic.shapes import Decoder, Experts, LinearAttention

_SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "max_position_embeddings",
)


def _row(*sizes: int | None, **others: Any) -> dict[str, Any]:
    return dict(zip(_SIZES, sizes, strict=True), **others)


_QWEN_WINDOW = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
_QWEN2_VL = _row(80, 8192, 29568, 64, 8, None, 152064, 32768, **_QWEN_WINDOW | {"max_window_layers": 80})

DECODERS: dict[str, dict[str, Any]] = {
    "llama": _row(32, 4096, 11008, 32, None, None, 32000, 2048),
    "mistral": _row(32, 4096, 14336, 32, 8, None, 32000, 131072, sliding_window=4096),
    "qwen2": _row(32, 4096, 22016, 32, 32, None, 151936, 32768, **_QWEN_WINDOW),
    "qwen3": _row(32, 4096, 22016, 32, 32, 128, 151936, 32768, **_QWEN_WINDOW),
    "qwen3_moe": _row(
        *(24, 2048, 6144, 32, 4, None, 151936, 32768),
        **_QWEN_WINDOW | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    ),
    "gemma3_text": _row(26, 2304, 9216, 8, 4, 256, 262208, 131072, sliding_window=4096, tie_word_embeddings=True),
    "qwen2_vl_text": _QWEN2_VL,
    "qwen2_5_vl_text": _QWEN2_VL,
    "qwen3_vl_text": _row(32, 4096, 22016, 32, 32, 128, 151936, 128000),
    "qwen3_vl_moe_text": _row(
        24,
        2048,
        5632,
        16,
        16,
        None,
        151936,
        128000,
        tie_word_embeddings=True,
        num_experts=60,
        num_experts_per_tok=4,
        moe_intermediate_size=1408,
    ),
    "qwen3_5_text": _row(32, 4096, 12288, 16, 4, 256, 248320, 32768),
}


def decoder_from(model_type: str, config: Config) -> Decoder:
    if model_type not in DECODERS:
        raise InputError(
            f"A language model of type {model_type!r} cannot be costed. The supported types are {', '.join(DECODERS)}."
        )
    config = {**DECODERS[model_type], **config}
    layers, hidden, heads = (size(config, key) for key in ("num_hidden_layers", "hidden_size", "num_attention_heads"))
    if layers > MAX_LAYER:
        raise InputError(f"The model's configuration has {layers:,} layers, and the limit is {MAX_LAYER:,}.")
    types = _layer_types(model_type, config, layers)
    sliding, linear = (
        tuple(layer for layer in range(layers) if types[layer] == name)
        for name in ("sliding_attention", "linear_attention")
    )
    gemma = model_type == "gemma3_text"
    return Decoder(
        layers=layers,
        hidden=hidden,
        mlp=size(config, "intermediate_size"),
        heads=heads,
        kv_heads=size(config, "num_key_value_heads", heads),
        head_dim=size(config, "head_dim", hidden // heads),
        vocab=size(config, "vocab_size"),
        tied_embeddings=bool(config.get("tie_word_embeddings")),
        context_tokens=_context_tokens(config),
        norms=4 if gemma else 2,
        qk_norm=gemma or model_type.startswith("qwen3"),
        gated_attention=model_type == "qwen3_5_text",
        bidirectional_images=gemma,
        window=size(config, "sliding_window") if sliding else 0,
        sliding_layers=sliding,
        linear=_linear_attention(config, linear) if linear else None,
        experts=_experts(config, layers) if "num_experts" in DECODERS[model_type] else None,
    )


def _layer_types(model_type: str, config: Config, layers: int) -> list[str]:
    types: list[str] | None = config.get("layer_types")
    if types:
        if unknown := set(types) - {"full_attention", "sliding_attention", "linear_attention"}:
            raise InputError(f"Layers of type {', '.join(sorted(unknown))} cannot be costed.")
        return types
    if model_type in ("gemma3_text", "qwen3_5_text"):
        other, period = (
            ("sliding_attention", size(config, "sliding_window_pattern", 6))
            if model_type == "gemma3_text"
            else ("linear_attention", size(config, "full_attention_interval", 4))
        )
        return [other if (layer + 1) % period else "full_attention" for layer in range(layers)]
    windowed = "sliding_window" in DECODERS[model_type] and config["sliding_window"]
    if not windowed or not config.get("use_sliding_window", True):
        return ["full_attention"] * layers
    first = 0 if model_type in ("mistral", "qwen3_moe") else config["max_window_layers"]
    return ["sliding_attention" if layer >= first else "full_attention" for layer in range(layers)]


def _context_tokens(config: Config) -> int:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return int(size(config, "max_position_embeddings") * (rope.get("factor") or 1))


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
    )
