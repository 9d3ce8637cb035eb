"""Searches of a made-up space, in which every setting's true loss is known."""

from itertools import product

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from aim_tune import AimConfig, InputError
from aim_tune.data import Item
from aim_tune.evaluate.measurements import OutOfTime
from aim_tune.evaluate.process_group import ProcessGroup
from aim_tune.search.space import Candidate
from aim_tune.search.study import run_study

PLACES = range(64)
ALTERNATIVE = Candidate(AimConfig(0.3), 10.0, 0, "merging alone")
SPACE = [ALTERNATIVE] + [
    Candidate(AimConfig(sixteenths / 16, l1, 30 - tier, ranker), 10.0 - tier, tier)
    for sixteenths, l1, tier, ranker in product(range(1, 17), range(1, 25), range(3), ("pagerank", "question"))
]


def true_loss(config):
    if config.l1 is None:
        return 0.5 if config.reduces else 0.0
    off_centre = abs(config.ratio - 0.75) + abs(config.l1 - 6) / 24
    return 0.3 * off_centre + 0.2 * (config.ranker == "pagerank") + 0.02 * (30 - config.l2)


class Table:
    """Stands in for `Measurements`. Items after the first 16 are harder, and time runs out after `calls_in_time`."""

    unreduced, block, processes, items = AimConfig(), 16, ProcessGroup(), [Item("", 0, (), "?")] * len(PLACES)

    def __init__(self, calls_in_time=99):
        self.calls, self.calls_in_time = [], calls_in_time

    def outcomes(self, places, configs, step):
        if len(self.calls) == self.calls_in_time:
            raise OutOfTime
        self.calls.append((len(places), configs[1:]))
        return np.array([[[true_loss(each) + 0.2 * (place >= 16), 0, 0, 0] for place in places] for each in configs])


def stored(url, name="search"):
    return [(t.params, t.state, t.values, t.user_attrs) for t in optuna.load_study(study_name=name, storage=url).trials]


def test_proposals_learn_what_random_ones_do_not():
    def late_losses(sampler_for):
        """The mean true loss of the last batch, for each seed."""
        searches = [run_study(Table(), PLACES, SPACE, seed=seed, sampler=sampler_for(seed)) for seed in range(3)]
        return [np.mean([true_loss(each.config) for each in list(found.tried)[-8:]]) for found in searches]

    best_fifth = np.quantile([true_loss(each.config) for each in SPACE], 0.2)
    assert max(late_losses(lambda seed: None)) < best_fifth
    assert min(late_losses(optuna.samplers.RandomSampler)) > best_fifth


def test_batches_share_a_call_and_only_the_best_see_all_items():
    table = Table()
    found = run_study(table, PLACES, SPACE, trials=24)
    assert [len(configs) for items, configs in table.calls if items == 16][-4:] == [13, 17, 21, 25]
    promoted = {items: len(configs) for items, configs in table.calls}
    assert promoted[32] <= 6 and promoted[64] <= 4
    assert [each.tier for each in found.tried if not each.label] == [0, 1, 0, 2] * 6
    best = min(found.tried, key=lambda each: true_loss(each.config))
    assert found.finished and found.tried[best].finalist and len(found.tried[best].outcomes) == len(PLACES)


def test_those_that_drop_out_on_easy_items_do_not_outrank_the_finalists():
    tried = run_study(Table(), PLACES, SPACE, trials=12).tried
    assert not all(each.finalist for each in tried.values())
    for candidate, each in tried.items():
        assert each.loss == pytest.approx(true_loss(candidate.config) + 0.15)


def test_the_stored_study_holds_what_ran_and_how_it_ended(tmp_path):
    url = f"sqlite:///{tmp_path}/study.db"
    tried = run_study(Table(), PLACES, SPACE, trials=12, url=url).tried
    assert next(iter(tried)) == ALTERNATIVE
    for (params, state, values, attributes), (candidate, each) in zip(stored(url), tried.items(), strict=True):
        assert AimConfig(**params) == AimConfig(**attributes["config"]) == candidate.config
        assert attributes["setting"] == str(candidate.config)
        if each.finalist:
            assert (state, values) == (TrialState.COMPLETE, [candidate.cost, each.loss])
        else:
            assert (state, values) == (TrialState.PRUNED, None)
    best = min(tried, key=lambda each: tried[each].loss)
    assert best.config.to_dict() in [t.params for t in optuna.load_study(study_name="search", storage=url).best_trials]


def test_a_resumed_search_ends_with_the_study_of_an_uninterrupted_one(tmp_path):
    url = f"sqlite:///{tmp_path}/study.db"
    run_study(Table(), PLACES, SPACE, trials=12, url=url, name="uninterrupted")
    expected = stored(url, "uninterrupted")

    early = run_study(Table(calls_in_time=2), PLACES, SPACE, trials=12, url=url)
    assert not early.finished and len(early.tried) == 7
    assert [state for _, state, _, _ in stored(url)] == [TrialState.COMPLETE] * 7 + [TrialState.FAIL] * 2

    run_study(Table(), PLACES, SPACE, trials=12, url=url)
    assert stored(url) == stored(url, "uninterrupted") == expected


@pytest.mark.parametrize(("size", "trials"), [(0, 12), (1, 12), (2, 1), (9, 48)])
def test_a_small_space_is_tried_whole_and_once(size, trials):
    assert sorted(map(SPACE.index, run_study(Table(), PLACES, SPACE[:size], trials=trials).tried)) == list(range(size))


def test_a_bad_database_url_is_refused_without_showing_it():
    with pytest.raises(InputError, match="Cannot open the `storage` database") as refusal:
        run_study(Table(), PLACES, SPACE, url="nonsense://me:secret@/db")
    assert "secret" not in str(refusal.value)
