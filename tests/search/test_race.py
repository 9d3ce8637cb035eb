"""The race on a made-up table, in which the best setting is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from aim_tune import AimConfig, Budget
from aim_tune.data import Item
from aim_tune.search.costing import Costing
from aim_tune.search.race import Race
from aim_tune.search.space import build_space
from analytic.cost import Deployment
from analytic.devices import find_device
from analytic.presets import PRESETS


def true_loss(config):
    kept = np.array(config.tokens_per_layer(1000, 28)) / 1000
    return 0.1 * (1 - config.ratio**0.3) + (1 - kept[:18].mean()) * (0.1 if config.ranker == "question" else 0.3)


def space_for(budget, pins):
    preset = PRESETS["llava-ov-7b"]
    costing = Costing.of(preset.shape, Deployment(find_device("a100")), "mean", {AimConfig(): [preset.request]})
    return build_space(costing, budget, pins, search_inputs=False)


@pytest.fixture(scope="module")
def space():
    return space_for(Budget(tflops=15), {})


@pytest.mark.parametrize("seed", [0, 1])
def test_it_finds_a_near_best_setting_for_a_fraction_of_the_work(space, seed):
    cells = {}

    def outcomes(places, configs, step):
        for key in ((config, place) for config in configs for place in places):
            noise = np.random.default_rng([seed, len(cells)]).exponential()
            cells.setdefault(key, [true_loss(key[0]) * noise, 0, 0, 0])
        return np.array([[cells[config, place] for place in places] for config in configs])

    items = [Item("", 0, (), "?")] * 200
    race = Race(SimpleNamespace(outcomes=outcomes, unreduced=AimConfig(), items=items, block=16), range(200))
    race.run(space, 48, seed, float("inf"), favour_budget=True)
    winner = min(race.running, key=lambda candidate: race.standings[candidate].loss)
    losses = sorted(true_loss(candidate.config) for candidate in space)
    assert true_loss(winner.config) <= losses[len(losses) // 20]
    assert len(cells) < 60 * 200 / 4 and max(candidate.cost for candidate in space) <= 15


def test_size_weights_and_floors_are_searched_only_where_they_pay(space):
    assert {(c.config.ratio < 0.5, c.config.weighted) for c in space if not c.label} == {(True, True), (False, False)}
    assert not any(c.config.floor or (c.label and c.config.weighted) for c in space)
    timed = space_for(Budget(ms=140), dict(ranker="pagerank"))
    assert {c.config.l2 - c.config.l1 for c in timed if c.config.floor} == {1}
    assert not any(c.config.weighted for c in timed)
    assert {c.config.weighted for c in space_for(Budget(tflops=15), dict(ratio=0.25, weighted=True))} == {True}


def test_those_that_drop_out_on_easy_items_do_not_outrank_the_finalists(space):
    def outcomes(places, configs, step):
        return np.array(
            [[[true_loss(config) + 0.2 * (place >= 16), 0, 0, 0] for place in places] for config in configs]
        )

    items = [Item("", 0, (), "?")] * 64
    race = Race(SimpleNamespace(outcomes=outcomes, unreduced=AimConfig(), items=items, block=16), range(64))
    race.run(space, 12, 0, float("inf"), favour_budget=True)
    assert len(race.running) < len(race.standings)
    for candidate, standing in race.standings.items():
        assert standing.loss + standing.handicap == pytest.approx(true_loss(candidate.config) + 0.15)
