"""Token maps, against the real processors and encoders of every family."""

import io
from dataclasses import replace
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
from aim_tune.evaluate.trace_encoder import trace_patches
from aim_tune.model_files import read_model
from aim_tune.reduce.patches import merge_patches
from aim_tune.results.holdout import Holdout
from aim_tune.runtime.encoder import packed, tiled
from aim_tune.search.maps import with_maps
from analytic.geometry import Visual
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


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_spot_in_the_picture_changes_the_patch_that_is_drawn_over_it(evaluator_of, monkeypatch, family, kind):
    """The merge is made to leave alone just the patches that the spot changed."""
    evaluator, spot, seen = evaluator_of(family), (66, 6), []
    config = AimConfig(frames=4 if kind == "video" else None, encoder_ratio=0.5)

    if evaluator.prompts.shape.preprocessing.kind not in ("whole", "split", "cropped", "anyres", "native"):
        assert all(each.patches is None for each in trace.trace_tokens(evaluator, item_of(kind), config))
        return

    def watched(hidden, lengths, keeps):
        seen.append(hidden)
        merged = merge_patches(hidden, lengths, keeps)
        if len(seen) == 2:
            changed = (seen[1] - seen[0]).norm(dim=1)
            changed = changed > 0.3 * changed.max()
            merged.survivor[:] = changed.cumsum(0) * changed
        return merged

    for tower in (tiled, packed):
        monkeypatch.setattr(tower, "merge_patches", watched)
    frames = 4 if kind == "video" else None
    for item in (item_of(kind), item_of(kind, spot)):
        found = trace_patches(evaluator, item, Visual(WIDTH, HEIGHT, frames), config)
    monkeypatch.undo()
    cropped = trace.trace_tokens(evaluator, item, replace(config, encoder_ratio=1))[0].cropped
    x = (spot[0] - (WIDTH - HEIGHT) / 2) / HEIGHT if cropped else spot[0] / WIDTH
    assert found
    for each in found:
        sizes = np.array(each["patch_group_size"])
        row, column = np.argwhere(sizes == 1).mean(axis=0) + 0.5
        assert abs(column - x * sizes.shape[1]) < 1 and abs(row - spot[1] / HEIGHT * sizes.shape[0]) < 1


@pytest.mark.parametrize("family", ["llava", "qwen2_5_vl"])
@pytest.mark.parametrize("method", ["merge", "downscale"])
def test_the_patches_are_counted_as_the_last_block_gets_them(evaluator_of, family, method):
    evaluator, item, lengths = evaluator_of(family), asking(probe_image(noise_png(1), ""), "What?"), []
    last = [each for name, each in evaluator.model.get_encoder("image").named_modules() if name.endswith("mlp")]
    block = [each for each in last if not isinstance(each, torch.nn.Sequential)][-1]
    with block.register_forward_pre_hook(lambda _, x: lengths.append(x[0].shape[-2] - (family == "llava"))):
        (plain,) = trace.trace_tokens(evaluator, item, AimConfig())
        (traced,) = trace.trace_tokens(evaluator, item, AimConfig(encoder_ratio=0.4, encoder_method=method))
    assert plain.patches is None and [traced.patches, traced.kept_patches] == lengths
    assert (traced.patch_group_size is None) == (method == "downscale")


@pytest.mark.parametrize(("config", "layers_run"), [(AimConfig(0.5), 1), (AimConfig(0.5, 1, 3), 3)])
def test_no_layer_runs_once_pruning_is_over(evaluator_of, config, layers_run):
    evaluator, ran = evaluator_of("llava"), []
    for layer in evaluator.model.get_decoder().layers:
        layer.mlp.register_forward_pre_hook(lambda *_: ran.append(1))
    (traced,) = trace.trace_tokens(evaluator, item_of("image"), config)
    survivor, last_layer = np.array(traced.survivor), np.array(traced.last_layer)
    alive = [len(set(survivor[last_layer >= layer])) for layer in range(1, LAYERS + 1)]
    assert len(ran) == layers_run and alive == config.tokens_per_layer(8, LAYERS)


def test_each_confirmed_setting_gets_maps_of_its_own(checkpoint):
    items = tuple(asking(probe_image(noise_png(seed), ""), "What?", row=seed) for seed in range(4))
    measurements = Subject.of(
        read_model(str(checkpoint("llava"))), Slice(items, ""), AimConfig(), "float32"
    ).measurements()
    confirmed = dict.fromkeys([AimConfig(), AimConfig(0.25), AimConfig(0.5), AimConfig(0.75)], ())
    maps = with_maps(Holdout(items, (), confirmed), range(4), measurements, AimConfig(0.5)).maps
    merged = {config.ratio: [len(np.unique(each.survivor)) for (each,) in own.values()] for config, own in maps.items()}
    assert merged == {0.5: [8, 8, 8], 0.25: [4, 4], 0.75: [12, 12]}
