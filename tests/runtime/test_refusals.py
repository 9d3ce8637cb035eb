"""Whatever cannot be right is refused with its reason."""

import subprocess
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

from aim_tune import AimConfig, InputError, apply
from tests.runtime.test_contract import CONFIG, close
from tests.tiny import tiny_inputs, tiny_model, tiny_prompt


@pytest.fixture
def llava():
    return tiny_model("llava")


@pytest.fixture
def inputs():
    return tiny_inputs("llava", tiny_prompt("llava", 2, "image", 4))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (dict(use_cache=False), "Without a cache"),
        (dict(prefill_chunk_size=8), "splits frames"),
        (dict(cache_implementation="static"), "static cache"),
        (dict(cache_implementation="quantized"), "quantized cache"),
        (dict(prompt_lookup_num_tokens=2), "Assisted decoding"),
    ],
)
def test_generation_options_that_would_be_silently_wrong(llava, inputs, options, reason):
    with apply(llava, CONFIG):
        with pytest.raises(InputError, match=reason):
            llava.generate(**inputs, **options)
        llava.generation_config.update(**options)
        with pytest.raises(InputError, match=reason):
            llava.generate(**inputs)


def test_inputs_that_cannot_be_reduced(llava, inputs):
    length = inputs["input_ids"].shape[1]
    embeds = llava.get_input_embeddings()(inputs["input_ids"])
    cases = {
        "StaticCache": dict(inputs, cache=StaticCache(llava.config, max_cache_len=64)),
        "2D attention_mask": dict(inputs, attention_mask=torch.zeros(1, 1, length, length)),
        "not inputs_embeds": dict(inputs_embeds=embeds),
        "ends with a visual token": tiny_inputs("llava", tiny_prompt("llava", 2, "image")),
        "Packed sequences": dict(inputs, position_ids=torch.arange(length)[None] % 20),
    }
    with apply(llava, CONFIG):
        for reason, arguments in cases.items():
            with pytest.raises(InputError, match=reason):
                llava(**arguments)


def test_flex_attention(llava, inputs):
    llava.get_decoder().config._attn_implementation = "flex_attention"
    with apply(llava, CONFIG), pytest.raises(InputError, match="flex_attention cannot"):
        llava(**inputs)


def test_a_thinned_cache_outside_the_block(model, family):
    with apply(model, CONFIG):
        cache = model(**tiny_inputs(family, tiny_prompt(family, "image", 2)), use_cache=True).cache
    with pytest.raises(InputError, match="inside `apply`"):
        model(torch.tensor([[20]]), cache=cache)


def test_a_cache_crops_its_text_but_not_its_prompt(llava, inputs):
    with apply(llava, CONFIG):
        cache = llava(**inputs).cache
        first = llava(torch.tensor([[20, 21]]), cache=cache).logits
        cache.crop(-2)
        close(llava(torch.tensor([[20, 21]]), cache=cache).logits, first)
        with pytest.raises(InputError, match="only the 2 tokens"):
            cache.crop(-3)


def test_a_second_apply_leaves_the_first_working(llava, inputs):
    with apply(llava, CONFIG):
        expected = llava(**inputs).logits
        with pytest.raises(InputError, match=r"already runs ratio 0\.6"), apply(llava, AimConfig(0.1)):
            pass
        assert torch.equal(llava(**inputs).logits, expected)


def test_an_unknown_family():
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", n_layer=1, n_embd=8, n_head=1, vocab_size=9))
    with pytest.raises(InputError, match=r"'gpt2' are not supported.*llava"), apply(model, CONFIG):
        pass


def test_a_users_ranker_decides_and_a_wrong_shape_is_named(llava, inputs):
    with apply(llava, AimConfig(1.0, 1, 2, lambda attention: -attention.ordinal, floor=0.25)):
        hidden = llava.model(**inputs).last_hidden_state
    assert hidden[0].any(dim=-1).tolist() == [True] * 6 + [False] * 12 + [True] * 4
    flat = AimConfig(1.0, 1, 3, lambda attention: attention.ordinal[0])
    with apply(llava, flat), pytest.raises(InputError, match=r"\(1, 22\) scores, not \(22,\)"):
        llava(**inputs)


def test_apply_loads_with_only_torch_and_transformers():
    absent = ["optuna", "pandas", "pydantic", "matplotlib", "av", "sklearn", "scipy"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from aim_tune import AimConfig, apply"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
