"""The program as a user runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from aim_tune import AimConfig
from tests.checkpoints import save_slice

COST_KEYS = {
    "visual_tokens_per_layer",
    "llm_tflops",
    "roofline_ms",
    "prefill_ms",
    "vision_tflops",
    "ttft_ms",
    "kv_cache_gb",
    "memory_gb",
}
PROGRAM = [sys.executable, "-m", "aim_tune"]


def test_planning_and_selecting_need_no_torch(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from aim_tune.cli.app import main; main()"

    def run(*words):
        return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True).stdout

    result = json.loads(run("--device", "A100", "--budget-tflops", "15", "--json", "--out", tmp_path / "run"))
    assert (result["format_version"], result["evidence"], result["chosen"]["accuracy"]) == (1, "published", 58.2)
    assert [result["chosen"]["config"][knob] for knob in ("ratio", "l1", "l2")] == [0.25, 14, 22]
    assert all(point.keys() > COST_KEYS for point in (result["chosen"], result["baseline"], *result["front"]))
    text = run("select", tmp_path / "run", "--budget-tflops", "7")
    assert "VideoMME 53.6 against 58.2 unreduced (published)" in text and "aim-tune --model YOUR_MODEL" in text


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--ratio 1.5", 2, "ratio must be in (0, 1]"),
        ("eval --model m --l1 9 --l2 3", 2, "l1 < l2"),
        ("--l1 9 --l2 3", 2, "l1 < l2"),
        ("--device gtx9", 2, "Choose from v100"),
        ("--model nonsense", 2, "Unknown model"),
        ("--model llava-ov-7b --data missing.jsonl", 2, "missing.jsonl"),
        ("--budget-fraction 60", 2, "give 0.6"),
        ("--budget-ms nan", 2, "above 0"),
        ("--ranker best", 2, "--ranker must be one of"),
        ("--frames 8", 2, "only for the paper's frames"),
        ("--device l4 cost", 2, "after the command"),
        ("select nowhere", 2, "no finished run"),
        ("--budget-tflops 1", 3, "(tokens merged to 1.56%) needs 2.574 TFLOPs"),
        ("--speedup 0.5", 2, "--speedup must be 1 or more"),
        ("--speedup 9", 3, "Lower --speedup"),
        ("--device l4 --device h100", 2, "plans for one --device"),
    ],
)
def test_bad_input_gets_a_short_message(command, tmp_path, words, code, message):
    status, out, error = command(*words.split())
    assert (status, out) == (code, "") and message in error and len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_the_published_plan_keeps_its_folder_and_says_where(command, tmp_path):
    status, out, _ = command("--device", "a100", "--budget-tflops", 15)
    (folder,) = (tmp_path / "aim-runs").iterdir()
    assert status == 0 and out.startswith("Use ") and folder.name in out
    assert AimConfig.load(folder) == AimConfig(0.25, 14, 22) and (folder / "pareto.png").is_file()
    assert command("--device", "a100", "--budget-tflops", 15)[1] == out
    assert command("--device", "a100", "--budget-tflops", 7)[0] == 0 and len(list(folder.parent.iterdir())) == 2


def test_select_compares_devices_each_at_its_own_price(command):
    command("--budget-tflops", 15, "--out", "run")
    words = ["select", "run", "--device", "l4", "--device", "t4", "--price-per-hour", 0.72, "--price-per-hour", 0.3]
    l4, t4 = json.loads(command(*words, "--json")[1])["devices"]
    seconds = l4["chosen"]["request_ms"] / 1000
    assert l4["chosen"]["requests_per_second"] == pytest.approx(1 / seconds)
    assert l4["chosen"]["cost_per_1k_requests"] == pytest.approx(1000 * seconds * 0.72 / 3600)
    assert "memory" in t4["nothing_fits"] and "nothing fits" in command(*words)[1]
    assert command(*words, "--out", "again")[0] == 2


def test_eval_reports_agreement_without_labels(command, checkpoint, tmp_path):
    data = save_slice(tmp_path / "slice", media=3, labelled=False)
    flags = ["eval", "--model", checkpoint("llava"), "--data", data]
    same = json.loads(command(*flags, "--json")[1])
    assert [same[key] for key in ("items", "accuracy", "baseline_accuracy", "agreement")] == [6, None, None, 100]
    assert "answers changed" in command(*flags, "--ratio", 0.1)[1]


def test_a_full_disk_is_named_and_the_same_command_goes_on(command, checkpoint, tmp_path, monkeypatch):
    words = ["--model", checkpoint("llava"), "--data", save_slice(tmp_path / "slice", 4), "--budget-fraction", 0.9]

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as broken:
        broken.setattr("aim_tune.report.run_files.write_together", full)
        status, _, error = command(*words, "--trials", 2)
    assert status == 2 and "Free some space" in error
    monkeypatch.setattr("aim_tune.evaluate.subject.load_model", full)
    status, out, _ = command(*words, "--trials", 2)
    (folder,) = (tmp_path / "aim-runs").iterdir()
    assert status == 0 and folder.name in out and (folder / "result.json").exists()


def test_a_killed_run_and_two_processes_give_one_processes_answer(command, checkpoint, tmp_path):
    data = save_slice(tmp_path / "slice", media=40, labelled=False)
    words = [
        "--model",
        checkpoint("llava"),
        "--data",
        data,
        "--budget-fraction",
        0.9,
        "--trials",
        6,
        "--dtype",
        "float32",
    ]
    words = [*map(str, words), "--json", "--out"]
    alone = json.loads(command(*words, "alone")[1])

    with subprocess.Popen([*PROGRAM, *words, "killed"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed" / "measurements.jsonl").exists():
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert json.loads(command(*words, "killed")[1])["trials"] == alone["trials"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch = [*torchrun, f"--master-port={port}", "-m", "--", "aim_tune", *words, "two"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    two = json.loads(subprocess.run(launch, capture_output=True, check=True, env=loopback, timeout=600).stdout)
    assert [point["config"] for point in two["trials"]] == [point["config"] for point in alone["trials"]]
    assert two["chosen"]["config"] == alone["chosen"]["config"]
    assert two["chosen"]["holdout"] == alone["chosen"]["holdout"]
