import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aim_tune import AimConfig, InputError
from aim_tune.export.manifest import setting_id
from analytic.steps.merge import merged_count
from analytic.steps.step import Stage
from tests.reference import plain_count


@given(st.integers(0, 70_000), st.integers(1, 40), st.integers(1, 40), st.sampled_from([0.0, 0.1, 0.29, 0.5]))
def test_the_schedule_equals_the_plain_reference(visual, l1, span, floor):
    config = AimConfig(1.0, l1, l1 + span, floor=floor)
    assert config.tokens_per_layer(visual, 32) == [plain_count(visual, layer, config) for layer in range(1, 33)]


@given(st.integers(1, 5000), st.integers(1, 100))
def test_merged_counts_are_exact(tokens, percent):
    assert merged_count(tokens, percent / 100) == max(1, math.floor(tokens * Fraction(percent, 100)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (dict(ratio=0), r"`ratio` must be in \(0, 1\]"),
        (dict(ratio=math.nan), "`ratio` must"),
        (dict(ratio="0.5"), "`ratio` must"),
        (dict(l1=5, l2=5), "l1 < l2"),
        (dict(l1=0, l2=5), "`l1` must be a whole layer number from 1"),
        (dict(l1=2.5, l2=5), "whole layer number"),
        (dict(l1=5), "both `l1` and `l2`"),
        (dict(floor=0.5), "needs `l1` and `l2`"),
        (dict(ranker="best"), "one of pagerank"),
        (dict(frames=0), "`frames` must"),
        (dict(merge="best"), "one of bipartite, ward"),
        (dict(encoder_ratio=1.5), r"`encoder_ratio` must be in \(0, 1\]"),
        (dict(encoder_method="crop"), "one of merge, downscale"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(InputError, match=message):
        AimConfig(**values)


def test_a_config_survives_its_file(tmp_path):
    config = AimConfig(0.29, 3, 40, "question", 0.125, 8, 448)
    config.save(tmp_path / "aim_config.json")
    assert AimConfig.load(tmp_path) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"ration": 0.5}', "unknown key 'ration'"),
        ('{"format_version": 9}', "Upgrade"),
        ("[1]", "JSON object"),
        ("{", "Cannot read"),
    ],
)
def test_a_bad_file_is_never_read_as_no_reduction(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=message):
        AimConfig.load(tmp_path / "c.json")


def test_export_ids_are_those_of_the_first_release():
    assert setting_id("abc", AimConfig()) == "aim-d925e88d6e"
    assert setting_id("abc", AimConfig(1, 14, 22)) == "aim-16e2e57889"
    assert setting_id("abc", AimConfig(0.25, 2, 3, "question", 0.5, 8, 448, True)) == "aim-621e5a9267"


def test_a_key_holds_only_what_was_set():
    assert AimConfig().key() == () and AimConfig(1, floor=0, ranker="PageRank").key() == ()
    config = AimConfig(0.5, 2, 9, ranker=len, frames=4)
    assert dict(config.key()) == dict(ratio=0.5, l1=2, l2=9, ranker="custom", frames=4)
    assert dict(config.key(Stage.PROMPT)) == dict(ratio=0.5, frames=4)


def test_pinned_values_are_checked_without_their_partners():
    assert AimConfig.fixed_values(l2=9, floor=0.5, ranker="Question", ratio=None) == dict(
        l2=9, floor=0.5, ranker="question"
    )
    for values, message in [
        (dict(l1=9, l2=3), "l1 < l2"),
        (dict(ratio=2), "`ratio` must"),
        (dict(rate=1), "no `rate`"),
    ]:
        with pytest.raises(InputError, match=message):
            AimConfig.fixed_values(**values)


def test_a_name_says_only_what_is_reduced():
    assert str(AimConfig(encoder_ratio=0.55, image_size=512)) == "encoder merge 0.55, 512 px"
    config = AimConfig(0.25, merge="ward", encoder_ratio=0.4, encoder_method="downscale")
    assert str(config) == "encoder downscale 0.4, ratio 0.25 ward"
