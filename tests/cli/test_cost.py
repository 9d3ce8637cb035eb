import json
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

from aim_tune.cli.app import _message, app
from analytic.errors import InputError
from tests.tiny import CONFIGS


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def cost(*arguments):
    return json.loads(run("cost", *arguments, "--json"))


def test_the_papers_setting_by_flags():
    report = cost("--model", "llava-ov-7b", "--ratio", 0.25, "--l1", 14, "--l2", 22, "--device", "A100")
    assert report["visual_tokens_per_layer"] == [1568] * 14 + list(range(1372, 0, -196)) + [0] * 7
    assert (round(report["llm_tflops"], 2), round(report["baseline"]["llm_tflops"], 2)) == (14.76, 99.63)
    assert round(report["vision_tflops"]) == 21
    assert report["roofline_ms"] < report["prefill_ms"] < report["ttft_ms"]
    assert report["kv_cache_gb"] < report["memory_gb"]
    assert (report["evidence"], report["fits_memory"], report["notes"]) == ("predicted", True, [])


def test_frames_stretch_a_presets_workload():
    report = cost("--frames", 192, "--ratio", 0.25, "--l1", 14, "--l2", 22)
    assert report["llm_tflops"] == pytest.approx(99.27, abs=0.02)


def test_a_plan_that_does_not_fit_says_so():
    assert not cost("--device", "t4")["fits_memory"]
    assert "does not fit" in run("cost", "--device", "t4")
    assert cost("--device", "t4", "--weight-bits", 4)["fits_memory"]


def test_a_slice_is_costed_by_its_mean_or_its_p95(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen2_vl", **CONFIGS["qwen2_vl"]}))
    for side in (80, 160):
        Image.new("RGB", (side, side)).save(tmp_path / f"{side}.png")
    rows = [{"image": f"{80 if row else 160}.png", "question": f"Is it {row}?"} for row in range(4)]
    (tmp_path / "val.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model", tmp_path, "--data", tmp_path / "val.jsonl"]
    small, large = (cost("--model", tmp_path, "--image-size", side) for side in (80, 160))
    mean, p95 = cost(*flags), cost(*flags, "--statistic", "p95")
    assert mean["llm_tflops"] == pytest.approx((3 * small["llm_tflops"] + large["llm_tflops"]) / 4)
    assert p95["llm_tflops"] == mean["p95"]["llm_tflops"] == large["llm_tflops"]
    assert (mean["visual_tokens_per_layer"][0], p95["visual_tokens_per_layer"][0]) == (100, 400)
    assert "p95" in run("cost", *flags)


def test_a_text_only_model_is_costed_behind_given_features(tmp_path):
    sizes = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "qwen2", "num_hidden_layers": 28, **sizes}))
    assert round(cost("--model", tmp_path, "--frames", 32, "--frame-tokens", 196)["llm_tflops"], 2) == 99.63
    assert "text-only" in run("cost", "--model", tmp_path)
    with pytest.raises(InputError, match="--frame-tokens"):
        cost("--model", tmp_path, "--frames", 32)


def test_a_users_text_is_not_read_as_markup(tmp_path):
    (tmp_path / "gpu.toml").write_text('name = "[/red] :dog:"\nlike = "l4"')
    assert "[/red] :dog:" in run("cost", "--device", tmp_path / "gpu.toml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cost --ratio 0", "--ratio must be"),
        ("cost --l1 9 --l2 9", "l1 < l2"),
        ("cost --l1 2 --l2 9 --target vllm", "cannot prune"),
        ("cost --ranker best", "--ranker must be one of"),
        ("cost --device a1000", "Did you mean a100"),
        ("cost --device absent.json", "does not exist"),
        ("cost --model nothing", "Unknown model"),
        ("cost --data absent.jsonl", "absent.jsonl"),
        ("cost --statistic median", "one of mean, p95"),
        ("cost --frames 99999", "over the limit"),
        ("cost --measure --target vllm", "Leave out --target"),
        ("calibrate --name A100", "built-in"),
        ("calibrate --name ../up", "--name must be"),
        ("calibrate --out device.txt", ".json file"),
    ],
)
def test_bad_input_says_what_to_do(arguments, message):
    with pytest.raises(InputError) as refusal:
        run(*arguments.split())
    assert message in _message(refusal.value)


def test_devices_lists_where_each_fit_comes_from():
    listed = {device["name"]: device for device in json.loads(run("devices", "--json"))["devices"]}
    assert (listed["a100"]["memory_gb"], listed["a100"]["bandwidth_gbs"]) == (40, 1555)
    assert "borrowed from l40s" in run("devices")


def test_a_preset_is_costed_without_the_heavy_libraries():
    script = (
        "import sys; from aim_tune.cli.app import _message, app; app(['cost'], standalone_mode=False); "
        "sys.exit(str({'torch', 'transformers', 'pandas', 'scipy'} & set(sys.modules) or '') or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
