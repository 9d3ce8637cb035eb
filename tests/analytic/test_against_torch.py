"""FLOPs, cache bytes and token counts against what torch measures on the running, patched models."""

from dataclasses import replace
from itertools import accumulate

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForImageTextToText

from aim_tune import AimConfig, apply
from aim_tune.model_files import read_model
from aim_tune.reduce.attention import LayerAttention, Visibility
from aim_tune.reduce.merge import merge
from aim_tune.reduce.rank import RANKERS
from aim_tune.reduce.ward import ward_merge
from aim_tune.runtime.layers import mlp_of
from analytic import llm
from analytic.configs import shape_from
from analytic.cost import Deployment, cost_of
from analytic.devices import find_device
from analytic.geometry import Visual, request_for
from analytic.memory import RUNTIME_BYTES
from analytic.presets import PRESETS
from analytic.request import Request
from analytic.schedule import Setting
from analytic.steps import prune
from analytic.steps.encode import ENCODER_METHODS
from analytic.steps.merge import merged_count
from analytic.sweep import Sweep
from tests.tiny import ANY_SIZE, CONFIGS, FAMILIES, tiny_inputs, tiny_model, tiny_prompt

A100 = Deployment(find_device("a100"))
CPU = Deployment(replace(A100.device, kind="cpu"))


def tiny_case(family, kind, model):
    """The inputs for a prompt of `tests.tiny`, and the request for media of the same size."""
    any_area = {"size": {"shortest_edge": 1, "longest_edge": 10**6}}
    processor = any_area if family.startswith("qwen") else {"do_image_splitting": False}
    video = processor
    if family in ANY_SIZE:
        budgets = {"min_image_tokens": 1, "max_image_tokens": 16, "max_soft_tokens": 16, "do_image_splitting": False}
        processor, video = any_area | budgets, {"max_soft_tokens": 9}
    shape = shape_from(model.config.to_dict(), processor, video)
    if family in ANY_SIZE:
        frames = [Visual(32, 16, 3)] if family == "gemma4" else [Visual(32, 16)] * 3
        visuals = [Visual(40, 24)] if kind == "image" else frames
    elif family.startswith("qwen"):
        visuals = [Visual(40, 24)] if kind == "image" else [Visual(32, 16, 6)]
    elif family == "internvl":
        visuals = [Visual(32, 32, 2 if kind == "image" else 4)]
    else:
        visuals = [Visual(32, 24, 3 if kind == "video" and family != "llava_next" else None)]
    prompt = tiny_prompt(family, 5, kind, 70)
    request = request_for(shape, visuals, 0, None)
    return shape, tiny_inputs(family, prompt), replace(request, text_tokens=prompt.frames.count(-1))


