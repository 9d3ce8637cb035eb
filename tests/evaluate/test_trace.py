"""Token maps, against the real processors and encoders of every family."""

import io
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

from aim_tune import AimConfig
from aim_tune.data import Slice
from aim_tune.data.image import probe_image
from aim_tune.data.video import encode_video, probe_video
from aim_tune.evaluate import trace
from aim_tune.evaluate.subject import Subject
from aim_tune.model_files import read_model
from tests.checkpoints import asking, noise_png
from tests.tiny import FAMILIES, LAYERS

WIDTH, HEIGHT = 96, 48


def item_of(kind, spot=None):
    image = Image.new("RGB", (WIDTH, HEIGHT), "blue")
    if spot:
        image.paste("red", (spot[0] - 6, spot[1] - 6, spot[0] + 6, spot[1] + 6))
    image.save(file := io.BytesIO(), "png")
    if kind == "image":
        return asking(probe_image(file.getvalue(), ""), "Where?")
    return asking(probe_video(encode_video([image] * 4, image.size, 2), ""), "Where?")


@pytest.fixture
def evaluator_of(checkpoint):
    def load(family):
        subject = Subject.of(
            read_model(str(checkpoint(family))), Slice((item_of("image"),), ""), AimConfig(), "float32"
        )
        return subject.measurements().evaluator

    return cache(load)


def first_layer_input(evaluator, item, config):
    seen = []
    hook = evaluator.model.get_decoder().layers[0].register_forward_pre_hook(lambda _, x: seen.append(x[0][0]))
    maps = trace.trace_tokens(evaluator, item, config)
    hook.remove()
    return maps, seen[0]


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_spot_in_the_picture_changes_the_token_that_is_drawn_over_it(evaluator_of, family, kind):
    config, evaluator, spot = AimConfig(frames=4 if kind == "video" else None), evaluator_of(family), (66, 6)
    maps, spotted = first_layer_input(evaluator, item_of(kind, spot), config)
    moved = (spotted - first_layer_input(evaluator, item_of(kind), config)[1]).norm(dim=1).numpy()
    for each in maps:
        grid = moved[np.array(each.survivor)]
        row, column = np.unravel_index(grid.argmax(), grid.shape)
        x = (spot[0] - (WIDTH - HEIGHT) / 2) / HEIGHT if each.cropped else spot[0] / WIDTH
        assert abs(column + 0.5 - x * grid.shape[1]) < 1 and abs(row + 0.5 - spot[1] / HEIGHT * grid.shape[0]) < 1


def test_groups_average_to_the_merged_tokens_and_survivors_follow_the_schedule(evaluator_of):
    evaluator, item = evaluator_of("llava"), asking(probe_image(noise_png(0), ""), "What?")
    (plain,), whole = first_layer_input(evaluator, item, AimConfig())
    (traced,), merged = first_layer_input(evaluator, item, config := AimConfig(0.5, 2, 6))
    columns, survivor, last_layer = map(np.array, (plain.survivor, traced.survivor, traced.last_layer))
    means = torch.stack([whole[columns[survivor == each]].mean(dim=0) for each in np.unique(survivor)])
    torch.testing.assert_close(means, merged[columns.min() : columns.min() + 8])
    alive = [len(set(survivor[last_layer >= layer])) for layer in range(1, LAYERS + 1)]
    assert alive == config.tokens_per_layer(8, LAYERS) == [8, 8, 6, 4, 2, 0]
