"""Whole searches on a tiny model."""

import csv
import json
from dataclasses import replace
from unittest.mock import patch

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from aim_tune import AimConfig, Budget, InputError, NothingFits, Result, evaluate_setting, select
from aim_tune.data import read_slice
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.report import wording
from aim_tune.results.holdout import load_holdout
from tests.checkpoints import save_slice


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def run(search, folder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AIM_TUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        return search(out=folder, passes=4)


def test_distinct_settings_are_run_within_the_budget_and_a_few_above_it(run):
    unreduced, *others = run.trials
    assert unreduced.config == AimConfig() and run.front[-1].config == AimConfig() and run.axis == "llm_tflops"
    fitting = [point for point in others if point.llm_tflops <= 0.8 * unreduced.llm_tflops]
    assert len(fitting) >= 12 and 2 <= len(others) - len(fitting) <= 6
    effects = {(p.visual_tokens_per_layer, p.config.ranker, p.config.preprocessing, p.config.merge) for p in others}
    assert len(effects) == len(others)
    assert run.chosen.loss == min(point.loss for point in fitting if point.finalist)
    assert {"paper's default", "smaller image"} <= {point.label for point in others}
    assert "smaller image" in {point.label for point in others if point.holdout}
    assert select(run, Budget(fraction=0.99)).chosen.llm_tflops > 0.8 * unreduced.llm_tflops


def test_the_reported_score_is_generates_on_items_that_the_search_never_saw(run, checkpoint, small_slice, folder):
    data = read_slice(small_slice)
    held = tuple(item for item in data.items if item.row in run.provenance["holdout_rows"])
    entries = [entry for line in (folder / "measurements.jsonl").read_text().splitlines() for entry in json.loads(line)]
    searched = {data.items[place].media for each in entries if each["kind"] == "outcome" for place in each["items"]}
    assert len(held) == 24 and not searched & {item.media for item in held}

    config = next(p.config for p in run.trials if p.label == "smaller image")
    items = replace(data, items=held)
    again = evaluate_setting(checkpoint("qwen2_vl"), config, items, baseline=AimConfig(), dtype="float32")
    assert again.agreement == next(p for p in run.trials if p.config == config).holdout.agreement
    kept = load_holdout(folder)
    assert set(kept.items) == set(held) and len(kept.answers[config]) == 24
    assert (run.measure, run.chosen.accuracy, run.chosen.basis) == ("agreement", None, "holdout")
    assert run.chosen.agreement == run.chosen.holdout.agreement


def test_the_folder_holds_the_run(run, folder):
    assert Result.load(folder).to_json() == run.to_json()
    assert AimConfig.load(folder / "aim_config.json") == run.chosen.config
    rows = list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))
    assert [float(row["llm_tflops"]) for row in rows] == [point.llm_tflops for point in run.trials]
    assert (folder / "pareto.png").read_bytes().startswith(b"\x89PNG")
    page = (folder / "report.html").read_text()
    assert "&lt;b&gt;cat" in page and "<b>cat" not in page
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(folder / "optuna-journal.log")))
    study = optuna.load_study(study_name=None, storage=storage)
    assert len(study.trials) == len(run.trials) - 1 and {"ratio", "l1", "l2"} <= study.trials[0].params.keys()
    assert run.chosen.config.to_dict() in [trial.user_attrs["config"] for trial in study.best_trials]
    assert {"revision", "dtype", "frames", "image_size", "data_hash", "versions"} <= run.provenance.keys()


def test_an_interrupted_run_resumes_to_the_same_answer_without_repeating_work(run, search, tmp_path):
    real, calls, cut = Evaluator.force, [], 3

    def force(*arguments):
        calls.append((arguments[1], arguments[3]))
        if len(calls) == cut + 1:
            raise KeyboardInterrupt
        return real(*arguments)

    url = f"sqlite:///{tmp_path}/study.db"
    with patch.object(Evaluator, "force", force):
        with pytest.raises(KeyboardInterrupt):
            search(out=tmp_path / "run", storage=url, passes=4)
        with (tmp_path / "run" / "measurements.jsonl").open("a") as file:
            file.write('[{"kind":"outco')
        resumed = search(out=tmp_path / "run", storage=url, passes=4)
    assert resumed.trials == run.trials and calls.count(calls[cut]) == 2 and calls[0] not in calls[1:]
    assert len(optuna.load_study(study_name=None, storage=url).trials) == len(run.trials) - 1
    with patch("aim_tune.evaluate.subject.load_model", side_effect=AssertionError):
        assert search(out=tmp_path / "run", passes=4).chosen == run.chosen


