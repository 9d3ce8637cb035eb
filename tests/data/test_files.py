import json
from datetime import date, datetime, time

import openpyxl
import pytest

from aim_tune.data import read_slice
from aim_tune.data.files.number_formats import as_shown
from analytic.errors import InputError

ROWS = [["image", "question", "answer"], ["a.png", "What?", "cat"], ["a.png", "Who?", "007"]]


def answers_of(path, **options):
    return [item.answers for item in read_slice(path, **options).items]


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_a_workbook_as_people_make_it_reads_like_a_clean_csv(put_file, tmp_path):
    clean = read_slice(put_file("\n".join(map(",".join, ROWS)), "clean.csv"))
    table = [[None, *row] for row in ROWS]
    rows = [["May's questions"], [], table[0], [*table[1], None, "check this"], [], table[2], [None] * 9]
    read = read_slice(save_workbook(tmp_path / "a.xlsx", About=[["Image"], ["From the lab"]], Rows=rows, Old=ROWS[:2]))
    assert read.digest == clean.digest
    assert [item.row for item in read.items] == [4, 6]
    assert "Took the sheet 'Rows', and not 'About', 'Old'." in read.notes
    assert any(note.startswith("The header is on row 3") for note in read.notes)


# The texts are those that Excel shows in English.
SHOWN = [
    (9, "General", "9"),
    (0.1 + 0.2, "General", "0.3"),
    (4006381333931, "General", "4006381333931"),
    (9, "0.00", "9.00"),
    (2.675, "0.00", "2.68"),
    (2.5, "0", "3"),
    (-1.5, "0.0#", "-1.5"),
    (7, "000", "007"),
    (0.125, "0.0%", "12.5%"),
    (1200, '"$"#,##0.00', "$1,200.00"),
    (-1200, "#,##0_);[Red](#,##0)", "(1,200)"),
    (3.5, "#,##0.00\\ [$€-407]", "3.50 €"),
    (12, '0" kg"', "12 kg"),
    (True, "General", "TRUE"),
    (date(2024, 3, 5), "dd/mm/yyyy", "05/03/2024"),
    (date(2024, 3, 5), "[$-409]mmmm\\ d\\,\\ yyyy;@", "March 5, 2024"),
    (date(2024, 3, 5), "d-mmm-yy", "5-Mar-24"),
    (datetime(2024, 3, 5, 14, 7), "m/d/yy h:mm AM/PM", "3/5/24 2:07 PM"),
    (time(0, 1, 30), "mm:ss", "01:30"),
]


def test_a_workbooks_cells_are_the_text_that_it_shows(put_image, tmp_path):
    put_image("a.png")
    workbook = openpyxl.Workbook()
    workbook.active.append(ROWS[0])
    for row, (value, number_format, _) in enumerate(SHOWN, 2):
        workbook.active.append(["a.png", "What?", value])
        workbook.active.cell(row, 3).number_format = number_format
    workbook.save(tmp_path / "a.xlsx")
    assert answers_of(tmp_path, metric=lambda output, answers: 1) == [(shown,) for *_, shown in SHOWN]


@pytest.mark.parametrize("number_format", ["0.00E+00", "# ?/?", "#,##0,", "000-000", "@", "", '"'])
def test_other_number_formats_give_the_plain_number(number_format):
    assert as_shown(1234.5, number_format) == "1234.5"


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("media", ["a.png", "a"])
def test_two_stray_quotes_do_not_swallow_the_rows_between_them(put_file, separator, media):
    rows = [ROWS[0], *([media, "What?", answer] for answer in ("cat", '"open', "dog", '7"'))]
    with pytest.raises(InputError, match="line 3: a quote opens here and closes on line 5"):
        read_slice(put_file("\n".join(map(separator.join, rows)), "rows.tsv"))


def test_a_true_cell_may_hold_lines_that_have_separators(put_file):
    path = put_file('image\tquestion\tanswer\na.png\tCopy it.\t"Sizes\n1\t2\t3"\na.png\tHow wide?\t7"\n', "rows.tsv")
    assert answers_of(path) == [("Sizes\n1\t2\t3",), ('7"',)]


def test_a_folder_counts_the_files_that_it_leaves_out(put_image, tmp_path):
    put_image("a.png"), put_image("sub/b.pdf")
    for name in ("c.CR2", "sub/d.cr2", "notes", ".hidden"):
        (tmp_path / name).write_text("x")
    read = read_slice(tmp_path, prompt="Describe it.")
    assert [item.id for item in read.items] == ["a.png", "sub/b.pdf"]
    assert "Left out 3 files that are not of a known image or video type (2 .cr2, 1 with no extension)." in read.notes


