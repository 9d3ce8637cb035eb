from dataclasses import replace

import pytest
import torch

from analytic.configs import shape_from
from analytic.cost import Deployment, predict
from analytic.devices import find_device
from analytic.presets import PRESETS
from analytic.schedule import Setting
from tests import tiny


@pytest.mark.parametrize("name", ["llava", "llava_onevision"])
def test_a_tower_is_called_transposed_if_its_blocks_get_a_transposed_input(name):
    model = tiny.tiny_model(name)
    tower, contiguous = model.model.vision_tower, []
    encoder = next(module for path, module in tower.named_modules() if path.endswith("encoder"))
    encoder.layers[-1].layer_norm1.register_forward_pre_hook(lambda _, args: contiguous.append(args[0].is_contiguous()))
    tower(torch.zeros(1, 3, tower.config.image_size, tower.config.image_size))
    assert contiguous == [not shape_from(model.config.to_dict(), {}, {}).tower.transposed]


def test_only_the_stock_encoder_pays_for_it():
    preset, device = PRESETS["llava-ov-7b"], find_device("a100")
    slow = replace(device, eager=replace(device.eager, transposed_slowdown=5))
    settings = [Setting(), Setting(encoder_ratio=0.5), Setting(encoder_ratio=0.5, encoder_method="downscale")]
    before, after = (
        predict(preset.shape, [preset.request], settings, Deployment(each))["vision_ms"] for each in (device, slow)
    )
    assert after[0] > before[0]
    assert after[1:].tolist() == before[1:].tolist()
