"""`python -m studies.gpu`, rehearsed at a small size."""

import json
import sys
from dataclasses import replace

import psutil
import pytest
import torch
from transformers import AutoModelForImageTextToText

from aim_tune.model_files import read_model
from analytic.geometry import request_for
from analytic.presets import PRESETS
from studies.gpu import parts
from studies.gpu.__main__ import main
from studies.gpu.models import MODELS
from studies.gpu.runner import Part, run_parts


@pytest.mark.parametrize(
    ("name", "billions", "tokens"), [("llava-onevision-7b", 8.03, 6272), ("qwen3-vl-8b", 8.77, 6400)]
)
def test_the_full_size_is_the_published_one(name, billions, tokens, tmp_path):
    config, processor = MODELS[name].describe(False)
    with torch.device("meta"):
        assert round(AutoModelForImageTextToText.from_config(config).num_parameters() / 1e9, 2) == billions
    config.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    shape = read_model(str(tmp_path)).shape
    assert sum(request_for(shape, [MODELS[name].video], 100, None).frames) == tokens
    if name.startswith("llava"):
        paper = PRESETS["llava-ov-7b"].shape
        assert (shape.tower, replace(shape.decoder, vocab=paper.decoder.vocab)) == (paper.tower, paper.decoder)


def test_the_command_writes_measurements_beside_predictions_with_the_hardware(tmp_path, capsys):
    assert main(["--rehearse", "--only", "timings-qwen", "--out", str(tmp_path)]) == 0
    report = json.loads((tmp_path / "figures.json").read_text())
    assert report["rehearsal"] and report["hardware"] in capsys.readouterr().out
    rows = report["parts"]["timings-qwen3-vl-8b"]["figures"]["rows"]
    assert [row["setting"] for row in rows] == ["stock", "stock, no cuDNN", *map(str, parts.settings(6))]
    assert all(0 < row[kind]["prefill_ms"] < row[kind]["ttft_ms"] for row in rows for kind in ("measured", "predicted"))


def test_the_search_ends_with_a_reduced_setting(tmp_path):
    figures = parts.search("llava-onevision-7b", tmp_path, "h100", small=True)
    assert figures["settings_run"] > 1 and figures["chosen"] != "unreduced"


def test_a_part_that_fails_or_hangs_ends_only_itself(tmp_path):
    def part(name, code, weight):
        return Part(name, lambda: [sys.executable, "-S", "-c", code], weight)

    hang = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    planned = [part("fails", "1 / 0", 100), part("hangs", hang, 1), part("works", "print([1])", 100)]
    fails, hangs, works = dict(run_parts(planned, 100, tmp_path)).values()
    assert fails["status"] == "failed" and fails["last_line"].startswith("ZeroDivisionError")
    assert hangs["status"] == "out of time" and not psutil.pid_exists(int(hangs["last_line"]))
    assert works["figures"] == [1]
    assert dict(run_parts(planned[2:], 0, tmp_path))["works"]["status"] == "out of time"
