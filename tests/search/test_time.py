"""Whole searches for time, on a tiny model and a device so slow that its arithmetic matters."""

import json
import re
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from aim_tune import AimConfig, Budget, InputError, NothingFits, Result
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.features import Features
from aim_tune.evaluate.loading import load_model
from analytic.devices import find_device
from studies.sharing import speedup_of_processes
from tests.checkpoints import save_slice
from tests.slow_device import save_slow_device


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return save_slow_device(tmp_path_factory.mktemp("device") / "slow.json")


@pytest.fixture(scope="module")
def recorded(search, slow, tmp_path_factory):
    """The run, its folder, all that it said and when it loaded the weights, and each request that came as pixels."""
    folder, said, timed, greedy = tmp_path_factory.mktemp("run"), [], [], Evaluator.greedy

    def load(*arguments):
        said.append("weights")
        return load_model(*arguments)

    def note(self, inputs, tokens, *arguments, **options):
        if "pixel_values" in inputs:
            timed.append((inputs["pixel_values"].sum().item(), tokens))
        return greedy(self, inputs, tokens, *arguments, **options)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AIM_TUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setattr("aim_tune.evaluate.subject.load_model", load)
        monkeypatch.setattr(Evaluator, "greedy", note)
        options = dict(budget=Budget(speedup=1.3), device=slow, max_new_tokens=5, trials=6, price_per_hour=2)
        return search(**options, out=folder, notify=said.append), folder, said, timed


def test_the_choice_meets_the_speedup_for_the_answers_that_the_run_saw(recorded):
    run, folder, *_ = recorded
    entries = [each for line in (folder / "measurements.jsonl").read_text().splitlines() for each in json.loads(line)]
    first_answers = entries[0]["values"]
    assert len(first_answers) == 16 and any(not each["cut"] for each in first_answers)
    assert run.costing.deployment.answer_tokens == round(sum(len(each["tokens"]) for each in first_answers) / 16)
    assert run.speedup(run.chosen) >= 1.3
    assert any(point.config.encoder_ratio < 1 for point in run.trials)
    assert any(point.config.image_size for point in run.trials)
    assert [point.request_ms for point in run.front] == sorted(point.request_ms for point in run.front)
    stored = json.loads((folder / "result.json").read_bytes())
    assert stored["verdict"] == run.verdict == "unproved" and Result.load(folder).timed == run.timed
    for point in stored["trials"]:
        assert point["cost_per_1k_requests"] == pytest.approx(2 * point["request_ms"] / 3600)


def test_the_outlook_comes_before_the_weights_and_the_duration_after(recorded):
    outlook, weights, duration = recorded[2]
    assert weights == "weights" and "should take" in duration
    for words in ("vision encoder", "At best", "24 held-out items", "float32"):
        assert words in outlook
    provable = float(re.search(r"can prove is ([\d.]+) points", outlook)[1])
    assert provable == pytest.approx(100 * (1 - 0.05 ** (1 / 12)), rel=0.05)  # twelve images, none of them lost


def test_a_duration_timed_on_cached_features_says_so(search):
    cold, warm = [], []
    for said in (cold, warm):
        search(trials=2, max_new_tokens=2, notify=said.append)
    assert "should take" in cold[-1] and "cache" not in cold[-1]
    assert "if the feature cache has all that it needs" in warm[-1]


def test_the_stopwatch_takes_turns_on_requests_that_were_not_warmed_up(recorded):
    run, *_, timed = recorded
    assert run.timed.config == run.chosen.config and run.timed.requests == 3 and "float32" in run.timed.device
    assert 0 < run.timed.ttft_ms < run.timed.request_ms
    assert [tokens for _, tokens in timed] == [2, 2] + [run.costing.deployment.answer_tokens] * 6
    assert not {pixels for pixels, _ in timed[:2]} & {pixels for pixels, _ in timed[2:]}


