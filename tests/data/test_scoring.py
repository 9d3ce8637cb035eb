from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from num2words import num2words

from aim_tune.data import Item, Message, Score, read_slice
from aim_tune.data.metrics import METRICS
from analytic.errors import InputError

ACTIONS = ("riding a mule", "tap dancing", "red", "dark red")


def item(metric, *answers, options=()):
    return Item("id", 1, (Message("user", ("?",)),), answers, options, metric=metric)


def chosen(output, options=ACTIONS):
    letters = "ABCDEFGHIJ"[: len(options)]
    return next((x for x in letters if item("choice", x, options=options).score(output).value), None)


@pytest.mark.parametrize(
    ("output", "letter"),
    [
        *[(text, "B") for text in ("B", " b", "(B)", "B.", "**B**", "Answer: B", "B. tap dancing", "B) tap", "b) tap")],
        *[(text, "B") for text in ("The answer is B.", "Tap dancing.", "A man is tap dancing.", "I think B is right")],
        ("B\nA mule is not in sight.", "B"),
        ("It is not A. The correct answer is (C).", "C"),
        ("The answer is a dark red", "D"),
        ("A. tap dancing", "A"),
        ("A is correct", "A"),
        ("Riding mule", "A"),
        ("red", "C"),
        ("Option A is wrong, so B", "B"),
        ("It is not riding a mule but tap dancing.", "B"),
        ("The man is not red. Therefore option B.", "B"),
        ("<think>A or C</think>\\boxed{B}", "B"),
        ("Die Antwort ist B.", "B"),
        *[
            (text, None)
            for text in (
                "A, B, C",
                "It is not red.",
                "Maybe B",
                "A. riding a mule\nB. tap dancing\nC. red\nD. dark red",
            )
        ],
        *[(text, None) for text in ("", "E", "1", "A dog.", "Both", "Dancing", "B or C", "A or B", "I cannot tell")],
    ],
)
def test_a_choice_is_read_by_letter_or_by_text(output, letter):
    assert chosen(output) == letter
    assert item("choice", "A", options=ACTIONS).score(output).parsed == (letter is not None)


def test_a_number_names_an_option_by_its_text_never_by_its_place():
    assert [chosen(text, ("3", "1", "2")) for text in ("1", "Two.", "0", "There are 3.")] == ["B", "C", None, "A"]


def test_an_option_that_starts_like_a_letter_is_read_as_text():
    assert chosen("A cat", ("a dog", "a cat")) == "B"
    assert chosen("B. subtilis", ("B. subtilis", "E. coli")) == "A"
    assert chosen("I don't know", tuple("stuvwxyz12")) is None


@given(
    st.lists(st.text("mnpqrs", min_size=3, max_size=8), min_size=2, max_size=10, unique=True),
    st.integers(0, 9),
    st.sampled_from(["{L}", " {L}.", "({L}) {text}", "{L}. {text}", "Answer: {L}", "{text}.", "It shows {text} here"]),
)
def test_every_way_of_naming_an_option_finds_it(options, place, template):
    place %= len(options)
    letter = "ABCDEFGHIJ"[place]
    assert chosen(template.format(L=letter, text=options[place]), tuple(options)) == letter


@pytest.mark.parametrize(
    ("metric", "label", "right", "wrong", "unread"),
    [
        (
            "yes-no",
            "yes",
            [" Yes.", "Answer: yes", "Yes, but not red", "There is a car."],
            ["No"],
            ["Nothing", "", "Eyes"],
        ),
        ("yes-no", "No", ["NO", "No, it is.", "There is no car.", "It isn't.", "False"], ["Yes. No dog."], ["Maybe"]),
        ("count", "2", ["2", "Two.", "There are 2 dogs.", "Answer: 2", "2.0"], ["12", "2.5", "-2", "None"], ["Many"]),
        ("count", "0", ["None.", "There are no dogs", "zero"], ["10"], ["Unknown"]),
        ("count", "1200", ["1,200"], ["1"], []),
        ("exact", "New York", ["new york.", "The New-York", "Answer: New York\nIt says so."], ["York"], [" "]),
        ("exact", "007", ["007."], ["7"], []),
        ("exact", "1.0", ["1.0", "1.0."], ["1", "10"], []),
        ("exact", "-5", ["-5", "−5"], ["5"], []),
        ("exact", "None", ["none."], ["0"], [""]),
        ("exact", "A", ["a."], ["the", "A+"], []),
        ("exact", "C++", ["c++"], ["C", "C#"], []),
        ("exact", "?", ["?"], ["!"], []),
        ("exact", "2", ["two"], ["2 dogs"], []),
        ("exact", "$3.50", ["3.50"], ["350"], []),
        ("exact", "किताब", ["किताब"], ["कातिब"], []),
        ("relaxed", "100", ["105", "95.", "100.0"], ["105.1", "94.9", "100%", "about 100"], [""]),
        ("relaxed", "0.57", ["57%", ".58"], ["57"], []),
        ("relaxed", "0", ["0"], ["0.01"], []),
        ("relaxed", "-20", ["-21"], ["20"], []),
        ("relaxed", "No role", ["no role."], ["role"], []),
        ("vqa", "don't walk", ["Dont walk.", "don't walk!"], ["walk"], []),
        ("vqa", "t-shirt", ["A T shirt"], ["tshirt"], []),
        ("vqa", "1,000", ["1000"], ["1 000"], []),
        ("vqa", "0", ["none", "Zero."], ["no"], []),
        ("vqa", "dog's", ["Dog's"], ["dogs"], []),
        ("vqa", "2.5", ["2.5."], ["25"], []),
    ],
)
def test_each_metric_credits_what_its_definition_does(metric, label, right, wrong, unread):
    expected = {Score(1, True): right, Score(0, True): wrong, Score(0, False): unread}
    for score, outputs in expected.items():
        assert {output: item(metric, label).score(output) for output in outputs} == dict.fromkeys(outputs, score)


