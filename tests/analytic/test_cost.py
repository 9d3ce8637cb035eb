from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analytic import llm
from analytic.configs import shape_from
from analytic.cost import Deployment, bounds_of, cost_of, least_cost, predict
from analytic.devices import find_device
from analytic.errors import InputError
from analytic.presets import PRESETS
from analytic.request import Request
from analytic.schedule import Setting
from analytic.steps.prune import rank

SHAPE, PAPER = PRESETS["llava-ov-7b"].shape, PRESETS["llava-ov-7b"].request
A100 = Deployment(find_device("a100"))
VLLM = replace(A100, target="vllm")

requests = st.builds(Request, st.lists(st.integers(1, 300), max_size=4).map(tuple), st.integers(1, 200))
ratios = st.floats(0.001, 1)
settings = st.builds(Setting, ratios) | st.builds(
    lambda ratio, l1, span, ranker, floor: Setting(ratio, l1, l1 + span, ranker, floor),
    ratios,
    st.integers(1, 30),
    st.integers(1, 30),
    st.sampled_from(["pagerank", "question", "last-token", "random"]),
    st.sampled_from([0.0, 0.29, 0.5]),
)


def paper_cost(setting, deployment=A100):
    return cost_of(SHAPE, [PAPER], setting, deployment)


@given(request=requests, batch=st.lists(settings, min_size=1, max_size=5))
def test_the_tables_agree_with_a_plain_walk_down_the_layers(request, batch):
    columns, device = predict(SHAPE, [request], batch, A100), A100.device
    for index, setting in enumerate(batch):
        visual = cost_of(SHAPE, [request], setting, A100).visual_tokens_per_layer
        llm_ms, rank_ms = llm.head(SHAPE, A100).elapsed_ms(device, True), 0
        for layer, count in enumerate(visual):
            tokens = count + request.text_tokens
            llm_ms += llm.prefill_layer(SHAPE, SHAPE.decoder.kind(layer), tokens, A100).elapsed_ms(device, True)
            if layer + 1 < len(visual) and 0 < visual[layer + 1] < count:
                rank_ms += rank(SHAPE.decoder, setting.ranker, tokens, A100).elapsed_ms(device, True)
        assert (columns["llm_ms"][index], columns["rank_ms"][index]) == pytest.approx((llm_ms, rank_ms))


def test_statistics_are_taken_over_each_requests_own_cost():
    rng = np.random.default_rng(0)
    slice_ = [Request((196,) * int(frames), int(text)) for frames, text in rng.integers(1, (5, 4), (40, 2))]
    slice_.append(Request((196,) * 50, 9))
    batch = [Setting(), Setting(0.3, 3, 9)]
    alone = [predict(SHAPE, [request], batch, A100) for request in slice_]
    mean, p95 = (predict(SHAPE, slice_, batch, A100, statistic) for statistic in ("mean", "p95"))
    for key in mean.keys() - {"memory_gb"}:
        values = [columns[key] for columns in alone]
        assert mean[key] == pytest.approx(np.mean(values, axis=0))
        assert p95[key] == pytest.approx(np.percentile(values, 95, axis=0, method="inverted_cdf"))
    assert mean["memory_gb"].tolist() == p95["memory_gb"].tolist() == alone[-1]["memory_gb"].tolist()


@given(request=requests, setting=settings)
def test_no_setting_beats_the_stated_limit(request, setting):
    cost, least = cost_of(SHAPE, [request], setting, A100), least_cost(SHAPE, [request], A100)
    for key in ("llm_tflops", "prefill_ms", "ttft_ms", "decode_ms_per_token", "kv_cache_gb"):
        assert getattr(cost, key) >= least[key] * (1 - 1e-9)


def test_the_parts_add_up_and_the_unreduced_model_pays_nothing_for_aim():
    cost, stock = paper_cost(Setting(0.25, 14, 22)), paper_cost(Setting())
    assert cost.ttft_ms == pytest.approx(cost.vision_ms + cost.merge_ms + cost.rank_ms + cost.llm_ms)
    assert cost.roofline_ms < cost.prefill_ms < stock.prefill_ms / 3
    assert (stock.merge_ms, stock.rank_ms, stock.vision_ms) == (0, 0, cost.vision_ms)