def test_a_single_held_out_image_is_not_warmed_up_either(search, slow, tmp_path):
    seen, greedy = [], Evaluator.greedy

    def note(self, inputs, *arguments, **options):
        if "pixel_values" in inputs:
            seen.append(inputs["pixel_values"].sum().item())
        return greedy(self, inputs, *arguments, **options)

    with patch.object(Evaluator, "greedy", note):
        options = dict(budget=Budget(fraction=0.7), search_inputs=False, max_new_tokens=2, trials=1)
        run = search(data=save_slice(tmp_path / "slice", media=2), device=slow, **options)
    assert run.timed.requests == 1 and seen[0] == seen[1] != seen[2] == seen[3]


def test_a_speedup_that_nothing_reaches_is_refused_before_the_weights(search):
    with patch("aim_tune.evaluate.subject.load_model", side_effect=AssertionError), pytest.raises(NothingFits):
        search(budget=Budget(speedup=2))


def test_max_drop_on_a_small_slice_keeps_the_unreduced_model_and_stops_at_a_clear_loss(search, slow):
    run = search(budget=Budget(max_drop=1), device=slow, max_new_tokens=3, trials=4)
    assert (run.chosen.config, run.verdict) == (AimConfig(), "keep")
    assert run.timed.request_ms == run.timed.baseline_request_ms
    confirmed = sorted((point for point in run.trials[1:] if point.holdout), key=lambda point: point.loss)
    assert confirmed and all(run.change(point).high >= -1 for point in confirmed[:-1] if run.change(point))


def test_a_search_encodes_less_than_two_passes_would(search, slow, tmp_path):
    data = save_slice(tmp_path / "slice", media=80, labelled=False)
    data.write_text("".join(data.read_text().splitlines(keepends=True)[::2]))
    shares, encode = [], Features._encoded

    def note(self, media, encoding, preprocess):
        shares.append((media, encoding))
        return encode(self, media, encoding, preprocess)

    with patch.object(Features, "_encoded", note):
        run = search(data=data, budget=Budget(speedup=1.1), device=slow, max_new_tokens=2, trials=4)
    costs = run.costing.costs(list({encoding for _, encoding in shares}))
    encoded = sum(costs[encoding].vision_tflops for _, encoding in set(shares))
    assert len(costs) > 4 and encoded < 2 * 80 * run.baseline.vision_tflops and run.chosen.holdout.items == 40


@pytest.mark.parametrize("method", ["_force", "_generate"])
def test_a_setting_that_runs_out_of_memory_is_left_out_with_a_note(search, method):
    options = dict(trials=4, max_new_tokens=2, search_inputs=False)
    best, real = search(**options).chosen.config, getattr(Evaluator, method)

    def fail(self, items, *arguments):
        if best in (arguments[1] if method == "_force" else arguments[:1]):
            raise torch.OutOfMemoryError
        return real(self, items, *arguments)

    with patch.object(Evaluator, method, fail):
        run = search(**options)
    assert best not in [point.config for point in run.trials] and run.chosen.holdout.items == 24
    assert sum("ran out of memory" in note for note in run.notes) == 1


def test_memory_for_pictures_is_optional_but_for_the_unreduced_model_it_is_not(search, tmp_path):
    options = dict(trials=2, max_new_tokens=2, search_inputs=False, ratio=0.25)
    with patch("aim_tune.evaluate.measurements.trace_tokens", side_effect=torch.OutOfMemoryError):
        assert "pictures of tokens ran out of memory" in search(**options, out=tmp_path / "run").notes[-1]
    refused = pytest.raises(InputError, match="does not fit in this machine's GPU memory")
    with patch.object(Evaluator, "_generate", side_effect=torch.OutOfMemoryError), refused:
        search(**options)


def test_eight_processes_share_the_work_six_ways_or_better(search, checkpoint, tmp_path):
    data = save_slice(tmp_path / "slice", media=64, labelled=False)
    with patch("aim_tune.evaluate.subject.block_items", return_value=2):
        options = dict(model=checkpoint("llava"), data=data, trials=8, max_new_tokens=1)
        assert speedup_of_processes(8, lambda: search(**options)) >= 6


def test_the_device_local_is_measured_once_on_first_use(search):
    here = replace(find_device("l4"), name="local")
    with patch("aim_tune.profiling.calibrate.calibrate", return_value=(here, 0.0)) as calibrate:
        for _ in range(2):
            assert search(device="local", trials=1, limit=4, max_new_tokens=1).costing.deployment.device == here
    assert calibrate.call_count == 1
