import numpy as np
import pytest

from aim_tune.data import Item
from aim_tune.evaluate.outcomes import Answer, Judge

WORDS = ["Yes", "No", "yes", "Maybe", ".", "!", ",", ";"]
ITEM = Item("1", 1, (), "Is it?", ("no",), metric="yes-no")
ENDING = [1.0, 0.0, 0.0, 0.0]


def judge():
    answer = Answer("Yes.", [[0, 1, 2, 3], [4, 5, 6, 7]], [[0.6, 0.3, 0.1, 0.0], ENDING])
    return Judge(ITEM, answer, lambda rows: ["".join(WORDS[token] for token in row) for row in rows])


@pytest.mark.parametrize(
    ("first", "greedy", "expected"),
    [
        ([0.6, 0.3, 0.1, 0.0], 0, (0.0, 0.3, 0, 1)),
        ([0.1, 0.3, 0.6, 0.0], 2, (0.0, 0.3, 0, 1)),
        ([0.2, 0.8, 0.0, 0.0], 1, (0.5, 0.8, 1, 0)),
        ([0.1, 0.1, 0.0, 0.8], 3, (0.8, 0.1, 0, 0)),
        ([0.0, 0.0, 0.0, 0.0], 99, (1.0, 0.0, 0, 0)),
    ],
    ids=["unchanged", "reworded", "flipped", "unreadable", "unknown token"],
)
def test_outcomes_follow_answers_not_spellings(first, greedy, expected):
    assert judge().outcome(np.array([first, ENDING]), np.array([greedy, 4])) == pytest.approx(expected)
