"""What is particular to the step inside the vision encoder. test_contract.py holds what every step promises."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import modeling_flash_attention_utils as glue

from aim_tune import InputError
from aim_tune.runtime.encoder.patch import reduced_encoder
from aim_tune.runtime.layers import mlp_of
from analytic.steps.encode import ENCODER_METHODS
from tests.plain_encoder import plain_encoder
from tests.runtime.test_contract import MIXED, close, ragged
from tests.runtime.test_flash import dense, varlen
from tests.tiny import CONFIGS, IMAGE_INPUTS, blocks_of, tiny_inputs, tiny_model, tiny_prompt

TOWERS = ["llava", "llava_onevision", "internvl", "smolvlm", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"]
TOWERS += ["glm4v", "gemma4", "mistral3", "lfm2_vl"]


@pytest.fixture(params=ENCODER_METHODS)
def method(request):
    return request.param


def image_features(model, inputs, **options):
    pixels = {name: inputs[name] for name in IMAGE_INPUTS if name in inputs}
    return model.base_model.get_image_features(**pixels, **options)


@pytest.mark.parametrize("family", TOWERS)
def test_one_patch_is_the_least_that_is_left(model, family, method):
    inputs, ratio = tiny_inputs(family, tiny_prompt(family, *MIXED)), 0.01
    with reduced_encoder(model, ratio, method):
        logits = model(**inputs).logits
    with plain_encoder(model, ratio, method):
        close(logits, model(**inputs).logits)
    assert not torch.allclose(logits, model(**inputs).logits, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "merged", "downscaled"),
    [
        ("llava", 1 + 8, 1 + 3 * 3),
        ("gemma3", 35, 6 * 6),
        ("internvl", 2 * (1 + 35), 2 * (1 + 6 * 6)),
        ("smolvlm", 35, 6 * 6),
        ("qwen3_vl", 33, 4 * 8),
        ("qwen2_5_vl", 8 + 8 + 4 + 4 + 4 + 2, 4 * 8),
        ("glm4v", 33, 4 * 8),
        *((family, 33, 4 * 7) for family in ("gemma4", "mistral3", "lfm2_vl")),
    ],
)
def test_every_block_receives_the_fewer_patches(family, method, merged, downscaled):
    model, rows = tiny_model(family), []
    for block in blocks_of(model):
        mlp_of(block).register_forward_pre_hook(lambda _, args: rows.append(args[0].shape[:-1].numel()))
    with reduced_encoder(model, 0.55, method):
        image_features(model, tiny_inputs(family, tiny_prompt(family, "image", 1)))
    assert rows == [merged if method == "merge" else downscaled] * 2


@pytest.mark.parametrize("family", TOWERS)
def test_every_hidden_state_is_a_whole_grid(model, family, method):
    inputs = tiny_inputs(family, tiny_prompt(family, "image", 1))
    stock = image_features(model, inputs, output_hidden_states=True)
    with reduced_encoder(model, 0.55, method):
        reduced = image_features(model, inputs, output_hidden_states=True)
    assert [each.shape for each in reduced.hidden_states] == [each.shape for each in stock.hidden_states]
    assert reduced.last_hidden_state.shape == stock.last_hidden_state.shape


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llava", dict(vision_feature_layer=[0, -1], vision_feature_select_strategy="default")),
        ("qwen2_5_vl", dict(vision_config=dict(CONFIGS["qwen2_5_vl"]["vision_config"], fullatt_block_indexes=[0]))),
        ("qwen3_vl", dict(vision_config=dict(CONFIGS["qwen3_vl"]["vision_config"], deepstack_visual_indexes=[0]))),
    ],
    ids=["features of two layers", "a first block with no windows", "one deepstack output"],
)
def test_other_arrangements_equal_the_plain_reference(family, changes, method):
    model, inputs = tiny_model(family, "eager", **changes), tiny_inputs(family, tiny_prompt(family, *MIXED))
    with reduced_encoder(model, 0.4, method):
        logits = model(**inputs).logits
    with plain_encoder(model, 0.4, method):
        close(logits, model(**inputs).logits)


def padded_tile():
    """A tile of 8 × 8 patches whose last four rows are padding."""
    inputs = tiny_inputs("smolvlm", tiny_prompt("smolvlm", "image", 1))
    inputs["pixel_attention_mask"] = torch.ones(1, 1, 32, 32, dtype=torch.bool)
    inputs["pixel_attention_mask"][:, :, 16:] = inputs["pixel_values"][:, :, :, 16:] = 0
    return inputs


def test_padding_merges_first_and_is_never_attended_to():
    model = tiny_model("smolvlm")
    stock = image_features(model, padded_tile()).last_hidden_state
    with reduced_encoder(model, 0.75, "merge"):
        close(image_features(model, padded_tile()).last_hidden_state, stock)


def test_a_downscaled_tile_keeps_its_padding_masked():
    model, masks = tiny_model("smolvlm"), []
    model.model.vision_model.embeddings.register_forward_pre_hook(
        lambda _, args, kwargs: masks.append(kwargs["patch_attention_mask"]), with_kwargs=True
    )
    with reduced_encoder(model, 0.55, "downscale"):
        image_features(model, padded_tile())
    assert masks[0].tolist() == [[[True] * 6] * 3 + [[False] * 6] * 3]


@pytest.mark.parametrize("family", ["idefics3", "smolvlm"])
def test_a_downscaled_tile_has_positions_from_edge_to_edge_unless_it_is_padded(family):
    model = tiny_model(family)
    tower, embedded = model.model.vision_model, []
    tower.embeddings.register_forward_hook(lambda _, args, output: embedded.append(output))
    live = torch.ones(2, 8, 8, dtype=torch.bool)
    live[1, 4:] = False
    with reduced_encoder(model, 0.55, "downscale"):
        tower(torch.zeros(2, 3, 32, 32), live)
    whole, padded = (embedded[0] - tower.embeddings.patch_embedding.bias).unflatten(1, (6, 6))
    table = tower.embeddings.position_embedding.weight.unflatten(0, (8, 8))
    close(whole[::5, ::5], table[::7, ::7])
    close(padded[:3], table[[0, 2, 5]][:, [0, 1, 2, 4, 5, 6]])


@pytest.mark.parametrize("family", TOWERS)
def test_sdpa_stays_on_its_fused_kernels(model, family):
    inputs = tiny_inputs(family, tiny_prompt(family, "image", 1))
    with reduced_encoder(model, 0.55, "merge"):
        expected = image_features(model, inputs).last_hidden_state
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
            close(image_features(model, inputs).last_hidden_state, expected)


@pytest.mark.parametrize("family", TOWERS)
def test_the_flash_path_equals_sdpa(model, family, method, monkeypatch):
    inputs, used = tiny_inputs(family, *ragged(family)), []
    if (family, method) == ("smolvlm", "merge"):
        inputs = padded_tile()
    with reduced_encoder(model, 0.55, method):
        expected = image_features(model, inputs).last_hidden_state

    def kernels(name):
        used.append(name)
        options = glue._lazy_define_process_function(varlen)
        return (dense, varlen, None, glue._pad_input, glue._unpad_input), (options, None)

    monkeypatch.setattr(glue, "lazy_import_flash_attention", kernels)
    model.get_encoder("image").config._attn_implementation = "flash_attention_2"
    with reduced_encoder(model, 0.55, method):
        close(image_features(model, inputs).last_hidden_state, expected)
    assert used == ["flash_attention_2"] * 2


@pytest.mark.parametrize("family", TOWERS)
def test_two_threads_in_lockstep_do_not_mix(model, family, method):
    requests = [tiny_inputs(family, tiny_prompt(family, *["image"] * count, 1, seed=count)) for count in (1, 2)]
    barrier = Barrier(2, timeout=60)

    def encode(inputs):
        return image_features(model, inputs).last_hidden_state

    def meet(*_):
        barrier.wait()

    with reduced_encoder(model, 0.55, method):
        expected = [encode(inputs) for inputs in requests]
        for block in blocks_of(model):
            block.register_forward_pre_hook(meet)
        with ThreadPoolExecutor(2) as pool:
            close(list(pool.map(encode, requests)), expected)


def test_a_tower_still_gives_a_tuple_when_asked(method):
    model, pixels = tiny_model("llava"), torch.randn(1, 3, 16, 16)
    with reduced_encoder(model, 0.55, method):
        close(model.model.vision_tower(pixels, return_dict=False), model.model.vision_tower(pixels).to_tuple())


def test_an_unknown_tower_is_refused():
    model = tiny_model("llava", vision_config=dict(CONFIGS["llava"]["vision_config"], model_type="dinov2"))
    with pytest.raises(InputError, match="'dinov2' cannot be costed or reduced"), reduced_encoder(model, 0.5, "merge"):
        pass
