"""An exported folder, loaded the ways that users load models."""

import json
import logging
import shutil
from dataclasses import replace

import pytest
import torch
import transformers as hf

from aim_tune import AimConfig, apply, prepare
from aim_tune.evaluate.loading import choose_dtype
from aim_tune.export.write import export_run
from aim_tune.results.holdout import load_holdout
from tests.checkpoints import noise_image, noise_png, noise_video, save_checkpoint
from tests.export.servers import SMOLVLM, data_url, serving
from tests.tiny import FAMILIES

SETTING = dict(ratio=0.5, l1=2, l2=5, floor=0.0, ranker="question", frames=4, image_size=32)
GREEDY = dict(max_new_tokens=3, do_sample=False, output_logits=True, return_dict_in_generate=True)
CHAT = dict(add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt")


def ask(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "Is it red?"}]}]


def load(folder, **options):
    model = hf.AutoModelForImageTextToText.from_pretrained(folder, trust_remote_code=True, **options)
    return model, hf.AutoProcessor.from_pretrained(folder, trust_remote_code=True)


@pytest.fixture
def exported(run_of, checkpoint):
    return export_run(run_of(checkpoint("qwen2_5_vl"), "video", **SETTING)).folder


def test_casting_an_exports_inputs_leaves_the_seconds_between_frames_exact(exported):
    inputs = load(exported)[1].apply_chat_template(ask({"type": "video", "video": noise_video(0)}), **CHAT)
    cast = inputs.to("cpu", torch.bfloat16)
    assert (cast["second_per_grid_ts"].dtype, cast["pixel_values_videos"].dtype) == (torch.float32, torch.bfloat16)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_export_generates_what_the_tuner_does(family, run_of, checkpoint):
    folder = export_run(run_of(checkpoint(family), "video", **SETTING)).folder
    model, processor = load(folder)
    stock = hf.AutoModelForImageTextToText.from_pretrained(checkpoint(family))
    stock_processor, config = hf.AutoProcessor.from_pretrained(checkpoint(family)), AimConfig(**SETTING)
    for kind, mime_type, content in (("image", "image/png", noise_png(7)), ("video", "video/mp4", noise_video(7))):
        inputs = prepare(stock_processor, ask({"type": kind, kind: content}), config)
        with apply(stock, config):
            expected = stock.generate(**inputs, **GREEDY).logits
        # These are the options with which `transformers serve` calls it.
        served = processor.apply_chat_template(
            ask({"type": kind, "url": data_url(mime_type, content)}), **CHAT, num_frames=32, load_audio_from_video=True
        )
        torch.testing.assert_close(model.generate(**served, **GREEDY).logits, expected)
        assert not torch.allclose(stock.generate(**inputs, **GREEDY).logits[0], expected[0], atol=1e-4)

    # The last clip again: the layers' own inputs must be what the schedule says.
    reply = model.generate(**served, aim_probe=True, tokenizer=processor)[0, served["input_ids"].shape[1] :]
    lengths = json.loads(processor.decode(reply))["tokens_per_layer"]
    assert [length - lengths[-1] for length in lengths] == config.tokens_per_layer(lengths[0] - lengths[-1], 6)
    assert served["input_ids"].shape[1] > lengths[0] > lengths[-1]


@pytest.mark.parametrize(
    ("family", "method"), [("smolvlm", "merge"), ("llava_onevision", "downscale"), ("qwen2_5_vl", "merge")]
)
def test_the_export_runs_wards_merge_and_the_encoder_step(family, method, run_of, checkpoint):
    setting = SETTING | dict(merge="ward", encoder_ratio=0.55, encoder_method=method)
    model, processor = load(export_run(run_of(checkpoint(family), "video", **setting)).folder)
    stock, config = hf.AutoModelForImageTextToText.from_pretrained(checkpoint(family)), AimConfig(**setting)
    inputs = processor.apply_chat_template(ask({"type": "video", "video": noise_video(7)}), **CHAT)
    served = model(**inputs).logits[0, -1]
    with apply(stock, config):
        torch.testing.assert_close(served, stock(**inputs).logits[0, -1])
    for other in (replace(config, merge="bipartite"), replace(config, encoder_ratio=1.0)):
        with apply(stock, other):
            assert not torch.allclose(served, stock(**inputs).logits[0, -1], atol=1e-4)


