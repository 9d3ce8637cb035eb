"""Where and in what a model runs, on made-up cards, and the checkpoints that cannot run."""

import json
import shutil
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForImageTextToText

from aim_tune import Budget, InputError, tune
from aim_tune.evaluate import loading
from aim_tune.evaluate.loading import best_device, device_map, load_model, local_machine
from aim_tune.model_files import question_tokens, read_model
from tests.checkpoints import save_slice
from tests.tiny import LAYERS

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 513028808\n".encode()


@pytest.fixture
def cards(monkeypatch):
    """Two cards, which only answer questions about themselves."""
    cards = SimpleNamespace(count=2, free_gb=80, capability=(9, 0), selected=[])
    answers = {
        "accelerator.current_accelerator": lambda **_: torch.device("cuda"),
        "accelerator.device_count": lambda: cards.count,
        "accelerator.set_device_index": cards.selected.append,
        "cuda.is_available": lambda: True,
        "cuda.device_count": lambda: cards.count,
        "cuda.get_device_name": lambda _: "NVIDIA H100",
        "cuda.get_device_capability": lambda: cards.capability,
        "cuda.is_bf16_supported": lambda including_emulation: including_emulation or cards.capability >= (8, 0),
        "cuda.mem_get_info": lambda _: (cards.free_gb * 1e9, 85e9),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(f"torch.{name}", answer)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    return cards


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llava"), tmp_path / "model")


def quantized(folder, scheme):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    return read_model(str(folder))


def seven_billion(folder, scheme):
    text = dict(model_type="llama", num_hidden_layers=32, hidden_size=4096, intermediate_size=11008)
    (folder / "config.json").write_text(json.dumps({"model_type": "llava", "text_config": text, "vision_config": {}}))
    return quantized(folder, scheme)


@pytest.mark.parametrize(
    ("free_gb", "dtype", "spread"), [(23, "bfloat16", False), (15, "float16", True), (23, "float32", True)]
)
def test_a_model_is_spread_only_if_one_card_cannot_hold_it(cards, free_gb, dtype, spread):
    cards.free_gb = free_gb
    assert device_map(read_model("llava-ov-7b"), dtype) == ("auto" if spread else torch.device("cuda", 0))


def test_quantized_weights_count_at_the_width_in_which_they_run(cards, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.utils.is_kernels_available", lambda: True)
    cards.free_gb, files = 12, seven_billion(tmp_path, {"quant_method": "fp8"})
    assert device_map(files, "bfloat16") == torch.device("cuda", 0)
    cards.capability = (8, 0)
    assert device_map(files, "bfloat16") == "auto"


def test_under_torchrun_each_process_selects_its_own_card_and_keeps_to_it(cards, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert (best_device(), cards.selected) == (torch.device("cuda", 1), [1])
    cards.free_gb = 1
    assert device_map(read_model("llava-ov-7b"), "bfloat16") == torch.device("cuda", 1)


def test_a_search_on_a_spread_qwen3_vl_gives_the_result_of_a_whole_one(checkpoint, tmp_path, monkeypatch):
    model, data = checkpoint("qwen3_vl"), save_slice(tmp_path / "slice", media=2, labelled=False)

    def search(out):
        monkeypatch.setenv("AIM_TUNE_CACHE", f"{out}-cache")
        run = tune(model, data, budget=Budget(fraction=0.7), trials=1, dtype="float32", out=out)
        holdout = json.loads((out / "holdout.json").read_text())
        return [(each.config, round(each.loss, 5)) for each in run.trials], holdout["answers"], holdout["maps"]

    whole = search(tmp_path / "whole")
    places = {f"model.language_model.layers.{number}": "disk" if number % 2 else "cpu" for number in range(LAYERS)}
    places |= {f"model.language_model.{name}": "cpu" for name in ("embed_tokens", "norm", "rotary_emb")}
    monkeypatch.setattr(loading, "device_map", lambda *_: places | {"model.visual": "cpu", "lm_head": "cpu"})
    assert load_model(read_model(str(model)), "float32").get_decoder().layers[1].mlp.up_proj.weight.is_meta
    assert search(tmp_path / "spread") == whole


def test_a_card_that_torch_cannot_start_is_named_before_the_cpu_takes_over(checkpoint, monkeypatch, caplog):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).\nPlease update it.")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: None)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: True)
    monkeypatch.setattr("torch.cuda.init", too_old)
    files = read_model(str(checkpoint("llava")))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert local_machine(files, None).note is None

    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    machine = local_machine(files, None)
    assert "CPU" in machine.name and "too old (found version 12020). Please" in machine.note
    load_model(files, "float32")
    assert machine.note in caplog.text

    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    assert "built without CUDA" in local_machine(files, None).note
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert local_machine(files, None).note is None


def test_gemma_never_gets_float16_by_default(checkpoint, cards):
    gemma, llava = (read_model(str(checkpoint(family))) for family in ("gemma3", "llava"))
    cards.capability = (7, 5)
    assert [local_machine(files, None).dtype for files in (gemma, llava)] == ["bfloat16", "float16"]
    assert "overflow" in local_machine(gemma, "float16").note


def test_awq_is_said_to_run_in_the_float16_that_its_kernels_need(copy, cards, monkeypatch):
    monkeypatch.setattr("transformers.quantizers.quantizer_awq.is_gptqmodel_available", lambda: True)
    files = quantized(copy, AWQ)
    assert local_machine(files, None) == loading.LocalMachine("NVIDIA H100", "float16")
    assert local_machine(files, "bfloat16").dtype == "float16"


@pytest.mark.parametrize(
    ("scheme", "package", "named"),
    [
        (AWQ, "gptqmodel", "gptqmodel"),
        ({"quant_method": "gptq", "bits": 4}, "optimum", "optimum"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes", "bitsandbytes"),
        ({"load_in_8bit": True}, "bitsandbytes", "bitsandbytes"),
        ({"quant_method": "compressed-tensors", "format": "pack-quantized"}, "compressed_tensors", "compressed"),
        ({"quant_method": "homemade"}, "homemade", "Unknown quantization type"),
    ],
)
def test_quantized_weights_without_their_package_get_one_line(copy, command, scheme, package, named):
    if find_spec(package):
        pytest.skip(f"{package} is installed")
    quantized(copy, scheme)
    code, _, errors = command("eval", "--model", copy, "--data", save_slice(copy.parent / "slice", 1), "--ratio", 0.5)
    assert (code, errors.count("Error:"), named in errors.splitlines()[-1]) == (2, 1, True), errors
    assert command("cost", "--model", copy)[0] == 0


def test_fp8_without_its_kernels_is_refused_only_where_it_would_use_them(copy, cards, monkeypatch):
    monkeypatch.setattr("transformers.utils.is_kernels_available", lambda: False)
    files = quantized(copy, {"quant_method": "fp8"})
    with pytest.raises(InputError, match=r"transformers\[kernels\]"):
        local_machine(files, None)
    cards.capability = (8, 0)
    assert local_machine(files, None).dtype == "bfloat16"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole[:20], "cut short"),
        (lambda whole: b"", "cut short"),
        (lambda whole: LFS_POINTER, "git lfs pull"),
    ],
)
def test_broken_weights_are_named_before_they_load(copy, damage, message):
    (copy / "pytorch_model.bin").write_bytes(LFS_POINTER)  # never loaded, so it does no harm
    assert local_machine(read_model(str(copy)), "float32").dtype == "float32"
    weights = copy / "model.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(InputError, match=f"model.safetensors .*{message}"):
        local_machine(read_model(str(copy)), None)


def test_a_missing_shard_a_cut_pickle_and_an_unfetched_tokenizer_are_named(copy):
    model = AutoModelForImageTextToText.from_pretrained(copy)
    (copy / "model.safetensors").unlink()
    model.save_pretrained(copy, max_shard_size="200KB")
    (shard := sorted(copy.glob("model-*.safetensors"))[1]).unlink()
    with pytest.raises(InputError, match=f"{shard.name} is missing"):
        local_machine(read_model(str(copy)), None)

    (copy / "model.safetensors.index.json").unlink()
    torch.save(model.state_dict(), pickled := copy / "pytorch_model.bin")
    pickled.write_bytes(pickled.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"^Cannot load the weights of [^\n]*$"):
        load_model(read_model(str(copy)), "float32")

    (copy / "tokenizer.json").write_bytes(LFS_POINTER)
    with pytest.raises(InputError, match="Git LFS pointer"):
        question_tokens(read_model(str(copy)), ["Why?"])
