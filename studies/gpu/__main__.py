"""Calibrate a GPU, time each step on it, run a short search and the contract suite. It needs no network.

python -m studies.gpu [--rehearse] [--only PART ...]

The models have random weights and the shapes of LLaVA-OneVision-7B and Qwen3-VL-8B. They need a card of 24 GB or
more, and 18 GB free in the temporary folder. With pytest-xdist installed, the contract suite runs in parallel.
"""

import argparse
import json
import sys
import time
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from aim_tune.evaluate.clock import hardware_name
from aim_tune.evaluate.loading import DTYPES, best_device, choose_dtype
from aim_tune.files import write_whole
from studies.gpu.models import MODELS
from studies.gpu.runner import Part, run_parts
from studies.gpu.tables import show

SECONDS = 560
"""With the imports before the first part, that is under 10 minutes."""
UNCALIBRATED = "h100"


def parts_of(out: Path, small: bool) -> list[Part]:
    calibration = out / "device.json"

    def calibrate() -> list[str]:
        flags = ["--name", "this-machine", "--seconds", "1" if small else "20", "--out", str(calibration), "--json"]
        return [sys.executable, "-m", "aim_tune", "calibrate", *flags]

    def on_model(part: str, model: str) -> list[str]:
        device = str(calibration) if calibration.exists() else UNCALIBRATED
        command = [sys.executable, "-m", "studies.gpu.parts", part, model, "--device", device]
        return [*command, "--small"] if small else command

    def contract() -> list[str]:
        command = [sys.executable, "-m", "pytest", "tests/runtime", "-q", "-m", "not real_model"]
        if small:
            return [*command, "-k", "removing_nothing and llava_onevision"]
        return [*command, "--numprocesses=auto", "--maxprocesses=8"] if find_spec("xdist") else command

    return [
        Part("calibrate", calibrate, weight=4),
        *(Part(f"timings-{model}", partial(on_model, "timings", model), weight=4) for model in MODELS),
        *(Part(f"search-{model}", partial(on_model, "search", model), weight=5) for model in MODELS),
        Part("contract", contract, weight=4, read=str),
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("aim-runs/gpu"), help="the folder for figures and logs")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time for all the parts")
    parser.add_argument("--rehearse", action="store_true", help="use small models, which a CPU can run")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PART", help="run the parts whose names start so")
    options = parser.parse_args(arguments)
    out, place = options.out.resolve(), best_device()
    known = parts_of(out, options.rehearse)
    parts = [part for part in known if part.name.startswith(tuple(options.only))]
    if not parts:
        parser.error(f"the parts are {', '.join(part.name for part in known)}")
    if place.type != "cuda" and not options.rehearse:
        parser.error("torch finds no CUDA GPU here. To try the command on a CPU, add --rehearse.")

    out.mkdir(parents=True, exist_ok=True)
    outcomes: dict[str, Any] = {}
    report = {
        "hardware": hardware_name(place, DTYPES[choose_dtype(None)]),
        "versions": {name: version(name) for name in ("torch", "transformers")},
        "date": time.strftime("%Y-%m-%d"),
        "rehearsal": options.rehearse,
        "parts": outcomes,
    }
    print(report["hardware"], flush=True)
    for name, outcome in run_parts(parts, options.seconds, out):
        outcomes[name] = outcome
        write_whole(out / "figures.json", json.dumps(report, indent=1) + "\n")
        show(name, outcome)
    print(f"\nThe figures are in {out / 'figures.json'}, beside each part's output.")
    return 0 if all(outcome["status"] == "done" for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
