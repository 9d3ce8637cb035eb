"""A request reaches the model as it was written."""

import pytest

from aim_tune.data import read_slice
from analytic.errors import InputError

CHOOSE = "Answer with the option's letter from the given choices directly."


@pytest.fixture
def sent(put_file, put_image):
    """The turns of a row, each as its role and its parts, with media by name."""
    put_image("b.png", 9), put_image("c.png", 10)

    def read(row, name="rows.jsonl", **options):
        return turns(read_slice(put_file([row], name), **options).items[0])

    return read


def turns(item):
    return [[each.role, *(getattr(part, "name", part) for part in each.parts)] for each in item.messages]


def test_roles_and_the_order_of_parts_are_kept(sent):
    parts = [
        {"type": "text", "text": "Before: "},
        {"type": "image_url", "image_url": {"url": "b.png"}},
        {"type": "text", "value": "After:\n"},
        {"type": "image_url", "value": "a.png"},
    ]
    messages = [{"role": "developer", "content": "Compare."}, {"role": "user", "content": parts}]
    assert sent({"messages": messages}) == [["system", "Compare."], ["user", "Before: ", "b.png", "After:\n", "a.png"]]


def test_each_turn_gets_its_own_image_and_the_last_reply_is_the_label(put_file, put_image):
    put_image("b.png", 9)
    said = ["<image>\nWhat is it?", "A cup", "And this?\n<image>", "A jug"]
    chat = [{"from": ("human", "gpt")[at % 2], "value": text} for at, text in enumerate(said)]
    (item,) = read_slice(put_file([{"conversations": chat, "images": ["a.png", "b.png"]}])).items
    assert turns(item) == [["user", "a.png", "What is it?"], ["assistant", "A cup"], ["user", "And this?", "b.png"]]
    assert (item.question, item.answers) == ("And this?", ("A jug",))
    assert item.chat(lambda media: None)[2] == {"role": "user", "content": [{"type": "text", "text": "And this?"}]}


@pytest.mark.parametrize(
    ("question", "parts"),
    [
        ("Same?", ["a.png", "b.png", "Same?"]),
        ("<image>\nSame?", ["a.png", "b.png", "Same?"]),
        ("Is <image> like <image>?", ["Is ", "a.png", " like ", "b.png", "?"]),
        ("Is <image 2> like <image 1>?", ["Is ", "b.png", " like ", "a.png", "?"]),
        ("Is <image 2> red?", ["a.png", "Is ", "b.png", " red?"]),
        ("<image 1> <image 2> Is <image 1> red?", ["a.png", "b.png", "Is image 1 red?"]),
        ("<image><image>One<image>two", ["a.png", "b.png", "One two"]),
    ],
)
def test_placeholders_take_the_media_in_their_places(sent, question, parts):
    assert sent({"image": ["a.png", "b.png"], "question": question}) == [["user", *parts]]


def test_a_numbered_video(sent, put_video):
    put_video("v.mp4")
    assert sent({"video_1": "v.mp4", "question": "<video 1> Does it move?"}) == [["user", "v.mp4", "Does it move?"]]


def test_options_may_be_images(sent):
    row = {"image": ["a.png", "b.png"], "question": "Which?", "options": ["<image 1>", "<image 2>"], "answer": "A"}
    assert sent(row) == [["user", "Which?\nA. ", "a.png", "B. ", "b.png", CHOOSE]]


def test_a_hint_and_a_template_follow_the_media(sent):
    row = {"image": "a.png", "question": "<image>\nWho?", "hint": "In 1900."}
    assert sent(row, prompt="Say: {question} Be brief.") == [["user", "a.png", "In 1900.\nSay: Who? Be brief."]]


@pytest.mark.parametrize("label", [None, "yes", 1, "2", "9.50", "cat", ["cat"] * 10, "A cat sits on a mat in the sun."])
@pytest.mark.parametrize("metric", [None, "exact", "vqa"])
def test_a_prompt_depends_on_neither_label_nor_metric(put_file, label, metric):
    read = read_slice(put_file([{"image": "a.png", "question": "How many?", "answer": label}]), metric=metric)
    assert turns(read.items[0]) == [["user", "a.png", "How many?"]]
    assert "Nothing was added to the prompts." in read.notes


def test_options_are_listed_once_and_the_notes_say_so(put_file):
    questions = ["Which?", "Which? Reply with one letter.", "Which?\nA. x\nB. y"]
    path = put_file([{"image": "a.png", "question": each, "options": ["x", "y"], "answer": "y"} for each in questions])
    for metric in (None, "exact"):
        read = read_slice(path, metric=metric)
        expected = [f"Which?\nA. x\nB. y\n{CHOOSE}", f"{questions[1]}\nA. x\nB. y", questions[2]]
        assert [item.question for item in read.items] == expected
        assert [read.items[0].score(output).value for output in ("B", "y", "A")] == [1, 1, 0]
    note = f'Added after the question: the options, with their letters for 2 items; "{CHOOSE}" for 1 item.'
    assert note in read.notes


def test_a_benchmark_is_known_by_its_name_or_columns(sent):
    row, briefly = {"image": "a.png", "question": "Who?"}, "Who?\nAnswer the question using a single word or phrase."
    assert sent(row, "textvqa_val.jsonl")[0][-1] == briefly
    assert sent({"imgname": "a.png", "query": "Who?"})[0][-1] == briefly
    assert sent(row, "popes.jsonl")[0][-1] == sent(row, "gqa.jsonl", prompt="{question}")[0][-1] == "Who?"


def test_the_digest_covers_the_whole_chat(put_file):
    chats = [[{"role": role, "content": "Hi"}, {"role": "user", "content": "Who?"}] for role in ("system", "user")]
    chats.append([chats[0][0], {"role": "user", "content": "Who?<image>"}])
    assert len({read_slice(put_file([{"image": "a.png", "messages": chat}])).digest for chat in chats}) == 3


def test_a_role_that_cannot_be_sent_is_refused(sent):
    with pytest.raises(InputError, match="a turn by 'tool'"):
        sent({"image": "a.png", "messages": [{"role": "tool", "content": "7"}, {"role": "user", "content": "So?"}]})


def test_the_limit_on_media_counts_pages(sent, tmp_path):
    from PIL import Image

    page = Image.new("RGB", (8, 8))
    page.save(tmp_path / "two.tif", save_all=True, append_images=[page])
    with pytest.raises(InputError, match="it has 600 images, pages or videos"):
        sent({"image": ["two.tif"] * 300, "question": "What?"})


def test_the_reference_chats(shared_data):
    def read(name):
        (item,) = read_slice(shared_data / f"cases/{name}.jsonl").items
        return [len(turn) - 1 for turn in turns(item)], item.answers

    assert read("system-and-order") == ([1, 5], ("blue",))
    assert read("later-turn-image") == ([2, 1, 2], ("blue",))
    assert read("typed-value-parts") == ([2], ("red",))
    assert read("video-1") == ([2], ("yes",))
