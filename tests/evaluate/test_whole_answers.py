"""Losses are true for answers that are long, fenced or reasoned. The reference is a plain `generate()` loop."""

import json

import pytest
import torch
import transformers as hf

from aim_tune import AimConfig, Budget, apply, evaluate_setting, tune
from aim_tune.evaluate.lengths import Stop, is_looping
from aim_tune.report import wording
from tests.checkpoints import save_slice
from tests.trained import inputs_for, save_colours, train

BLIND = AimConfig(1 / 16, 1, 2)


def fenced(colour):
    return f'```json\n{{\n  "the_colour_of_the_card":{colour}\n}}\n```'


def as_json(colour):
    return json.dumps({"the_colour_of_the_card": colour})


@pytest.fixture(scope="module")
def json_model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("model"), fenced)


def plain_accuracy(folder, config, rows):
    model, processor = hf.AutoModelForImageTextToText.from_pretrained(folder), hf.AutoProcessor.from_pretrained(folder)
    right = 0
    for number in (row - 1 for row in rows):
        inputs = inputs_for(processor, number)
        with apply(model, config):
            said = model.generate(**inputs, max_new_tokens=100)[0, inputs["input_ids"].shape[1] :]
        right += f'"the_colour_of_the_card":{number % 4}\n' in processor.decode(said)
    return 100 * right / len(rows)


@pytest.mark.parametrize("label", [as_json, None], ids=["labelled", "unlabelled"])
def test_a_search_reports_the_true_loss_on_fenced_json(json_model, tmp_path, label):
    flags = dict(ratio=BLIND.ratio, l1=BLIND.l1, l2=BLIND.l2, ranker="pagerank", dtype="float32")
    run = tune(json_model, save_colours(tmp_path, label), budget=Budget(fraction=0.9), **flags)
    rows = run.provenance["holdout_rows"]
    true_change = plain_accuracy(json_model, BLIND, rows) - plain_accuracy(json_model, AimConfig(), rows)
    assert run.chosen.config == BLIND and true_change < -30
    assert run.change(run.chosen).value == pytest.approx(true_change)
    assert run.chosen.loss > 20 and run.chosen.holdout.baseline_cut == 0


def test_cut_answers_are_counted_and_certify_nothing(json_model, tmp_path):
    data = save_colours(tmp_path)
    stubs = evaluate_setting(json_model, BLIND, data, max_new_tokens=9)
    assert (stubs.cut, stubs.baseline_cut, stubs.not_compared, stubs.agreement) == (32, 32, 32, None)
    run = tune(json_model, data, budget=Budget(max_drop=50), max_new_tokens=9, trials=2, out=tmp_path / "run")
    assert run.chosen.config == AimConfig() and "16 of 16 answers were cut" in " ".join(wording.notes(run))


def test_a_model_that_always_thinks_is_scored_on_what_follows(tmp_path):
    def reasoned(colour):
        return (
            f"No, is it 9? Let me look at the card again, slowly and with care, just to be quite sure.</think>{colour}"
        )

    model, data = train(tmp_path / "model", reasoned, opening="<think>\n"), save_colours(tmp_path, str, items=8)
    whole = evaluate_setting(model, AimConfig(), data, dtype="float32")
    assert (whole.accuracy, whole.cut) == (100, 0)
    unfinished = evaluate_setting(model, AimConfig(), data, max_new_tokens=20)
    assert (unfinished.accuracy, unfinished.cut, unfinished.unparsed) == (0, 8, 8)


def test_a_model_that_never_ends_is_stopped(checkpoint, tmp_path):
    result = evaluate_setting(checkpoint("gemma3"), AimConfig(0.5), save_slice(tmp_path, media=2), dtype="float32")
    assert result.baseline_cut > 0


def test_a_loop_is_a_phrase_said_again_and_again_for_long():
    assert is_looping([9, 8, 7] + [1, 2, 3] * 50) and is_looping([*range(60)] * 4)
    assert not is_looping([1, 2, 3] * 30) and not is_looping([*range(60)] * 3)
    assert not is_looping([token for row in range(100) for token in (1, 2, 100 + row)])


def test_a_row_that_goes_on_alone_is_left_for_a_batch_of_its_own():
    def stragglers(*lengths):
        said = torch.tensor([[place + 1 if place < length else 0 for place in range(96)] for length in lengths])
        stop = Stop(0, [0], [64] * len(said), [512] * len(said))
        assert stop(said).all() == bool(stop.stragglers)
        return stop.stragglers

    assert stragglers(3, 999, 5, 9) == [1]
    assert stragglers(3, 999, 999, 9) == stragglers(3, 999, 5, 80) == []
