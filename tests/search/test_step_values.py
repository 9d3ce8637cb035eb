"""Which merges and which encoder settings a search tries."""

from dataclasses import replace

import pytest

from aim_tune import AimConfig, Budget, InputError
from aim_tune.results.costing import Costing
from aim_tune.search.space import Space
from analytic.cost import Deployment, least_cost
from analytic.devices import find_device
from analytic.presets import PRESETS
from analytic.steps.encode import ENCODER_METHODS, ENCODER_RATIOS

PRESET, A100 = PRESETS["llava-ov-7b"], Deployment(find_device("a100"))
COSTING = Costing.of(PRESET.shape, A100, "mean", {AimConfig(): [PRESET.request]})
UNREDUCED = COSTING.cost(AimConfig())
HALF, FIRST_TOKEN = Budget(fraction=0.5), Budget(ttft_ms=UNREDUCED.ttft_ms / 2)


def searched(budget, costing=COSTING, **fixed):
    space = Space.of(costing, budget, fixed, False)
    return [each.config for each in space.candidates(space.encodings) if each.label is None]


def offered(budget, **fixed):
    return encoders(Space.of(COSTING, budget, fixed, False).encodings)


def encoders(configs):
    return {(each.encoder_ratio, each.encoder_method) for each in configs}


@pytest.mark.parametrize(
    ("fixed", "merge", "weighted"),
    [
        ({}, "ward", False),
        (dict(l1=14), "ward", False),
        (dict(merge="ward", ratio=0.25), "ward", False),
        (dict(merge="bipartite"), "bipartite", True),
        (dict(weighted=True), "bipartite", True),
        (dict(ratio=0.25), "bipartite", False),
        (dict(ranker="pagerank", floor=0.0), "bipartite", False),
    ],
)
def test_wards_merge_is_searched_unless_a_pin_asks_for_the_papers(fixed, merge, weighted):
    assert {(each.merge, each.weighted) for each in searched(HALF, **fixed) if each.ratio < 0.5} == {(merge, weighted)}


@pytest.mark.parametrize("budget", [HALF, Budget(ms=UNREDUCED.prefill_ms / 2)], ids=str)
def test_the_encoder_is_left_alone_under_a_budget_that_it_cannot_help(budget):
    assert offered(budget) == {(1, "merge")}


@pytest.mark.parametrize("budget", [FIRST_TOKEN, Budget(max_drop=2), Budget(speedup=1.2)], ids=str)
def test_the_encoder_is_searched_where_it_is_timed(budget):
    assert offered(budget) == {(1, "merge"), *((r, method) for r in ENCODER_RATIOS for method in ENCODER_METHODS)}


def test_a_pinned_encoder_holds():
    assert offered(HALF, encoder_ratio=0.6) == {(0.6, "merge"), (0.6, "downscale")}
    assert encoders(searched(FIRST_TOKEN, encoder_ratio=0.6, encoder_method="downscale")) == {(0.6, "downscale")}
    assert offered(FIRST_TOKEN, encoder_ratio=1.0) == {(1, "merge")}


def test_vllm_gets_wards_merge_and_the_encoder_step_on_the_plugins_families():
    costing = replace(COSTING, deployment=replace(A100, target="vllm"))
    configs = searched(Budget(ttft_ms=0.7 * costing.cost(AimConfig()).ttft_ms), costing)
    assert {(0.5, "merge"), (0.5, "downscale")} < encoders(configs) and {each.l1 for each in configs} == {None}
    assert {each.merge for each in configs if each.ratio < 1} == {"ward"}
    other = replace(costing, shape=replace(costing.shape, model_type="llava_next_video"))
    with pytest.raises(InputError, match=r"vLLM cannot reduce patches .* for llava_next_video models\. Leave out `enc"):
        other.cost(AimConfig(encoder_ratio=0.5))
    with pytest.raises(InputError, match="vLLM cannot reduce the tokens of gemma3 models"):
        AimConfig.check_searchable("vllm", "gemma3")


@pytest.mark.parametrize("method", ENCODER_METHODS)
def test_fewer_patches_cost_less_down_to_the_least_cost(method):
    least = least_cost(PRESET.shape, [PRESET.request], A100)
    costs = [COSTING.cost(AimConfig(encoder_ratio=ratio, encoder_method=method)) for ratio in (1, 0.75, 0.3, 0.01)]
    for name in ("vision_tflops", "vision_ms", "ttft_ms"):
        values = [*(getattr(cost, name) for cost in costs), least[name]]
        assert values == sorted(set(values), reverse=True)