def counted(model, inputs):
    """The matrix FLOPs of the vision side, and of the LLM's layers."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(**inputs, logits_to_keep=1)
    flops = {name: sum(counts.values()) for name, counts in counter.get_flop_counts().items()}
    decoder = next(name for name, module in model.named_modules() if module is model.get_decoder())
    layers, head = (flops[f"{type(model).__name__}.{name}"] for name in (decoder, "lm_head"))
    return flops["Global"] - layers - head, layers


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize("family", FAMILIES)
def test_matrix_flops_equal_torchs_count(family, kind):
    model = tiny_model(family, attention="eager")  # the counter does not see inside the CPU's fused kernel
    model.set_experts_implementation("eager")
    shape, inputs, request = tiny_case(family, kind, model)
    vision_flops, layer_flops = counted(model, inputs)
    tokens = inputs["input_ids"].shape[1]
    assert cost_of(shape, [request], Setting(), A100).vision_tflops * 1e12 == pytest.approx(vision_flops, rel=0.02)
    predicted = sum(llm.prefill_layer(shape, kind, tokens, A100).flops for kind in shape.decoder.kinds())
    assert predicted == pytest.approx(layer_flops, rel=0.02)


@pytest.mark.parametrize("method", ENCODER_METHODS)
@pytest.mark.parametrize(("kind", "ratio"), [("image", 0.55), ("video", 0.3)])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_reduced_encoders_flops_equal_torchs_count(family, kind, ratio, method):
    model, config = tiny_model(family, attention="eager"), AimConfig(encoder_ratio=ratio, encoder_method=method)
    shape, inputs, request = tiny_case(family, kind, model)
    with apply(model, config):
        vision_flops, _ = counted(model, inputs)
    cost, unreduced = (cost_of(shape, [request], each, A100) for each in (config, Setting()))
    assert cost.vision_tflops * 1e12 == pytest.approx(vision_flops, rel=0.02)
    assert cost.prefill_ms == unreduced.prefill_ms


@pytest.mark.parametrize("name", ["llava-1.5-7b-hf", "gemma-3-4b-it"])
def test_reported_tflops_equal_torchs_count_at_full_size(shared_data, name):
    folder = shared_data / "configs" / name
    shape, config = read_model(str(folder)).shape, AutoConfig.from_pretrained(folder)
    request = request_for(shape, [Visual(448, 448)], 200, None)
    side = 14 * int(request.patches[0] ** 0.5)
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
        pixels = torch.empty(1, 3, side, side)
        embeds = torch.empty(1, sum(request.frames) + request.text_tokens, shape.decoder.hidden)
    cost = cost_of(shape, [request], Setting(), A100)
    for tflops, run in [
        (cost.vision_tflops, lambda: model.model.get_image_features(pixels)),
        (cost.llm_tflops, lambda: model.get_decoder()(inputs_embeds=embeds)),
    ]:
        with FlopCounterMode(display=False) as counter:
            run()
        assert tflops * 1e12 == pytest.approx(counter.get_total_flops(), rel=0.02)


def held_bytes(layer):
    if hasattr(layer, "recurrent_states"):
        return sum(state.nbytes for state in (layer.recurrent_states[0], layer.conv_states[0]) if state is not None)
    return 0 if layer.keys is None else layer.keys.nbytes + layer.values.nbytes


@pytest.mark.parametrize("config", [AimConfig(), AimConfig(0.4, 2, 5), AimConfig(0.9, 1, 4, floor=0.3)], ids=str)
@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize("family", FAMILIES)
def test_predicted_tokens_and_cache_bytes_are_the_real_ones(family, kind, config):
    model = tiny_model(family).to(torch.bfloat16)
    shape, inputs, request = tiny_case(family, kind, model)
    inputs = {key: value.bfloat16() if value.is_floating_point() else value for key, value in inputs.items()}
    received = []
    for layer in model.get_decoder().layers:
        mlp_of(layer).register_forward_pre_hook(lambda _, args: received.append(args[0].shape[1] - request.text_tokens))
    with apply(model, config):
        cache = model(**inputs, use_cache=True).cache
    cost = cost_of(shape, [request], config, A100)
    assert cost.visual_tokens_per_layer == tuple(received)
    assert round(cost.kv_cache_gb * 1e9) == sum(map(held_bytes, cache.layers))


def peak_bytes(run):
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@pytest.mark.parametrize(
    "config", [AimConfig(), AimConfig(0.25), AimConfig(0.25, merge="ward"), AimConfig(1, 1, 3)], ids=str
)
@pytest.mark.parametrize("family", ["smolvlm", "gemma3", "qwen3_vl_moe", "qwen3_5", "gemma4", "lfm2_vl"])
def test_predicted_memory_covers_the_real_peak(family, config):
    text = CONFIGS[family]["text_config"] | {"hidden_size": 256, "intermediate_size": 1024}
    vision = CONFIGS[family]["vision_config"] | {"out_hidden_size": 256}
    model = tiny_model(family, text_config=text, vision_config=vision).to(torch.bfloat16)
    shape, _, video = tiny_case(family, "video", model)
    prompt = tiny_prompt(family, *["video", 1] * 12, 20)
    inputs = tiny_inputs(family, prompt)
    request = replace(video, frames=video.frames * 12, patches=video.patches * 12, text_tokens=prompt.frames.count(-1))
    with apply(model, config):
        peak = peak_bytes(lambda: model(**inputs, use_cache=True, logits_to_keep=1))
    cost = cost_of(shape, [request], config, CPU)
    assert peak <= (cost.memory_gb - cost.weights_gb) * 1e9 - RUNTIME_BYTES <= 2 * peak


@pytest.mark.parametrize("method", ENCODER_METHODS)
@pytest.mark.parametrize("ratio", [1, 0.75, 0.3])
@pytest.mark.parametrize("images", [1, 12])
@pytest.mark.parametrize("family", ["smolvlm", "qwen3_vl"])
def test_predicted_memory_covers_the_encoders_peak(family, images, ratio, method):
    vision = CONFIGS[family]["vision_config"] | dict(hidden_size=192, intermediate_size=768, patch_size=8)
    if family == "smolvlm":
        vision["image_size"], inputs = 256, [torch.randn(1, images, 3, 256, 256)]
    else:
        inputs = [torch.randn(images * 1024, 384), torch.tensor([[1, 32, 32]] * images)]
    model = tiny_model(family, vision_config=vision).to(torch.bfloat16)
    request = request_for(shape := tiny_case(family, "image", model)[0], [Visual(256, 256)] * images, 1, None)
    config = AimConfig(encoder_ratio=ratio, encoder_method=method)
    with apply(model, config):
        peak = peak_bytes(lambda: model.model.get_image_features(inputs[0].clone(), *inputs[1:]))
    assert peak <= Sweep(shape, [config], CPU, request.tokens).tally(request).vision_bytes <= 2 * peak


@pytest.mark.parametrize(("tokens", "ratio"), [(196, 0.9), (196, 0.25), (196, 0.03), (2050, 0.3), (2050, 0.0001)])
def test_wards_flops_equal_torchs_count(tokens, ratio):
    shape = shape_from(tiny_model("llava").config.to_dict(), {}, {})
    with FlopCounterMode(display=False) as counter:
        ward_merge(torch.randn(2, tokens, shape.decoder.hidden), merged_count(tokens, ratio))
    settings = [Setting(ratio), Setting(ratio, merge="ward")]
    work = Sweep(shape, settings, CPU, 2 * tokens + 1).tally(Request((tokens, tokens), 1)).merging
    assert work.flops[1] == counter.get_total_flops() != work.flops[0]


@pytest.mark.parametrize("ratio", [0.9, 0.25, 0.03])
def test_merging_flops_equal_torchs_count(ratio):
    shape = PRESETS["llava-ov-7b"].shape
    with FlopCounterMode(display=False) as counter:
        merge(torch.randn(2, 196, shape.decoder.hidden), merged_count(196, ratio))
    work = Sweep(shape, [Setting(ratio)], CPU, 2 * 196 + 1).tally(Request((196, 196), 1)).merging
    assert work.flops[0] == pytest.approx(counter.get_total_flops(), rel=0.01)


@pytest.mark.parametrize("ranker", RANKERS)
def test_ranking_flops_equal_torchs_count(ranker):
    decoder, order = PRESETS["llava-ov-7b"].shape.decoder, torch.arange(400)[None]
    queries, keys = (torch.randn(1, heads, 400, decoder.head_dim) for heads in (decoder.heads, decoder.kv_heads))
    with FlopCounterMode(display=False) as counter:
        RANKERS[ranker](LayerAttention(queries, keys, 0.1, Visibility(), order >= 0, order < 300, order))
    assert prune.rank(decoder, ranker, 400, CPU).flops == pytest.approx(counter.get_total_flops(), rel=0.02)
