"""Searches of a made-up space, in which every setting's true loss is known."""

from itertools import product

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from aim_tune import AimConfig, Budget, InputError
from aim_tune.data import Item
from aim_tune.evaluate.measurements import OutOfTime
from aim_tune.evaluate.process_group import ProcessGroup
from aim_tune.results.costing import Costing
from aim_tune.search.confirm import points_of
from aim_tune.search.contenders import contenders_of
from aim_tune.search.halving import SuccessiveHalving
from aim_tune.search.space import Candidate
from aim_tune.search.study import run_study
from aim_tune.search.work import Work
from analytic.cost import Deployment
from analytic.devices import find_device
from analytic.presets import PRESETS

PLACES = range(64)
ALTERNATIVE = Candidate(AimConfig(0.3), 10.0, 0, "merging alone")
SPACE = [ALTERNATIVE] + [
    Candidate(AimConfig(sixteenths / 16, l1, 30 - tier, ranker), 10.0 - tier, tier)
    for sixteenths, l1, tier, ranker in product(range(1, 17), range(1, 25), range(3), ("pagerank", "question"))
]
PRESET = PRESETS["llava-ov-7b"]
COSTING = Costing.of(PRESET.shape, Deployment(find_device("a100")), "mean", {AimConfig(): [PRESET.request]})


def true_loss(config):
    if config.l1 is None:
        return 0.5 if config.reduces else 0.0
    off_centre = abs(config.ratio - 0.75) + abs(config.l1 - 6) / 24
    return 0.3 * off_centre + 0.2 * (config.ranker == "pagerank") + 0.02 * (30 - config.l2)


class Table:
    """Stands in for `Measurements`. Items after the first 8 are harder, and time runs out after `rungs_in_time`."""

    unreduced, block, processes, items = AimConfig(), 16, ProcessGroup(), [Item("", 0, (), "?")] * len(PLACES)

    def __init__(self, rungs_in_time=99):
        self.rungs, self.rungs_in_time, self.skipped = [], rungs_in_time, {}

    def outcomes(self, places, configs, step):
        if (rung := (len(places), configs[1:])) not in self.rungs:
            if len(self.rungs) == self.rungs_in_time:
                raise OutOfTime
            self.rungs.append(rung)
        return np.array([[[true_loss(each) + 0.2 * (place >= 8), 0, 0, 0] for place in places] for each in configs])


def searched(table, space=SPACE, passes=100, **options):
    halving = SuccessiveHalving(table, PLACES, Budget(tflops=10), Work(COSTING, table.items, passes))
    run_study(halving, space, **options)
    return halving


def stored(url, name="search"):
    return [(t.params, t.state, t.values, t.user_attrs) for t in optuna.load_study(study_name=name, storage=url).trials]


def test_proposals_learn_what_random_ones_do_not():
    def late_loss(sampler_for):
        """The mean true loss of the last batch."""
        searches = [searched(Table(), seed=seed, trials=48, sampler=sampler_for(seed)) for seed in range(3)]
        return np.mean([true_loss(each) for found in searches for each in list(found.tried)[-12:]])

    best_fifth = np.quantile([true_loss(each.config) for each in SPACE], 0.2)
    assert late_loss(lambda seed: None) < best_fifth < late_loss(optuna.samplers.RandomSampler)


def test_batches_share_a_call_and_only_the_best_see_all_items():
    table = Table()
    found = searched(table, trials=24)
    assert [len(configs) for items, configs in table.rungs if items == 8] == [13, 6, 6]
    promoted = {items: len(configs) for items, configs in table.rungs}
    assert promoted[16] <= 9 and promoted[32] <= 3 and promoted[64] <= 2
    assert [each.candidate.tier for each in found.tried.values() if not each.candidate.label] == [0, 1, 0, 2] * 6
    best = found.tried[min(found.tried, key=true_loss)]
    assert found.finished and best.finalist and len(best.outcomes) == len(PLACES)


@pytest.mark.parametrize("passes", [1.8, 2])
def test_later_rungs_stay_within_the_work_that_is_allowed(passes):
    found, free = searched(Table(), passes=passes, trials=24), searched(Table(), trials=24)
    assert found.work.spent <= found.work.allowed < free.work.spent
    ran = sum(found.work.weigh(config).llm * len(each.outcomes) for config, each in found.tried.items())
    unreduced = found.work.weigh(AimConfig())  # its items all have the same media, which are encoded once
    assert found.work.spent == pytest.approx(ran + unreduced.encoder + unreduced.llm * len(found.reference))


