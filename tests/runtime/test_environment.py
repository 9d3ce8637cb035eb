"""What `apply` and `prepare` do about the user's own release of transformers and choice of dtype."""

import tomllib
from pathlib import Path

import pytest
import torch
from transformers import AutoProcessor

from aim_tune import AimConfig, InputError, apply, prepare
from aim_tune.runtime.patch import TRANSFORMERS_RELEASE
from tests.checkpoints import noise_video
from tests.tiny import tiny_model


@pytest.mark.parametrize("release", ["5.19.0", "5.2.7", "5.28.0", "5.270.0"])
def test_another_release_of_transformers_is_refused(release, monkeypatch):
    model = tiny_model("llava_onevision")
    monkeypatch.setattr("aim_tune.runtime.patch.transformers.__version__", release)
    with pytest.raises(InputError, match=f"wrong answers under {release}"), apply(model, AimConfig(ratio=0.5)):
        pass


def test_the_release_that_is_accepted_is_the_one_that_gets_installed():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    major, minor = map(int, TRANSFORMERS_RELEASE.split("."))
    assert f"transformers>={major}.{minor},<{major}.{minor + 1}" in project["dependencies"]


def test_casting_the_inputs_rounds_only_their_pixels(checkpoint):
    processor = AutoProcessor.from_pretrained(checkpoint("qwen2_5_vl"))
    content = [{"type": "video", "video": noise_video(0)}, {"type": "text", "text": "What happens?"}]
    inputs = prepare(processor, [{"role": "user", "content": content}], AimConfig(frames=6))
    seconds = inputs["second_per_grid_ts"].tolist()
    assert seconds == pytest.approx([2 * 4 / 6])  # a pair of the 6 frames that stand for 4 seconds
    inputs = inputs.to("cpu", torch.bfloat16)
    assert (inputs["second_per_grid_ts"].tolist(), inputs["pixel_values_videos"].dtype) == (seconds, torch.bfloat16)
    assert inputs.to("meta", torch.float16)["second_per_grid_ts"].is_meta
