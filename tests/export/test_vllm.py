"""The plugin inside the real vLLM, in the environment that scripts/test_vllm.sh makes for it."""

import json
import os
import re
import subprocess
from pathlib import Path
from urllib.request import urlopen

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing

from aim_tune import AimConfig, apply, prepare
from aim_tune.evaluate.loading import choose_dtype
from aim_tune.export.write import export_run
from analytic.families import VLLM_FAMILIES as FAMILIES
from tests.checkpoints import _processor, noise_png, noise_video
from tests.export.servers import SMOLVLM, data_url, environment, serving
from tests.tiny import CONFIGS, tiny_model

PYTHON = os.environ.get("AIM_TUNE_VLLM_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="run by scripts/test_vllm.sh")

# Steps of 32 tokens cut every prompt, and most of its frames.
SMALL = [
    *("--enforce-eager", "--max-model-len", "1024", "--kv-cache-memory-bytes", str(2**28), "--max-num-seqs", "8"),
    *("--enable-chunked-prefill", "--max-num-batched-tokens", "32", "--enable-prefix-caching", "--block-size", "32"),
]
RATIO, FRAMES, IMAGE_SIZE = 0.3, 4, 56
QWEN_NAMES = {
    "<image>": "<|image_pad|>",
    "<video>": "<|video_pad|>",
    "<start>": "<|vision_start|>",
    "<end>": "<|vision_end|>",
}
OPTIONS = {
    "are not supported": lambda words, _: [word.replace('["Aim', '["AimNotInstalled') for word in words],
    "is another model": lambda words, other: [str(other), *words[1:]],
    "--media-io-kwargs": lambda words, _: [*words, "--media-io-kwargs", '{"video": {"video_backend": "opencv"}}'],
    "--video-pruning-rate": lambda words, _: [*words, "--video-pruning-rate", "0.5"],
}


def save_wide_checkpoint(family, folder):
    """A tiny model with heads that vLLM's CPU kernel takes, and with the token names that its Qwen code expects."""
    text = CONFIGS[family]["text_config"] | dict(
        hidden_size=64, num_attention_heads=2, num_key_value_heads=1, head_dim=32
    )
    vision, processor = dict(CONFIGS[family]["vision_config"]), _processor(family)
    if family.startswith("qwen"):
        text["rope_parameters"] = text["rope_parameters"] | dict(mrope_section=[6, 5, 5], rope_theta=100.0)
        if family.startswith("qwen3"):
            text["rope_parameters"]["mrope_interleaved"] = text["norm_topk_prob"] = True
            # vLLM normalises videos as images. Published checkpoints have one mean and deviation for both.
            processor.image_processor.image_mean = processor.image_processor.image_std = (0.5, 0.5, 0.5)
        vision["out_hidden_size" if "out_hidden_size" in vision else "hidden_size"] = 64
    if family == "llava":  # as Vicuna's tokenizer does, whose chat template has no start token
        processor.tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tiny_model(family, text_config=text, vision_config=vision).save_pretrained(folder)
    processor.save_pretrained(folder)
    # vLLM knows weights by the names and layout that published checkpoints have.
    weights = {
        re.sub(r"^vision_tower\.(?!vision_model)", "vision_tower.vision_model.", name): (
            weight.mT.contiguous() if ".experts." in name else weight
        )
        for name, weight in load_file(folder / "model.safetensors").items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    if family.startswith("qwen"):
        for file in (*folder.glob("tokenizer*.json"), folder / "chat_template.jinja"):
            file.write_text(re.sub("|".join(QWEN_NAMES), lambda match: QWEN_NAMES[match[0]], file.read_text()))
    return folder


def merging(family):
    """The two merges take turns, since each family starts an engine of its own."""
    return {"weighted": True} if list(FAMILIES).index(family) % 2 else {"merge": "ward"}


def prompts(family):
    wide, tall, clip = ("image", noise_png(1, (160, 90))), ("image", noise_png(2, (40, 50))), ("video", noise_video(3))
    several = [[wide, tall]] if family != "llava_onevision" else []
    return [[wide], [tall], *several, *([[clip], [clip, tall]] if FAMILIES[family].video else [])]


def chat(media, part):
    question = {"type": "text", "text": "Is it red, or is it some other colour than that?"}
    return [{"role": "user", "content": [*(part(*each) for each in media), question]}]


def as_url(kind, content):
    url = data_url("image/png" if kind == "image" else "video/mp4", content)
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


@pytest.fixture(scope="module")
def tiny_results(request, run_of, tmp_path_factory):
    """Each selected family's model folder, and what vLLM made of its export."""
    selected = {item.callspec.params.get("family") for item in request.session.items if hasattr(item, "callspec")}
    models, jobs, folder = {}, {}, tmp_path_factory.mktemp("vllm")
    for family in [name for name in FAMILIES if name in selected]:
        models[family] = save_wide_checkpoint(family, folder / family)
        kind, frames = ("video", FRAMES) if FAMILIES[family].video else ("image", None)
        written = export_run(
            run_of(
                models[family],
                kind,
                ratio=RATIO,
                frames=frames,
                image_size=IMAGE_SIZE,
                target="vllm",
                **merging(family),
            )
        )
        words = [*written.serve[2:], *SMALL, "--dtype", "float32"]
        jobs[family] = dict(folder=str(written.folder), words=words, chats=[chat(m, as_url) for m in prompts(family)])
    if "qwen2_5_vl" in jobs:
        job, other = jobs["qwen2_5_vl"], save_wide_checkpoint("qwen2_5_vl", folder / "other")
        (other / "model.safetensors").write_bytes((other / "model.safetensors").read_bytes()[:-4] + b"\1\2\3\4")
        jobs |= {name: job | {"words": change(job["words"], other)} for name, change in OPTIONS.items()}
    (folder / "jobs.json").write_text(json.dumps(jobs))
    words = [PYTHON, "-P", Path(__file__).with_name("inside_vllm.py"), "jobs.json", "results.json"]
    with (folder / "log").open("w") as log:
        variables = environment(VLLM_ENABLE_V1_MULTIPROCESSING="0")
        subprocess.run(words, env=variables, cwd=folder, stdout=log, stderr=log, check=True, timeout=1200)
    return models, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("family", FAMILIES)
def test_vllm_computes_what_the_tuner_scored(family, tiny_results):
    models, results = tiny_results
    assert isinstance(results[family], list), results[family]
    model = hf.AutoModelForImageTextToText.from_pretrained(models[family])
    processor = hf.AutoProcessor.from_pretrained(models[family])
    config = AimConfig(RATIO, frames=FRAMES, image_size=IMAGE_SIZE, **merging(family))
    lengths = []
    model.get_decoder().layers[0].mlp.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    for media, served in zip(prompts(family) * 2, results[family], strict=True):
        inputs = prepare(processor, chat(media, lambda kind, content: {"type": kind, kind: content}), config)
        lengths.clear()
        with apply(model, config):
            steps = model.generate(**inputs, max_new_tokens=3, output_logits=True, return_dict_in_generate=True).logits
        kinds = [kind for kind, _ in media]
        assert served["prompt_tokens"] == lengths[0] < inputs["input_ids"].shape[1], kinds
        for logits, top in zip(steps, served["logprobs"], strict=True):
            expected = logits[0].log_softmax(dim=0)[[int(token) for token in top]]
            torch.testing.assert_close(
                torch.tensor([*top.values()]), expected, atol=1e-3, rtol=0, msg=f"{kinds}: {{}}".format
            )
    assert any(served["cached_tokens"] for served in results[family])


@pytest.mark.parametrize("family", ["qwen2_5_vl"])
@pytest.mark.parametrize("message", OPTIONS)
def test_vllm_does_not_start_with_what_was_not_measured(family, message, tiny_results):
    assert message in tiny_results[1][message]


@pytest.fixture
def real_run(run_of):
    return run_of(SMOLVLM, None, limit=24, image_size=512, ratio=0.25, target="vllm")


def api_server(written, *words):
    """The CPU build's own `vllm serve` does not start, so its server is run as a module."""
    more = [*SMALL, "--skip-mm-profiling", "--dtype", choose_dtype(None)]
    return [PYTHON, "-m", "vllm.entrypoints.openai.api_server", "--model", *written.serve[2:5], *words, *more]


@pytest.mark.real_model
def test_the_exported_server_passes(real_run, tmp_path, command):
    written, plugins = export_run(real_run), tmp_path / "plugins"
    subprocess.run([PYTHON, "-m", *written.install, "--quiet", "--no-deps", "--target", plugins], check=True)
    words, log = api_server(written, *written.serve[5:]), tmp_path / "log"
    with serving(words, log, PYTHONPATH=str(plugins)) as url:
        # The second time, the encoder's cache and the prefix cache hold every item.
        checks = [command("verify", real_run, "--url", url, "--concurrency", 8, "--json") for _ in range(2)]
        with urlopen(f"{url}/metrics", timeout=30) as response:
            hits = re.search(r"^vllm:prefix_cache_hits_total\S* (\S+)", response.read().decode(), re.MULTILINE)
    for code, output, errors in checks:
        assert code == 0, output + errors
        verdict = json.loads(output)
        assert verdict["first_token"]["concurrency"] == 8
        assert {count["unreduced"] - count["predicted"] for count in verdict["media_tokens"]} == {64 - 16}
    assert float(hits[1]) > 0
    assert log.read_text().count("Serving the tuned setting") == 1


@pytest.mark.real_model
def test_the_stock_server_fails(real_run, tmp_path, command):
    size = ["--mm-processor-kwargs", '{"size": {"longest_edge": 512}}', "--host", "127.0.0.1"]
    with serving(api_server(export_run(real_run), *size), tmp_path / "log") as url:
        code, output, errors = command("verify", real_run, "--url", url)
    assert (code, "The server is unreduced" in output) == (1, True), output + errors
