import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aim_tune.search.estimates import Observation, estimate_scores

observations = st.lists(st.builds(Observation, st.floats(0.01, 100), st.floats(0, 100), st.integers(1, 500)))


def test_estimates_pass_through_the_holdout_whatever_the_search_saw():
    hopeful = [Observation(loss, 1 - loss / 200, 16) for loss in (10, 20, 40)]
    held_out = [Observation(10, 50, 74), Observation(20, 0, 74)]
    assert estimate_scores([0, 10, 15, 20, 40], 60, hopeful, held_out) == pytest.approx([60, 50, 25, 0, 0])


def test_past_the_holdout_they_fall_as_the_searchs_scores_do():
    searched = [Observation(10, 0.8, 64), Observation(50, 0.2, 16)]
    assert estimate_scores([10, 50], 90, searched, [Observation(10, 60, 74)]) == pytest.approx([60, 15])


@given(observations, observations)
def test_estimates_start_at_the_unreduced_score_and_never_rise(searched, held_out):
    scores = estimate_scores(np.linspace(0, 100, 21), 70, searched, held_out)
    assert scores[0] == pytest.approx(70, abs=0.01) and (np.diff(scores) <= 1e-3).all()
