import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aim_tune.data import read_slice
from analytic.errors import InputError

WORDS, NUMBERS = ["x", "y", "z"], ["3", "2", "1"]


@pytest.fixture
def letters(put_file):
    """The right letters of a file, given as JSON or else under a CSV header."""

    def read(rows, header=None, **options):
        if header:
            lines = "".join(f"a.png,Which?,{','.join(choices)},{answer}\n" for choices, answer in rows)
            path = put_file(f"image,question,{header},answer\n{lines}", "rows.csv")
        else:
            path = put_file([{"image": "a.png", "question": "Which?", "options": o, "answer": a} for o, a in rows])
        return "".join(item.answers[0] for item in read_slice(path, **options).items)

    return read


@pytest.mark.parametrize(
    "label", ["B", "b", "(B)", "B.", "B. y", "Option B", "y", "Y.", 1, "1", 1.0, "1E+00", "\uff11"]
)
def test_a_label_is_a_letter_a_text_or_an_index(letters, label):
    assert letters([(WORDS, label)]) == "B"


def test_the_other_rows_say_whether_a_number_is_text_or_an_index(letters):
    assert letters([(NUMBERS, "2"), (WORDS, "0")], "A,B,C") == "CA"
    assert letters([(NUMBERS, "2"), (WORDS, "x")], "A,B,C") == "BA"
    assert {letters([(NUMBERS, "2"), (WORDS, "0")], limit=1, seed=seed) for seed in range(8)} == {"C", "A"}


def test_alone_the_form_of_the_row_says(letters):
    assert letters([(NUMBERS, "2")], "a0,a1,a2") == "C"
    assert letters([(NUMBERS, "2")]) == "B"
    assert letters([(NUMBERS, 2)]) == "C"


def test_what_nothing_settles_is_asked(letters):
    with pytest.raises(InputError, match="text or its index"):
        letters([(NUMBERS, "2")], "A,B,C")
    assert letters([(NUMBERS, "2")], "A,B,C", columns=["answer_index=answer"]) == "C"
    assert letters([(NUMBERS, "2")], "A,B,C", columns=["answer_text=answer"]) == "B"


def test_a_wrong_number_among_text_labels_is_not_taken_for_an_index(letters):
    with pytest.raises(InputError, match="line 2: the answer '1' is not among"):
        letters([(WORDS, "x"), (["4", "5", "6"], "1")])


def test_counting_from_one_is_never_read_as_counting_from_zero(letters):
    rows = [(WORDS, 1), (WORDS, 3)]
    with pytest.raises(InputError, match="answer_number"):
        letters(rows, skip_bad_rows=True)
    assert letters(rows, columns=["answer_number=answer"]) == "AC"
    assert letters(rows, "option1,option2,option3") == "AC"
    assert letters([(WORDS, 1), (WORDS, 0)], "option1,option2,option3") == "BA"


def test_options_that_are_letters(letters):
    assert letters([(["B", "A"], "A"), (WORDS, "C")]) == "AC"
    assert letters([(["B", "A"], "A"), (["cat", "dog"], "cat")]) == "BA"


def test_none_is_an_option(letters):
    assert letters([(["NA", "None", "null"], "None")], "A,B,C") == "B"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.permutations("0123"), st.integers(0, 3)), max_size=6),
    st.sampled_from([lambda _, at: "ABCD"[at], lambda _, at: at, lambda options, at: options[at]]),
    st.sampled_from([None, "A,B,C,D"]),
)
def test_one_clear_row_settles_any_number_of_numeric_ones(letters, rows, label, header):
    rows = [*rows, (["cat", "dog", "fox", "owl"], 0)]
    expected = "".join("ABCD"[at] for _, at in rows)
    assert letters([(options, label(options, at)) for options, at in rows], header) == expected
