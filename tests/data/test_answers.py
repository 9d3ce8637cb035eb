"""What a careful person would credit, for each kind of label, with each label as a file of its own."""

# ruff: noqa: RUF001

import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from num2words import num2words

from aim_tune.data import Item, Message, after_reasoning, read_slice

FULL_MARKS = 0.95
TOTAL = "What is the total amount on this receipt?"
DATE = "What is the date on this receipt?"
DOGS = "How many dogs are in the image?"
IS_DOG = "Is there a dog in the image?"
ORDER = {"shop": "Café Lune", "paid": True, "lines": [{"name": "tea", "price": 2.5}, {"name": "bun", "price": 1}]}

# A question, its label, right outputs and wrong outputs.
CASES = [
    (
        TOTAL,
        "25.40",
        [
            *["25.4", " 25.40.", "RM25.40", "25,40 €", "**25.40**", "USD 25.40", "Total: $25.40", "Rs. 25.40"],
            "The total amount is RM 25.40.",
            "The total amount on the receipt is 25.40, including 6% GST of 1.44.",
            "The receipt of 21/03/2018 shows 3 items. The total is 25.40.",
            "The subtotal is 24.00 and the total is 25.40.",
            "The total for table 12 is $25.40.",
            "The total amount is:\n\n25.40",
            "20.00 + 5.40 = 25.40",
            '{"total": 25.40}',
            "\\boxed{\\text{RM } 25.40}",
            "The total is 25.40, but I can't read the tax.",
            "Der Gesamtbetrag beträgt 25,40 EUR.",
        ],
        [
            *["2540", "25.41", "-25.40", "125.40", "25", "25.40 or 26.40", "24.00, 25.40, 26.00", "25.40\n26.00\n27"],
            "The total is 30.00, and the change is 25.40.",
            "It is not 25.40.",
            "It might be 25.40.",
            "The total is more than 25.40",
            "The total is either RM 25.40 or RM 26.40.",
            "<think>It is 25.40",
        ],
    ),
    (TOTAL, "1.234,50 €", ["1234.5", "€1,234.50", "1 234,50 EUR", "1'234.50"], ["$1,234.50", "1.2345", "234.50"]),
    (TOTAL, "₹1,23,456", ["123456", "INR 123,456"], ["123.456"]),
    (TOTAL, "Rp 15.000", ["15000", "IDR 15,000"], ["1500", "$15,000"]),
    (TOTAL, "12 CZK", ["12 Kč"], ["12 HUF"]),
    (DOGS, "3 dogs", ["3", "Three dogs."], ["3 cats", "4"]),
    (TOTAL, "-£3.20", ["£-3.20", "−3.2", "minus 3.20"], ["£3.20"]),
    (TOTAL, "$1,200,000", ["1.2 million dollars", "$1.2M", "1.2e6"], ["1.2"]),
    ("What is the weight?", "5 kg", ["5kg", "5.0 kilograms", "It weighs five kilos.", "5"], ["5 g", "5 lb", "50 kg"]),
    ("What is the share?", "12%", ["12 percent", "12", "0.12", "About 12 %."], ["1.2%", "12 kg"]),
    ("What is the share?", 0.5, ["1/2", ".5", "50%", "zero point five"], ["1", "5"]),
    ("What is the limit?", "≥ 18", [">=18", "at least 18"], ["18", "≤ 18"]),
    ("What year is it?", "2009", ["In 2009.", "The year is 2009."], ["2008-2009", "2010"]),
    (
        DOGS,
        2,
        [
            *["Two.", "There are two dogs in the image.", "两只", "zwei", "Il y a deux chiens.", "2 dogs", "٢"],
            "There is one cat and two dogs.",
            "There are two dogs: one brown and one black.",
            "I see 1 dog on the left and 1 dog on the right, so there are 2 dogs.",
            "It might be 3. Let me count again.\nFinal answer: 2",
        ],
        ["twenty-two", "two hundred", "2 or 3", "1, 2, 3", "There are three dogs and two cats.", "Two dozen", "1-2"],
    ),
    (
        DOGS,
        "0",
        ["None.", "There are no dogs.", "I don't see any dogs.", "zero", "There are no dogs, but there are two cats."],
        ["I have no idea", "I cannot count them.", "There is 1 dog", "10"],
    ),
    (
        DOGS,
        "1",
        ["1", "one", "There is 1 dog", "There is a dog in the image.", "Only one."],
        ["There are 2 dogs.", "one thousand", "No one knows", "none"],
    ),
    ("Count the dogs.", "1", ["1", "One.", "There is 1 dog"], ["There are 2 dogs.", "0", "There are no dogs."]),
    (DOGS, "three", ["3", "三", "There are three."], ["13", "二十三"]),
    (
        IS_DOG,
        "yes",
        [
            *[
                "Yes, there is a dog.",
                "**Yes**",
                "Oui.",
                "Ja, ein Hund.",
                "Sí",
                "はい",
                "Да",
                "True",
                "是的，有一只狗。",
            ],
            *["There is a dog on the sofa.", "Yes, but I'm not sure of its breed.", "There is a dog, but no cat."],
            *['{"answer": true}', "I see no cat.</think>\n\nYes", "Yes there is"],
        ],
        [
            "No",
            "Yes and no.",
            "yes/no",
            "Maybe.",
            "There is a cat.",
            "There might be a dog.",
            f"{IS_DOG} No.",
            IS_DOG,
            "Nein",
        ],
    ),
    (
        IS_DOG,
        "No",
        ["No, there are no dogs", "There is no dog.", "I can't see a dog.", "Non.", "没有", "いいえ", "No dog."],
        [
            "I don't know.",
            "I'm sorry, but I can't answer that.",
            "It is not possible to tell.",
            "I won't answer that.",
            "I do not discuss pictures of that sort.",
            "No idea.",
            "Yes",
        ],
    ),
    ("Ist das ein Hund?", "Nein", ["nein.", "No", "Nein, eine Katze."], ["Ja"]),
    (
        DATE,
        "25/12/2018",
        [
            *["25/12/2018 8:13:39 PM.", "2018-12-25", "December 25th, 2018", "25 DEC 18", "12/25/2018", "25.12.18"],
            *["The date on this receipt is 25-12-2018.", "25 décembre 2018", "2018年12月25日", "25122018"],
            *["Tuesday, the 25th of December 2018", "25. Dezember 2018", "2018-12-25T20:13:39"],
        ],
        ["25/12/2017", "26/12/2018", "December 2018", "25/12/2018 or 26/12/2018", "24/12/2018, 25/12/2018"],
    ),
    (DATE, "03/06/2017", ["3/6/17", "3 June 2017"], ["06/03/2017", "3 July 2017"]),
    (DATE, "05-JAN-2017", ["2017-01-05", "05/01/2017", "Jan. 5, 2017"], ["1 May 2017"]),
    ("What is the invoice number?", "00123", ["00123", "The invoice number is 00123."], ["123", "0123", "00123-4"]),
    ("What is the code?", "INV-007", ["inv 007", "It reads INV-007."], ["INV-7", "The code is INV-007-B."]),
    ("What is the blood type?", "A+", ["a+", "The type is A+."], ["A", "A-", "It is A-."]),
    ("What is the grade?", "A", ["a", "The grade is A."], ["It is a B.", "The grade is A+."]),
    (
        "What animal is this?",
        ["cat", "kitten"],
        [
            "A cat.",
            "Kitten",
            "This is a black cat on a sofa.",
            "The image shows a cat. It sleeps.",
            "Animal: cat",
            "A cat sitting on a sofa.",
            "It is a cat and it is asleep.",
        ],
        [
            *["cat or dog", "cat, dog, bird", "It is a cat, a dog or a bird.", "It is not a cat.", "cat\ndog\nbird"],
            *[
                "It is a dog. A cat is behind it.",
                "It could be a cat.",
                "Is it a cat?",
                "Options: cat; dog; bird",
                "It is cat dog bird fish",
                "bobcat",
                "It is a dog or a cat.",
            ],
        ],
    ),
    ("What colour is the car?", "red", ["The car is red.", "A red car."], ["The car is red and blue.", "dark blue"]),
    ("Which is larger, the cat or the dog?", "cat", ["The cat is larger."], ["The dog is larger than the cat."]),
    ("Which city?", "York", ["It is York."], ["New York", "It is New York."]),
    ("Which shop?", "MR. D.I.Y. SDN BHD", ["Mr DIY Sdn Bhd", "The shop is MR. D.I.Y. SDN BHD."], ["MR. D.I.Y."]),
    ("这是什么？", "猫", ["猫。", "这是一只猫。"], ["狗", "这不是猫。"]),
    ("Can it be read?", "unknown", ["Unknown."], ["yes"]),
    (
        "Write it in LaTeX.",
        "\\frac { a } { b } - x ^ { 2 }",
        ["$\\frac{a}{b}-x^2$", "```latex\n\\frac{a}{b} - x^{2}\n```", "It is $\\frac{a}{b} - x^{2}$."],
        ["\\frac{a}{b}+x^2", "\\frac{b}{a}-x^2", "\\frac{a}{b}-X^2"],
    ),
    (
        "Extract the order.",
        ORDER,
        [
            f"Here it is:\n```json\n{json.dumps(ORDER, indent=2)}\n```\nAnything else?",
            str(ORDER),
            json.dumps(ORDER).replace("2.5", '"€2,50"').replace("tea", "Tea"),
        ],
        [json.dumps(ORDER).replace("2.5", "25"), json.dumps(ORDER | {"tip": 1}), json.dumps(ORDER)[:50], "{}", "tea"],
    ),
    ("Extract it.", {"id": "007", "on": "2024-03-15"}, ['{"on": "15 March 2024", "id": "007"}'], ['{"id": 7}']),
    ("Extract it.", {"answer": "yes", "sure": False}, ['{"sure": false, "answer": "Yes"}'], ['{"answer": "yes"}']),
    ("List them.", [{"n": 1}, {"n": 2}], ['[{"n": 1}, {"n": 2.0},]'], ['[{"n": 1}]', '{"n": 1}']),
    ("List them.", '["tea", "bun"]', ['["tea", "bun"]', "tea"], ['["tea", "pie"]']),
    ("List them.", "[3, 5, 8]", ["[3,5,8]"], ["[3, 5]", "3"]),
    (
        "Where is it?",
        [0.1, 0.2, 0.6, 0.9],
        ["(0.1, 0.2), (0.6, 0.9)", '[{"bbox_2d": [0.1, 0.2, 0.6, 0.9], "label": "cup 1"}]', "0.1 0.2 0.6 0.9"],
        ["0.1", "[0.1, 0.2, 0.3, 0.9]", "[0.1, 0.2, 0.6, 0.9] or [0, 0, 1, 1]"],
    ),
    (
        "Transcribe it.",
        "Мама мыла раму, а папа читал газету на кухне",
        ["мама мыла раму а папа читал газету на кухне."],
        ["Папа мыла раму, а мама читал газету на кухне"],
    ),
]


