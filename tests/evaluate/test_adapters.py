"""A LoRA adapter as the model, against peft's own way of loading it."""

import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from aim_tune import AimConfig, Budget, InputError, apply, evaluate_setting, prepare, tune
from aim_tune.evaluate.loading import load_model, load_processor
from aim_tune.model_files import question_tokens, read_model, tuned_model
from tests.checkpoints import noise_image, save_slice


def save_adapter(base, folder, seed=0, **options):
    """It changes the encoder and the LLM."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj", "qkv"], init_lora_weights=False, **options)
    model = peft.get_peft_model(AutoModelForImageTextToText.from_pretrained(base), config)
    model.save_pretrained(folder)
    return model


def edit(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def base(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("qwen2_vl"), tmp_path / "base")


@pytest.fixture
def adapter(base, tmp_path):
    save_adapter(base, tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.parametrize(("family", "whole_modules"), [("qwen3_vl", None), ("llava", ["multi_modal_projector"])])
def test_an_adapter_computes_what_its_merged_model_does(family, whole_modules, checkpoint, tmp_path):
    merged = save_adapter(checkpoint(family), tmp_path, modules_to_save=whole_modules).merge_and_unload().eval()
    files, config = read_model(str(tmp_path)), AimConfig(ratio=0.5, l1=2, l2=5, encoder_ratio=0.5)
    content = [{"type": "image", "image": noise_image(0)}, {"type": "text", "text": "What?"}]
    inputs = prepare(load_processor(files), [{"role": "user", "content": content}], config)
    logits = []
    for model in (load_model(files, "float32"), merged, load_model(files.base, "float32")):
        with apply(model, config), torch.no_grad():
            logits.append(model(**inputs).logits[0, -1].softmax(0))
    torch.testing.assert_close(logits[0], logits[1], atol=1e-5, rtol=0)
    assert (logits[0] - logits[2]).abs().max() > 1e-3


def test_an_adapter_is_costed_as_its_base_and_can_be_searched_and_scored(base, adapter, command, tmp_path):
    data = save_slice(tmp_path / "slice", media=2, labelled=False)
    costs = [json.loads(command("cost", "--model", each, "--data", data, "--json")[1]) for each in (base, adapter)]
    assert costs[0] | {"model": ""} == costs[1] | {"model": ""}
    run = tune(adapter, data, budget=Budget(fraction=0.99), ratio=0.5, trials=1, dtype="float32", out=tmp_path / "run")
    moved = adapter.rename(tmp_path / "moved")
    assert tuned_model(run.model, run.provenance["revision"], tmp_path / "run", moved).base.folder == base
    assert evaluate_setting(moved, AimConfig(ratio=0.5), data, dtype="float32").items == 4


def test_it_is_known_by_its_own_content_and_by_its_bases(base, adapter):
    revisions = [read_model(str(each)).revision for each in (base, adapter)]
    for change in (
        lambda: save_adapter(base, adapter, seed=1),
        lambda: edit(adapter, lora_alpha=64),
        lambda: (base / "generation_config.json").write_text("{}"),
    ):
        change()
        revisions.append(read_model(str(adapter)).revision)
    assert len(set(revisions)) == 5
    with pytest.raises(InputError, match="moved or changed"):
        tuned_model(str(adapter), revisions[-2], adapter)
    edit(adapter, base_model_name_or_path=str(base.rename(base.with_name("moved"))))
    assert read_model(str(adapter)).revision == revisions[-1]


def test_a_processor_that_was_saved_with_it_wins(base, adapter):
    processor, (before,) = AutoProcessor.from_pretrained(base), question_tokens(read_model(str(adapter)), ["Why?"])
    processor.image_processor.size["longest_edge"] = 1024
    processor.chat_template = "Hi." + processor.chat_template
    processor.save_pretrained(adapter)
    files = read_model(str(adapter))
    assert files.shape.preprocessing.image_pixels[1] == 1024
    assert load_processor(files).chat_template.startswith("Hi.") and question_tokens(files, ["Why?"]) == [before + 3]


def test_an_adapter_and_a_base_on_the_hub_are_both_pinned(base, adapter, tmp_path, monkeypatch):
    edit(adapter, base_model_name_or_path="org/base")
    hub = {"org/base": base.rename(tmp_path / "b1"), "org/lora": adapter.rename(tmp_path / "a1")}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: hub[name])
    assert read_model("org/lora").revision == "a1+b1"
    hub = {name: folder.rename(folder.with_name(f"newer-{folder.name}")) for name, folder in hub.items()}
    files = tuned_model("org/lora", "a1+b1", tmp_path)
    assert (files.source, files.commit, files.base.source, files.base.commit) == ("org/lora", "a1", "org/base", "b1")


@pytest.mark.parametrize(
    ("name", "message"), [("/gone/base", "needs its base"), (None, "names no base"), ("adapter", "an adapter too")]
)
def test_a_base_that_cannot_be_used_is_named(adapter, name, message, monkeypatch):
    monkeypatch.chdir(adapter.parent)
    edit(adapter, base_model_name_or_path=name)
    with pytest.raises(InputError, match=f"{message}.*base_model_name_or_path"):
        read_model(str(adapter))


def test_an_adapter_that_would_load_only_in_part_is_refused(adapter):
    path = adapter / "adapter_model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(dict(list(weights.items())[1:]), path)
    with pytest.raises(InputError, match="lacks 1 of its weights"):
        load_model(read_model(str(adapter)), "float32")
    save_file(weights | {"base_model.model.elsewhere.lora_A.weight": torch.ones(2, 2)}, path)
    with pytest.raises(InputError, match="have no place"):
        load_model(read_model(str(adapter)), "float32")
