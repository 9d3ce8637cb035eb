import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aim_tune import AimConfig, Budget, NothingFits, select, tune
from aim_tune.report import wording
from aim_tune.results.choice import decide
from aim_tune.results.paired import paired_interval
from aim_tune.results.result import Comparison, Interval
from aim_tune.search.published import SCORES

PAPER = tune(budget=Budget(tflops=15))


def measured(changes, labels=()):
    """The paper's run as if we had measured it: `changes` maps a config to its value, low and high."""

    def point(each):
        change = Interval(*changes.get(each.config, (0, 0, 0)))
        holdout = Comparison(100, 80 + change.value, 80, 25, 90, change, change, 0, 0, (), ())
        confirmed = each.config in changes or each.config == AimConfig()
        label = "fewer frames" if each.config in labels else None
        return replace(each, basis="estimated", holdout=holdout if confirmed else None, label=label)

    return replace(PAPER, evidence="measured", trials=tuple(map(point, PAPER.trials)))


def test_the_papers_own_choice():
    assert (PAPER.evidence, PAPER.chosen.config, PAPER.chosen.accuracy) == ("published", AimConfig(0.25, 14, 22), 58.2)
    assert PAPER.chosen.llm_tflops == pytest.approx(14.76, abs=0.01)


def test_the_published_scores_are_the_papers(shared_data):
    published = {}
    for row in csv.DictReader((shared_data / "paper" / "results.csv").read_text().splitlines()):
        if row["cost_follows_from_settings"] == "yes" and row["benchmark"] != "MLVU" and row["l1"] != "28":
            layers = [int(row[name]) if row[name] else None for name in ("l1", "l2")]
            config = AimConfig(float(row["ratio"]), *layers, frames=192 if row["frames"] == "192" else None)
            published.setdefault(row["model"], {})[config] = float(row["score"])
    assert published == SCORES


@given(st.floats(2.6, 120))
def test_the_choice_is_the_best_that_fits_and_the_front_is_undominated(tflops):
    run = select(PAPER, Budget(tflops=tflops))
    assert run.chosen.llm_tflops <= tflops
    assert run.chosen.accuracy == max(point.accuracy for point in run.trials if point.llm_tflops <= tflops)
    for point in run.trials:
        beaten = any(
            p != point and p.llm_tflops <= point.llm_tflops and p.accuracy >= point.accuracy for p in run.trials
        )
        assert (point in run.front) != beaten


def test_every_budget_holds_at_once_and_the_devices_memory_always():
    run = select(PAPER, Budget(tflops=15, ms=PAPER.chosen.prefill_ms - 1))
    assert run.chosen.prefill_ms < PAPER.chosen.prefill_ms
    with pytest.raises(NothingFits, match="GB of memory against a limit of 16"):
        select(PAPER, device="t4")


def test_max_drop_goes_by_the_interval_not_the_point():
    run = replace(measured({AimConfig(0.125): (0, -5, 5), AimConfig(0.25): (-1, -1.9, 0)}), budget=Budget(max_drop=9))
    chosen = select(run, Budget(max_drop=2))
    assert (chosen.chosen.config, chosen.chosen.accuracy) == (AimConfig(0.25), 79)
    assert '"tokens merged to 12.5%" is 1.3× faster on a100 (predicted) and looks safe' in " ".join(
        wording.notes(chosen)
    )
    assert select(run, Budget(max_drop=1)).chosen.config == AimConfig()
    with pytest.raises(NothingFits, match=r"could lose 5\.0 points"):
        select(run, Budget(tflops=15, max_drop=2))


def test_select_keeps_the_limits_that_are_left_out():
    changes = {AimConfig(0.125): (-25, -30, -20), AimConfig(0.25): (-1, -1.9, 0)}
    run = replace(measured(changes), budget=Budget(fraction=0.9, max_drop=3))
    again = select(run, Budget(ttft_ms=3000, tflops=50))
    assert (again.budget, again.chosen.config) == (Budget(tflops=50, ttft_ms=3000, max_drop=3), AimConfig(0.25))
    with pytest.raises(NothingFits, match="`max_drop` 3"):
        select(run, Budget(tflops=12))
    assert select(run, Budget(tflops=12), keep_limits=False).budget == Budget(tflops=12)


def simulated_choices(true_losses, items, questions_per_image, churn, runs):
    """The true loss of what `max_drop=5` chooses, on holdouts where each setting's changes are drawn on their own.

    The search has put the settings in an order that is only roughly right.
    """
    rng, groups = np.random.default_rng(0), items // questions_per_image
    unreduced, *others = measured({}).trials
    others = sorted(others, key=lambda point: -point.request_ms)[: len(true_losses)]
    truth = {point.config: loss for point, loss in zip(others, true_losses, strict=True)} | {unreduced.config: 0}

    @cache
    def holdout(lost, gained):
        changes = np.repeat([-1] * lost + [1] * gained + [0] * (groups - lost - gained), questions_per_image)
        return replace(
            unreduced.holdout, accuracy_change=paired_interval(changes, np.arange(items) // questions_per_image)
        )

    def drawn(point):
        share = truth[point.config] / 100
        lost, gained, _ = rng.multinomial(groups, [share + churn, churn, 1 - share - 2 * churn])
        return replace(point, loss=100 * share + rng.normal(), holdout=holdout(lost, gained))

    run = replace(PAPER, evidence="measured", budget=Budget(max_drop=5))
    choices = (decide(replace(run, trials=(unreduced, *map(drawn, others)))).chosen for _ in range(runs))
    return np.array([truth[point.config] for point in choices])


@pytest.mark.parametrize("items", [64, 256])
@pytest.mark.parametrize(("questions_per_image", "churn"), [(1, 0), (1, 0.03), (2, 0)])
@pytest.mark.parametrize(
    "true_losses", [[5.1] * 8, np.linspace(5.1, 7, 8), [0, 1, 3, 5.1, 8, 15, 30, 60]], ids=["flat", "gentle", "steep"]
)
def test_max_drop_certifies_a_setting_that_loses_more_in_at_most_5_percent_of_runs(
    true_losses, items, questions_per_image, churn
):
    assert np.mean(simulated_choices(true_losses, items, questions_per_image, churn, runs=2000) > 5) <= 0.05


def test_max_drop_does_certify_safe_settings():
    assert np.mean(simulated_choices([0.1, 0.5, 1, 8, 15, 30], 256, 1, 0, runs=200) == 1) > 0.85


def test_a_simple_alternative_overrules_the_search_only_beyond_doubt():
    best, rival = AimConfig(0.25, 14, 22), AimConfig(0.125)
    assert select(measured({best: (-6, -9, -3), rival: (-1, -4, 2)}, [rival])).chosen.config == best
    won = select(measured({best: (-6, -9, -3), rival: (0, -2, 2)}, [rival]))
    assert won.chosen.config == rival