def test_a_batch_and_a_direct_call_get_the_same_preprocessing(exported):
    _, processor = load(exported)
    chats = [ask({"type": "video", "video": noise_video(seed)}) for seed in (1, 2)]
    batch = processor.apply_chat_template(chats, **CHAT)
    singles = [processor.apply_chat_template(chat, **CHAT) for chat in chats]
    for name in ("input_ids", "pixel_values_videos"):
        torch.testing.assert_close(batch[name], torch.cat([single[name] for single in singles]))

    chat = ask({"type": "image", "image": noise_image(1)})
    direct = processor(images=[noise_image(1)], text=processor.apply_chat_template(chat), return_tensors="pt")
    assert direct["image_grid_thw"].tolist() == [[1, 24 // 4, 32 // 4]]
    with pytest.raises(ValueError, match="apply_chat_template"):
        processor(videos=[[noise_image(1)] * 16], text="<video>")


def test_a_pipeline_runs_the_setting(exported):
    pipeline = hf.pipeline("image-text-to-text", str(exported), trust_remote_code=True, device="cpu")
    lengths = []
    for layer in pipeline.model.get_decoder().layers:
        layer.mlp.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    pipeline(ask({"type": "image", "image": noise_image(1)}), max_new_tokens=1)
    assert [length - lengths[-1] for length in lengths] == [6, 6, 4, 2, 0, 0]  # 32 × 24 pixels are 12 tokens


@pytest.mark.parametrize(
    "loader",
    [
        lambda folder: hf.AutoModelForImageTextToText.from_pretrained(folder, trust_remote_code=False),
        lambda folder: hf.AutoProcessor.from_pretrained(folder, trust_remote_code=False),
        lambda folder: hf.pipeline("image-text-to-text", folder, trust_remote_code=False),
        lambda folder: hf.Qwen2_5_VLForConditionalGeneration.from_pretrained(folder),
    ],
)
def test_nothing_loads_it_unreduced(exported, loader):
    with pytest.raises((ValueError, OSError), match=r"trust_remote_code|no file named"):
        loader(str(exported))


def test_it_takes_a_copy_of_its_model_and_no_other(exported, checkpoint, tmp_path, monkeypatch, caplog):
    copy = shutil.copytree(checkpoint("qwen2_5_vl"), tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.setenv("AIM_TUNE_MODEL", str(copy))
    with caplog.at_level(logging.WARNING, "aim_tune"):
        load(exported)
    assert "ratio 0.5, l1 2, l2 5, question ranker, 4 frames, 32 px" in caplog.text

    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(ValueError, match=r"another model: its model\.safetensors is different"):
        load(exported)


def test_it_refuses_another_release_of_transformers(exported, tmp_path):
    config = shutil.copytree(exported, tmp_path / "older") / "config.json"
    stored = json.loads(config.read_text())
    assert stored["requires"] in (exported / "requirements.txt").read_text().splitlines()
    config.write_text(json.dumps(stored | {"requires": "transformers<5"}))
    with pytest.raises(ImportError, match=r"requirements\.txt"):
        load(config.parent)


def test_a_model_that_changed_after_tuning_is_not_exported(run_of, tmp_path, command):
    model = save_checkpoint("llava", tmp_path / "model")
    run = run_of(model, ratio=0.5, target="vllm")
    (weights := model / "model.safetensors").write_bytes(weights.read_bytes()[:-4] + b"fine")
    code, _, errors = command("export", run)
    assert (code, "has moved or changed" in errors) == (2, True)


@pytest.mark.real_model
def test_transformers_serve_passes_with_the_export_and_fails_without(run_of, tmp_path, command):
    run = run_of(SMOLVLM, None, limit=8, image_size=512, ratio=0.5, l1=8, l2=24, floor=0.0, ranker="question")
    folder = export_run(run, out=tmp_path / "it's an export").folder
    dtype = ["--dtype", choose_dtype(None)]  # a CPU that emulates 16 bits is eight times slower in them
    with serving([folder / "serve.sh", *dtype], tmp_path / "export.log") as url:
        code, output, errors = command("verify", run, "--url", url, "--concurrency", 2, "--json")
    verdict = json.loads(output or "{}")
    assert code == 0, output + errors
    assert verdict["layers"]["measured"] == [32] * 8 + list(range(30, 0, -2)) + [0] * 7
    assert verdict["items"] == len(load_holdout(run).items)
    assert (tmp_path / "export.log").read_text().count("Serving the tuned setting") == 1

    with serving(["transformers", "serve", SMOLVLM, *dtype, "--host", "127.0.0.1"], tmp_path / "stock.log") as url:
        code, output, errors = command("verify", run, "--url", url, "--timeout", 300)
    assert (code, "The server is unreduced" in output) == (1, True), output + errors
