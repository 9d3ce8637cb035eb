"""The sizes of released checkpoints, against the models that transformers builds from them."""

from copy import deepcopy

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForImageTextToText

from analytic.configs import shape_from
from analytic.cost import Deployment, cost_of
from analytic.devices import find_device
from analytic.geometry import Visual, request_for
from analytic.memory import weight_bytes
from analytic.schedule import Setting

A100 = Deployment(find_device("a100"))
_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")


def sizes(*numbers, **more):
    return dict(zip(_SIZES, numbers, strict=False), **more)


def gemma4(text, period, small, **more):
    types = (["sliding_attention"] * (period - 1) + ["full_attention"]) * (text["num_hidden_layers"] // period)
    if small:
        return dict(
            model_type="gemma4",
            text_config=dict(text, layer_types=types, **more),
            vision_config=sizes(16),
            audio_config=sizes(12),
        )
    large = dict(attention_k_eq_v=True, hidden_size_per_layer_input=0, use_bidirectional_attention="vision")
    text = dict(text, layer_types=types, sliding_window=1024, **large, **more)
    return dict(model_type="gemma4", text_config=text, vision_config=sizes(27, 1152, 4304, 16, 16, head_dim=72))


_PIXTRAL = dict(model_type="pixtral", patch_size=14, image_size=1540)
_SIGLIP2 = dict(model_type="siglip2_vision_model", vision_use_head=False)
_LFM2 = dict(model_type="lfm2", full_attn_idxs=[2, 5, 8, 10, 12, 14])
_YARN = dict(rope_type="yarn", rope_theta=1e6, factor=16.0, original_max_position_embeddings=16384)
RELEASED = {
    "Qwen3.5-35B-A3B": (
        35,
        dict(model_type="qwen3_5_moe", text_config={"num_experts": 256}, vision_config={"out_hidden_size": 2048}),
    ),
    "GLM-4.1V-9B": (10.3, dict(model_type="glm4v", text_config={"hidden_size": 4096}, vision_config={"depth": 24})),
    "GLM-4.5V": (
        108,
        dict(
            model_type="glm4v_moe",
            text_config=dict(head_dim=128, vocab_size=151552),
            vision_config=dict(intermediate_size=10944),
        ),
    ),
    "Mistral-Small-3.1-24B": (
        24,
        dict(
            model_type="mistral3",
            text_config=sizes(40, 5120, 32768, 32, 8, head_dim=128, vocab_size=131072, sliding_window=None),
            vision_config=_PIXTRAL,
            tie_word_embeddings=False,
        ),
    ),
    "Ministral-3-3B": (
        3.85,
        dict(
            model_type="mistral3",
            text_config=sizes(26, 3072, 9216, model_type="ministral3", tie_word_embeddings=True, rope_parameters=_YARN),
            vision_config=_PIXTRAL,
        ),
    ),
    "LFM2-VL-450M": (
        0.45,
        dict(model_type="lfm2_vl", text_config=sizes(16, 1024, 6656, 16, 8, **_LFM2), vision_config=_SIGLIP2),
    ),
    "LFM2-VL-1.6B": (
        1.6,
        dict(
            model_type="lfm2_vl",
            text_config=sizes(16, 2048, 12288, 32, 8, **_LFM2),
            vision_config=sizes(26, 1152, 4304, 16, **_SIGLIP2),
        ),
    ),
    "gemma-4-E2B": (
        5.1,
        gemma4(sizes(35, 1536, 6144, 8, 1), 5, True, num_kv_shared_layers=20, use_double_wide_mlp=True),
    ),
    "gemma-4-E4B": (8, gemma4(sizes(42, 2560, 10240, 8, 2), 6, True, num_kv_shared_layers=18)),
    "gemma-4-26B-A4B": (
        26,
        gemma4(
            sizes(30, 2816, 2112, 16, 8, num_global_key_value_heads=2),
            6,
            False,
            enable_moe_block=True,
            num_experts=128,
            top_k_experts=8,
            moe_intermediate_size=704,
        ),
    ),
    "gemma-4-31B": (31, gemma4(sizes(60, 5376, 21504, 32, 16, num_global_key_value_heads=4), 6, False)),
}
"""Each one's published size in billions of weights, and how its config differs from transformers' defaults."""


def built(name):
    config = RELEASED[name][1]
    with torch.device("meta"):
        completed = AutoConfig.for_model(**deepcopy(config))
        model = AutoModelForImageTextToText.from_config(completed, attn_implementation="eager")
    return shape_from(config, {}, {}), model


@pytest.mark.parametrize("name", RELEASED)
def test_the_weights_are_those_of_the_model(name):
    shape, model = built(name)
    assert weight_bytes(shape, A100) / 2 == pytest.approx(model.num_parameters(), rel=0.003)
    assert model.num_parameters() / 1e9 == pytest.approx(RELEASED[name][0], rel=0.02)
    assert shape_from(model.config.to_dict(), {}, {}) == shape


@pytest.mark.parametrize("name", ["LFM2-VL-450M", "gemma-4-E2B"])
def test_reported_tflops_equal_torchs_count_up_to_the_first_token(name):
    shape, model = built(name)
    request = request_for(shape, [Visual(640, 480)], 100, None)
    decoder, inputs = model.get_decoder(), {}
    embeds = torch.empty(1, request.tokens, shape.decoder.hidden, device="meta")
    if shape.decoder.shared_kv:
        table = torch.empty(1, request.tokens, shape.layers, shape.decoder.layer_inputs.width, device="meta")
        inputs = dict(per_layer_inputs=table, logits_to_keep=1)
    with FlopCounterMode(display=False) as counter:
        decoder(inputs_embeds=embeds, **inputs)
    assert cost_of(shape, [request], Setting(), A100).llm_tflops * 1e12 == pytest.approx(
        counter.get_total_flops(), rel=0.02
    )


def test_a_context_that_is_stated_after_scaling_is_not_scaled_again():
    assert shape_from(RELEASED["Ministral-3-3B"][1], {}, {}).decoder.context_tokens == 262144