def test_another_runs_folder_is_left_alone(run, search, folder, checkpoint, tmp_path):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    others = {"model": checkpoint("llava"), "image_size": 64, "data": save_slice(tmp_path / "other", media=3)}
    for name, value in others.items():
        with pytest.raises(InputError, match=f"holds another run .*{name}"):
            search(out=folder, **{name: value})
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    with pytest.raises(InputError, match="holds other files"):
        search(out=tmp_path / "other")


def test_a_time_limit_gives_the_best_so_far(search):
    run = search(time_limit=0.001)
    assert run.chosen.search.items <= run.chosen.holdout.items == 16
    assert run.chosen.llm_tflops <= 0.8 * run.baseline.llm_tflops and "ended this run early" in " ".join(run.notes)


def test_a_budget_that_nothing_fits_is_refused_before_the_weights(search):
    with patch("aim_tune.evaluate.subject.load_model", side_effect=AssertionError):
        with pytest.raises(NothingFits, match=r"cheapest setting \(.*all visual tokens dropped after layer 1\)"):
            search(budget=Budget(fraction=0.01))
        with pytest.raises(NothingFits, match="GB of memory"):
            search(budget=Budget(fraction=0.8, memory_gb=1e-5))


def test_select_prices_again_and_owns_up_to_unconfirmed_points(run):
    moved = select(run, device="t4")
    assert moved.chosen.config == run.chosen.config and moved.chosen.roofline_ms > run.chosen.roofline_ms
    assert select(run, target="vllm", budget=Budget(fraction=1.0)).front[0].config.l1 is None
    unconfirmed = replace(run, trials=tuple(replace(point, holdout=None) for point in run.trials))
    assert "not confirmed on the holdout" in " ".join(wording.notes(select(unconfirmed)))


def test_no_reduction_wins_where_reducing_costs_more_time_than_it_saves(search):
    run = search(budget=Budget(ms=1000), ratio=0.5, ranker="pagerank", search_inputs=False)
    assert [point.config for point in run.front] == [run.chosen.config] == [AimConfig()]
    assert run.verdict == "keep"


def test_fixed_values_hold_and_a_users_ranker_runs(search):
    used = []

    def first_tokens(attention):
        used.append(attention)
        return -attention.ordinal

    run = search(ranker=first_tokens, l1=2, trials=4)
    assert used and {(p.config.l1, p.config.ranker) for p in run.trials[1:]} == {(2, "custom")}


def test_vllm_searches_only_merging(search):
    assert {point.config.l1 for point in search(target="vllm", trials=4).trials} == {None}


def test_a_budget_on_the_first_token_searches_frames(search, checkpoint, tmp_path):
    clips = save_slice(tmp_path / "clips", media=6, kind="video")
    arguments = dict(model=checkpoint("smolvlm"), data=clips, frames=4, trials=6, batch_size=4096, device="t4")
    whole = search(**arguments | dict(trials=1))
    run = search(
        **arguments, budget=Budget(ttft_ms=0.8 * whole.baseline.ttft_ms), encoder_ratio=1, out=tmp_path / "run"
    )
    assert run.chosen.ttft_ms <= 0.8 * run.baseline.ttft_ms
    assert max(each.frames for each in run.costing.preprocessings) == 16
    assert len({point.config.frames for point in run.trials}) > 2
    assert AimConfig.load(tmp_path / "run").frames == run.chosen.config.frames
    assert run.measure == "agreement" and "near chance" in " ".join(wording.notes(run))
