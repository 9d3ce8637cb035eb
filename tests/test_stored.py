"""What a release has stored must open in every later one. These files are never rewritten."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from aim_tune import AimConfig, Budget, InputError, Result, tune
from aim_tune.evaluate.measurement_cache import MeasurementCache
from aim_tune.results.holdout import load_holdout
from analytic.devices import find_device

STORED = Path(__file__).with_name("stored") / "1"


def holds(new, old):
    """Whether all of `old` is in `new`, which may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_a_run_opens_whole():
    folder = STORED / "run"
    run, holdout = Result.load(folder), load_holdout(folder)
    assert holds(json.loads(run.to_json()), json.loads((folder / "result.json").read_bytes()))
    assert AimConfig.load(folder) == run.chosen.config
    assert len(holdout.answers[run.chosen.config]) == run.chosen.holdout.items and holdout.maps[run.chosen.config]
    rows = json.loads((folder / "holdout.json").read_bytes())["items"]
    assert [(item.question, [each.digest for each in item.media]) for item in holdout.items] == [
        (row["question"], row["media"]) for row in rows
    ]
    cache = MeasurementCache()
    cache.recall(MeasurementCache.read(folder / "measurements.jsonl"))
    assert all(len(cache.of("outcome", point.config)) == point.search.items for point in run.trials)


def test_the_commands_take_a_stored_run_and_a_stored_calibration(command, tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "run")
    assert find_device(str(STORED / "device.json")).kind == "cpu"
    status, out, _ = command("select", "run", "--device", STORED / "device.json", "--out", "again", "--json")
    assert status == 0 and json.loads(out)["chosen"]["holdout"]["items"] > 0
    assert command("plot", "run", "again")[0] == command("report", "run")[0] == 0


def test_a_run_with_a_verdict_opens_whole_and_serves(command, tmp_path):
    folder = shutil.copytree(STORED.with_name("2") / "run", tmp_path / "run")
    run, holdout = Result.load(folder), load_holdout(folder)
    assert holds(json.loads(run.to_json()), json.loads((folder / "result.json").read_bytes()))
    assert run.timed.config == run.chosen.config == AimConfig.load(folder) and run.verdict == "unproved"
    assert len(holdout.answers[run.chosen.config]) == run.chosen.holdout.items and holdout.maps[run.chosen.config]
    device = STORED.with_name("2") / "device.json"
    assert holds(asdict(find_device(str(device))), json.loads(device.read_bytes()))
    assert command("select", "run", "--trial", 1, "--device", device, "--out", "again")[0] == 0
    assert command("plot", "run", "again")[0] == command("report", "run")[0] == 0


def test_a_calibration_with_the_cost_of_query_blocks_opens_whole():
    device = STORED.with_name("2") / "device-query-blocks.json"
    assert holds(asdict(find_device(str(device))), json.loads(device.read_bytes()))


def test_scores_of_the_old_rules_are_not_resumed(checkpoint, tmp_path):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    with pytest.raises(InputError, match="other rules of scoring"):
        tune(checkpoint("llava"), limit=8, budget=Budget(fraction=0.9), out=folder)
    assert all((folder / path.name).read_bytes() == path.read_bytes() for path in (STORED / "run").iterdir())
