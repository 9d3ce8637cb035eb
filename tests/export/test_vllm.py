"""The plugin inside the real vLLM, in the environment that scripts/test_vllm.sh makes for it."""

import json
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from statistics import median

import pytest
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing

from aim_tune import AimConfig, apply, prepare
from aim_tune.data.video import encode_video
from aim_tune.export.write import export_run
from analytic.families import VLLM_FAMILIES as FAMILIES
from studies.servers import VLLM_ON_CPU, vllm_variables
from tests.checkpoints import _processor, noise_image, noise_png, noise_video
from tests.export.servers import SMOLVLM, data_url, environment, serving
from tests.tiny import CONFIGS, tiny_model

PYTHON = os.environ.get("AIM_TUNE_VLLM_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="run by scripts/test_vllm.sh")

# Steps of 32 tokens cut every prompt, and most of its frames. The cache cannot hold Qwen's whole context.
SMALL = [
    *("--enforce-eager", "--kv-cache-memory-bytes", str(2**24), "--max-num-seqs", "8"),
    *("--enable-chunked-prefill", "--max-num-batched-tokens", "32", "--enable-prefix-caching", "--block-size", "32"),
]
FRAMES, IMAGE_SIZE = 4, 56
LONG_CLIP = dict(ratio=0.5, frames=96)
SETTINGS = {
    "merge": dict(ratio=0.3, merge="ward", encoder_ratio=0.55),
    "downscale": dict(ratio=0.3, merge="ward", encoder_ratio=0.4, encoder_method="downscale"),
    "encoder": dict(encoder_ratio=0.4, encoder_method="downscale"),
    "weighted": dict(ratio=0.3, weighted=True),
    "long": LONG_CLIP,
    "flags": dict(frames=None, image_size=32),
}
# Each case starts an engine. Every family has Ward's merge, and every kind of encoder has both methods.
CASES = [
    *("llava-merge", "llava_next-downscale", "llava_onevision-merge", "llava_onevision-downscale"),
    *("idefics3-merge", "smolvlm-downscale", "qwen2_vl-merge", "qwen2_vl-encoder"),
    *("qwen2_5_vl-merge", "qwen2_5_vl-downscale", "qwen3_vl-merge", "qwen3_vl_moe-downscale"),
    *("qwen3_5-merge", "qwen3_5_moe-downscale"),
    *("qwen2_vl-weighted", "qwen3_vl-long", "llava_onevision-long", "idefics3-flags", "qwen2_5_vl-flags"),
]
QWEN_NAMES = {
    "<image>": "<|image_pad|>",
    "<video>": "<|video_pad|>",
    "<start>": "<|vision_start|>",
    "<end>": "<|vision_end|>",
}
REFUSED_CASE = "qwen2_5_vl-merge"
REFUSALS = {
    "are not supported": lambda words, _: {"words": [word.replace('["Aim', '["AimNotInstalled') for word in words]},
    "is another model": lambda words, other: {"words": [str(other), *words[1:]]},
    "--media-io-kwargs": lambda words, _: {"words": [*words, "--media-io-kwargs", '{"video": {"video_backend": "a"}}']},
    "--video-pruning-rate": lambda words, _: {"words": [*words, "--video-pruning-rate", "0.5"]},
    "has no method _postprocess_prompt. It was tested on vLLM 0.32": lambda *_: {
        "without": "vllm.multimodal.processing:BaseMultiModalProcessor._postprocess_prompt"
    },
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
            processor.video_processor.size = {"shortest_edge": 64, "longest_edge": 96 * 56**2}  # room for a long clip
        if family.startswith("qwen3_5"):
            text |= dict(linear_key_head_dim=128, linear_value_head_dim=128)
            processor.chat_template += "{% if enable_thinking is not false %}<think>{% endif %}"
        if family == "qwen3_5_moe":
            text |= dict(moe_intermediate_size=32, shared_expert_intermediate_size=32)
        vision["out_hidden_size" if "out_hidden_size" in vision else "hidden_size"] = 64
    if family == "llava":  # as Vicuna's tokenizer does, whose chat template has no start token
        processor.tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tiny_model(family, text_config=text, vision_config=vision).save_pretrained(folder)
    processor.save_pretrained(folder)
    # vLLM knows weights by the names and layout that published checkpoints have.
    weights = {
        re.sub(r"^vision_tower\.(?!vision_model)", "vision_tower.vision_model.", name): (
            weight.mT.contiguous() if ".experts." in name and family == "qwen3_vl_moe" else weight
        )
        for name, weight in load_file(folder / "model.safetensors").items()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    if family.startswith("qwen"):
        for file in (*folder.glob("tokenizer*.json"), folder / "chat_template.jinja"):
            file.write_text(re.sub("|".join(QWEN_NAMES), lambda match: QWEN_NAMES[match[0]], file.read_text()))
    return folder


def prompts(family, config):
    wide, tall = ("image", noise_png(1, (160, 90))), ("image", noise_png(2, (40, 50)))
    if not config.reduces:  # an area limit holds for the shape of image that the run had
        return [[("image", noise_png(seed))] for seed in (1, 2)]
    if config.frames == LONG_CLIP["frames"]:
        return [[("video", encode_video((noise_image(frame) for frame in range(120)), (80, 60), 2))]]
    clip, several = ("video", noise_video(3)), [[wide, tall]] if FAMILIES[family].several_images else []
    return [[wide], [tall], *several, *([[clip], [clip, tall]] if FAMILIES[family].video else [])]


def chat(media, part):
    question = {"type": "text", "text": "Is it red, or is it some other colour than that?"}
    return [{"role": "user", "content": [*(part(*each) for each in media), question]}]


def as_url(kind, content):
    url = data_url("image/png" if kind == "image" else "video/mp4", content)
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def setting_of(case):
    family, _, name = case.partition("-")
    frames = FRAMES if FAMILIES[family].video else None
    return family, dict(frames=frames, image_size=IMAGE_SIZE) | SETTINGS[name]


def dtype_of(family):
    return "bfloat16" if family.startswith("qwen3_5") else "float32"  # vLLM's linear attention takes no other on a CPU


@pytest.fixture(scope="module")
def tiny_results(request, run_choosing, tmp_path_factory):
    """The model folder of each selected case, and what vLLM made of its export."""
    selected = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]
    models, jobs, folder = {}, {}, tmp_path_factory.mktemp("vllm")
    for case in [case for case in CASES if any(params.get("case") == case for params in selected)]:
        family, setting = setting_of(case)
        models[family] = models.get(family) or save_wide_checkpoint(family, folder / family)
        config = AimConfig(**setting)
        written = export_run(run_choosing(models[family], config), "vllm")
        assert bool(written.install) == config.reduces
        words = [*written.serve[2:], *SMALL, "--dtype", dtype_of(family)]
        chats = [chat(media, as_url) for media in prompts(family, config)]
        jobs[case] = dict(folder=str(written.folder), words=words, chats=chats)
    if any("message" in params for params in selected) and REFUSED_CASE in jobs:
        job, other = jobs[REFUSED_CASE], save_wide_checkpoint("qwen2_5_vl", folder / "other")
        (other / "model.safetensors").write_bytes((other / "model.safetensors").read_bytes()[:-4] + b"\1\2\3\4")
        jobs |= {message: job | change(job["words"], other) for message, change in REFUSALS.items()}
    (folder / "jobs.json").write_text(json.dumps(jobs))
    words = [PYTHON, "-P", Path(__file__).with_name("inside_vllm.py"), "jobs.json", "results.json"]
    with (folder / "log").open("w") as log:
        variables = environment(VLLM_ENABLE_V1_MULTIPROCESSING="0", PYTHONPATH="")
        subprocess.run(words, env=variables, cwd=folder, stdout=log, stderr=log, check=True, timeout=1200)
    return models, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_vllm_computes_what_the_tuner_scored(case, tiny_results):
    (models, results), (family, setting) = tiny_results, setting_of(case)
    assert isinstance(results[case], list), results[case]
    model = hf.AutoModelForImageTextToText.from_pretrained(models[family], dtype=dtype_of(family))
    processor, config = hf.AutoProcessor.from_pretrained(models[family]), AimConfig(**setting)
    lengths = []
    model.get_decoder().layers[0].mlp.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))

    def error(media, served, config):
        """The largest difference in a log-probability, along the answer that vLLM gave."""
        inputs = prepare(processor, chat(media, lambda kind, content: {"type": kind, kind: content}), config)
        start = inputs["input_ids"].shape[1]
        lengths.clear()
        with apply(model, config):
            steps = model.generate(
                **inputs,
                max_new_tokens=3,
                prefix_allowed_tokens_fn=lambda _, ids: [served["tokens"][len(ids) - start]],
                output_logits=True,
                return_dict_in_generate=True,
            ).logits
        expected = [logits[0].log_softmax(dim=0).tolist() for logits in steps]
        pairs = zip(expected, served["logprobs"], strict=True)
        return max(abs(own[int(token)] - value) for own, top in pairs for token, value in top.items())

    asked, errors = [*zip(prompts(family, config) * 2, results[case], strict=True)], []
    for media, served in asked:
        errors.append(error(media, served, config))
        assert served["prompt_tokens"] == lengths[0]
    # Rounding to bfloat16 can change a match or an expert, which moves single prompts further.
    summary, tolerance = (max, 1e-3) if dtype_of(family) == "float32" else (median, 0.15)
    assert summary(errors) < tolerance, errors
    # The tolerance must be too small to hide a step that did not run.
    for step in ("ratio", "encoder_ratio"):
        if step in setting:
            assert error(*asked[0], replace(config, **{step: 1.0})) > 2 * tolerance
    if not family.startswith("qwen3_5"):  # its cache's blocks are longer than these prompts
        assert any(served["cached_tokens"] for served in results[case])


