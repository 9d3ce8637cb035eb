import numpy as np
import pytest

from aim_tune.evaluate.outcomes import Judge
from aim_tune.results.holdout import Answer
from tests.checkpoints import asking

WORDS = ["Yes", "No", "yes", "Maybe", ".", "!", ",", ";", "Hm"]
ITEM = asking("Is it?", answers=("no",), metric="yes-no")
JSON = "auto"
ENDING = [1.0, 0.0, 0.0, 0.0]


def judge():
    answer = Answer("Yes.", False, [[0, 1, 2, 3], [4, 5, 6, 7]], [[0.6, 0.3, 0.1, 0.0], ENDING])
    return Judge(ITEM, answer, lambda row: "".join(WORDS[token] for token in row))


@pytest.mark.parametrize(
    ("first", "greedy", "expected"),
    [
        ([0.6, 0.3, 0.1, 0.0], 0, (0.0, 0.3, 0, 1)),
        ([0.1, 0.3, 0.6, 0.0], 2, (0.0, 0.3, 0, 1)),
        ([0.2, 0.8, 0.0, 0.0], 1, (0.5, 0.8, 1, 0)),
        ([0.1, 0.1, 0.0, 0.8], 3, (0.8, 0.1, 0, 0)),
        ([0.0, 0.0, 0.0, 0.0], 8, (1.0, 0.0, 0, 0)),
    ],
    ids=["unchanged", "reworded", "flipped", "unreadable", "unknown token"],
)
def test_outcomes_follow_answers_not_spellings(first, greedy, expected):
    assert judge().outcome(np.array([first, ENDING]), np.array([greedy, 4])) == pytest.approx(expected)


def spelled(item, text, changes):
    """The outcome of a setting that is sure of `text`, a token for each character, but for `changes` by place."""
    taken = [*map(ord, text)]
    own = [ord(changes.get(place, character)) for place, character in enumerate(text)]
    tokens = [[first, second if second != first else ord("~")] for first, second in zip(taken, own, strict=True)]
    judge = Judge(item, Answer(text, False, tokens, [[1.0, 0.0]] * len(text)), lambda row: "".join(map(chr, row)))
    changed = np.array(own) != taken
    return judge.outcome(np.column_stack([~changed, changed]).astype(float), np.array(own))


def test_a_value_far_into_a_json_answer_counts_for_its_field_and_its_layout_for_nothing():
    text = '```json\n{"kind": "a long boilerplate that never changes", "total": 7}\n```'
    item = asking("Extract.", answers=('{"kind": "a long boilerplate that never changes", "total": 7}',), metric=JSON)
    wrong, spaced = {text.index("7"): "8"}, {text.index(" "): "\n"}
    assert spelled(item, text, spaced) == pytest.approx((0, 1, 1, 1))
    assert spelled(item, text, wrong) == spelled(item, text, wrong | spaced) == pytest.approx((0.5, 0.5, 0.5, 0.5))


def test_changed_reasoning_counts_for_its_share_and_a_changed_answer_in_full():
    text, item = "<think>one and one</think>2", asking("How many?", answers=("2",), metric="count")
    assert spelled(item, text, {8: "x"}).distance == pytest.approx(1 / len(text))
    assert spelled(item, text, {len(text) - 1: "3"}) == pytest.approx((1, 0, 0, 0))
