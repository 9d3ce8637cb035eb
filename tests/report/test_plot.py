import json
from dataclasses import replace
from itertools import combinations

import pytest
from matplotlib.text import Text

from aim_tune import Budget, Result, select, tune
from aim_tune.report.plot import draw_fronts
from aim_tune.results.result import Scores


def line_of(figure, label):
    return next(line for line in figure.axes[0].lines if line.get_label() == label).get_xydata().tolist()


def test_it_marks_the_papers_front_choice_and_budget():
    figure = draw_fronts([tune(budget=Budget(tflops=15))])
    assert line_of(figure, "choice") == [[pytest.approx(14.76, abs=0.01), 58.2]]
    assert line_of(figure, "unreduced") == [[pytest.approx(99.63, abs=0.01), 58.2]]
    assert [score for _, score in line_of(figure, "front (published)")] == [
        50.9,
        52.3,
        53.6,
        56.6,
        56.8,
        57.4,
        58.2,
        58.5,
    ]
    assert {x for x, _ in line_of(figure, "budget")} == {15}
    assert [text.get_text() for text in figure.axes[0].texts] == list("12345678")
    key = figure.subfigs[1].texts[0].get_text().splitlines()
    assert key[0] == "1.  tokens merged to 1.56%" and key[6].endswith("none by layer 22 (pagerank ranker) – the choice")


def test_it_uses_the_runs_own_axis():
    run = tune(budget=Budget(speedup=1.2))
    figure = draw_fronts([run])
    assert figure.axes[0].get_xlabel() == "Request time, ms (predicted for a100)"
    assert line_of(figure, "choice") == [[run.chosen.request_ms, run.chosen.accuracy]]


def test_the_star_is_at_the_measured_score(run_folder):
    run = Result.load(run_folder)
    run = replace(run, chosen=replace(run.chosen, estimate=Scores(77.0, 77.0)))
    assert line_of(draw_fronts([run]), "choice") == [[run.chosen.llm_tflops, getattr(run.chosen.holdout, run.measure)]]


@pytest.mark.parametrize("axis", ["llm_tflops", "request_ms", "memory_gb"])
def test_labels_never_overlap(run_folder, axis):
    paper = tune(budget=Budget(tflops=15))
    for runs in ([Result.load(run_folder)], [paper], [paper, select(paper, device="a100-80gb"), paper]):
        figure = draw_fronts(runs, axis)
        figure.draw_without_rendering()
        boxes = [Text.get_window_extent(text) for text in figure.axes[0].texts]
        assert boxes and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)


def test_each_device_has_its_own_front():
    paper = tune(budget=Budget(tflops=15))
    slow = select(paper, device="l4")
    figure = draw_fronts([paper, slow], "ttft_ms")
    assert [slow.chosen.ttft_ms, 58.2] in line_of(figure, "l4 (published)")
    assert [paper.chosen.ttft_ms, 58.2] in line_of(figure, "a100 (published)")


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("new/a.pdf", b"%PDF")])
def test_the_command_writes_each_format(command, run_folder, tmp_path, name, start):
    words = ["plot", run_folder, run_folder / "result.json", "--x", "TTFT", "--device", "t4", "--device", "h100"]
    status, out, error = command(*words, "--out", tmp_path / name, "--json")
    assert (status, error, json.loads(out)) == (0, "", {"path": str(tmp_path / name)})
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--x joules", "one of request"), ("--out a.txt", ".png, .svg or .pdf"), ("nowhere", "no finished run")],
)
def test_bad_input_writes_nothing(command, run_folder, tmp_path, flags, message):
    status, _, error = command("plot", run_folder, *flags.split())
    assert status == 2 and message in error and not list(tmp_path.iterdir())
