"""A new step and a new family need their own code and an entry in a registry, and nothing else."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pytest
import torch

from aim_tune import AimConfig, Budget, InputError, apply
from aim_tune.export.manifest import setting_id
from aim_tune.results.costing import Costing
from aim_tune.runtime.patch import HOOKS
from aim_tune.runtime.undo import wrap
from aim_tune.search.space import Space
from analytic.configs import shape_from
from analytic.cost import Deployment, cost_of
from analytic.devices import find_device
from analytic.families import FAMILIES
from analytic.families.decoders import LLAMA
from analytic.families.family import Family
from analytic.families.towers import CLIP, read_vit
from analytic.geometry import Visual, request_for
from analytic.parameter import Parameter
from analytic.presets import PRESETS
from analytic.steps.step import Stage, Step, StepCost
from analytic.tiling import WholeImage
from analytic.vision import encode
from tests import tiny

A100 = Deployment(find_device("a100"))
PRESET = PRESETS["llava-ov-7b"]


class SkippingCost(StepCost):
    def add_to(self, tally):
        tower = self.shape.tower
        layers = tower.layers - np.array([setting.skipped_blocks for setting in self.settings])
        tally.vision = encode(replace(tower, layers=layers), tally.request, self.deployment)


@dataclass(frozen=True)
class Skipping(Step):
    skipped_blocks: Annotated[int, Parameter("Encoder blocks to skip.", "0 or more", lambda count: count >= 0)] = 0

    stage = Stage.ENCODER
    action = "skip encoder blocks"
    cost = SkippingCost

    def is_on(self):
        return self.skipped_blocks > 0

    def words(self):
        return [f"{self.skipped_blocks} blocks skipped"] if self.skipped_blocks else []

    @staticmethod
    def search_values(scope, later):
        return [{"skipped_blocks": count} for count in scope.options("skipped_blocks", [0, 13])]


@contextmanager
def skip_blocks(model, config):
    encoder = next(module for name, module in model.model.vision_tower.named_modules() if name.endswith("encoder"))
    with ExitStack() as undo:
        for layer in encoder.layers[: config.skipped_blocks]:
            wrap(undo, layer, "forward", lambda forward, kwargs: kwargs["hidden_states"])
        yield


@dataclass(frozen=True)
class Config(Skipping, AimConfig):
    """`AimConfig` as it would be with one more base in `Setting`."""


def build_space(costing, budget, fixed, search_inputs):
    space = Space.of(costing, budget, fixed, search_inputs)
    return space.candidates(space.encodings)


def test_a_new_step_is_part_of_the_config(tmp_path):
    config = Config(0.25, 14, 22, frames=8, skipped_blocks=2)
    assert str(config) == "2 blocks skipped, ratio 0.25, l1 14, l2 22, 8 frames"
    assert config.encoding == Config(frames=8, skipped_blocks=2) and config.preprocessing == Config(frames=8)
    assert [each.name for each in Config.parameters()] == [*AimConfig().to_dict(), "skipped_blocks"]
    config.save(tmp_path / "aim_config.json")
    assert Config.load(tmp_path) == config
    with pytest.raises(InputError, match="`skipped_blocks` must be 0 or more, not -1"):
        Config(skipped_blocks=-1)
    with pytest.raises(InputError, match=r"vLLM cannot skip encoder blocks\. Leave out `skipped_blocks`"):
        config.check_target("vllm")


def test_a_new_step_changes_keys_and_ids_only_where_it_is_on():
    before, off, on = AimConfig(0.25, 14, 22), Config(0.25, 14, 22), Config(0.25, 14, 22, skipped_blocks=1)
    assert before.key() == off.key() != on.key()
    assert setting_id("abc", before) == setting_id("abc", off) != setting_id("abc", on)


def test_a_new_step_is_costed_and_searched():
    costing = Costing.of(PRESET.shape, A100, "mean", {Config(): [PRESET.request]})
    whole, half = costing.cost(Config()), costing.cost(Config(skipped_blocks=13))
    assert 0.5 < half.vision_tflops / whole.vision_tflops < 0.55 and half.prefill_ms == whole.prefill_ms
    budget = Budget(ttft_ms=0.99 * whole.ttft_ms)
    configs = [each.config for each in build_space(costing, budget, {}, False)]
    assert Config(skipped_blocks=13) in configs and {config.skipped_blocks for config in configs} == {0, 13}
    assert all(each.config.skipped_blocks == 5 for each in build_space(costing, budget, {"skipped_blocks": 5}, False))
    on_vllm = replace(costing, deployment=replace(A100, target="vllm"))
    assert {each.config.skipped_blocks for each in build_space(on_vllm, Budget(fraction=0.5), {}, False)} == {0}


def test_a_new_step_runs_under_apply_and_leaves_with_it(monkeypatch):
    monkeypatch.setitem(HOOKS, Skipping, skip_blocks)
    model = tiny.tiny_model("llava", vision_feature_layer=-1)
    inputs = tiny.tiny_inputs("llava", tiny.tiny_prompt("llava", 2, "image", 3))
    stock = model(**inputs).logits
    with skip_blocks(model, Config(skipped_blocks=1)), apply(model, AimConfig(0.5)):
        expected = model(**inputs).logits
    with apply(model, Config(0.5, skipped_blocks=1)):
        assert torch.equal(model(**inputs).logits, expected)
    with apply(model, Config(0.5)):
        assert not torch.allclose(model(**inputs).logits, expected)
    assert torch.equal(model(**inputs).logits, stock)


def test_a_new_family_is_costed_searched_and_run(monkeypatch):
    def read(config, image, video, hidden):
        vit = read_vit(config)
        width = vit.tower.hidden * len(config["vision_feature_layer"])
        return vit.with_projector((width, hidden), (hidden, hidden)), WholeImage(vit.patches, vit.side**2)

    monkeypatch.setitem(FAMILIES, "vipllava", Family("vipllava", LLAMA, CLIP, read))
    monkeypatch.setitem(tiny.CONFIGS, "vipllava", dict(tiny.CONFIGS["llava"], vision_feature_layer=[-1, -2]))
    model = tiny.tiny_model("vipllava")
    shape = shape_from(model.config.to_dict(), {}, {})
    requests = [request_for(shape, [Visual(16, 16)], 5, None)]
    space = build_space(Costing.of(shape, A100, "mean", {AimConfig(): requests}), Budget(fraction=0.7), {}, False)
    config = next(each.config for each in space if each.label == "paper's schedule")

    seen = []
    for layer in model.get_decoder().layers:
        layer.mlp.register_forward_pre_hook(lambda _, args: seen.append(args[0].shape[1] - 5))
    with apply(model, config):
        model(**tiny.tiny_inputs("llava", tiny.tiny_prompt("llava", 2, "image", 3)))
    assert tuple(seen) == cost_of(shape, requests, config, A100).visual_tokens_per_layer
    assert seen[0] > seen[-1]
