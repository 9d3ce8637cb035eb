"""Files as benchmarks publish them: real rows where the reference data has some, else rows in their layout."""

import base64
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aim_tune.data import read_slice
from aim_tune.data.files.datasets import read_hub
from analytic.errors import InputError

CHOOSE = "Answer with the option's letter from the given choices directly."
BRIEFLY = "Answer the question using a single word or phrase."


@pytest.fixture
def real(shared_data, tmp_path):
    return lambda name: read_slice(shared_data / "formats" / name, media_dir=tmp_path)


def each(read, attribute):
    return [getattr(item, attribute) for item in read.items]


def test_pope(real, put_image):
    put_image("val2014/COCO_val2014_000000310196.jpg")
    read = real("pope.json")
    assert each(read, "answers") == [("yes",), ("no",)] * 3
    assert read.items[0].question == "Is there a snowboard in the image? Answer yes or no."


def test_mme(real, put_image):
    put_image("OCR/0001.jpg", 11), put_image("OCR/0002.jpg", 12), put_image("color/0001.jpg", 13)
    read = real("vlmevalkit_mme.tsv")
    assert read.items[0].question == 'Is the word in the logo "angie\'s"? Please answer yes or no.'
    assert [(item.media[0].width, item.metric) for item in read.items] == [(w, "yes-no") for w in (11, 11, 12, 12)]


def test_textvqa(real, put_image):
    for number in range(34602, 34606):
        put_image(f"TextVQA_VAL/{number}.jpg")
    read = real("vlmevalkit_textvqa_val.tsv")
    assert [(item.metric, len(item.answers)) for item in read.items] == [("vqa", 10)] * 4
    assert [read.items[0].score(output).value for output in ("Dakota", "clos culombu", "x")] == [1, 0.3, 0]


def test_vlmevalkit_rows_borrow_images_even_from_rows_not_drawn(real, shared_data):
    read = real("vlmevalkit_base64.tsv")
    first, second, third, fourth = each(read, "media")
    assert first == second != third == fourth
    assert read.items[1].question == f"Is there a car in the image?\nA. Yes\nB. No\n{CHOOSE}"
    assert each(read, "answers") == [("A",), ("B",)] * 2
    drawn = {read_slice(shared_data / "formats/vlmevalkit_base64.tsv", limit=1, seed=s).items[0] for s in range(16)}
    assert drawn == set(read.items)


def test_an_image_cell_names_a_later_row_whose_index_was_saved_as_a_float(put_file, put_image):
    image = base64.b64encode(put_image("b.png", 9).read_bytes()).decode()
    read = read_slice(put_file(f"index\timage\tquestion\n6.0\t7\tWho?\n7.0\t{image}\tWhat?\n", "rows.tsv"))
    assert [item.media[0].width for item in read.items] == [9, 9]


def test_llava_questions(real, put_image, shared_data):
    rows = [json.loads(line) for line in (shared_data / "formats/llava_eval_unlabelled.jsonl").read_text().splitlines()]
    for row in rows:
        put_image(row["image"])
    read = real("llava_eval_unlabelled.jsonl")
    assert [(i.id, i.question, i.answers, i.metric) for i in read.items] == [
        (row["question_id"], row["text"], (), "auto") for row in rows
    ]


def test_llava_conversations(real, put_image):
    put_image("5/image.png", 5), put_image("11/image.png", 11)
    read = real("llava_conversations.json")
    assert [(item.id, item.media[0].width, item.metric) for item in read.items] == [
        ("5", 5, "choice"),
        ("11", 11, "choice"),
    ]
    assert read.items[1].question.startswith("What is the name of the colony shown?\nA. Maryland\n")
    assert read.items[1].question.count("Maryland") == 1
    assert "Nothing was added to the prompts." in read.notes
    assert "Left out 2 rows with no image or video (row 1, 4)." in read.notes


