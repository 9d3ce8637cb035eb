import json
from statistics import median

import pytest
import torch
from typer.testing import CliRunner

from aim_tune import AimConfig
from aim_tune.cli.app import app
from aim_tune.model_files import read_model
from aim_tune.profiling import measure
from aim_tune.runtime.layers import mlp_of
from analytic.geometry import Visual
from tests.analytic.test_geometry import small_processor
from tests.tiny import FAMILIES, LAYERS, tiny_inputs, tiny_model, tiny_prompt


@pytest.mark.parametrize("family", FAMILIES)
def test_each_phase_is_charged_its_own_work(family, monkeypatch):
    """The clock is the number of tokens that the LLM's layers have seen, and a million for each encoding."""
    model, clock = tiny_model(family), [0]
    monkeypatch.setattr(measure, "now_ms", lambda place: clock[0])
    encoder = model.get_encoder(modality="image")
    encoder.register_forward_hook(lambda *_: clock.__setitem__(0, clock[0] + 10**6))
    for layer in model.get_decoder().layers:
        mlp_of(layer).register_forward_pre_hook(lambda _, args: clock.__setitem__(0, clock[0] + args[0].shape[1]))
    prompt = tiny_prompt(family, 3, "image", 5)
    stock, cut = measure.time_requests(model, tiny_inputs(family, prompt), [AimConfig(), AimConfig(1, 1, 2)], repeats=1)
    tokens, text = len(prompt.ids), prompt.frames.count(-1)
    assert stock == measure.Timing(10**6, LAYERS * tokens, 10**6 + LAYERS * tokens, LAYERS)
    assert cut.prefill_ms == tokens + (LAYERS - 1) * text


@pytest.mark.parametrize("config", [AimConfig(), AimConfig(0.5)], ids=str)
def test_no_timed_call_has_a_shape_that_ran_before(checkpoint, config, monkeypatch):
    local, shapes = measure.LocalModel(read_model(str(checkpoint("qwen2_5_vl")))), []
    attend = torch.nn.functional.scaled_dot_product_attention

    def watched(query, key, *args, **kwargs):
        if key.shape[-1] == local.shape.decoder.head_dim:
            shapes.append((query.shape[2], key.shape[2]))
        return attend(query, key, *args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    request, _ = local.time([Visual(32, 32)], 50, [config], repeats=3)
    first_layer = shapes[::LAYERS]
    assert len(set(first_layer)) == len(first_layer) == 4 * (1 + measure.DECODE_STEPS)
    _, *timed = [queries for queries, _ in first_layer if queries > 1]
    assert request.text_tokens == 50 == median(timed) - config.merged_count(sum(request.frames))


@pytest.mark.parametrize(
    "media", [["--image-size", "40"], ["--frames", "4", "--image-size", "33", "--batch-size", "2"]]
)
def test_measure_shows_a_real_run_beside_the_prediction_for_that_run(tmp_path, media):
    processor = small_processor("qwen2_5_vl")
    processor.chat_template = (
        "{% for part in messages[0].content %}"
        "{{ part.text if part.type == 'text' else '<start><' + part.type + '><end>' }}{% endfor %}"
    )
    ids = {mark: getattr(processor.tokenizer, f"{mark}_token_id") for mark in ("image", "video", "vision_start")}
    tiny_model("qwen2_5_vl", **{f"{mark}_token_id": number for mark, number in ids.items()}).save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    flags = ["cost", "--model", str(tmp_path), "--ratio", "0.5", "--l1", "2", "--l2", "5", "--measure", *media]
    report = json.loads(CliRunner().invoke(app, [*flags, "--json"], catch_exceptions=False).stdout)
    measured = report["measured"]
    assert 0 < measured["prefill_ms"] < measured["ttft_ms"]
    assert measured["predicted"]["llm_tflops"] == pytest.approx(report["llm_tflops"])
    assert measured["baseline"]["predicted"]["llm_tflops"] > report["llm_tflops"]
    assert "Measured on this machine" in CliRunner().invoke(app, flags, catch_exceptions=False).stdout
