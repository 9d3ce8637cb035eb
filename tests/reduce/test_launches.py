"""The cost model's counts of operations, against those that run. On a fast GPU they decide the time."""

from dataclasses import replace

import pytest
import torch

from aim_tune import AimConfig, apply
from aim_tune.reduce.attention import LayerAttention, Visibility
from aim_tune.reduce.rank import RANKERS
from aim_tune.reduce.ward import ward_merge
from aim_tune.runtime.tokens import merge_frames
from analytic.deployment import Deployment
from analytic.devices import find_device
from analytic.presets import PRESETS
from analytic.request import Request
from analytic.steps import prune
from analytic.sweep import Sweep
from analytic.ward import ENCODER_PACE, PROMPT_PACE, ward_work
from tests.launches import launches
from tests.tiny import CONFIGS, tiny_inputs, tiny_model, tiny_prompt

H100 = Deployment(find_device("h100"))
CPU = Deployment(replace(H100.device, kind="cpu"))
SHAPE = PRESETS["llava-ov-7b"].shape


def meta(*shape):
    """A tensor with no values, so code that waited to read one would fail. It takes the GPU's block sizes."""
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def merging_calls(config, frames, deployment=H100):
    request = Request(frames, 1)
    return Sweep(SHAPE, [config], deployment, request.tokens).tally(request).merging.calls[0]


@pytest.mark.parametrize("tokens", [492, 1668, 4000])
@pytest.mark.parametrize("name", RANKERS)
def test_a_ranker_launches_what_is_costed(name, tokens):
    decoder, order = SHAPE.decoder, torch.arange(tokens, device="meta")[None]
    queries, keys = (meta(1, tokens, heads, 128).transpose(1, 2) for heads in (decoder.heads, decoder.kv_heads))
    attention = LayerAttention(queries, keys, 0.1, Visibility(), order >= 0, order < 400, order)
    assert launches(lambda: RANKERS[name](attention)) == prune.score(decoder, name, tokens, H100).calls


@pytest.mark.parametrize(
    ("tokens", "keep", "pace"),
    [(196, 49, PROMPT_PACE), (196, 180, PROMPT_PACE), (729, 400, ENCODER_PACE), (2048, 1126, ENCODER_PACE)],
)
def test_wards_merge_launches_what_is_costed(tokens, keep, pace):
    frames = torch.randn(2, tokens, 8).bfloat16()
    costed = ward_work(H100.device, 2, tokens, keep, 8, 8, pace, chunks=1).calls
    assert launches(lambda: ward_merge(frames, keep, pace=pace)) == costed


def test_each_round_of_the_papers_merge_launches_what_is_costed():
    configs = [AimConfig(ratio) for ratio in (0.9, 0.5, 0.4, 0.25, 0.03)]
    frames = torch.randn(32, 196, 8).bfloat16()
    ran = [launches(lambda config=config: merge_frames(frames, 8, config)) for config in configs]
    around = [merging_calls(config, (196,) * 32) - count for config, count in zip(configs, ran, strict=True)]
    assert len(set(ran)) == len(configs) and len(set(around)) == 1


@pytest.mark.parametrize(
    "config",
    [AimConfig(0.5), AimConfig(0.5, merge="ward"), AimConfig(1, 1, 6, floor=0.2), AimConfig(0.5, 2, 6, "question")],
    ids=str,
)
def test_a_whole_prefill_launches_about_what_is_costed(config):
    """The model also counts copies between host and device, and leaves out a last cut that needs no ranking."""
    model, prompt = tiny_model("llava").bfloat16(), tiny_prompt("llava", 2, "video", 5)
    inputs = tiny_inputs("llava", prompt)
    with apply(model, config):
        ran = launches(lambda: model(**inputs))
    decoder = replace(SHAPE.decoder, heads=CONFIGS["llava"]["text_config"]["num_attention_heads"])
    visual = config.tokens_per_layer(3 * config.merged_count(16), 6)
    costed = merging_calls(config, (16,) * 3, CPU) + config.ranking(decoder, visual, 7, CPU).calls
    assert ran == pytest.approx(costed, abs=10)