@pytest.mark.parametrize("name", ["vqav2_questions.json", "vqav2_annotations.json"])
def test_vqav2_from_either_file(real, put_image, name):
    put_image("train2014/COCO_train2014_000000458752.jpg")
    read = real(name)
    assert each(read, "id") == ["458752000", "458752001", "458752002"]
    assert read.items[0].question == f"What is this photo taken looking through?\n{BRIEFLY}"
    assert [read.items[0].score(output).value for output in ("net", "mesh")] == [1, 0.3]


def test_video_mme(real, put_video, shared_data):
    rows = pq.read_table(shared_data / "formats/videomme.parquet").to_pylist()
    for row in rows:
        put_video(f"data/{row['videoID']}.mp4")
    read = real("videomme.parquet")
    assert [(i.id, i.category, i.answers, i.question) for i in read.items] == [
        (r["question_id"], r["task_type"], (r["answer"],), "\n".join([r["question"], *r["options"], CHOOSE]))
        for r in rows
    ]


def test_next_qa(real, put_video):
    for video in (4010069381, 4882821564, 2435100235, 2834146886):
        put_video(f"NExTVideo/{video % 1000}/{video}.mp4")
    read = real("nextqa.csv")
    assert each(read, "answers") == [("A",), ("C",), ("C",), ("C",)]
    assert read.items[1].score("unwrap it").value == 1
    assert each(read, "category") == ["CH", "CW", "CH", "TN"]


def test_mvbench(real, put_video):
    put_video("ssv2_video/166583.webm")
    (item,) = real("mvbench.json").items
    assert (item.answers, item.options[2], item.media[0].kind) == (("C",), "Piling something up", "video")


@pytest.mark.parametrize(
    ("name", "metrics"),
    [
        ("receipts", {"number": 74, "date-dmy": 74}),
        ("photos", {"yes-no": 400, "count": 169}),
        ("charts", {"relaxed": 159}),
        ("clips", {"choice": 72}),
    ],
)
def test_the_reference_slices(shared_data, name, metrics):
    read = read_slice(shared_data / "slices" / name)
    assert {metric: each(read, "metric").count(metric) for metric in metrics} == metrics
    assert all(item.score(item.answers[0]).value == 1 for item in read.items)


ASK = {"question": "Which?"}
LAYOUTS = {
    "MLVU": [{"video": "v.mp4", "duration": 9.5, **ASK, "candidates": ["x", "y"], "answer": "y"}],
    "MLVU, lmms-eval": [
        {"video_name": "v.mp4", "question": "Which?\n(A) x\n(B) y", "candidates": ["x", "y"], "answer": "B"}
    ],
    "EgoSchema, lmms-eval": [{"video_idx": "v", **ASK, "option": ["A. x", "B. y"], "answer": "1"}],
    "EgoSchema": [{"q_uid": "v", **ASK, "option 0": "x", "option 1": "y", "answer": 1}],
    "Perception Test": {
        "v": {"metadata": {}, "mc_question": [{"id": 0, **ASK, "options": ["x", "y"], "answer_id": 1}]}
    },
    "Perception Test, lmms-eval": [{"video_name": "v", **ASK, "options": ["x", "y"], "answer_id": "1"}],
    "ScienceQA": {"7": {**ASK, "choices": ["x", "y"], "answer": 1, "hint": "", "image": "image.png"}},
    "MMMU": [{**ASK, "options": "['x', 'y']", "answer": "B", "image_1": "a.png", "image_2": None}],
}


@pytest.mark.parametrize("benchmark", LAYOUTS)
def test_multiple_choice_layouts(put_file, put_video, put_image, benchmark):
    put_video("videos/v.mp4"), put_image("images/test/7/image.png"), put_image("images/test/8/image.png")
    (item,) = read_slice(put_file(LAYOUTS[benchmark], "rows.json")).items
    assert (item.options, item.answers, len(item.media), item.question.count(" y")) == (("x", "y"), ("B",), 1, 1)


