"""Which settings the space holds, and which encodings are screened."""

import pytest

from aim_tune import AimConfig, Budget
from aim_tune.results.costing import Costing
from aim_tune.search.screen import MOST_SCREENED, entrants_of
from aim_tune.search.space import Space
from analytic.cost import Deployment
from analytic.devices import find_device
from analytic.presets import PRESETS

PRESET = PRESETS["llava-ov-7b"]


def space_for(budget, frames=(), **fixed):
    requests = {AimConfig(frames=count): [PRESET.request_with(count, None)] for count in (None, *frames)}
    costing = Costing.of(PRESET.shape, Deployment(find_device("a100"), answer_tokens=2), "mean", requests)
    return Space.of(costing, budget, fixed, search_inputs=True)


def candidates(budget, **fixed):
    return space_for(budget, **fixed).candidates([AimConfig()])


@pytest.fixture(scope="module")
def space():
    return candidates(Budget(tflops=15))


def test_size_weights_and_floors_are_searched_only_where_they_pay(space):
    bipartite = [c.config for c in candidates(Budget(tflops=40), merge="bipartite") if not c.label]
    assert {(config.ratio < 0.5, config.weighted) for config in bipartite} == {(True, True), (False, False)}
    assert not any(c.config.floor or (c.label and c.config.weighted) for c in space)
    timed = candidates(Budget(ms=140), ranker="pagerank")
    assert {c.config.l2 - c.config.l1 for c in timed if c.config.floor} == {1}
    assert not any(c.config.weighted for c in timed)
    assert {c.config.weighted for c in candidates(Budget(tflops=15), ratio=0.25, weighted=True)} == {True}


def test_two_tiers_lie_between_the_budget_and_the_unreduced_model(space):
    tops = {tier: max(each.cost for each in space if each.tier == tier) for tier in range(-2, 5)}
    assert all(each.fits == (each.cost <= 15) for each in space)
    # From 99.6 TFLOPs to 15 in three equal ratios.
    assert [tops[-2], tops[-1], tops[0]] == pytest.approx([53, 28.2, 15], rel=0.02)


def test_each_way_of_saving_is_screened_first_at_the_edge_of_the_budget():
    space = space_for(Budget(speedup=3), frames=(16, 8, 4))
    entrants, limit = entrants_of(space), space.costing.unreduced_cost.request_ms / 3
    assert len(entrants) == MOST_SCREENED
    # Eight frames are the most that fit alone, and the encoder is too small a part of this model to fit alone at all.
    first = [each.encoding for each in entrants[:4]]
    assert {AimConfig(), AimConfig(frames=8)} < set(first)
    assert {each.encoder_method for each in first if each.reduces} == {"merge", "downscale"}
    for entrant in entrants:
        costs = space.costing.table([each.config for each in entrant.settings])["request_ms"]
        assert [each.fits for each in entrant.settings] == list(costs <= limit)
        assert {each.config.encoding for each in entrant.settings} == {entrant.encoding}


def test_under_max_drop_an_encoding_stands_for_itself():
    entrants = entrants_of(space_for(Budget(max_drop=3), frames=(16,)))
    assert [[each.config for each in entrant.settings] for entrant in entrants] == [[e.encoding] for e in entrants]
    assert AimConfig(frames=16) in [each.encoding for each in entrants]
