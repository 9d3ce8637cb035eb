"""Cached features, batches and shared layers give what plain preprocessing and `generate()` give."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from aim_tune import AimConfig, InputError, apply, prepare
from aim_tune.data import Item, Message, Slice
from aim_tune.data.image import probe_image
from aim_tune.data.video import probe_video
from aim_tune.evaluate.outcomes import Judge
from aim_tune.evaluate.prompts import conversation
from aim_tune.evaluate.subject import Subject
from aim_tune.model_files import read_model
from analytic.cost import Deployment, cost_of
from analytic.devices import find_device
from tests.checkpoints import asking, noise_png, noise_video
from tests.tiny import FAMILIES, IMAGE, VIDEO

UNREDUCED = AimConfig(frames=4)
CONFIG = AimConfig(0.5, 2, 5, frames=4)


@pytest.fixture(scope="module")
def items():
    wide, tall = probe_image(noise_png(0), "wide"), probe_image(noise_png(1, (40, 90)), "tall")
    clip = probe_video(noise_video(2), "clip")
    asked = [((wide,), "Red?"), ((clip,), "What moves?"), ((wide, tall), "2 of them?"), ((), "Hello"), ((wide,), "(a)")]
    turns = [
        ("system", "Be brief."),
        ("user", "One:", wide, "\nTwo:", tall),
        ("assistant", "Yes"),
        ("user", wide, " So?"),
    ]
    return [
        *(asking(*media, question, row=row, metric="yes-no") for row, (media, question) in enumerate(asked)),
        Item("5", 5, tuple(Message(role, tuple(parts)) for role, *parts in turns)),
        asking("First this.", wide, row=6),
        asking("Or that, which is longer.", wide, "\n\nWell?", row=7),
    ]


def evaluator_of(folder, items):
    return (
        Subject.of(read_model(str(folder)), Slice(tuple(items), "test"), UNREDUCED, "float32").measurements().evaluator
    )


def plain_generate(evaluator, item, config):
    inputs = prepare(evaluator.prompts.processor, conversation(item), config)
    with apply(evaluator.model, config):
        return evaluator.model.generate(**inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_stored_features_in_a_batch_equal_pixels_alone_and_the_costed_counts(checkpoint, items, family):
    evaluator = evaluator_of(checkpoint(family), items)
    for item, answer in zip(items, evaluator.generate(items, CONFIG), strict=True):
        output = plain_generate(evaluator, item, CONFIG)
        assert torch.equal(evaluator.features.batch([item], UNREDUCED)["input_ids"], output.sequences[:, :-1])
        expected = output.logits[0][0].softmax(dim=0)[answer.tokens[0]]
        torch.testing.assert_close(torch.tensor(answer.probabilities[0]), expected, rtol=1e-3, atol=1e-6)

        request = evaluator.prompts.request(item, UNREDUCED)
        cost = cost_of(evaluator.prompts.shape, [request], CONFIG, Deployment(find_device("a100")))
        text = output.sequences.shape[1] - 1 - sum(request.frames)
        for layer, visual in zip(output.cache.layers, cost.visual_tokens_per_layer, strict=True):
            if getattr(layer, "keys", None) is not None and not layer.is_sliding:
                assert layer.keys.shape[2] == text + visual


@pytest.mark.parametrize("family", ["idefics3", "llava_onevision", "qwen3_vl", "qwen3_5", "gemma3"])
def test_shared_layers_change_no_outcome_and_save_work(checkpoint, items, family):
    evaluator = evaluator_of(checkpoint(family), items)
    free = [replace(item, metric="exact") for item in items]
    judges = [Judge(*pair, evaluator.decode) for pair in zip(free, evaluator.generate(free, UNREDUCED), strict=True)]
    schedules = [(None, None, "pagerank"), (4, 6, "pagerank"), (4, 6, "question"), (2, 5, "question"), (3, 4, "random")]
    configs = [AimConfig(ratio, *schedule, frames=4) for schedule in schedules for ratio in (1.0, 0.5)]
    configs += [AimConfig(0.25, 2, 5, frames=4, weighted=weighted) for weighted in (False, True)]
    together, work = np.array(evaluator.force(free, judges, configs)), evaluator.token_layers
    apart = np.concatenate([evaluator.force(free, judges, [config]) for config in configs], axis=1)
    np.testing.assert_allclose(together, apart, atol=1e-6)
    assert work < 0.65 * (evaluator.token_layers - work)
    # A random model may answer with a media placeholder, which cannot be forced.
    rows = [row for row, judge in enumerate(judges) if not {IMAGE, VIDEO} & set(judge.tokens[:, 0])]
    assert len(rows) > 2
    np.testing.assert_allclose(together[rows, 0], [judges[row].unreduced() for row in rows], atol=1e-4)


def test_forcing_a_settings_own_answer_gives_the_probabilities_that_it_decoded_with(checkpoint, items):
    """They would differ if the forced tokens voted in the ranking."""
    evaluator = evaluator_of(checkpoint("llava"), items)
    free = [replace(item, metric="free-form") for item in items]
    for config in (CONFIG, replace(CONFIG, ranker="question")):
        judges = [Judge(*pair, evaluator.decode) for pair in zip(free, evaluator.generate(free, config), strict=True)]
        outcomes = evaluator.force(free, judges, [config, UNREDUCED])
        assert max(own.distance for own, _ in outcomes) < 1e-6
        assert max(other.distance for _, other in outcomes) > 1e-3


@pytest.mark.parametrize("family", ["smolvlm", "idefics3", "llava", "llava_onevision", "llava_next_video", "internvl"])
def test_two_samplings_of_a_video_share_their_frames(checkpoint, items, family, monkeypatch, tmp_path):
    evaluator, clip, samplings = (
        evaluator_of(checkpoint(family), items),
        items[1:2],
        [AimConfig(frames=n) for n in (4, 8, 2)],
    )
    base = evaluator.model.base_model
    tower, encoded = getattr(base, "vision_tower", None) or base.vision_model, []
    tower.register_forward_hook(lambda _, __, output: encoded.append(len(output.last_hidden_state)))
    shared = [evaluator.generate(clip, replace(sampling, image_size=32))[0] for sampling in samplings]
    assert encoded == [4, 4]
    for sampling, answer in zip(samplings, shared, strict=True):
        logits = plain_generate(evaluator, clip[0], replace(sampling, image_size=32)).logits[0][0]
        np.testing.assert_allclose(answer.probabilities[0], logits.softmax(dim=0)[answer.tokens[0]], rtol=1e-3)


def test_media_are_encoded_once_across_questions_and_runs(checkpoint, items):
    asked = [items[0], items[4], items[6], items[7]]
    for expected in (1, 0):
        evaluator = evaluator_of(checkpoint("llava"), items)
        with patch.object(evaluator.features, "_run_encoder", wraps=evaluator.features._run_encoder) as encoder:
            evaluator.generate(asked, UNREDUCED)
            evaluator.generate(asked, CONFIG)
        assert encoder.call_count == expected


def test_batches_shrink_until_they_fit(checkpoint, items):
    evaluator = evaluator_of(checkpoint("llava"), items)
    expected, most = [answer.text for answer in evaluator.generate(items, CONFIG)], 2

    def limited(module, args, kwargs):
        if len(kwargs["input_ids"]) > most:
            raise torch.OutOfMemoryError

    evaluator.model.register_forward_pre_hook(limited, with_kwargs=True)
    assert [answer.text for answer in evaluator.generate(items, CONFIG)] == expected
    most = 0
    with pytest.raises(InputError, match="Row 0 does not fit"):
        evaluator.generate(items, CONFIG)


def test_items_that_the_model_cannot_take_are_named_together(checkpoint, items):
    bad = [asking(*items[0].media, "What is <video>?", row=0), asking(*items[1].media, "x" * 40_000)]
    with pytest.raises(InputError, match=r"(?s)row 0: .*placeholder <video>.*row 1: 40,0.. tokens are past"):
        evaluator_of(checkpoint("llava_onevision"), bad)


def test_a_prompt_that_the_processor_gets_wrong_is_named(checkpoint, items):
    mixed = asking(*items[0].media, *items[1].media, "Both?", row=9)
    with pytest.raises(InputError, match=r"Row 9: .* images and a video"):
        evaluator_of(checkpoint("smolvlm"), items).generate([mixed], UNREDUCED)