def test_gqa_and_textvqa_layouts(put_file):
    gqa = {
        "201": {"imageId": "a", **ASK, "answer": "left", "fullAnswer": "The left.", "types": {"structural": "query"}}
    }
    (item,) = read_slice(put_file(gqa, "gqa.json")).items
    assert (item.id, item.answers, item.category, item.metric) == ("201", ("left",), "query", "exact")
    textvqa = {"dataset_type": "val", "data": [{"image_id": "a", **ASK, "answers": ["x"] * 10}], "dataset_version": 0.5}
    assert read_slice(put_file(textvqa, "textvqa.json")).items[0].metric == "vqa"


def test_mvbench_bounds(put_file, put_video):
    put_video("v.mp4", frames=20)
    rows = [{"video": "v.mp4", **ASK, "start": 1.0, "end": 2.6}, {"video": "v.mp4", **ASK, "start": "0:04"}]
    assert [item.media[0].frame_count for item in read_slice(put_file(rows)).items] == [7, 4]


def test_chat_request_logs_keep_their_prompts(put_file, put_image):
    url = "data:image/png;base64," + base64.b64encode(put_image("b.png", 9).read_bytes()).decode()
    ask = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Go."}],
    }
    later = [{"role": "assistant", "content": "Gone"}, {"role": "user", "content": "Why?"}]
    rows = [
        {"model": "m", "messages": [{"role": "system", "content": "Be kind."}, ask]},
        {"custom_id": "r2", "url": "/v1/chat/completions", "body": {"messages": [ask]}},
        {
            "input": [
                {
                    "role": "user",
                    "content": [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "Go."}],
                }
            ]
        },
        {"custom_id": "r4", "url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": "Hi"}]}},
        {"messages": [ask, *later]},
    ]
    read = read_slice(put_file(rows))
    assert each(read, "question") == ["Go.", "Go.", "Go.", "Why?"]
    assert [len(item.messages) for item in read.items] == [2, 1, 1, 3]
    assert each(read, "answers") == [()] * 4
    assert {item.media[0].width for item in read.items} == {9}


def test_a_folder_of_media_needs_a_prompt(tmp_path, put_image, put_video):
    put_image("cats/1.JPG"), put_image("cats/._1.jpg"), put_video("2.mp4")
    with pytest.raises(InputError, match="`prompt`"):
        read_slice(tmp_path)
    read = read_slice(tmp_path, prompt="Describe it.")
    assert [(i.id, i.category, i.media[0].kind, i.question) for i in read.items] == [
        ("2.mp4", "", "video", "Describe it."),
        ("cats/1.JPG", "cats", "image", "Describe it."),
    ]


@pytest.fixture
def repository(tmp_path, put_image):
    """A dataset as the Hub stores it: shards of splits, with images inside."""
    (tmp_path / "repo/data").mkdir(parents=True)
    for width, name in enumerate(["train-00000-of-00001", "validation-00000-of-00002", "validation-00001-of-00002"], 1):
        row = {"image": {"bytes": put_image("a.png", width).read_bytes(), "path": "gone.png"}, **ASK, "answer": "x"}
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / f"repo/data/{name}.parquet")
    return tmp_path / "repo"


def test_a_downloaded_dataset_gives_its_validation_split(repository):
    assert [item.media[0].width for item in read_slice(repository).items] == [2, 3]


def test_the_datasets_library(repository, tmp_path, put_image, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    assert [len(list(read_hub(str(repository), None, split).rows())) for split in (None, "train")] == [2, 1]
    with pytest.raises(InputError, match="only train, validation"):
        read_hub(str(repository), None, "dev")

    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    split = datasets.Dataset.from_dict({"image": [str(put_image("b.png", 7))], "label": [1]}, features)
    datasets.DatasetDict({"train": split, "test": split}).save_to_disk(tmp_path / "saved")
    (item,) = read_slice(tmp_path / "saved", prompt="Which animal?").items
    assert (item.media[0].width, item.answers) == (7, ("dog",))