def test_a_name_means_the_image_and_not_the_document_beside_it(put_file, put_image):
    put_image("a.pdf")
    assert read_slice(put_file([{"image": "a", "question": "What?"}])).items[0].media[0].mime_type == "image/png"


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.csv"])
def test_a_path_leads_into_a_cell(put_file, name):
    inner = {"Scan": "a.png", "votes": [{"text": "cat"}, {}, {"text": "kitten"}]}
    cell = json.dumps(inner).replace('"', '""')
    content = f'meta,q.en\n"{cell}",What?' if name.endswith("csv") else json.dumps({"meta": inner, "q.en": "What?"})
    path, columns = put_file(content, name), ["image=meta.scan", "question=q.en"]
    assert answers_of(path, columns=[*columns, "answer=meta.votes.2.text"]) == [("kitten",)]
    assert answers_of(path, columns=[*columns, "answer=meta.votes.*.text"]) == [("cat", "kitten")]
    with pytest.raises(InputError, match=r"no column 'meta\.votes\.3\.text'"):
        read_slice(path, columns=[*columns, "answer=meta.votes.3.text"])


def task(*annotations, image="/data/upload/3/a.png"):
    return {"id": 1, "data": {"image": image, "question": "What?"}, "annotations": list(annotations)}


def annotation(cancelled=False, **fields):
    return {"was_cancelled": cancelled, "result": [{"from_name": k, "value": v} for k, v in fields.items()]}


def test_a_label_studio_export_gives_each_annotators_answer(put_file, put_image):
    put_image("images/b c.png", 5)
    tasks = [
        task(annotation(True, label={"choices": ["dog"]}), annotation(label={"choices": ["cat"]})),
        task(annotation(label={"choices": ["cat", "dog"]}), annotation(label={"choices": ["cow"]})),
        task(image="/data/local-files/?d=images/b%20c.png"),
    ]
    items = read_slice(put_file(tasks, "export.json")).items
    assert [(item.answers, item.media[0].width) for item in items] == [
        (("cat",), 16),
        (("cat, dog", "cow"), 16),
        ((), 5),
    ]


def test_the_user_chooses_among_a_forms_fields(put_file):
    kind, name = {"choices": ["cat"]}, {"text": ["Tom"]}
    path = put_file([task(annotation(label=kind)), task(annotation(label=kind, name=name))], "export.json")
    assert answers_of(path) == [(), ()]
    assert any("form.label, form.name" in note for note in read_slice(path).notes)
    assert answers_of(path, columns=["answer=form.name"]) == [(), ("Tom",)]


def test_questions_may_be_grouped_under_their_video(put_file, put_video):
    put_video("videos/1.mp4", 3), put_video("videos/2.mp4", 5)
    ask = {"question": "How?", "answer": "fast"}
    path = put_file({"1": {"speed": [ask, ask], "order": []}, "2": {"order": [ask]}}, "rows.json")
    assert [(item.id, item.category, item.media[0].frame_count) for item in read_slice(path).items] == [
        ("1-speed-0", "speed", 3),
        ("1-speed-1", "speed", 3),
        ("2-order-0", "order", 5),
    ]


def test_output_is_the_label_only_where_there_is_no_other(put_file):
    row = {"image": "a.png", "instruction": "What?", "output": "dog"}
    assert answers_of(put_file([row])) == [("dog",)]
    assert answers_of(put_file([row], "a.jsonl"), columns=["answer="]) == [()]
    assert answers_of(put_file([row | {"label": "cat"}, row | {"answers": None}])) == [("cat",), ()]


def test_all_numbered_videos_are_used(put_file, put_video):
    put_video("1.mp4", 3), put_video("2.mp4", 5)
    items = read_slice(put_file("video_1,video_2,question\n2.mp4,1.mp4,Which?\n1.mp4,,What?\n", "rows.csv")).items
    assert [[video.frame_count for video in item.media] for item in items] == [[5, 3], [3]]


@pytest.mark.parametrize("given", ["test_q.json", "test_a.json", ""])
def test_activitynets_answers_are_joined_by_id(put_file, put_video, tmp_path, given):
    put_video("videos/v_Ab-defgh_jk.mp4")
    put_file([{"video_name": "Ab-defgh_jk", "question": "what", "question_id": n} for n in "xy"], "test_q.json")
    put_file(
        [{"answer": a, "type": t, "question_id": n} for a, t, n in [("red", 4, "y"), ("run", 0, "x")]], "test_a.json"
    )
    items = read_slice(tmp_path / given).items
    assert [(item.answers, item.category) for item in items] == [(("run",), "0"), (("red",), "4")]


LABEL_STUDIO_PATHS = ["image=data.image", "answer=annotations.0.result.0.value.choices"]


@pytest.mark.parametrize(
    ("name", "options", "media", "answer"),
    [
        ("pdf.jsonl", {}, 3, "47"),
        ("multipage-tiff.jsonl", {}, 3, "47"),
        ("label-studio.json", {"prompt": "What colour?"}, 1, "red"),
        ("label-studio.json", {"prompt": "What colour?", "columns": LABEL_STUDIO_PATHS}, 1, "red"),
        ("nested-by-video.json", {}, 1, "B"),
        ("output-column.jsonl", {}, 1, "red"),
        ("video-1.jsonl", {}, 1, "yes"),
        ("val_q.json", {}, 1, "no"),
    ],
)
def test_the_reference_files(shared_data, name, options, media, answer):
    (item,) = read_slice(shared_data / "cases" / name, **options).items
    assert (len(item.media), item.answers) == (media, (answer,))
