import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from aim_tune import AimConfig
from aim_tune.data import Media
from aim_tune.data.video import probe_video
from aim_tune.evaluate.compare import compare
from aim_tune.results.holdout import Answer
from aim_tune.results.paired import groups_of, items_to_prove, paired_interval, split
from tests.checkpoints import asking, noise_video


def item_on(*names, answer="yes", category=""):
    media = (Media("image", str(name), str(name), 1, 1, b"", "") for name in names)
    return asking(*media, "?", answers=(answer,) * bool(answer), category=category, metric="yes-no")


@pytest.mark.parametrize(
    ("groups", "size", "lost", "gained"), [(12, 1, 0.1, 0.02), (50, 2, 0.02, 0), (40, 5, 0.2, 0.1)]
)
def test_intervals_cover_even_when_an_images_questions_fail_together(groups, size, lost, gained):
    draws = np.random.default_rng(0).choice([-1, 1, 0], (600, groups), p=[lost, gained, 1 - lost - gained])
    intervals = [paired_interval(draw.repeat(size), np.arange(groups).repeat(size)) for draw in draws]
    assert np.mean([each.low <= 100 * (gained - lost) <= each.high for each in intervals]) >= 0.93


def test_independent_items_give_bonett_and_prices_interval():
    interval = paired_interval([-1] * 60 + [1] * 20 + [0] * 920, range(1000))
    lost, gained = 61 / 1002, 21 / 1002
    half = 1.96 * ((lost + gained - (gained - lost) ** 2) / 1002) ** 0.5
    assert (interval.low, interval.high) == pytest.approx(
        (100 * (gained - lost - half), 100 * (gained - lost + half)), abs=0.01
    )


@pytest.mark.parametrize(("lost", "groups", "size"), [(0, 64, 1), (3, 64, 1), (0, 32, 2), (20, 256, 1), (2, 40, 5)])
def test_the_bound_on_groups_that_are_lost_or_kept_is_clopper_and_pearsons(lost, groups, size):
    changes = np.repeat([-1] * lost + [0] * (groups - lost), size)
    exact = 100 * beta.ppf(0.95, lost + 1, groups - lost)
    assert exact <= paired_interval(changes, np.arange(groups).repeat(size)).worst_drop <= 1.05 * exact


@pytest.mark.parametrize("pattern", [[0] * 20, [-1, 1, *[0] * 18], [-1, *[0] * 99]])
def test_the_advised_number_of_items_is_more_than_there_are_and_about_enough(pattern):
    needed = items_to_prove(2.0, paired_interval(np.resize(pattern, 100), range(100)), 100)
    assert needed > 100 and paired_interval(np.resize(pattern, needed), range(needed)).worst_drop == pytest.approx(
        2, abs=0.5
    )


def test_no_number_of_items_is_advised_for_a_setting_that_loses_too_much():
    assert items_to_prove(20, paired_interval([-1, 0, 0, 0] * 12, range(48)), 48) is None


def test_overlapping_parts_of_a_video_are_one_group():
    spans = [(0, 1), (2.6, 3.5), (0.5, 1.5), (1.4, 2)]
    items = [asking(probe_video(noise_video(0), "clip", span), "?") for span in spans]
    assert groups_of([*items, asking(probe_video(noise_video(1), "other", (0, 1)), "?")]).tolist() == [0, 1, 0, 0, 2]
    assert not groups_of([*items, asking(probe_video(noise_video(0), "whole"), "?")]).any()


@given(st.lists(st.lists(st.integers(0, 30), max_size=2), max_size=40), st.integers(0, 99))
def test_no_image_is_on_both_sides_of_a_split(media, seed):
    items = [item_on(*names) for names in [*media, ["a"], ["b"]]]
    search, holdout = split(items, seed)
    assert sorted(search + holdout) == list(range(len(items))) and search and holdout
    assert not {m for n in search for m in items[n].media} & {m for n in holdout for m in items[n].media}


def test_a_comparison_counts_what_changed():
    items = [item_on(1, category="a"), item_on(2, category="a"), item_on(3, answer="no"), item_on(4, answer="")]
    result = compare(
        items,
        AimConfig(),
        *([*map(Answer, texts)] for texts in (["Yes.", "Yes", "No", "No"], ["yes", "No.", "Hmm", "Yes"])),
    )
    assert (result.baseline_accuracy, result.agreement, result.unparsed) == (100, 25, 1)
    assert result.accuracy == pytest.approx(100 / 3) and result.accuracy_change.value == pytest.approx(-200 / 3)
    assert [(each.category, each.items, each.accuracy) for each in result.categories] == [("a", 2, 50)]
    assert [(each.reduced, each.score_change) for each in result.changed] == [("No.", -1), ("Hmm", -1), ("Yes", None)]


def test_two_stubs_are_no_evidence_of_agreement():
    items, cut = [item_on(n, answer="") for n in range(4)], Answer("Yes, and", cut=True)
    unreduced, reduced = [cut, Answer(""), Answer("Yes"), Answer("No")], [cut, Answer(""), Answer("Yes"), Answer("")]
    result = compare(items, AimConfig(), unreduced, reduced)
    assert (result.agreement, result.not_compared, result.cut, result.baseline_cut) == (50, 2, 1, 1)
    stubs = compare(items[:2], AimConfig(), unreduced[:2], reduced[:2])
    assert (stubs.agreement, stubs.agreement_change) == (None, None)