@pytest.mark.parametrize("case", [REFUSED_CASE])
@pytest.mark.parametrize("message", REFUSALS)
def test_vllm_does_not_start_with_what_was_not_measured(case, message, tiny_results):
    assert message in tiny_results[1][message]


@pytest.fixture
def real_run(run_of):
    setting = dict(ratio=0.25, merge="ward", encoder_ratio=0.55, encoder_method="merge", image_size=512)
    return run_of(SMOLVLM, None, limit=24, target="vllm", **setting)


@pytest.mark.real_model
def test_the_exported_server_passes(real_run, tmp_path, command):
    written, log = export_run(real_run), tmp_path / "log"
    variables = vllm_variables(PYTHON, written, tmp_path / "plugin")
    with serving([written.folder / "serve.sh", *VLLM_ON_CPU], log, **variables) as url:
        code, output, errors = command("verify", real_run, "--url", url, "--concurrency", 8, "--json")
    assert code == 0, output + errors
    verdict = json.loads(output)
    assert verdict["first_token"]["concurrency"] == 8
    assert {count["unreduced"] - count["predicted"] for count in verdict["media_tokens"]} == {64 - 16}
    assert log.read_text().count("Serving the tuned setting") == 1


@pytest.mark.real_model
def test_the_stock_server_fails(real_run, tmp_path, command):
    stock = ["vllm", "serve", SMOLVLM, "--mm-processor-kwargs", '{"size": {"longest_edge": 512}}', *VLLM_ON_CPU]
    # The plugin is installed, and must leave other models alone.
    variables = vllm_variables(PYTHON, export_run(real_run), tmp_path / "plugin")
    with serving([*stock, "--max-model-len", "-1", "--host", "127.0.0.1"], tmp_path / "log", **variables) as url:
        code, output, errors = command("verify", real_run, "--url", url)
    assert (code, "The server is unreduced" in output) == (1, True), output + errors
