"""Gemma 4's small sizes, whose last layers share keys and values. They keep the contract for all but pruning."""

import pytest
import torch

from aim_tune import AimConfig, InputError, apply
from aim_tune.results.budget import Budget
from aim_tune.results.costing import Costing
from analytic.cost import cost_of, least_cost
from tests import tiny
from tests.analytic import test_against_torch as costs
from tests.runtime import test_contract as contract
from tests.runtime import test_flash as flash
from tests.test_extension import build_space

MERGED = AimConfig(0.6, merge="ward", encoder_ratio=0.55)


@pytest.fixture(params=[None, "vision"], ids=["causal", "bidirectional"])
def family(request, monkeypatch):
    text = tiny.GEMMA4_SHARED_KV | {"use_bidirectional_attention": request.param}
    monkeypatch.setitem(tiny.CONFIGS, "gemma4", tiny.CONFIGS["gemma4"] | {"text_config": text})
    monkeypatch.setattr(contract, "CONFIG", AimConfig(0.6))
    return "gemma4"


causal = pytest.mark.parametrize("family", [None], indirect=True, ids=["causal"])


def test_merging_equals_masking_the_same_tokens(model, family):
    contract.test_cached_decoding_equals_masking_the_same_tokens(model, family, contract.MIXED, MERGED)
    contract.test_labelled_answers_do_not_vote(model, family)
    contract.test_a_second_turn_of_text_sees_the_first_turns_survivors(model, family)


@causal
def test_batches_beams_and_later_turns(model, family, tmp_path):
    for attention in ("sdpa", "eager"):
        contract.test_a_ragged_batch_equals_its_single_runs(family, attention, MERGED)
    contract.test_searched_and_sampled_answers_have_their_replayed_probability(model, family, dict(num_beams=3))
    contract.test_a_second_turn_with_new_media_equals_one_long_prompt(model, family, (4,))
    contract.test_ragged_second_turns_equal_their_single_runs(model, family)
    contract.test_no_layer_waits_for_the_device(family)
    contract.test_a_model_spread_by_device_map_gives_the_same_answer(model, family, MERGED, tmp_path)


@causal
def test_the_flash_path_gets_the_shared_layers_mask(model, family, monkeypatch):
    model.get_decoder().config.sliding_window = 1000  # the stand-in kernel has no window
    inputs = tiny.tiny_inputs(family, *contract.ragged(family)[:3])
    with apply(model, MERGED):
        expected = contract.step_logits(model, inputs)
    flash.use_stand_in(model.get_decoder(), monkeypatch)
    with apply(model, MERGED):
        contract.close(contract.step_logits(model, inputs), expected)


@pytest.mark.parametrize("kept", [1, 3, 8])
def test_the_last_logits_are_the_same_when_only_they_are_asked_for(model, family, kept):
    inputs = tiny.tiny_inputs(family, tiny.tiny_prompt(family, 2, "image", 3))
    with apply(model, MERGED):
        contract.close(model(**inputs, logits_to_keep=kept).logits, model(**inputs).logits[:, -kept:])


@causal
def test_flops_and_cache_bytes_are_the_real_ones(family):
    costs.test_matrix_flops_equal_torchs_count(family, "image")
    model = tiny.tiny_model(family).to(torch.bfloat16)
    shape, inputs, request = costs.tiny_case(family, "video", model)
    with apply(model, MERGED):
        cache = model(**inputs, use_cache=True).cache
    assert round(cost_of(shape, [request], MERGED, costs.A100).kv_cache_gb * 1e9) == sum(
        map(costs.held_bytes, cache.layers)
    )


@causal
def test_pruning_is_refused_and_left_out_of_the_search(model, family):
    shape, inputs, request = costs.tiny_case(family, "image", model)
    pruned, costing = AimConfig(0.5, 2, 4), Costing.of(shape, costs.A100, "mean", {AimConfig(): [request]})
    refused = pytest.raises(InputError, match="keys and values of earlier layers")
    with refused, apply(model, pruned):
        model(**inputs)
    with refused:
        cost_of(shape, [request], pruned, costs.A100)
    with refused:
        build_space(costing, Budget(fraction=0.9), {"l1": 2}, False)
    space = build_space(costing, Budget(fraction=0.9), {}, False)
    assert any(each.config.merge == "ward" for each in space) and not any(each.config.prunes for each in space)
    assert least_cost(shape, [request], costs.A100)["llm_tflops"] <= min(each.cost for each in space)