def test_rankers_cost_in_order_and_only_where_there_is_a_choice():
    ms = [paper_cost(Setting(1, 2, 20, name)).rank_ms for name in ("random", "last-token", "question", "pagerank")]
    assert ms[0] < ms[1] <= ms[2] < ms[3]
    assert paper_cost(Setting(1, 2, 20, lambda attention: None)).rank_ms == ms[-1]
    assert paper_cost(Setting(1, 7, 8)).rank_ms == 0 < paper_cost(Setting(1, 7, 8, floor=0.5)).rank_ms


def test_reduction_can_lose_where_the_host_is_the_limit():
    preset = PRESETS["llava-1.5-7b"]
    h100, setting = Deployment(find_device("h100")), Setting(0.5, 2, 30)
    stock, reduced = (cost_of(preset.shape, [preset.request], each, h100) for each in (Setting(), setting))
    assert reduced.llm_tflops < stock.llm_tflops / 2
    assert reduced.prefill_ms > stock.prefill_ms
    assert bounds_of(preset.shape, preset.request, setting, h100)["llm_ms"] == "host overhead"


def test_vllm_has_no_host_overhead_and_cannot_prune():
    assert paper_cost(Setting(0.02), VLLM).llm_ms < paper_cost(Setting(0.02)).llm_ms * 0.7
    bounds = bounds_of(SHAPE, PAPER, Setting(), VLLM)
    assert bounds == {"vision_ms": "arithmetic", "llm_ms": "arithmetic", "decode_ms_per_token": "memory"}
    with pytest.raises(InputError, match="vLLM cannot prune"):
        paper_cost(Setting(0.5, 2, 9), VLLM)


def test_a_batch_multiplies_the_cache_and_shares_the_weights():
    one, eight = paper_cost(Setting(), VLLM), paper_cost(Setting(), replace(VLLM, batch_size=8))
    assert (eight.llm_tflops, eight.vision_tflops) == pytest.approx((one.llm_tflops, one.vision_tflops))
    assert eight.kv_cache_gb == pytest.approx(8 * one.kv_cache_gb)
    assert eight.prefill_ms == pytest.approx(8 * one.prefill_ms, rel=0.05)
    assert eight.decode_ms_per_token < 1.5 * one.decode_ms_per_token
    assert eight.memory_gb > eight.weights_gb + eight.kv_cache_gb > one.weights_gb


def test_narrow_weights_save_memory_and_decoding_but_no_flops():
    wide, narrow = paper_cost(Setting(), VLLM), paper_cost(Setting(), replace(VLLM, weight_bits=4))
    layer_weights = 6.53e9  # Qwen2-7B without its embeddings
    assert wide.weights_gb - narrow.weights_gb == pytest.approx(layer_weights * (16 - 4.25) / 8e9, rel=0.01)
    assert narrow.decode_ms_per_token < 0.7 * wide.decode_ms_per_token
    assert narrow.llm_tflops == wide.llm_tflops
    assert cost_of(replace(SHAPE, weight_bits=4), [PAPER], Setting(), VLLM) == narrow


def test_experts_all_take_memory_but_only_the_active_ones_compute():
    few, many = (
        cost_of(shape_from({"model_type": "qwen3_moe", "num_experts": n}, {}, {}), [Request((), 500)], Setting(), VLLM)
        for n in (16, 128)
    )
    assert many.llm_tflops == pytest.approx(few.llm_tflops, rel=0.01)
    assert many.decode_ms_per_token == pytest.approx(few.decode_ms_per_token, rel=0.02)
    assert many.weights_gb > 5 * few.weights_gb


@pytest.mark.parametrize("change", [{"target": "sglang"}, {"weight_bits": 3}, {"batch_size": 0}, {"answer_tokens": 0}])
def test_a_bad_deployment_names_its_argument(change):
    with pytest.raises(InputError, match=f"`{next(iter(change))}`"):
        replace(A100, **change)


def test_a_prompt_past_the_limit_is_refused():
    with pytest.raises(InputError, match="over the limit"):
        cost_of(SHAPE, [Request((10**12,), 1)], Setting(), A100)
