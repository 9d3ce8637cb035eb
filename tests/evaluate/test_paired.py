import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aim_tune.data import Item, Media
from aim_tune.evaluate.compare import compare
from aim_tune.evaluate.paired import items_for, paired_interval
from aim_tune.search.split import split


def item_on(*names, answer="yes", category=""):
    media = tuple(Media("image", str(name), str(name), 1, 1, b"", "") for name in names)
    return Item("id", 1, media, "?", (answer,) * bool(answer), category=category, metric="yes-no")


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


def test_the_advised_number_of_items_gives_the_wanted_width():
    pattern = [-1, 1, *[0] * 18]
    needed = items_for(2.0, paired_interval(pattern * 10, range(200)), 200)
    wide = paired_interval((pattern * 100)[:needed], range(needed))
    assert (wide.high - wide.low) / 2 == pytest.approx(2.0, rel=0.05)


@given(st.lists(st.lists(st.integers(0, 30), max_size=2), max_size=40), st.integers(0, 99))
def test_no_image_is_on_both_sides_of_a_split(media, seed):
    items = [item_on(*names) for names in [*media, ["a"], ["b"]]]
    parts = split(items, seed)
    assert sorted(parts.search + parts.holdout) == list(range(len(items))) and parts.search and parts.holdout
    assert not {m for n in parts.search for m in items[n].media} & {m for n in parts.holdout for m in items[n].media}


def test_a_comparison_counts_what_changed():
    items = [item_on(1, category="a"), item_on(2, category="a"), item_on(3, answer="no"), item_on(4, answer="")]
    result = compare(items, ["Yes.", "Yes", "No", "No"], ["yes", "No.", "Hmm", "Yes"])
    assert (result.baseline_accuracy, result.agreement, result.unparsed) == (100, 25, 1)
    assert result.accuracy == pytest.approx(100 / 3) and result.accuracy_change.value == pytest.approx(-200 / 3)
    assert [(each.category, each.items, each.accuracy) for each in result.categories] == [("a", 2, 50)]
    assert [(each.reduced, each.score_change) for each in result.changed] == [("No.", -1), ("Hmm", -1), ("Yes", None)]
