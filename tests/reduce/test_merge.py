import torch
from hypothesis import given
from hypothesis import strategies as st

from aim_tune.reduce.merge import merge
from tests.reference import plain_merge


@given(st.integers(1, 30), st.data(), st.integers(0, 1000), st.booleans())
def test_equals_the_plain_reference(count, data, seed, weighted):
    keep = data.draw(st.integers(1, count))
    frames = torch.randn(2, count, 9, generator=torch.Generator().manual_seed(seed))
    merged, origin = merge(frames, keep, match_width=6, weighted=weighted)
    for frame, values, indices in zip(frames, merged, origin, strict=True):
        survivors, weights = plain_merge(frame[:, :6], keep, weighted)
        assert indices.tolist() == survivors
        torch.testing.assert_close(values, weights.float() @ frame)


def test_a_mean_has_no_size_weights():
    frame = torch.tensor([[[1.0, 0], [3, 0], [5, 0], [0, 8]]])
    # The first round makes (1 + 3 + 5) / 3 and leaves (0, 8). The second averages the two as equals.
    assert merge(frame, 1)[0].tolist() == [[[1.5, 4.0]]]


def test_equal_and_zero_tokens_merge_from_the_front():
    for value in (0.0, 1.0):
        merged, origin = merge(torch.full((1, 6, 4), value, dtype=torch.bfloat16), 4)
        assert origin.tolist() == [[1, 3, 4, 5]]
        assert merged.dtype == torch.bfloat16 and (merged == value).all()
