"""Which settings the space holds."""

import pytest

from aim_tune import AimConfig, Budget
from aim_tune.results.costing import Costing
from aim_tune.search.space import build_space
from analytic.cost import Deployment
from analytic.devices import find_device
from analytic.presets import PRESETS


def space_for(budget, fixed):
    preset = PRESETS["llava-ov-7b"]
    costing = Costing.of(preset.shape, Deployment(find_device("a100")), "mean", {AimConfig(): [preset.request]})
    return build_space(costing, budget, fixed, search_inputs=False)


@pytest.fixture(scope="module")
def space():
    return space_for(Budget(tflops=15), {})


def test_size_weights_and_floors_are_searched_only_where_they_pay(space):
    bipartite = [c.config for c in space_for(Budget(tflops=40), dict(merge="bipartite")) if not c.label]
    assert {(config.ratio < 0.5, config.weighted) for config in bipartite} == {(True, True), (False, False)}
    assert not any(c.config.floor or (c.label and c.config.weighted) for c in space)
    timed = space_for(Budget(ms=140), dict(ranker="pagerank"))
    assert {c.config.l2 - c.config.l1 for c in timed if c.config.floor} == {1}
    assert not any(c.config.weighted for c in timed)
    assert {c.config.weighted for c in space_for(Budget(tflops=15), dict(ratio=0.25, weighted=True))} == {True}
