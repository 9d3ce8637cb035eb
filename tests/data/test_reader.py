import base64
import csv
import io
import json
import shutil
import threading
import tracemalloc
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from aim_tune.data import read_slice
from aim_tune.data.files import json_rows
from analytic.errors import InputError

with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
ROW = {"image": "a.png", "question": "What?", "answer": "cat"}
CSV = 'image,question,answer\na.png,"What, then?",cat\na.png,Who?,007\n'


def as_csv(rows, separator=",", **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=separator, **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


texts = st.one_of(
    st.sampled_from(
        ["None", "NA", "null", "nan", "007", "1.0", "1e3", "TRUE", "=1+1", "[1, 2]", 'x,"y' * 900, "z" * 5000]
    ),
    st.text("ab é核,;|\t\n\"'\\{}", min_size=1).map(str.strip).filter(bool),
)


@with_files
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=5), st.integers(1, 40))
def test_every_format_gives_back_the_text_that_was_written(put_file, tmp_path, monkeypatch, pairs, chunk):
    monkeypatch.setattr(json_rows, "_CHUNK_CHARACTERS", chunk)
    rows = [{"image": "a.png", "question": question, "answer": answer, "n": 123456.5} for question, answer in pairs]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    paths = [
        tmp_path / "rows.parquet",
        put_file(rows),
        put_file(rows, "rows.json"),
        put_file({"version": 1234.5, "data": rows}, "wrapped.json"),
        put_file({f"k{n}": row for n, row in enumerate(rows)}, "keyed.json"),
        put_file("\n".join(json.dumps(row, indent=1) for row in rows), "jq.json"),
        put_file(as_csv(rows), "rows.csv"),
        put_file(as_csv(rows, ";", quoting=csv.QUOTE_ALL), "semicolons.csv"),
        put_file(as_csv(rows, "\t"), "rows.tsv"),
    ]
    slices = [read_slice(path, prompt="{question}") for path in paths]
    for read in slices:
        assert [(item.question, *item.answers) for item in read.items] == pairs
    assert len({read.digest for read in slices}) == 1


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "My questions, May\n\n" + CSV,
        "Image\nsource,lab\n" + CSV,
        "sep=,\n" + CSV,
        CSV.replace("image,question,answer", " Image ,QUESTION,Ground Truth"),
        CSV.replace("\n", ",\n") + ",,,\n \n",
        CSV.replace(",", ", ").replace(",  ", ", "),
        CSV.replace("\na.png,Who", "\n\nimage,question,answer\na.png,Who"),
        CSV.replace("a.png", ".\\A.PNG"),
        CSV.replace(", then", ",\xa0then"),
        "answer|question|image\ncat|What, then?|a.png\n007|Who?|a.png",
    ],
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(put_file, text):
    assert read_slice(put_file(text, "saved.CSV")).digest == read_slice(put_file(CSV, "clean.csv")).digest


def test_json_values_keep_their_spelling(put_file):
    lines = (
        f'{{"image": "a.png", "question": "What?", "answer": {x}}}\n' for x in ("1.50", "0", "false", "NaN", "null")
    )
    assert [item.answers for item in read_slice(put_file("".join(lines))).items] == [("1.50",), ("0",), ("no",), (), ()]


@pytest.mark.parametrize(
    "cell", ['["x", "y z"]', "['x', 'y z']", "['x' 'y z']", "x|y z", "A. x\nB. y z", "(a) x; (b) y z"]
)
def test_options_in_one_cell(put_file, cell):
    (item,) = read_slice(put_file(as_csv([ROW | {"options": cell, "answer": "y z"}]), "rows.csv")).items
    assert (item.options, item.answers) == (("x", "y z"), ("B",))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.json", " \n", "is empty"),
        ("a.json", "[]", "has no rows"),
        ("a.csv", "image,question\n", "has no rows"),
        ("a.csv", "image,ask\na.png,What?\n", "`columns` question=COLUMN; there are 'image', 'ask'"),
        ("a.csv", "scan,question\na.png,What?\n", "`columns` image=COLUMN"),
        ("a.csv", "image,question,Question\na.png,x,y\n", "two columns are named"),
        ("a.csv", "image,question,answer\na.png,What, then?,cat\n", "line 2: it has 4 cells"),
        ("a.tsv", 'image\tquestion\na.png\t"Stop\na.png\tWho?\n', "line 2: a quote is not closed"),
        ("a.json", '[\n{"image": "a.png",\n"question": "x"\n"answer": 1}]', "line 4: not valid JSON"),
        ("a.json", '[{"image": "a.png", "question": "x"},\n', "line 2: not valid JSON"),
        ("a.json", '[{"image": "a.png", "question": "x"}]\n[]', "more follows"),
        ("a.jsonl", '{"image": "", "question": "x"}', "No row"),
        ("a.json", '{"v": {"mc_question": ["x"]}}', "row 1: it is not an object"),
        ("a.jsonl", '{"image": "file://[", "question": "x"}', "is not in"),
        ("a.parquet", "text", "cannot be read"),
        ("a.xlsx", "text", "cannot be read as an Excel workbook"),
        ("a.docx", "text", "Save it as one of"),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(put_file, name, text, message):
    with pytest.raises(InputError, match=message):
        read_slice(put_file(text, name))


