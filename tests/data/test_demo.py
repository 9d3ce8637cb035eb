import numpy as np
import pytest
from scipy import ndimage

from aim_tune.data import demo_slice, frame_indices, load_frames_at, load_image


@pytest.mark.parametrize("kind", ["image", "video"])
def test_a_seed_fixes_the_slice(kind):
    drawn = demo_slice(kind, limit=6)
    assert drawn.is_demo
    assert drawn.items == demo_slice(kind, limit=8).items[:6]
    assert drawn.digest == demo_slice(kind, limit=6).digest != demo_slice(kind, seed=1, limit=6).digest
    assert all(item.score(item.answers[0]).value == 1 and item.media[0].kind == kind for item in drawn.items)


def test_counts_are_those_in_the_pixels():
    counting = [item for item in demo_slice("image").items if item.metric == "count"]
    assert counting
    for item in counting:
        _, blobs = ndimage.label(np.asarray(load_image(item.media[0])).min(axis=2) < 128)
        assert item.answers == (str(blobs),)


def test_one_of_four_frames_shows_the_word():
    for media in {item.media[0] for item in demo_slice("video", limit=8).items}:
        frames = load_frames_at(media, frame_indices(media, 4)).frames
        blobs = [ndimage.label(np.asarray(frame).min(axis=2) < 128)[1] for frame in frames]
        assert sorted(count > 1 for count in blobs) == [False, False, False, True]
