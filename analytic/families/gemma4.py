"""Gemma 4: images of any shape within a budget of tokens. The small models' last layers share their keys and values."""

from dataclasses import replace

from analytic.errors import InputError
from analytic.families.decoders import DecoderType
from analytic.families.family import Family, Vision
from analytic.families.fields import Config, size
from analytic.families.towers import TowerType, read_tower
from analytic.shapes import Decoder, Experts, Heads, LayerInputs, SharedKV
from analytic.tiling import TokenBudget

_VISION_SIZES = (16, 768, 3072, 12, 16)


def _read(config: Config, image: Config, video: Config, hidden: int) -> Vision:
    vision = config["vision_config"]
    tower, patch = read_tower(vision, _VISION_SIZES)
    projector = ((tower.hidden, hidden),)
    tower = replace(tower, projector=projector, gated_mlp=True, rotary=True, padded=True, pools_by_product=True)
    budgets = size(image, "max_soft_tokens", 280), size(video, "max_soft_tokens", 70)
    return tower, TokenBudget(patch, size(vision, "pooling_kernel_size", 3), *budgets)


def _idle_weights(config: Config, hidden: int) -> int:
    """The tables of patch positions, and any audio encoder."""
    vision, audio = config["vision_config"], config.get("audio_config")
    weights = 2 * size(vision, "position_embedding_size", 10240) * read_tower(vision, _VISION_SIZES)[0].hidden
    if audio is None:
        return weights
    width, output = size(audio, "hidden_size", 1024), size(audio, "output_proj_dims", 1536)
    squares = 2 * 8 + 5 + 3  # in a layer's two MLPs, its attention and its convolution
    return weights + (size(audio, "num_hidden_layers", 12) * squares + 1) * width**2 + output * (width + hidden)


def _layer_type(config: Config, layer: int) -> str:
    is_full = (layer + 1) % 6 == 0 or layer + 1 == config["num_hidden_layers"]
    return "full_attention" if is_full else "sliding_attention"


def _bidirectional_layers(config: Config) -> tuple[str, ...]:
    mode = config.get("use_bidirectional_attention")
    if mode == "all":
        raise InputError("This Gemma 4 model attends in both directions over all its text, so it does not generate.")
    return ("sliding_attention",) if mode == "vision" else ()


def _full_heads(config: Config, decoder: Decoder) -> Heads:
    """Checkpoints give these as `global` sizes, and transformers saves them again for each layer."""
    keys_are_values = bool(config.get("attention_k_eq_v"))
    own = {"head_dim": size(config, "global_head_dim", 512)}
    if keys_are_values:
        own["num_key_value_heads"] = size(config, "num_global_key_value_heads", decoder.kv_heads)
    if (by_layer := config.get("per_layer_config")) is not None:
        own = {int(layer): sizes for layer, sizes in by_layer.items()}.get(decoder.layers - 1, {})
    kv_heads = size(own, "num_key_value_heads", decoder.kv_heads)
    return Heads(kv_heads, size(own, "head_dim", decoder.head_dim), keys_are_values)


def _refine(config: Config, decoder: Decoder) -> Decoder:
    decoder = replace(decoder, full_heads=_full_heads(config, decoder))
    if config.get("num_kv_shared_layers"):
        mlp = 2 * decoder.mlp if config.get("use_double_wide_mlp") else decoder.mlp
        decoder = replace(decoder, shared_kv=SharedKV(size(config, "num_kv_shared_layers"), mlp))
    if config.get("hidden_size_per_layer_input", 256):
        sizes = size(config, "hidden_size_per_layer_input", 256), size(config, "vocab_size_per_layer_input", 262144)
        decoder = replace(decoder, layer_inputs=LayerInputs(*sizes), norms=decoder.norms + 1)
    if config.get("enable_moe_block"):
        count, active, mlp = (size(config, key) for key in ("num_experts", "top_k_experts", "moe_intermediate_size"))
        experts = Experts(count, active, mlp, shared_mlp=decoder.mlp)
        decoder = replace(decoder, experts=experts, norms=decoder.norms + 4)
    return decoder


_DECODER = DecoderType(
    "gemma4_text",
    (30, 2304, 9216, 8, 4, 256, 262144, 131072),
    {"sliding_window": 512, "tie_word_embeddings": True},
    _layer_type,
    {"norms": 4, "qk_norm": True},
    _bidirectional_layers,
    _refine,
)
GEMMA4 = [
    Family(
        *("gemma4", _DECODER, TowerType(layout="gemma4"), _read),
        block_marks="mm_token_type_ids",
        idle_weights=_idle_weights,
        any_decoder=False,
        tied=True,
    )
]