def test_other_encodings_and_missing_files_are_explained(tmp_path):
    (tmp_path / "a.csv").write_text(CSV, "utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_slice(tmp_path / "a.csv")
    with pytest.raises(InputError, match="no file or folder"):
        read_slice("absent/val.jsonl")


def test_all_bad_rows_are_reported_at_once_or_skipped_with_a_note(put_file):
    put_file("not a picture", "broken.png")
    faults = [
        ({"image": "absent.png"}, "absent.png is not in"),
        ({"image": "broken.png"}, "broken.png is damaged"),
        ({"question": " <image>\n"}, "its question is empty"),
        ({"options": ["x", "y"], "answer": "C"}, "the answer 'C' is not among"),
        ({"options": ["x", "", "y"]}, "option B is empty"),
        ({"question": "x" * 200_001}, "its prompt has 200,001 characters"),
        ({"image": ["a.png"] * 513}, "it has 513 images"),
        ({"question": {"x": 1}}, "its question is a dict"),
    ]
    path = put_file("".join(json.dumps(ROW | change) + "\n" for change, _ in [({}, ""), *faults]) + "\n{oops\n")
    with pytest.raises(InputError, match="`skip_bad_rows`") as error:
        read_slice(path)
    for line, (_, message) in enumerate(faults, 2):
        assert f"line {line}: {message}" in str(error.value)
    assert "line 11: it is not valid JSON" in str(error.value)
    read = read_slice(path, skip_bad_rows=True)
    assert [item.row for item in read.items] == [1]
    assert any(note.startswith("Skipped 9 bad rows") for note in read.notes)


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["a.png", "user", "B"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["role", "content", "type", "url", "bytes", "answer", "A"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)
names = st.sampled_from(
    ["image", "video", "question", "answer", "answer_id", "options", "messages", "id", "type", "end"]
)


@settings(with_files, max_examples=300)
@given(st.dictionaries(names, json_values, max_size=3), st.sampled_from(["", "question", "image"]))
def test_any_row_is_read_or_explained(put_file, changes, left_out):
    row = {name: value for name, value in ROW.items() if name != left_out} | changes
    read = read_slice(put_file([ROW, row]), skip_bad_rows=True)
    assert len(read.items) == 2 or any(note.startswith(("Skipped 1", "Left out 1")) for note in read.notes)


def test_spellings_of_a_category_are_one(put_file):
    path = put_file([ROW | {"category": name} for name in ("Fine print", "FINE PRINT", "fine_print.", "Count")])
    assert [item.category for item in read_slice(path).items] == ["Fine print"] * 3 + ["Count"]


def test_flags_override_guesses(put_file):
    path = put_file("scan,question,text,gold,answer\na.png,q1,Who?,Ann,x\n", "rows.csv")
    (item,) = read_slice(path, columns=["image=Scan", "question=text", "answer=gold"], prompt="Hm. {question}").items
    assert (item.question, item.answers) == ("Hm. Who?", ("Ann",))
    assert read_slice(path, columns={"image": "scan", "answer": ""}).items[0].answers == ()
    for options, message in [
        ({"columns": ["image=scan", "answer=gol"]}, "no column 'gol'"),
        ({"columns": ["picture=scan"]}, "one of the roles"),
        ({"columns": ["image=scan"], "prompt": "Hm."}, "has its own questions"),
        ({"columns": ["image=scan"], "metric": "Yes/No"}, "cannot read its answer 'x'"),
        ({"media_dir": path}, "not a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            read_slice(path, **options)


def test_a_name_never_resolves_to_another_folders_file(put_file, put_image, tmp_path):
    put_image("media/x/1/i.png", 1), put_image("media/x/2/i.png", 2)

    def width(name):
        return read_slice(put_file([ROW | {"image": name}]), media_dir=tmp_path / "media").items[0].media[0].width

    assert [width(name) for name in ("2/i.png", "x\\1\\I.png", "/old/disk/x/2/i.png", "1/i")] == [2, 1, 2, 1]
    assert width(put_image("media/a b.png", 3).as_uri()) == 3
    for name, message in [("3/i.png", "is not in"), ("i.png", "could be")]:
        with pytest.raises(InputError, match=message):
            width(name)


def test_urls_are_fetched_only_on_request(put_file, tmp_path):
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        path = put_file([ROW | {"image": f"http://127.0.0.1:{server.server_port}/a.png?key=secret"}] * 2)
        with pytest.raises(InputError, match="`allow_urls`") as error:
            read_slice(path)
        assert not requests
        read = read_slice(path, allow_urls=True)
        server.shutdown()
    assert (read.items[0].media[0].width, len(requests)) == (16, 1)
    assert "secret" not in f"{error.value}{read}"


def test_the_digest_follows_the_content_and_not_the_place(put_file, put_image, tmp_path, tmp_path_factory):
    digest = read_slice(put_file([ROW])).digest
    assert read_slice(shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "copy")).digest == digest
    others = [read_slice(put_file([ROW | change])).digest for change in ({"answer": "dog"}, {"question": "Who?"})]
    others.append(read_slice(put_file([ROW]), metric="relaxed").digest)
    put_image("a.png", 17)
    assert len({digest, *others, read_slice(put_file([ROW])).digest}) == 5


@with_files
@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 60), st.integers(0, 99))
def test_a_sample_is_proportional_and_holds_the_smaller_ones(put_file, sizes, limit, seed):
    path = put_file([ROW | {"category": str(c)} for c, size in enumerate(sizes) for _ in range(size)])
    items = read_slice(path, limit=limit, seed=seed).items
    assert len({item.row for item in items}) == min(limit, sum(sizes))
    counts = Counter(int(item.category) for item in items)
    assert all(abs(counts[c] - len(items) * size / sum(sizes)) < 2 for c, size in enumerate(sizes))
    assert set(items) <= set(read_slice(path, limit=limit + 5, seed=seed).items)


def test_a_sample_is_spread_over_the_file_and_replaces_skipped_rows(put_file):
    path = put_file([ROW | {"image": "absent.png" if n % 4 else "a.png"} for n in range(400)])
    first, second = (
        [item.row for item in read_slice(path, limit=20, seed=s, skip_bad_rows=True).items] for s in (0, 1)
    )
    assert len(first) == len(second) == 20
    assert first != second
    assert first[0] < 100 < 300 < first[-1]


@pytest.mark.parametrize("name", ["big.tsv", "big.jsonl", "big.json"])
def test_sampling_holds_far_less_than_the_file(put_file, tmp_path, name):
    image = base64.b64encode((tmp_path / "a.png").read_bytes() + bytes(150_000)).decode()
    rows = [ROW | {"image": image}] * 100
    path = put_file(as_csv(rows, "\t") if name.endswith("tsv") else rows, name)
    tracemalloc.start()
    read = read_slice(path, limit=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert read.items[0].media[0].width == 16
    assert peak < path.stat().st_size / 4


def test_a_system_column_is_sent_as_the_system_message(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "rows.csv").write_text("image,System Prompt,question\na.png,Be brief.,What?\n")
    (item,) = read_slice(tmp_path / "rows.csv").items
    assert [(each.role, each.text) for each in item.messages] == [("system", "Be brief."), ("user", "What?")]


def test_a_date_that_a_spreadsheet_saved_as_a_number_is_named(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "rows.csv").write_text("image,question,answer\na.png,The total?,45376\na.png,The date?,45376\n")
    with pytest.raises(InputError, match=r"1 bad row:\n  line 3: its answer 45376 looks like a spreadsheet's"):
        read_slice(tmp_path / "rows.csv")
    assert len(read_slice(tmp_path / "rows.csv", metric="auto").items) == 2
