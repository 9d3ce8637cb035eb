import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import AgglomerativeClustering
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from aim_tune.reduce.merge import merge
from aim_tune.reduce.ward import ward_merge
from analytic.ward import BLOCK_TOKENS, ward_blocks
from tests.plain_ward import plain_ward


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def squared_error(frame, labels):
    return sum((frame[labels == each] - frame[labels == each].mean(dim=0)).square().sum() for each in labels.unique())


@given(st.integers(1, 40), st.data(), st.integers(0, 1000), st.sampled_from([4, 8]))
def test_equals_the_plain_reference(count, data, seed, pace):
    keep = data.draw(st.integers(1, count))
    frames = random(2, count, 9, seed=seed)
    merged = ward_merge(frames, keep, match_width=6, pace=pace)
    for row, frame in enumerate(frames):
        survivors, weights = plain_ward(frame[:, :6], keep, pace)
        assert merged.origin[row].tolist() == survivors
        assert merged.survivor[row].tolist() == weights.argmax(dim=0).tolist()
        assert merged.sizes[row].tolist() == weights.count_nonzero(dim=1).tolist()
        torch.testing.assert_close(merged.means[row], weights.float() @ frame)


@pytest.mark.parametrize("seed", range(3))
def test_its_squared_error_is_near_exact_wards_and_below_the_papers(seed):
    # A smooth field with some texture, as a photo's features are.
    field = torch.nn.functional.interpolate(random(1, 32, 5, 5, seed=seed), (14, 14), mode="bicubic")
    frame = field[0].flatten(1).T + 0.2 * random(196, 32, seed=seed)
    exact = squared_error(frame, torch.tensor(AgglomerativeClustering(49, linkage="ward").fit_predict(frame)))
    ours = squared_error(frame, ward_merge(frame[None], 49).survivor[0])
    members = merge(torch.cat([frame, torch.eye(196)], dim=1)[None], 49, match_width=32)[0][0, :, 32:]
    assert ours < 1.25 * exact
    assert ours < squared_error(frame, members.argmax(dim=0))


@pytest.mark.parametrize("pace", [4, 8])
def test_a_large_common_part_changes_nothing(pace):
    frames = random(2, 64, 16)
    assert torch.equal(ward_merge(frames + 3000, 16, pace=pace).survivor, ward_merge(frames, 16, pace=pace).survivor)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_equal_tokens_merge_with_their_neighbours_and_spare_the_distinct(value):
    frame = torch.full((1, 16, 4), value, dtype=torch.bfloat16)
    frame[0, 2] = 5
    merged = ward_merge(frame, 9)
    assert merged.means.dtype == torch.bfloat16 and torch.equal(merged.means, frame[:, merged.origin[0]])
    assert merged.sizes[0, merged.survivor[0, 2]] == 1
    assert (merged.origin[0, merged.survivor[0]] - torch.arange(16)).abs().max() <= 3


@given(st.integers(1, 70_000), st.data())
def test_blocks_share_out_every_token_and_survivor(tokens, data):
    keep = data.draw(st.integers(1, tokens))
    blocks = ward_blocks(tokens, keep)
    assert sum(each.number * each.tokens for each in blocks) == tokens
    assert sum(each.number * each.keep for each in blocks) == keep
    assert all(1 <= each.keep <= each.tokens and (each.tokens <= BLOCK_TOKENS or each.keep == 1) for each in blocks)


def test_a_long_frame_is_merged_block_by_block():
    frames = random(2, 2050, 4)
    merged = ward_merge(frames, 1001)
    parts = [ward_merge(*each) for each in zip(frames.split([684, 683, 683], dim=1), [334, 334, 333], strict=True)]
    torch.testing.assert_close(merged.means, torch.cat([part.means for part in parts], dim=1))
    assert torch.equal(merged.origin[:, 668:], parts[2].origin + 1367)
    assert torch.equal(merged.survivor[:, 1367:], parts[2].survivor + 668)
    torch.testing.assert_close(ward_merge(frames, 1).means, frames.mean(dim=1, keepdim=True))


def flops(tokens, keep, width):
    """On fake tensors, which have no values: a step that read one on the host would fail."""
    with FakeTensorMode(), FlopCounterMode(display=False) as counter:
        assert ward_merge(torch.empty(1, tokens, width), keep).means.shape == (1, keep, width)
    return counter.get_total_flops()


def test_the_papers_frame_takes_one_product_and_never_waits_for_the_device():
    assert flops(196, 49, 3584) == 2 * 196**2 * 3584


def test_the_work_on_a_large_image_grows_with_its_area():
    assert flops(65_536, 16_384, 64) == 16 * flops(4096, 1024, 64)
