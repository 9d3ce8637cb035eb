"""Whether to deploy, on the paper's settings with made-up measurements."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from aim_tune import AimConfig, Budget, InputError, select, tune
from aim_tune.report.verdict import command_to_take, items_to_settle, verdict_text
from aim_tune.results.paired import least_provable_drop, paired_interval, search_items, slice_with_holdout
from aim_tune.results.result import Timed
from aim_tune.results.verdict import fastest_unproved
from tests.results.test_choice import PAPER, measured

BEST, QUARTER, EIGHTH = AimConfig(0.25, 14, 22), AimConfig(0.25), AimConfig(0.125)


@pytest.mark.parametrize(
    ("change", "verdict", "words"),
    [
        ((-0.5, -2.5, 1), "use", "proved to lose at most 2.5 points"),
        ((-1, -6, 4), "unproved", "items would settle that"),
        ((-21, -30, -12), "unproved", "lost 21.0 points"),
    ],
)
def test_the_verdict_follows_the_holdout(change, verdict, words):
    run = select(measured({BEST: change}))
    assert (run.chosen.config, run.verdict) == (BEST, verdict) and words in verdict_text(run)
    assert ("looks safe" in verdict_text(run)) == (change[0] == -1)


def test_saving_only_flops_is_no_reason_to_deploy_but_fitting_in_memory_is():
    run = measured({BEST: (-1, -2, 0)})
    slower = tuple(replace(p, request_ms=9000) if p.config.reduces else p for p in run.trials)
    kept = select(replace(run, trials=slower))
    assert (kept.chosen.config, kept.verdict) == (BEST, "keep") and "slower" in verdict_text(kept)
    assert select(kept, Budget(memory_gb=kept.baseline.memory_gb - 0.1)).verdict == "use"


def test_the_stopwatch_overrules_the_prediction_only_on_the_planned_device():
    run = select(measured({BEST: (-1, -2, 0)}))

    def verdict(device):
        return replace(run, timings=(Timed(BEST, device, 100, 110, 50, 60, 3, 64),)).verdict

    assert verdict("NVIDIA A100-SXM4-40GB, bfloat16") == "keep"
    assert verdict("x86_64 CPU, 2 threads, bfloat16") == "use"


def test_max_drop_takes_the_fastest_and_not_the_fewest_flops():
    fewer_flops = AimConfig(0.25, 7, 22)
    run = measured({fewer_flops: (0, -1, 1), QUARTER: (0, -1, 1)})
    trials = tuple(replace(p, request_ms=500) if p.config == QUARTER else p for p in run.trials)
    chosen = select(replace(run, trials=trials), Budget(max_drop=3), keep_limits=False)
    assert chosen.chosen.config == QUARTER and chosen.axis == "request_ms"


def test_an_unproved_setting_is_named_with_a_command_and_never_chosen():
    run = select(measured({QUARTER: (0, -5, 5), EIGHTH: (-9, -15, -3)}), Budget(max_drop=3), keep_limits=False)
    assert (run.chosen.config, run.verdict, fastest_unproved(run).config) == (AimConfig(), "keep", QUARTER)
    assert '"tokens merged to 25%"' in verdict_text(run) and "items would settle" in verdict_text(run)
    words = shlex.split(command_to_take(run, fastest_unproved(run), Path("my run")))
    taken = select(run, trial=int(words[words.index("--trial") + 1]))
    assert words[2] == "my run" and (taken.chosen.config, taken.verdict) == (QUARTER, "unproved")
    assert select(taken, device="h100").chosen.config == QUARTER
    with pytest.raises(InputError, match="`trial` must be from 0 to 15"):
        select(run, trial=16)


def test_the_items_that_are_asked_for_would_settle_it():
    def with_changes(items):
        change = paired_interval([-1] * (items // 100) + [0] * (items - items // 100), range(items))
        run = select(measured({BEST: (0, 0, 0)}))
        holdout = replace(run.chosen.holdout, items=items, accuracy_change=change)
        return replace(run, chosen=replace(run.chosen, holdout=holdout))

    small = with_changes(100)
    needed = items_to_settle(small, small.chosen)
    assert small.verdict == "unproved" and with_changes(round(needed - search_items(needed))).verdict == "use"
    assert needed < 600


def test_the_smallest_provable_loss_is_the_rule_of_three():
    assert least_provable_drop(range(100)) == pytest.approx(100 * (1 - 0.05 ** (1 / 100)), rel=0.05)
    assert least_provable_drop(np.arange(300) // 3) == pytest.approx(least_provable_drop(range(100)), rel=0.01)
    assert [slice_with_holdout(each) for each in (10, 100, 300, 2000)] == [20, 148, 400, 2256]


def test_with_no_budget_it_is_max_drop_3_and_speedup_is_of_the_whole_request():
    assert tune().budget == Budget(max_drop=3)
    run = select(PAPER, Budget(speedup=1.3), keep_limits=False)
    assert run.baseline.request_ms / run.chosen.request_ms >= 1.3
    assert run.chosen.accuracy == max(point.accuracy for point in run.trials if run.speedup(point) >= 1.3)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (AimConfig(l1=2, l2=90), "tokens pruned after layer 2 to 68% by layer 30 (pagerank ranker)"),
        (AimConfig(l1=2, l2=3), "all visual tokens dropped after layer 2"),
        (AimConfig(0.125, merge="ward", frames=2), "2 frames, tokens merged to 12.5% (Ward)"),
        (AimConfig(encoder_ratio=0.55, image_size=512), "images of 512 px, encoder patches merged to 55%"),
    ],
)
def test_a_setting_is_named_by_what_it_does_to_this_model(config, words):
    assert config.describe(layers=30) == words
