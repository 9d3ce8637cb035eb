"""What `apply` promises, on every family."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest
import torch
from accelerate import dispatch_model

from aim_tune import AimConfig, InputError, apply
from aim_tune.runtime.layers import mlp_of
from analytic.steps.merge import merged_count
from tests.reference import Masked
from tests.tiny import IMAGE_INPUTS, LAYERS, MROPE, blocks_of, tiny_inputs, tiny_model, tiny_prompt

CONFIG = AimConfig(0.6, 2, 6)
EVERY_STEP = AimConfig(0.6, 2, 6, merge="ward", encoder_ratio=0.55)
DOWNSCALED = AimConfig(0.6, 2, 6, encoder_ratio=0.4, encoder_method="downscale")
each_config = pytest.mark.parametrize("config", [CONFIG, EVERY_STEP, DOWNSCALED], ids=["paper", "ward", "downscaled"])
MIXED = (2, "video", 1, "image", 4)
GREEDY = dict(max_new_tokens=4, do_sample=False, output_logits=True, return_dict_in_generate=True)


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def step_logits(model, inputs, **options):
    return torch.stack(model.generate(**inputs, **GREEDY, **options).logits, dim=1)


def with_words(prompt, ids):
    longer = copy.deepcopy(prompt)
    longer.ids += ids
    longer.frames += [-1] * len(ids)
    return longer


def ragged(family):
    shapes = [MIXED, (1, "image", 7), (5,), ("image", "image", 2)]
    return [tiny_prompt(family, *parts, seed=seed) for seed, parts in enumerate(shapes)]


@pytest.mark.parametrize(
    "config",
    [
        AimConfig(),
        AimConfig(1.0, LAYERS, LAYERS + 1, merge="ward"),
        AimConfig(encoder_ratio=0.99, encoder_method="downscale"),
    ],
    ids=["identity", "cuts nothing", "the same grid"],
)
def test_removing_nothing_equals_stock(model, family, config):
    inputs = tiny_inputs(family, tiny_prompt(family, *MIXED), tiny_prompt(family, 1, "image", 7))
    live = inputs["attention_mask"].bool()
    stock, steps = model(**inputs).logits[live], step_logits(model, inputs)
    with apply(model, config):
        close(model(**inputs).logits[live], stock)
        close(step_logits(model, inputs), steps)


@pytest.mark.parametrize(
    ("parts", "config"),
    [
        (MIXED, CONFIG),
        (("image", "image", 3), AimConfig(0.3)),
        ((1, "video", "video", 2, "image", 5), AimConfig(1.0, 2, 4, "question", floor=0.3)),
        ((3, "image", 2), AimConfig(0.75, 2, 9, "last-token")),
        ((1, "video", 2, "image", 5), AimConfig(0.2, 3, 6, weighted=True)),
        (MIXED, AimConfig(0.3, merge="ward")),
        (MIXED, AimConfig(encoder_ratio=0.55)),
        (MIXED, AimConfig(encoder_ratio=0.55, encoder_method="downscale")),
        (MIXED, EVERY_STEP),
        (MIXED, DOWNSCALED),
    ],
    ids=[
        *("mixed", "adjacent images", "floor", "l2 past the end", "size weights"),
        *("ward", "encoder merge", "encoder downscale", "every step", "downscaled and pruned"),
    ],
)
def test_cached_decoding_equals_masking_the_same_tokens(model, family, parts, config):
    prompt = tiny_prompt(family, *parts)
    with apply(model, config):
        output = model.generate(**tiny_inputs(family, prompt), **GREEDY, suppress_tokens=list(range(10)))
    answered = tiny_inputs(family, with_words(prompt, output.sequences[0, -4:-1].tolist()))
    replay = Masked(tiny_model(family, "eager"), config, prompt.frames).logits(answered)
    close(torch.cat(output.logits), replay[-4:])
    assert not torch.allclose(replay[-4:], model(**answered).logits[0, -4:], atol=1e-3)


def test_labelled_answers_do_not_vote(model, family):
    prompt = tiny_prompt(family, *MIXED)
    inputs = tiny_inputs(family, with_words(prompt, list(range(20, 40))))
    labels = inputs["input_ids"].clone()
    labels[:, : len(prompt.ids)] = -100
    with apply(model, CONFIG):
        output = model(**inputs, labels=labels)
    expected = Masked(tiny_model(family, "eager"), CONFIG, prompt.frames).logits(inputs)
    close(output.loss, torch.nn.functional.cross_entropy(expected[-21:-1], labels[0, -20:]))


@pytest.mark.parametrize(
    ("attention", "config"),
    [("sdpa", CONFIG), ("eager", CONFIG), ("sdpa", EVERY_STEP), ("sdpa", DOWNSCALED)],
    ids=["sdpa", "eager", "ward", "downscaled"],
)
def test_a_ragged_batch_equals_its_single_runs(family, attention, config):
    model, prompts = tiny_model(family, attention), ragged(family)
    with apply(model, config):
        singles = torch.cat([step_logits(model, tiny_inputs(family, prompt)) for prompt in prompts])
        close(step_logits(model, tiny_inputs(family, *prompts)), singles)


def test_kv_lengths_equal_the_cost_models_counts(model, family):
    prompt = tiny_prompt(family, *MIXED)
    merged = sum(merged_count(prompt.frames.count(frame), CONFIG.ratio) for frame in set(prompt.frames) - {-1})
    with apply(model, CONFIG):
        cache = model(**tiny_inputs(family, prompt), use_cache=True).cache
    assert cache.get_seq_length() == len(prompt.ids)
    for layer, visual in zip(cache.layers, CONFIG.tokens_per_layer(merged, LAYERS), strict=True):
        if getattr(layer, "keys", None) is not None:
            expected = visual + prompt.frames.count(-1)
            assert layer.keys.shape[2] == (min(expected, 13) if layer.is_sliding else expected)


@each_config
def test_features_that_were_encoded_under_the_setting_give_its_answer(model, family, config):
    inputs = tiny_inputs(family, tiny_prompt(family, 2, "image", 3))
    pixels = {name: inputs[name] for name in IMAGE_INPUTS if name in inputs}
    with apply(model, config.encoding):
        features = model.base_model.get_image_features(**pixels, return_dict=True)
    with apply(model, config):
        cached = model(**inputs | dict(pixel_values=None), mm_encoder_outputs={"image": features})
        close(cached.logits, model(**inputs).logits)


def test_a_prompt_with_no_media_is_untouched(model, family):
    inputs = tiny_inputs(family, tiny_prompt(family, 9))
    stock = step_logits(model, inputs)
    with apply(model, EVERY_STEP):
        assert torch.equal(step_logits(model, inputs), stock)


@pytest.mark.parametrize("options", [dict(num_beams=3), dict(do_sample=True)], ids=["beams", "sampling"])
def test_searched_and_sampled_answers_have_their_replayed_probability(model, family, options):
    prompts = [tiny_prompt(family, 2, "image", 3), tiny_prompt(family, 6, "image", 4, seed=1)]
    with apply(model, CONFIG):
        settings = GREEDY | options | dict(num_return_sequences=2, suppress_tokens=list(range(10)))
        output = model.generate(**tiny_inputs(family, *prompts), **settings)
    beams = getattr(output, "beam_indices", None)
    scores = model.compute_transition_scores(output.sequences, output.logits, beams, normalize_logits=True)
    eager = tiny_model(family, "eager")
    for row in (1, 3):
        prompt, answer = prompts[row // 2], output.sequences[row, -4:]
        replay = Masked(eager, CONFIG, prompt.frames).logits(tiny_inputs(family, with_words(prompt, answer.tolist())))
        close(scores[row], replay[-5:-1].log_softmax(dim=-1).gather(1, answer[:, None])[:, 0])


def test_a_second_turn_of_text_sees_the_first_turns_survivors(model, family):
    prompt = tiny_prompt(family, *MIXED)
    with apply(model, CONFIG):
        first = model.generate(**tiny_inputs(family, prompt), **GREEDY, suppress_tokens=list(range(10)))
        # Another conversation in between must leave no trace, though Qwen keeps an offset on the model.
        step_logits(model, tiny_inputs(family, tiny_prompt(family, "image", 2)))
        inputs = tiny_inputs(family, with_words(prompt, [*first.sequences[0, -4:].tolist(), 30, 31, 32]))
        second = step_logits(model, {name: inputs[name] for name in ("input_ids", "attention_mask")}, cache=first.cache)
    close(second[0, 0], Masked(tiny_model(family, "eager"), CONFIG, prompt.frames).logits(inputs)[-1])


def turn_by_turn(model, family, *turns):
    """The last logits after each turn has been passed alone, with a cache. A turn is one prompt for each row."""
    cache, mask, history = None, None, []
    for prompts in turns:
        inputs = tiny_inputs(family, *prompts)
        history.append(dict(inputs))
        mask = inputs["attention_mask"] = torch.cat([each["attention_mask"] for each in history], dim=1)
        if family.startswith(MROPE):  # Stock models compute no M-RoPE positions once the cache has content.
            whole = {
                name: torch.cat([each[name] for each in history], dim=1) for name in ("input_ids", "mm_token_type_ids")
            }
            grids = torch.tensor([[1, 6, 10]] * 8)
            positions, _ = model.model.get_rope_index(**whole, image_grid_thw=grids, attention_mask=mask)
            inputs["position_ids"] = positions[..., -inputs["input_ids"].shape[1] :]
        if family == "mistral3":  # Its positions are absolute, and by default they count padding.
            inputs["position_ids"] = (mask.cumsum(dim=1) - 1)[:, -inputs["input_ids"].shape[1] :]
        output = model(**inputs, cache=cache, use_cache=True)
        cache = output.cache
    return output.logits[:, -1]


@pytest.mark.parametrize("first", [(4,), (2, "image", 3)], ids=["after text", "after an image"])
def test_a_second_turn_with_new_media_equals_one_long_prompt(model, family, first):
    # Pruning would rank two turns' images together in one prompt, and apart in two turns.
    config = CONFIG if first == (4,) else AimConfig(0.4)
    whole, head = tiny_prompt(family, *first, 2, "image", 3), tiny_prompt(family, *first)
    tail = copy.deepcopy(whole)
    tail.ids = whole.ids[len(head.ids) :]
    tail.tensors = {name: tensor[len(head.tensors.get(name, ())) :] for name, tensor in whole.tensors.items()}
    with apply(model, config):
        close(turn_by_turn(model, family, [head], [tail]), model(**tiny_inputs(family, whole)).logits[:, -1])


def test_ragged_second_turns_equal_their_single_runs(model, family):
    firsts = [tiny_prompt(family, 2, "image", 3), tiny_prompt(family, "image", 9, seed=1)]
    seconds = [tiny_prompt(family, 8, "image", 2, seed=2), tiny_prompt(family, "image", 1, seed=3)]
    thirds = [tiny_prompt(family, 2, seed=4), tiny_prompt(family, 5, seed=5)]
    with apply(model, CONFIG):
        if family.startswith(("qwen3_5", "lfm2")):
            with pytest.raises(InputError, match="one conversation at a time"):
                turn_by_turn(model, family, firsts, seconds)
            return
        singles = [turn_by_turn(model, family, *zip(turns)) for turns in zip(firsts, seconds, thirds, strict=True)]
        close(turn_by_turn(model, family, firsts, seconds, thirds), torch.cat(singles))


@each_config
def test_a_model_spread_by_device_map_gives_the_same_answer(model, family, config, tmp_path):
    inputs = tiny_inputs(family, *ragged(family)[:2])
    with apply(model, config):
        expected = step_logits(model, inputs)
    places = [*range(torch.cuda.device_count())] or ["cpu"]
    places.append("cpu" if torch.cuda.is_available() else "disk")
    names = {module: name for name, module in model.named_modules()}
    layers = {names[layer]: places[n * len(places) // LAYERS] for n, layer in enumerate(model.get_decoder().layers)}
    blocks = blocks_of(model)
    layers[names[blocks[1]]] = places[-1]
    dispatch_model(model, {"": places[0], **layers}, main_device=places[0], offload_dir=tmp_path, skip_keys="cache")
    stock = step_logits(model, inputs)
    with apply(model, config):
        close(step_logits(model, inputs), expected)
    close(step_logits(model, inputs), stock)


@each_config
def test_nothing_survives_an_exception_or_the_block(model, family, config):
    inputs = tiny_inputs(family, tiny_prompt(family, *MIXED))
    stock = model(**inputs).logits

    def state():
        return [{k: id(v) for k, v in vars(module).items() if k != "rope_deltas"} for module in model.modules()]

    def broken(attention):
        raise ZeroDivisionError

    before = state()
    with pytest.raises(ZeroDivisionError), apply(model, replace(config, ranker=broken)):
        model(**inputs)
    assert state() == before
    assert torch.equal(model(**inputs).logits, stock)

    with apply(model, config):
        expected = model(**inputs).logits
        with model.get_decoder().layers[3].register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
            model(**tiny_inputs(family, tiny_prompt(family, "image", 2)))
        assert torch.equal(model(**inputs).logits, expected)
    assert state() == before


def test_two_threads_in_lockstep_do_not_mix(model, family):
    requests = [tiny_inputs(family, prompt) for prompt in ragged(family)[:2]]
    barrier = Barrier(2, timeout=60)

    def meet(*_):
        barrier.wait()

    with apply(model, CONFIG):
        expected = [step_logits(model, inputs) for inputs in requests]
        for layer in model.get_decoder().layers:
            mlp_of(layer).register_forward_pre_hook(meet)
        with ThreadPoolExecutor(2) as pool:
            close(list(pool.map(lambda inputs: step_logits(model, inputs), requests)), expected)


def test_no_layer_waits_for_the_device(family):
    """On a GPU each of these calls would stall the queue of kernels."""
    model, waits, inside = tiny_model(family), [], []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name = getattr(function, "__name__", "")
            ours = "aim_tune" in sys._getframe(1).f_code.co_filename
            if inside and ours and name in ("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "tensor"):
                waits.append(name)
            return function(*args, **kwargs or {})

    layers = model.get_decoder().layers
    layers[0].register_forward_pre_hook(lambda *_: inside.append(True))
    layers[-1].register_forward_hook(lambda *_: inside.clear())
    with apply(model, CONFIG), Watch():
        step_logits(model, tiny_inputs(family, *ragged(family)[1:]))
    assert waits == []
