"""The commands that exports write: what they pin, and when they need no plugin."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers as hf

from aim_tune import AimConfig, InputError, Result
from aim_tune.export.manifest import Manifest, setting_id
from aim_tune.export.plugin.seams import VllmChanged, extended, intercept_forward, looking_in_vllm, overrides
from aim_tune.export.write import export_run
from aim_tune.inputs import chat as tuners_prompt
from tests.checkpoints import noise_image, save_checkpoint
from tests.evaluate.test_adapters import save_adapter

STORED = Path(__file__).parents[1] / "stored"
ONEVISION = "llava-hf/llava-onevision-qwen2-7b-ov-hf"


def flag(export, name):
    return json.loads(export.serve[export.serve.index(name) + 1]) if name in export.serve else None


@pytest.mark.parametrize(
    ("family", "setting", "needs_plugin"),
    [
        ("idefics3", dict(image_size=32), False),
        ("idefics3", dict(image_size=48), True),  # a tile and a half
        ("llava_next", dict(image_size=24), True),
        ("gemma3", {}, False),
        ("qwen2_vl", dict(frames=4), True),
    ],
)
def test_vllm_gets_a_plugin_only_where_its_flags_fall_short(family, setting, needs_plugin, run_choosing, checkpoint):
    written = export_run(run_choosing(checkpoint(family), AimConfig(**setting)), "vllm")
    has_code = any(written.folder.rglob("*.py"))
    assert [has_code, bool(written.install), "--hf-overrides" in written.serve] == [needs_plugin] * 3
    assert flag(written, "--max-model-len") == -1
    if family == "idefics3":
        assert flag(written, "--mm-processor-kwargs") == {"size": {"longest_edge": setting["image_size"]}}


def test_every_server_thinks_as_little_as_the_tuner(run_choosing, tmp_path):
    model = save_checkpoint("qwen3_5", tmp_path / "model")
    template = model / "chat_template.jinja"
    template.write_text(template.read_text() + "{% if enable_thinking is not false %}<think>{% endif %}")
    run = run_choosing(model, AimConfig(image_size=40))
    processor = hf.AutoProcessor.from_pretrained(model)
    asked = [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}]
    tuned = tuners_prompt(processor, asked)

    def prompt(**options):
        return processor.apply_chat_template(asked, add_generation_prompt=True, **options)

    names = dict.fromkeys(("vllm", "sglang"), "--default-chat-template-kwargs")
    for target, name in (names | {"llama.cpp": "--chat-template-kwargs"}).items():
        assert prompt(**flag(export_run(run, target), name)) == tuned != prompt()


def test_vllms_area_limit_gives_the_tokens_that_were_measured(run_choosing, checkpoint):
    written = export_run(run_choosing(checkpoint("qwen2_vl"), AimConfig(image_size=40)), "vllm")
    processor = hf.AutoProcessor.from_pretrained(checkpoint("qwen2_vl"))
    options = flag(written, "--mm-processor-kwargs")
    grid = processor.image_processor(noise_image(0), **options["images_kwargs"])["image_grid_thw"]
    assert grid.tolist() == [[1, 32 // 4, 40 // 4]] and not written.install
    assert "--default-chat-template-kwargs" not in written.serve


def test_a_run_with_no_commit_serves_the_latest(run_of, checkpoint, tmp_path, monkeypatch):
    """As a preset's run on data has."""
    folder = shutil.copytree(run_of(checkpoint("qwen2_vl"), ratio=0.5, target="vllm"), tmp_path / "run")
    run = Result.load(folder)
    unpinned = replace(run, model=ONEVISION, provenance=run.provenance | {"revision": None})
    (folder / "result.json").write_text(unpinned.to_json())
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: str(checkpoint("qwen2_vl")))
    written = export_run(folder)
    manifest = Manifest.load(written.folder / "aim_manifest.json")
    assert written.serve[2] == ONEVISION and "--revision" not in written.serve and all(written.serve)
    assert f"; {ONEVISION}; " in str(manifest) and manifest.id == setting_id(None, run.chosen.config)
    manifest.check_model(ONEVISION, "whatever vLLM resolved")
    with pytest.raises(InputError, match="not for a/b"):
        manifest.check_model("a/b", None)


