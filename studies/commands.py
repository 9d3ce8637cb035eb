"""The time and memory of each command and of its Python call, on small and large inputs.

python -m studies.commands

The model is random and costs almost nothing, so that what is left is the tool's own work.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from aim_tune import AimConfig, Budget, Result, evaluate_setting, select, tune
from aim_tune.data import demo_slice, media_bytes, read_slice
from aim_tune.export.write import SCRIPT, export_run
from aim_tune.report.page import page_html
from aim_tune.report.plot import draw_fronts, render
from aim_tune.results.holdout import load_holdout
from aim_tune.verify.verdict import verify_server
from analytic.cost import Deployment, cost_of
from analytic.devices import find_device, known_devices
from analytic.presets import PRESETS
from studies.servers import serving
from studies.workloads import SMALL

ANSWER_TOKENS = 4
"""A random model never ends its answer, so it is stopped where a real one would."""
_MODEL_WORDS = f"--model model --max-new-tokens {ANSWER_TOKENS}"
# A forked child inherits its parent's peak, so the command is started from a small process in between.
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def save_model(folder: str) -> None:
    config, processor = AutoConfig.from_pretrained(SMALL), AutoProcessor.from_pretrained(SMALL, image_seq_len=16)
    config.text_config.update(dict(num_hidden_layers=8, hidden_size=18, head_dim=2, intermediate_size=32))
    vision = dict(num_hidden_layers=1, hidden_size=24, intermediate_size=32, image_size=64, patch_size=4)
    config.vision_config.update(vision)
    processor.image_processor.size = processor.image_processor.max_image_size = {"longest_edge": 64}
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def save_slice(items: int) -> None:
    rows = []
    for item in demo_slice("image", seed=7, limit=items).items:
        Path(name := f"{item.media[0].digest}.jpg").write_bytes(media_bytes(item.media[0])[0])
        rows.append(json.dumps({"image": name, "question": item.question, "answer": item.answers[0]}))
    Path(f"{items}.jsonl").write_text("\n".join(rows))


def row(name: str, arguments: str, call: Callable[[], Any]) -> None:
    """Both start with an empty feature cache. The call's imports are already done."""
    os.environ["AIM_TUNE_CACHE"] = tempfile.mkdtemp(dir=".")
    start = time.perf_counter()
    words = [sys.executable, "-c", _PEAK, sys.executable, "-m", "aim_tune", *arguments.split()]
    peak_kb = int(subprocess.run(words, check=True, capture_output=True).stdout)
    os.environ["AIM_TUNE_CACHE"] = tempfile.mkdtemp(dir=".")
    middle = time.perf_counter()
    call()
    print(f"| {name} | {middle - start:.1f} | {peak_kb / 1e3:,.0f} | {time.perf_counter() - middle:.2f} |", flush=True)


def slice_rows(items: int) -> None:
    data = f"{items}.jsonl"
    row(f"data, {items} items", f"data {data}", lambda: read_slice(data))
    call = partial(evaluate_setting, "model", AimConfig(0.5), data, max_new_tokens=ANSWER_TOKENS)
    row(f"eval, {items} items", f"eval {_MODEL_WORDS} --data {data} --ratio 0.5", call)


def run_rows(items: int) -> None:
    run, data = f"run-{items}", f"{items}.jsonl"
    call = partial(tune, "model", data, budget=Budget(fraction=0.85), out=f"{run}-", max_new_tokens=ANSWER_TOKENS)
    row(f"search, {items} items", f"{_MODEL_WORDS} --data {data} --budget-fraction 0.85 --out {run}", call)
    row("select on it", f"select {run} --device l4", lambda: select(Result.load(run), device="l4"))
    row("plot", f"plot {run}", lambda: render(draw_fronts([Result.load(run)])))
    row("report", f"report {run}", lambda: page_html(Result.load(run), load_holdout(run)))
    row("export", f"export {run}", lambda: export_run(run))
    with serving([export_run(run).folder / SCRIPT], Path("server.log").resolve()) as url:
        row("verify", f"verify {run} --url {url} --limit 128", lambda: verify_server(run, url, limit=128))


def main() -> None:
    preset, a100 = PRESETS["llava-ov-7b"], Deployment(find_device("a100"))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        save_model("model")
        print("| Measured | Command, s | Its peak, MB | Python call, s |\n|---|---|---|---|")
        row("devices", "devices", known_devices)
        row("cost, preset", "cost --ratio 0.25", lambda: cost_of(preset.shape, [preset.request], AimConfig(0.25), a100))
        row("published plan", "--budget-tflops 15", lambda: tune(budget=Budget(tflops=15)))
        for items in (100, 1000):
            save_slice(items)
            slice_rows(items)
            run_rows(items)


if __name__ == "__main__":
    main()
