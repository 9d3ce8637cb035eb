from dataclasses import replace
from itertools import product

import pytest

from analytic.cost import Deployment, cost_of, costs_of, predict
from analytic.devices import find_device
from analytic.presets import PRESETS
from analytic.request import Request
from analytic.schedule import Setting
from analytic.steps.prune import PruningCost

SHAPE, A100 = PRESETS["llava-ov-7b"].shape, Deployment(find_device("a100"), batch_size=2)
SLICE = [Request((196,) * frames, text, (729,) * frames) for frames, text in [(3, 20), (1, 900), (3, 60), (3, 20)]]
SCHEDULES = [Setting(0.25, 14, 22), Setting(), Setting(0.25, 14, 22, "question"), Setting(0.25, merge="ward")]
ENCODERS = [(0.5, "merge"), (1, "merge"), (0.5, "downscale")]
CROSSED = [
    replace(schedule, encoder_ratio=ratio, encoder_method=method)
    for schedule, (ratio, method) in product(SCHEDULES, ENCODERS)
]


@pytest.mark.parametrize("statistic", ["mean", "p95"])
def test_a_setting_costs_the_same_among_others_as_alone(statistic):
    settings = CROSSED + CROSSED[::-2]
    alone = [cost_of(SHAPE, SLICE, setting, A100, statistic) for setting in settings]
    assert costs_of(SHAPE, SLICE, settings, A100, statistic) == alone
    assert len(set(alone)) == len(CROSSED)


def test_a_schedule_is_costed_once_for_all_its_encoders(monkeypatch):
    schedules_costed, add_to = [], PruningCost.add_to

    def counting(cost, tally):
        schedules_costed.append(len(cost.settings))
        add_to(cost, tally)

    monkeypatch.setattr(PruningCost, "add_to", counting)
    predict(SHAPE, SLICE, CROSSED, A100)
    assert schedules_costed == [len(SCHEDULES)] * len(set(SLICE))