def test_the_published_plan_exports_with_no_network(command, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    assert command("--device", "a100", "--budget-tflops", 15, "--out", "plan")[0] == 0
    code, output, errors = command("export", "plan", "--out", "out")
    manifest = Manifest.load(tmp_path / "out" / "aim_manifest.json")
    assert code == 0, errors
    assert (manifest.model, manifest.config, manifest.quality) == (ONEVISION, AimConfig(0.25, 14, 22), None)
    assert manifest.published == {"benchmark": "VideoMME", "accuracy": 58.2, "baseline_accuracy": 58.2}
    for text in (output, str(manifest)):
        assert "published in the AIM paper and not measured" in text
    assert "verify" not in output
    assert "no items or answers" in command("verify", "plan", "--url", "http://127.0.0.1:1")[2]

    # A tiny model of the same family stands in for a copy of the paper's.
    monkeypatch.setenv("AIM_TUNE_MODEL", str(checkpoint("llava_onevision")))
    model = hf.AutoModelForImageTextToText.from_pretrained(tmp_path / "out", trust_remote_code=True)
    processor = hf.AutoProcessor.from_pretrained(tmp_path / "out", trust_remote_code=True)
    chat = [{"role": "user", "content": [{"type": "image", "image": noise_image(0)}]}]
    inputs, lengths = processor.apply_chat_template(chat, tokenize=True, return_dict=True, return_tensors="pt"), []
    model.get_decoder().layers[0].mlp.register_forward_pre_hook(lambda _, given: lengths.append(given[0].shape[1]))
    model(**inputs)
    assert inputs["input_ids"].shape[1] - lengths[0] == 48  # three quarters of 16 + 6 × 8 tokens
    with pytest.raises(InputError, match="a model of type llava"):
        manifest.check_model(str(checkpoint("llava")), None)


def test_a_published_plan_for_vllm_takes_a_setting_that_only_merges(command, tmp_path):
    command("--device", "a100", "--budget-tflops", 15, "--target", "vllm", "--out", "plan")
    written = export_run(tmp_path / "plan")
    assert (written.manifest.config, written.manifest.published["accuracy"]) == (AimConfig(0.125), 56.6)
    assert written.serve[:5] == ("vllm", "serve", ONEVISION, "--max-model-len", "-1") and written.install


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_manifest_opens_whole(version):
    path = STORED / str(version) / "aim_manifest.json"
    stored, manifest = json.loads(path.read_bytes()), Manifest.load(path)
    again = json.loads(manifest.to_json())
    assert stored["format_version"] == version and stored.pop("config").items() <= again["config"].items()
    assert stored.items() <= again.items()
    assert manifest.id == "aim-66c5fc72c5" and "measured on 3 held-out items" in str(manifest)


def test_the_plugin_stops_where_vllm_has_changed(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__="9.1"))

    class Ours:
        @overrides
        def count(self):
            return super().count() // 2

        def helper(self):
            pass

    class Tested:
        def count(self):
            return 8

        def forward(self, x):
            return x

    assert extended("Model", Tested, [Ours])().count() == 4
    with pytest.raises(VllmChanged, match=r"vLLM 9\.1: Later has no method count\. It was tested on vLLM 0\.32"):
        extended("Model", type("Later", (), {}), [Ours])
    with pytest.raises(VllmChanged, match=r"Tested\.forward has no argument pixels"):
        intercept_forward(Tested(), print, "x", "pixels")
    with pytest.raises(VllmChanged, match="Moved"), looking_in_vllm():
        from vllm import Moved  # noqa: F401


def test_an_adapters_run_is_refused_with_a_way_out(run_of, checkpoint, tmp_path, command):
    save_adapter(checkpoint("llava"), tmp_path / "adapter")
    run = run_of(tmp_path / "adapter", ratio=0.5)
    for target in ("transformers", "vllm"):
        code, _, errors = command("export", run, "--target", target)
        assert (code, f"Merge it into {checkpoint('llava')}" in errors) == (2, True), errors
