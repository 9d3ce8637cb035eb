"""Tiny random-weight models of every supported family, and inputs for them, made with no network."""

from copy import deepcopy
from dataclasses import dataclass

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

LAYERS = 6
PAD, IMAGE, VIDEO, START, END, FIRST_WORD, VOCAB = 0, 3, 4, 5, 6, 10, 120

_TEXT = dict(
    vocab_size=VOCAB, hidden_size=48, intermediate_size=64, num_hidden_layers=LAYERS, num_attention_heads=4,
    num_key_value_heads=2, head_dim=12, pad_token_id=PAD, bos_token_id=1, eos_token_id=2, initializer_range=0.08,
)  # fmt: skip
_VISION = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2, patch_size=4)
_CLIP = dict(_VISION, model_type="clip_vision_model", image_size=16)
_SIGLIP = dict(_VISION, model_type="siglip_vision_model", image_size=16, vision_use_head=False)
_LLAMA, _QWEN2 = dict(_TEXT, model_type="llama"), dict(_TEXT, model_type="qwen2")
_ANYRES = dict(image_token_index=IMAGE, image_grid_pinpoints=[[16, 32], [32, 16], [32, 32]])
_IDEFICS = dict(
    text_config=_LLAMA, vision_config=dict(_VISION, image_size=32), scale_factor=2, image_token_id=IMAGE,
    pad_token_id=PAD,
)  # fmt: skip
_QWEN = dict(image_token_id=IMAGE, video_token_id=VIDEO, vision_start_token_id=START, vision_end_token_id=END)
_MROPE = dict(_TEXT, rope_parameters=dict(rope_type="default", rope_theta=1e4, mrope_section=[2, 2, 2]))
_QWEN_VISION = dict(depth=2, num_heads=2, patch_size=4, spatial_merge_size=2, temporal_patch_size=2)
_QWEN25_VISION = dict(_QWEN_VISION, hidden_size=16, intermediate_size=24, out_hidden_size=48)
_QWEN3_VISION = dict(_QWEN25_VISION, num_position_embeddings=16)
_DEEPSTACK = dict(_QWEN3_VISION, deepstack_visual_indexes=[0, 1])
_EXPERTS = dict(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
_HYBRID = dict(
    _TEXT,
    rope_parameters=dict(_MROPE["rope_parameters"], partial_rotary_factor=1.0),
    layer_types=["linear_attention", "full_attention"] * (LAYERS // 2),
    linear_key_head_dim=8,
    linear_value_head_dim=8,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
)
_GLM = dict(
    vision_config=dict(_QWEN25_VISION, image_size=16), image_token_id=IMAGE, video_token_id=VIDEO,
    image_start_token_id=START, image_end_token_id=END, video_start_token_id=8, video_end_token_id=9,
)  # fmt: skip
_GLM_TEXT = dict(_TEXT, rope_parameters=dict(_MROPE["rope_parameters"], partial_rotary_factor=1.0))
_SLIDING = dict(
    _TEXT, sliding_window=14, layer_types=["sliding_attention", "sliding_attention", "full_attention"] * (LAYERS // 3)
)
_GEMMA4_TEXT = dict(
    _SLIDING, global_head_dim=16, hidden_size_per_layer_input=8, vocab_size_per_layer_input=VOCAB,
    final_logit_softcapping=3.0,
)  # fmt: skip
GEMMA4_SHARED_KV = dict(
    _GEMMA4_TEXT, layer_types=["sliding_attention", "full_attention"] * (LAYERS // 2), num_kv_shared_layers=3,
    use_double_wide_mlp=True,
)  # fmt: skip
"""The language model of Gemma 4's small sizes, which cannot be pruned. That in CONFIGS is like the large ones'."""
_SCALED_QUERIES = dict(
    rope_type="default", rope_theta=1e4, llama_4_scaling_beta=0.3, original_max_position_embeddings=8
)

CONFIGS = {
    "llava": dict(text_config=_LLAMA, vision_config=_CLIP, image_token_index=IMAGE, image_seq_length=16),
    "llava_next": dict(_ANYRES, text_config=_LLAMA, vision_config=_CLIP),
    "llava_next_video": dict(_ANYRES, text_config=_LLAMA, vision_config=_CLIP, video_token_index=VIDEO),
    "llava_onevision": dict(_ANYRES, text_config=_QWEN2, vision_config=_SIGLIP, video_token_index=VIDEO),
    "qwen2_vl": dict(_QWEN, text_config=_MROPE, vision_config=dict(_QWEN_VISION, embed_dim=16, hidden_size=48)),
    "qwen2_5_vl": dict(
        _QWEN, text_config=_MROPE, vision_config=dict(_QWEN25_VISION, window_size=16, fullatt_block_indexes=[1])
    ),
    "qwen3_vl": dict(_QWEN, text_config=_MROPE, vision_config=_DEEPSTACK),
    "qwen3_vl_moe": dict(_QWEN, text_config=_MROPE | _EXPERTS, vision_config=_DEEPSTACK),
    "qwen3_5": dict(_QWEN, text_config=_HYBRID, vision_config=_QWEN3_VISION),
    "qwen3_5_moe": dict(
        _QWEN, text_config=dict(_HYBRID, **_EXPERTS, shared_expert_intermediate_size=24), vision_config=_QWEN3_VISION
    ),
    "idefics3": _IDEFICS,
    "smolvlm": _IDEFICS,
    "internvl": dict(
        text_config=_QWEN2,
        vision_config=dict(_VISION, image_size=[32, 32], patch_size=[4, 4]),
        image_token_id=IMAGE,
        image_seq_length=16,
    ),
    "gemma3": dict(
        text_config=dict(_SLIDING, query_pre_attn_scalar=12),
        vision_config=dict(_SIGLIP, image_size=32),
        mm_tokens_per_image=16,
        image_token_index=IMAGE,
        boi_token_index=START,
        eoi_token_index=END,
    ),
    "gemma4": dict(
        text_config=dict(
            _GEMMA4_TEXT,
            use_bidirectional_attention="vision",
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
            enable_moe_block=True,
            num_experts=4,
            top_k_experts=2,
            moe_intermediate_size=16,
        ),
        vision_config=dict(
            _VISION, num_key_value_heads=2, head_dim=8, pooling_kernel_size=2, position_embedding_size=320
        ),
        image_token_id=IMAGE,
        video_token_id=VIDEO,
        boi_token_id=START,
        eoi_token_id=END,
    ),
    "glm4v": dict(_GLM, text_config=_GLM_TEXT),
    "glm46v": dict(_GLM, text_config=_GLM_TEXT),
    "glm4v_moe": dict(
        _GLM, text_config=dict(_GLM_TEXT, n_routed_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
    ),
    "mistral3": dict(
        text_config=dict(_TEXT, model_type="ministral3", rope_parameters=_SCALED_QUERIES),
        vision_config=dict(_VISION, model_type="pixtral", image_size=64),
        image_token_index=IMAGE,
        tie_word_embeddings=False,
    ),
    "lfm2_vl": dict(
        text_config=dict(
            _TEXT, model_type="lfm2", layer_types=["conv", "full_attention"] * (LAYERS // 2), block_multiple_of=8
        ),
        vision_config=dict(_VISION, model_type="siglip2_vision_model", num_patches=16, vision_use_head=False),
        image_token_id=IMAGE,
        projector_hidden_size=32,
    ),
}
FAMILIES = list(CONFIGS)
MROPE = ("qwen", "glm")
"""How the names of the families with M-RoPE positions start."""
ANY_SIZE = ("glm4v", "glm46v", "glm4v_moe", "gemma4", "mistral3", "lfm2_vl")
IMAGE_INPUTS = (
    "pixel_values", "image_grid_thw", "image_sizes", "pixel_attention_mask", "spatial_shapes", "image_position_ids",
)  # fmt: skip


def tiny_model(family, attention="sdpa", **overrides):
    config = AutoConfig.for_model(family, **{**deepcopy(CONFIGS[family]), **overrides})
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config, attn_implementation=attention).eval()
    for weight in model.parameters():
        # Some projectors start at zero and some position tables at one, which would make tokens or places the same.
        if weight.ndim > 1 and weight.min() == weight.max():
            torch.nn.init.normal_(weight, std=0.1)
    model.generation_config.eos_token_id = None
    model.generation_config.pad_token_id = PAD
    return model.requires_grad_(False)


def blocks_of(model):
    """The blocks of its vision encoder."""
    modules = model.get_encoder("image").modules()
    blocks = [module for module in modules if hasattr(module, "mlp") or hasattr(module, "feed_forward")]
    return [block for block in blocks if "Merger" not in type(block).__name__]


@dataclass
class Piece:
    """Part of a prompt. `frames` numbers each token's frame or tile from 0, and is -1 where it is never reduced."""

    ids: list
    frames: list
    tensors: dict


def _run(token, count, tokens):
    return [token] * (count * tokens), [frame for frame in range(count) for _ in range(tokens)]


def _fenced(ids, frames):
    return [START, *ids, END], [-1, *frames, -1]


def _fenced_each(token, count, tokens):
    ids = [START, *[token] * tokens, END] * count
    return ids, [number for frame in range(count) for number in (-1, *[frame] * tokens, -1)]


def _any_size_media(family, kind):
    """An image of 6 × 10 patches, or three frames of 4 × 8. Only Gemma 4 takes those as a video beside images."""
    count, rows, columns = (3, 4, 8) if kind == "video" else (1, 6, 10)
    patches, layout = rows * columns, _fenced_each(IMAGE, count, rows * columns // 4)
    grids = torch.tensor([[rows, columns]] * count)
    if family.startswith("glm"):
        grids = torch.nn.functional.pad(grids, (1, 0), value=1)
        return Piece(*layout, dict(pixel_values=torch.randn(count * patches, 96), image_grid_thw=grids))
    if family == "mistral3":
        line = [IMAGE] * (columns // 2)
        ids = [*[*line, START] * (rows // 2 - 1), *line, END]
        frames = [frame if token == IMAGE else -1 for frame in range(count) for token in ids]
        return Piece(ids * count, frames, dict(pixel_values=torch.randn(count, 3, 24, 40), image_sizes=4 * grids))
    length = 36 if (family, kind) == ("gemma4", "video") else 64
    place = torch.arange(length).expand(count, -1)
    live = place < patches
    pixels = torch.rand(count, length, 48) * live[..., None]
    if family == "lfm2_vl":
        return Piece(*layout, dict(pixel_values=pixels, spatial_shapes=grids, pixel_attention_mask=live.int()))
    positions = torch.stack([place % columns, place // columns], dim=-1).where(live[..., None], -1)
    if kind == "image":
        return Piece(*layout, dict(pixel_values=pixels, image_position_ids=positions))
    tensors = dict(pixel_values_videos=pixels, video_position_ids=positions, num_frames_per_video=torch.tensor([count]))
    return Piece(*_fenced_each(VIDEO, count, patches // 4), tensors)


def _media(family, kind):
    """An "image", or a "video" of three frames, laid out as the family's processor would."""
    if family in ANY_SIZE:
        return _any_size_media(family, kind)
    count = 3 if kind == "video" else 1
    if family.startswith("qwen"):
        grid = [count, 4, 8] if kind == "video" else [1, 6, 10]
        pixels, tokens = torch.randn(grid[0] * grid[1] * grid[2], 96), grid[1] * grid[2] // 4
        if kind == "image":
            tensors = dict(pixel_values=pixels, image_grid_thw=torch.tensor([grid]))
            return Piece(*_fenced_each(IMAGE, 1, tokens), tensors)
        layout = _fenced(*_run(VIDEO, 3, tokens)) if family.startswith("qwen2") else _fenced_each(VIDEO, 3, tokens)
        return Piece(*layout, dict(pixel_values_videos=pixels, video_grid_thw=torch.tensor([grid])))
    if family.startswith("llava_") and kind == "video" and family != "llava_next":
        ids, frames = _run(VIDEO, 3, 4)
        newline = family == "llava_onevision"
        pixels = torch.randn(1, 3, 3, 16, 16)
        return Piece(ids + [VIDEO] * newline, frames + [-1] * newline, dict(pixel_values_videos=pixels))
    if family.startswith("llava_"):
        # 24 × 32 pixels on 2 × 2 tiles: the base image, then six rows of two tiles and a newline.
        frames = [0] * 16 + ([1] * 4 + [2] * 4 + [-1]) * 3 + ([3] * 4 + [4] * 4 + [-1]) * 3
        tensors = dict(pixel_values=torch.randn(1, 5, 3, 16, 16), image_sizes=torch.tensor([[24, 32]]))
        return Piece([IMAGE] * len(frames), frames, tensors)
    if family == "llava":
        return Piece(*_run(IMAGE, count, 16), dict(pixel_values=torch.randn(count, 3, 16, 16)))
    if family == "internvl":
        return Piece(*_fenced(*_run(IMAGE, count + 1, 16)), dict(pixel_values=torch.randn(count + 1, 3, 32, 32)))
    return Piece(*_fenced_each(IMAGE, count, 16), dict(pixel_values=torch.randn(count, 3, 32, 32)))


def tiny_prompt(family, *parts, seed=0):
    """A prompt from parts that are "image", "video" or a number of words."""
    torch.manual_seed(seed)
    prompt = Piece([], [], {})
    for part in parts:
        if isinstance(part, int):
            piece = Piece(torch.randint(FIRST_WORD, VOCAB, (part,)).tolist(), [-1] * part, {})
        else:
            piece = _media(family, part)
        first = max(prompt.frames, default=-1) + 1
        prompt.ids += piece.ids
        prompt.frames += [frame + first if frame >= 0 else -1 for frame in piece.frames]
        for name, tensor in piece.tensors.items():
            prompt.tensors[name] = torch.cat([prompt.tensors[name], tensor]) if name in prompt.tensors else tensor
    return prompt


def tiny_inputs(family, *prompts):
    """The model's keyword arguments for a left-padded batch of prompts."""
    width = max(len(prompt.ids) for prompt in prompts)
    ids = torch.tensor([[PAD] * (width - len(prompt.ids)) + prompt.ids for prompt in prompts])
    inputs = {"input_ids": ids, "attention_mask": (ids != PAD).long()}
    for name in {name for prompt in prompts for name in prompt.tensors}:
        inputs[name] = torch.cat([prompt.tensors[name] for prompt in prompts if name in prompt.tensors])
    if family in ("idefics3", "smolvlm") and "pixel_values" in inputs:
        tiles = [prompt.tensors.get("pixel_values", torch.zeros(0, 3, 32, 32)) for prompt in prompts]
        inputs["pixel_values"] = torch.nn.utils.rnn.pad_sequence(tiles, batch_first=True)
    if family == "mistral3" and "pixel_values" in inputs:
        height, width = inputs["image_sizes"].amax(dim=0)
        inputs["pixel_values"] = inputs["pixel_values"][..., :height, :width]
    if family.startswith((*MROPE, "gemma4")):
        inputs["mm_token_type_ids"] = (ids == IMAGE) + 2 * (ids == VIDEO)
    if family == "gemma3":
        inputs["token_type_ids"] = (ids == IMAGE).long()
    return inputs
