import csv
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aim_tune import AimConfig, Budget, NothingFits, select, tune
from aim_tune.report import wording
from aim_tune.search.published import SCORES
from aim_tune.search.result import Comparison, Interval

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
    run = measured({AimConfig(0.125): (0, -5, 5), AimConfig(0.25): (-1, -1.9, 0)})
    chosen = select(run, Budget(max_drop=2))
    assert (chosen.chosen.config, chosen.chosen.accuracy) == (AimConfig(0.25), 79)
    assert "too small to tell whether ratio 0.125 loses more than 2" in " ".join(wording.notes(chosen))
    assert select(run, Budget(max_drop=1)).chosen.config == AimConfig()
    with pytest.raises(NothingFits, match=r"could lose 5\.0 points"):
        select(run, Budget(tflops=15, max_drop=2))


def test_a_simple_alternative_overrules_the_search_only_beyond_doubt():
    best, rival = AimConfig(0.25, 14, 22), AimConfig(0.125)
    assert select(measured({best: (-6, -9, -3), rival: (-1, -4, 2)}, [rival])).chosen.config == best
    won = select(measured({best: (-6, -9, -3), rival: (0, -2, 2)}, [rival]))
    assert won.chosen.config == rival and "fewer frames" in wording.recommendation(won)