@pytest.mark.parametrize(("question", "label", "right", "wrong"), CASES, ids=[ascii(case[1])[:30] for case in CASES])
def test_full_marks_go_to_right_answers_alone(put_file, question, label, right, wrong):
    (item,) = read_slice(put_file([{"image": "a.png", "question": question, "answer": label}])).items
    assert [output for output in right if item.score(output).value < FULL_MARKS] == []
    assert [output for output in wrong if item.score(output).value >= FULL_MARKS] == []
    assert [output for output in right if item.agreement(output, output) != 1] == []


def test_the_reference_outputs(shared_data, put_file):
    wrong = []
    for line in (shared_data / "cases/outputs.jsonl").read_text().splitlines():
        row = json.loads(line)
        (item,) = read_slice(put_file(line + "\n")).items
        if (item.score(row["model_output"]).value >= FULL_MARKS) != row["full_marks"]:
            wrong.append(row)
    assert wrong == []


def asked(*answers, metric="auto", question="?"):
    return Item("id", 1, (Message("user", (question,)),), answers, metric=metric)


@given(st.integers(0, 10**10))
def test_numbers_in_words(number):
    assert asked(str(number)).score(f"I see {num2words(number).replace(',', '')} dogs.").value == 1


@given(st.integers(1, 10**10), st.sampled_from([",.", ".,", " ,", "'."]), st.sampled_from(["{}", "€{}", "{} kr"]))
def test_amounts_in_any_style(cents, marks, style):
    written = style.format(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks)))
    assert asked(f"{cents / 100:.2f}").score(f"It is {written}.").value == 1
    assert asked(written).score(f"{(cents + 1) / 100:.2f}").value == 0


