"""Which token each token was merged into, as the token maps draw it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aim_tune import AimConfig
from aim_tune.reduce.patches import merge_patches
from aim_tune.runtime.tokens import token_survivors
from analytic.ward import ENCODER_PACE
from tests.plain_ward import plain_ward
from tests.reference import plain_merge


def random(*shape, seed):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def plain_survivors(origins, weights):
    return [origins[row] for row in weights.argmax(dim=0).tolist()]


@pytest.mark.parametrize("options", [{}, {"weighted": True}, {"merge": "ward"}], ids=str)
@given(st.integers(1, 16), st.sampled_from([0.05, 0.25, 0.4, 0.5, 0.8, 1.0]), st.integers(0, 1000))
def test_a_tokens_survivor_is_the_one_that_averages_it(options, count, ratio, seed):
    config, frames = AimConfig(ratio, **options), random(2, count, 6, seed=seed)
    keep = config.merged_count(count)
    for frame, survivors in zip(frames, token_survivors(frames, config), strict=True):
        plain = plain_ward(frame, keep) if config.merge == "ward" else plain_merge(frame, keep, config.weighted)
        assert survivors.tolist() == plain_survivors(*plain)


@given(st.lists(st.sampled_from([1, 4, 9]), min_size=1, max_size=4), st.integers(0, 1000))
def test_a_patchs_survivor_lies_in_its_own_window(lengths, seed):
    hidden, keeps = random(sum(lengths), 6, seed=seed), [max(1, length // 2) for length in lengths]
    merged, expected = merge_patches(hidden, lengths, keeps), []
    for window, keep in zip(hidden.split(lengths), keeps, strict=True):
        start = len(expected)
        expected += [start + place for place in plain_survivors(*plain_ward(window, keep, ENCODER_PACE))]
    assert merged.origin[merged.survivor].tolist() == expected
