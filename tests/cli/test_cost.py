import json
import re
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


def row_of(table, label):
    (line,) = (line for line in table.splitlines() if line.startswith(label))
    return line.removeprefix(label).split()


def test_throughput_and_its_price_are_reported():
    flags = ["--ratio", 0.25, "--batch-size", 4, "--price-per-hour", 1.8]
    report, table = cost(*flags), run("cost", *flags)
    for figures in (report, report["baseline"]):
        assert figures["requests_per_second"] == pytest.approx(4000 / figures["request_ms"])
        assert figures["cost_per_1k_requests"] == pytest.approx(0.5 / figures["requests_per_second"])
    at_largest = cost("--ratio", 0.25, "--batch-size", report["largest_batch"])
    assert at_largest["fits_memory"] and at_largest["cost_per_1k_requests"] is None
    assert at_largest["requests_per_second"] == pytest.approx(report["largest_batch_requests_per_second"])
    gain = f"{report['baseline']['request_ms'] / report['request_ms']:.1f}×"
    assert row_of(table, "Requests a second")[2] == row_of(table, "Cost of 1,000 requests")[2] == gain
    assert "Cost of" not in run("cost")


def test_several_devices_are_each_costed_at_their_own_price():
    l4, h100 = ["--device", "l4", "--price-per-hour", 0.8], ["--device", "h100", "--price-per-hour", 3]
    reports = cost("--ratio", 0.25, *l4, *h100)["devices"]
    assert reports == [cost("--ratio", 0.25, *l4), cost("--ratio", 0.25, *h100)]
    table = run("cost", "--ratio", 0.25, *l4, *h100)
    assert row_of(table, "Predicted") == ["l4", "h100"]
    gains = [f"{each['baseline']['request_ms'] / each['request_ms']:.1f}×" for each in reports]
    assert row_of(table, "Gain on the whole request") == gains


def test_no_gain_is_given_over_an_unreduced_batch_that_does_not_fit():
    batch = cost()["largest_batch"] + 1
    flags = ["--ratio", 0.25, "--batch-size", batch, "--device", "a100"]
    report, table = cost(*flags), run("cost", *flags)
    assert report["fits_memory"] and not report["baseline"]["fits_memory"]
    assert f"The unreduced model does not fit: a batch of {batch}" in table
    assert not re.search(r"\d×", table)
    assert row_of(run("cost", *flags, "--device", "h200"), "Gain on the whole request")[0] == "-"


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
        ("cost --measure --device l4 --device t4", "at most one --device"),
        ("cost --device l4 --device t4 --price-per-hour 1", "for each --device"),
        ("cost --price-per-hour inf", "--price-per-hour must be"),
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
