"""A run folder may move, be rerun and be shared."""

import base64
import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from aim_tune import AimConfig, Budget, InputError, Result, tune
from aim_tune.report.wording import without_folders
from aim_tune.results.holdout import load_holdout
from tests.checkpoints import noise_png, save_checkpoint, save_slice

QUICK = ["--budget-fraction", 0.9, "--trials", 2]


def test_a_run_moves_with_its_data_and_model_and_its_page_names_no_folder(command, tmp_path, monkeypatch):
    home = tmp_path / "secret project"
    data, model = save_slice(home / "data", media=4), save_checkpoint("llava", home / "model")
    data.write_text(data.read_text().replace('"image": "', f'"image": "{data.parent}/', 4))
    assert command("--model", model, "--data", data, *QUICK, "--out", home / "run")[0] == 0
    assert "secret" not in (home / "run" / "report.html").read_text()

    home = home.rename(tmp_path / "elsewhere")
    (home / "model" / "config.json").touch()
    (home / "model" / "notes.txt").write_text("tuned on Monday")
    assert command("report", home / "run")[0] == 0
    assert "small copies of your images" in (home / "run" / "report.html").read_text()
    assert json.loads(command("export", home / "run", "--json")[1])["model"] == str(home / "model")

    model = (home / "model").rename(tmp_path / "renamed")
    assert "Give its folder as --model" in command("export", home / "run")[2]
    assert command("export", home / "run", "--model", model)[0] == 0
    data = home / "data" / "slice.jsonl"
    data.write_text(data.read_text().replace("secret project", "elsewhere"))
    monkeypatch.setattr("aim_tune.evaluate.subject.load_model", None)
    assert command("--model", model, "--data", data, *QUICK, "--out", home / "run")[0] == 0


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/ann/my data/1.png", "1.png"),
        ("C:\\Users\\ann\\1.png", "1.png"),
        ("images/1.png", "images/1.png"),
        ("such as 7 at /home/ann/my data/7.png.", "such as 7 at 7.png."),
        ("yes / no, 1/2 or org/model", "yes / no, 1/2 or org/model"),
    ],
)
def test_absolute_paths_lose_their_folders(text, shown):
    assert without_folders(text) == shown


def test_a_failed_rewrite_leaves_the_old_choice_in_every_file(search, tmp_path, monkeypatch):
    folder, real = tmp_path / "run", Path.replace
    first = search(out=folder, trials=2)
    again = dict(out=folder, trials=2, budget=Budget(fraction=0.5))
    names = ["aim_config.json", "result.json", "report.html", "trials.csv", "holdout.json"]
    before = [(folder / name).read_bytes() for name in names]

    for failing in ("aim_config.json", "result.json"):
        failures = [OSError(28, "No space left on device")]

        def replace(path, target, failing=failing, failures=failures):
            if Path(target).name == failing and failures:
                raise failures.pop()
            return real(path, target)

        with monkeypatch.context() as broken, pytest.raises(OSError, match="No space"):
            broken.setattr(Path, "replace", replace)
            search(**again)
        assert [(folder / name).read_bytes() for name in names] == before and not list(folder.glob(".*.part"))
    assert search(**again).chosen.config == AimConfig.load(folder) != first.chosen.config


def test_a_search_that_nothing_meets_keeps_its_front_and_report(command, checkpoint, small_slice, tmp_path):
    words = ["--model", checkpoint("llava"), "--data", small_slice, *QUICK, "--out", "run"]
    assert command(*words)[0] == 0
    status, _, error = command(*words, "--max-drop", 1)
    assert status == 3 and "report.html" in error and not (tmp_path / "run" / "aim_config.json").exists()
    assert len(Result.load("run").front) > 1 and "Nothing fits" in (tmp_path / "run" / "report.html").read_text()
    assert "has no choice" in command("export", "run")[2]
    assert command("select", "run", "--max-drop", 100, "--out", "looser")[0] == command("export", "looser")[0] == 0


def test_without_images_no_file_of_the_run_holds_embedded_ones(command, checkpoint, tmp_path):
    images = [base64.b64encode(noise_png(n)).decode() for n in range(4)]
    (tmp_path / "rows.json").write_text(json.dumps([{"image": image, "question": "Red?"} for image in images]))
    words = ["--model", checkpoint("llava"), "--data", "rows.json", *QUICK, "--out"]
    assert command(*words, "with")[0] == command(*words, "without", "--no-images")[0] == 0
    assert command("select", "with", "--no-images", "--out", "copy")[0] == 0
    assert (tmp_path / "with" / "holdout.json").stat().st_mode & 0o077 == 0
    for folder in ("without", "copy"):
        assert not any(image.encode() in path.read_bytes() for image in images for path in Path(folder).iterdir())
        assert load_holdout(folder).items == load_holdout("with").items


def test_an_edited_ranker_is_not_resumed(search, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_ranker.py").write_text("def rank(attention):\n    return attention.ordinal\n")
    module = importlib.import_module("my_ranker")
    search(ranker=module.rank, l1=2, trials=1, out=tmp_path / "run")
    (tmp_path / "my_ranker.py").write_text("def rank(attention):\n    return -attention.ordinal\n")
    with pytest.raises(InputError, match="own_ranker"):
        search(ranker=importlib.reload(module).rank, l1=2, trials=1, out=tmp_path / "run")


def test_a_smaller_image_is_compared_with_what_the_run_started_from(command, checkpoint, small_slice, tmp_path):
    model, flags = checkpoint("qwen2_vl"), dict(ratio=1.0, target="vllm", search_inputs=True, trials=2, dtype="float32")
    run = tune(model, small_slice, budget=Budget(fraction=0.85), image_size=72, out=tmp_path / "run", **flags)
    assert run.chosen.config.image_size < 72 and not run.chosen.config.reduces
    for config in ("run", "run/aim_config.json"):
        shown = json.loads(command("eval", "--config", config, "--model", model, "--data", small_slice, "--json")[1])
        assert shown["agreement"] < 100 and shown["baseline_config"]["image_size"] == 72
    assert "against the model at 72 px, which is not its stock preprocessing" in command("export", "run")[1]
    shutil.copy("run/aim_config.json", "alone.json")
    alone = command("eval", "--config", "alone.json", "--model", model, "--data", small_slice)[1]
    assert f"against the model at {run.chosen.config.image_size} px" in alone