@given(
    st.dates(date(1970, 1, 1), date(2060, 1, 1)),
    st.lists(st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%d %b %y", "%B %d, %Y"]), min_size=2, max_size=2),
)
def test_dates_in_any_layout(day, layouts):
    item = asked(day.strftime(layouts[0]), metric="date-dmy")
    assert item.score(f"Dated {day.strftime(layouts[1])} at 10:15.").value == 1
    assert item.score(date.fromordinal(day.toordinal() + 1).strftime(layouts[1])).value == 0


boxes = st.tuples(*[st.integers(0, 9)] * 2, *[st.integers(10, 19)] * 2)


@given(boxes, boxes)
def test_a_box_scores_its_share_of_pixels(label, output):
    first, second = ({(x, y) for x in range(b[0], b[2]) for y in range(b[1], b[3])} for b in (label, output))
    expected = len(first & second) / len(first | second)
    assert asked(str(list(label))).score(str(list(output))).value == pytest.approx(expected)


def test_json_gets_the_share_of_its_fields():
    item = asked(json.dumps(ORDER))
    assert item.score(json.dumps(ORDER | {"paid": False})).value == pytest.approx(5 / 6)
    assert item.score(json.dumps(ORDER | {"lines": ORDER["lines"][1:]})).value == pytest.approx(4 / 6)
    assert not item.score('```json\n{\n  "shop":').parsed


def test_text_is_graded_by_content_and_order():
    caption = "A man is riding a bicycle down a busy street."
    outputs = [
        caption,
        "A man rides a bicycle down the busy street.",
        "On a busy street, someone is cycling on his bicycle.",
        "A woman is cooking a meal in a small kitchen.",
        "Purple quantum fog",
    ]
    for scores in ([asked(caption).score(x).value for x in outputs], [asked().agreement(x, caption) for x in outputs]):
        assert scores == sorted(set(scores), reverse=True)
        assert (scores[0], scores[1] > 0.6, scores[-1] < 0.05) == (1, True, True)
    transcript = " ".join(f"word{n % 37} {num2words(n)}" for n in range(150))
    assert asked(transcript).score(transcript).value == 1
    assert 0.4 < asked(transcript).score(transcript[: len(transcript) // 2]).value < 0.75
    assert 0.6 < asked("一只黑色的小狗在草地上快乐地奔跑").score("一只小狗在草地上奔跑").value < FULL_MARKS


@pytest.mark.parametrize(
    ("reference", "output", "agreement"),
    [
        ('```json\n{"c": 3}\n```', '{"c": 3.0}', 1),
        ('```json\n{"c": 3}\n```', '```json\n{"c": 4}\n```', 0),
        ('Sure:\n{"no": 17, "items": ["a", "b", "c"]}', '{"no": 17, "items": ["a", "b", "x"]}', 0.75),
        ("[0, 0, 10, 10]", "[0, 0, 10, 5]", 0.5),
        ("$9.50", "It is 9.5", 1),
        ("9.50", "9.60", 0),
        ("15 March 2024", "2024-03-15", 1),
        ("Yes.", "Yes, there is a dog.", 1),
        ("No, there is no dog.", "Yes, there is a dog.", 0),
        ("<think>Hm</think>Yes", "<think>Hm", 0),
        ("<think>Hm", "<think>Hm", None),
        ("", " ", None),
        ("I'm sorry, I can't help with that.", "I'm sorry, I can't help with that.", None),
        ("I'm sorry, I can't help with that.", "A dog.", 0),
    ],
)
def test_without_labels_the_reference_says_what_an_answer_is(reference, output, agreement):
    assert asked(question="How many is the number of it?").agreement(output, reference) == agreement


@pytest.mark.parametrize(
    "caption", ["No parking signs line the road.", "2 dogs run on a beach.", "[Music] A man sings."]
)
def test_a_caption_is_prose_whatever_it_starts_with(caption):
    assert asked().is_prose(caption)
    assert asked().agreement(caption.split()[0], caption) < 0.6
    assert not asked().is_prose("12")


def test_with_labels_outputs_agree_by_their_answers():
    total, animal = asked("25.40", question=TOTAL), asked("cat", question="What animal is this?")
    assert [total.agreement(x, "The total is 30.00.") for x in ("RM30", "The total is 31.00.", "Eh")] == [1, 0, 0]
    assert [animal.agreement(x, "It is a dog.") for x in ("Dog", "It is a fox.", "It is a cat.")] == [1, 0, 0]
    assert total.agreement("The total is", "The total is") is None


def test_reasoning_is_left_behind():
    outputs = ["<think>a</think> b", "a</think>\n\nb", "<think>a", "b"]
    assert [after_reasoning(output) for output in outputs] == ["b", "b", "", "b"]


@pytest.mark.parametrize(
    ("labels", "metric"),
    [
        (["1", "0", 1], "yes-no"),
        (["Y", "N"], "yes-no"),
        (["1", "0", "2"], "count"),
        (["9", "9.50", "$3"], "number"),
        (["123", "007", "A1"], "exact"),
        (["yes", "3", "no"], "auto"),
        (["03/06/2017", "25032018", "24 MAR 18"], "date-dmy"),
        (["03/06/2017", "03/25/2017", "4.50"], "auto-mdy"),
        (["03/06/2017", "03/25/2017", "25/03/2017"], "date"),
        (["A cat.", "A cat sleeps on a red sofa by the window."], "free-form"),
        ([["cat"] * 9 + ["dog"], ["yes"] * 10], "vqa"),
    ],
)
def test_all_labels_choose_the_metric_whatever_the_limit(put_file, labels, metric):
    path = put_file([{"image": "a.png", "question": "Well?", "answer": label} for label in labels])
    assert {item.metric for item in read_slice(path).items} == {metric}
    assert {read_slice(path, limit=1, seed=seed).items[0].metric for seed in range(4)} == {metric}


def test_the_files_other_dates_settle_an_ambiguous_one(put_file):
    def credited(*others):
        rows = [{"image": "a.png", "question": DATE, "answer": label} for label in ("03/06/2017", "9.50", *others)]
        item = read_slice(put_file(rows)).items[0]
        return [item.score(output).value for output in ("3 June 2017", "March 6, 2017", "06/03/2017")]

    assert [credited("25/06/2017"), credited("06/25/2017"), credited()] == [[1, 0, 0], [0, 1, 0], [1, 1, 0]]
    path = put_file([{"image": "a.png", "question": DATE, "answer": "25/06/2017"}])
    assert read_slice(path, metric="date").items[0].metric == "date-dmy"


@pytest.mark.parametrize("metric", [None, "yes-no"])
def test_labels_of_0_and_1_are_no_and_yes(put_file, metric):
    rows = [{"image": "a.png", "question": "Does the number of sales fall?", "answer": label} for label in "10"]
    items = read_slice(put_file(rows), metric=metric).items
    for output, scores in {"Yes, by 3.": [1, 0], "No.": [0, 1], "1": [1, 0], "Sales do not fall.": [0, 1]}.items():
        assert [item.score(output).value for item in items] == scores


@pytest.mark.parametrize(
    ("name", "metric"),
    [("zero-one-labels", "yes-no"), ("captions", "free-form"), ("chinese-sentence", "free-form"), ("box", "box")],
)
def test_the_reference_cases(shared_data, name, metric):
    items = read_slice(shared_data / f"cases/{name}.jsonl").items
    assert {(item.metric, item.score(item.answers[0]).value) for item in items} == {(metric, 1)}


def test_a_loose_paraphrase_beats_another_sentence_of_the_same_build():
    caption, item = "A man is riding a bicycle down a busy street.", asked()
    loose, other = "A person rides a bike along a crowded road.", "A woman is cooking in a kitchen."
    assert item.agreement(loose, caption) > item.agreement(other, caption)