@given(st.integers(0, 99))
def test_counts_in_words(number):
    assert item("count", str(number)).score(f"I see {num2words(number)} dogs.").value == 1


@given(st.lists(st.sampled_from(["cat", "dog", "fox"]), min_size=10, max_size=10))
def test_vqa_accuracy_is_the_mean_over_all_sets_of_nine(votes):
    expected = sum(min(1, nine.count("cat") / 3) for nine in combinations(votes, 9)) / 10
    assert item("vqa", *votes).score("The cat.").value == pytest.approx(expected)


pieces = [*'12.,()[]{}:"-/%$千AB', "no", "yes", "one", "000", "e9", "or", "May", "Answer:"]
pieces += ["<think>", "</think>", "```", "\\boxed{"]
outputs = st.text() | st.lists(st.sampled_from([*pieces, " ", "\n"])).map("".join)


@settings(max_examples=500)
@given(st.sampled_from(list(METRICS)), st.lists(outputs.filter(str.strip), max_size=2), outputs, outputs)
def test_any_output_scores_in_range_and_agrees_with_itself(metric, labels, a, b):
    subject = item(metric, *labels, options=ACTIONS if metric == "choice" else ())
    assert 0 <= subject.score(a).value <= 1
    assert 0 <= (subject.agreement(a, b) or 0) <= 1
    assert subject.agreement(a, a) == (1 if subject.score(a).parsed else None)


def test_agreement_needs_no_labels():
    assert item("choice", options=ACTIONS).agreement("Answer: B", "tap dancing") == 1
    assert item("yes-no").agreement(" No.", "There is no car.") == 1
    assert item("choice", options=ACTIONS).is_prose("First the man stands up, and then he walks to the door.")
    assert item("yes-no").agreement("Perhaps", "Perhaps") is None


def test_chance():
    items = [item("choice", "A", options=ACTIONS), item("yes-no"), item("auto", "no"), item("auto", "2"), item("exact")]
    assert [each.chance for each in items] == [0.25, 0.5, 0.5, 0, 0]


def test_a_users_function_gets_the_answer_after_the_reasoning_and_judges_agreement(put_file):
    def near(output, answers):
        return float(abs(float(output.split()[-1]) - float(answers[0])) < 2) if output[-1].isdigit() else None

    (subject,) = read_slice(put_file([{"image": "a.png", "question": "What?", "answer": "5"}]), metric=near).items
    assert [subject.score(x) for x in ("<think>9</think>6", "<think>6")] == [Score(1, True), Score(0, False)]
    pairs = [("9", "10"), ("9", "12"), ("It is 9", "It is 9"), ("It is 8", "It is 9"), ("Hm", "9"), ("Hm", "Hm")]
    assert [subject.agreement(*pair) for pair in pairs] == [1, 0, 1, 0, 0, None]


def test_a_users_function_scores_and_enters_the_digest(put_file, tmp_path, monkeypatch):
    rows = put_file([{"image": "a.png", "question": "What?", "answer": "cat"}])
    code = put_file("def has(output, answers):\n    return answers[0] in output if output else None\n", "own.py")
    first = read_slice(rows, metric=f"{code}:has")
    assert [first.items[0].score(x) for x in ("bobcat", "dog", "")] == [Score(1, True), Score(0, True), Score(0, False)]
    assert first.items[0].metric == "has()"
    monkeypatch.chdir(tmp_path)
    assert read_slice(rows, metric="own:has").digest == first.digest
    put_file("def has(output, answers):\n    return 50\n", "own.py")
    second = read_slice(rows, metric=f"{code}:has")
    assert second.digest != first.digest
    with pytest.raises(InputError, match="returned 50"):
        second.items[0].score("cat")
    assert read_slice(rows, metric=lambda output, answers: 0.5).items[0].score("x").value == 0.5
    assert read_slice(rows, metric="operator:ne").items[0].score("x").value == 1


@pytest.mark.parametrize(
    ("metric", "message"),
    [("bleu", "Use one of choice"), ("absent.py:f", "cannot be loaded"), ("operator:absent", "no function named")],
)
def test_a_wrong_metric_is_refused(put_file, metric, message):
    with pytest.raises(InputError, match=message):
        read_slice(put_file([]), metric=metric)
