"""Prompts that only a real processor lays out: strips of extreme shape, and the videos of GLM and Gemma 4."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from aim_tune import AimConfig, InputError, apply
from aim_tune.data.image import probe_image
from aim_tune.evaluate.prompts import Prompts
from aim_tune.inputs import prepare
from aim_tune.model_files import read_model
from aim_tune.runtime.layers import mlp_of
from analytic.geometry import Visual, request_for, token_grids
from analytic.steps.merge import merged_count
from tests.checkpoints import asking, noise_image, noise_png, noise_video
from tests.reference import Masked
from tests.runtime.test_contract import CONFIG, close
from tests.tiny import IMAGE

WIDE, TALL, PLAIN = (150, 10), (10, 150), (50, 40)


@pytest.fixture(autouse=True)
def best_device():
    """Processors work on the CPU."""


def loaded(folder, **options):
    return AutoModelForImageTextToText.from_pretrained(folder, **options), AutoProcessor.from_pretrained(folder)


def ask(processor, *parts, config=CONFIG):
    return prepare(processor, [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}], config)


def test_strips_run_as_stock_does_and_keep_the_costed_tokens(checkpoint, family):
    (model, processor), shape = loaded(checkpoint(family)), read_model(str(checkpoint(family))).shape
    received = []
    mlp_of(model.get_decoder().layers[0]).register_forward_pre_hook(lambda _, args: received.append(args[0].shape[1]))
    for sizes in ([WIDE], [TALL], [WIDE, PLAIN, WIDE, WIDE, TALL, WIDE]):
        inputs = ask(processor, *({"type": "image", "image": noise_image(0, size)} for size in sizes))
        with apply(model, AimConfig(0.4)), torch.no_grad():
            model(**inputs)
        frames = request_for(shape, [Visual(*size) for size in sizes], 0, None).frames
        assert received[-1] == inputs["input_ids"].shape[1] - sum(each - merged_count(each, 0.4) for each in frames)
    for visual in (Visual(*WIDE), Visual(*TALL)):
        drawn = np.concatenate([grid.ravel() for _, grid in token_grids(shape, visual, None)])
        assert sorted(drawn) == list(range(sum(request_for(shape, [visual], 0, None).frames)))


@pytest.mark.parametrize("family", ["qwen2_vl", "glm4v", "mistral3", "lfm2_vl"])
def test_a_strip_that_the_processor_cannot_take_is_refused_by_its_row(checkpoint, family):
    processor, size = AutoProcessor.from_pretrained(checkpoint(family)), (2100, 10)
    with pytest.raises((ValueError, RuntimeError)):
        processor.image_processor(noise_image(0, size))
    item = asking(probe_image(noise_png(0, size), "strip"), "What?", row=7)
    with pytest.raises(InputError, match=r"row 7: .*2100×10 image"):
        Prompts(processor, read_model(str(checkpoint(family))).shape).check([item], AimConfig())


def test_glms_video_is_reduced_though_its_placeholders_are_those_of_images(checkpoint):
    model, processor = loaded(checkpoint("glm4v"), attn_implementation="eager")
    config = replace(CONFIG, frames=6, encoder_ratio=0.55)
    inputs = ask(processor, {"type": "video", "video": noise_video(0)}, config=config)
    visual = inputs["input_ids"][0] == IMAGE
    frames = ((visual & ~visual.roll(1)).cumsum(dim=0) - 1).where(visual, -1).tolist()
    assert max(frames) == 2 and "pixel_values" not in inputs
    with torch.no_grad():
        with apply(model, config):
            logits = model(**inputs).logits[0, -1]
        close(logits, Masked(model, config, frames).logits(inputs)[-1])


def test_a_clip_with_fewer_frames_than_gemma_4_samples_is_shown_whole(checkpoint):
    processor = AutoProcessor.from_pretrained(checkpoint("gemma4"))
    processor.video_processor.num_frames = 32
    assert ask(processor, {"type": "video", "video": noise_video(0)})["num_frames_per_video"].tolist() == [16]