def test_those_that_drop_out_on_easy_items_do_not_outrank_the_finalists():
    tried = searched(Table(), trials=12).tried
    assert not all(each.finalist for each in tried.values())
    for config, each in tried.items():
        assert each.loss == pytest.approx(true_loss(config) + 0.175)


def test_fewer_patches_do_not_win_by_luck():
    luck = {(0.75, "merge"): 0.10, (0.5, "merge"): 0.06, (0.25, "merge"): 0.3, (0.5, "downscale"): 0.09}
    table, configs = Table(), [AimConfig(encoder_ratio=ratio, encoder_method=method) for ratio, method in luck]
    losses = dict(zip(configs, luck.values(), strict=True))
    table.outcomes = lambda places, some, step: np.array([[[losses.get(c, 0), 0, 0, 0]] * len(places) for c in some])
    halving = SuccessiveHalving(table, PLACES, Budget(speedup=1), Work(COSTING, table.items, 100))
    halving.run_rung([Candidate(config, config.encoder_ratio, 0) for config in configs], 8)
    assert [each.loss for each in halving.tried.values()] == pytest.approx([0.08, 0.08, 0.3, 0.09], abs=1e-5)
    assert halving.most_promising()[0].config == configs[0]


def test_a_setting_that_gains_little_is_not_tested_before_the_best_bet():
    little, some, much = AimConfig(0.97), AimConfig(0.5), AimConfig(0.1)
    table, losses = Table(), {little: 0.001, some: 0.002, much: 0.003}
    table.outcomes = lambda places, configs, *_: np.array(
        [[[losses.get(c, 0), 0, 0, 1]] * len(places) for c in configs]
    )
    costing = COSTING.with_deployment(answer_tokens=1)
    halving = SuccessiveHalving(table, PLACES, Budget(max_drop=3), Work(costing, table.items, 100))
    halving.run_rung([Candidate(config, costing.cost(config).request_ms, 0) for config in losses], 32)
    assert [point.config for point in contenders_of(points_of(halving, costing), halving, PLACES)] == [some, much]


def test_the_stored_study_holds_what_ran_and_how_it_ended(tmp_path):
    url = f"sqlite:///{tmp_path}/study.db"
    tried = searched(Table(), trials=12, url=url).tried
    assert next(iter(tried)) == ALTERNATIVE.config
    for (params, state, values, attributes), (config, each) in zip(stored(url), tried.items(), strict=True):
        assert AimConfig(**params) == AimConfig(**attributes["config"]) == config
        assert attributes["setting"] == str(config)
        if each.finalist:
            assert (state, values) == (TrialState.COMPLETE, [each.candidate.cost, each.loss])
        else:
            assert (state, values) == (TrialState.PRUNED, None)
    best = min(tried, key=lambda each: tried[each].loss)
    assert best.to_dict() in [t.params for t in optuna.load_study(study_name="search", storage=url).best_trials]


def test_a_resumed_search_ends_with_the_study_of_an_uninterrupted_one(tmp_path):
    url = f"sqlite:///{tmp_path}/study.db"
    searched(Table(), trials=12, url=url, name="uninterrupted")
    expected = stored(url, "uninterrupted")

    early = searched(Table(rungs_in_time=1), trials=12, url=url)
    assert not early.finished and len(early.tried) == 7
    assert [state for _, state, _, _ in stored(url)] == [TrialState.COMPLETE] * 7 + [TrialState.FAIL] * 3

    searched(Table(), trials=12, url=url)
    assert stored(url) == stored(url, "uninterrupted") == expected


@pytest.mark.parametrize(("size", "trials"), [(0, 12), (1, 12), (2, 1), (9, 48)])
def test_a_small_space_is_tried_whole_and_once(size, trials):
    assert set(searched(Table(), SPACE[:size], trials=trials).tried) == {each.config for each in SPACE[:size]}


def test_a_bad_database_url_is_refused_without_showing_it():
    with pytest.raises(InputError, match="Cannot open the `storage` database") as refusal:
        searched(Table(), url="nonsense://me:secret@/db")
    assert "secret" not in str(refusal.value)
