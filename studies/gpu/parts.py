"""The parts that run a random model. Each prints its figures as one line of JSON.

python -m studies.gpu.parts {timings,search} MODEL --device DEVICE
"""

import argparse
import json
import time
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from aim_tune import AimConfig, Budget, tune
from aim_tune.model_files import read_model
from aim_tune.profiling.measure import DECODE_STEPS, LocalModel
from aim_tune.runtime.cudnn import without_cudnn
from analytic.cost import costs_of
from analytic.deployment import Deployment
from analytic.devices import find_device
from analytic.steps.prune import paper_schedule
from studies.gpu.models import MODELS

TEXT_TOKENS = 100


def settings(layers: int) -> list[AimConfig]:
    """Each step alone, and then together."""
    paper = AimConfig(0.25, **paper_schedule(layers))
    return [
        AimConfig(0.25),
        AimConfig(0.25, merge="ward"),
        replace(paper, ratio=1),
        replace(paper, ratio=1, ranker="question"),
        AimConfig(encoder_ratio=0.55),
        AimConfig(encoder_ratio=0.55, encoder_method="downscale"),
        paper,
        replace(paper, encoder_ratio=0.55),
        replace(paper, encoder_ratio=0.55, merge="ward", ranker="question"),
    ]


def timings(name: str, folder: Path, device: str, small: bool) -> dict[str, Any]:
    """Stock against each step, as `aim-tune cost --measure` times them."""
    model, video, repeats = MODELS[name].build(folder, small), MODELS[name].video, 5
    if small:
        video, repeats = replace(video, width=128, height=128, frames=4), 1
    local = LocalModel(read_model(str(folder)), model)
    reduced = settings(local.shape.layers)
    # No setting uses cuDNN's attention. The stock model runs both ways, so that its plans do not count as a gain.
    with without_cudnn():
        request, measured = local.time([video], TEXT_TOKENS, [AimConfig(), *reduced], repeats=repeats)
    _, stock = local.time([video], TEXT_TOKENS, [AimConfig()], repeats=repeats)

    deployment = Deployment(find_device(device), answer_tokens=DECODE_STEPS)
    predicted = costs_of(local.shape, [request], [AimConfig(), AimConfig(), *reduced], deployment)
    rows = zip(["stock", "stock, no cuDNN", *map(str, reduced)], [*stock, *measured], predicted, strict=True)
    return {
        "visual_tokens": sum(request.frames),
        "text_tokens": request.text_tokens,
        "predicted_for": f"{deployment.device.name} ({deployment.device.basis})",
        "rows": [
            {"setting": setting, "measured": asdict(timing), "predicted": {k: getattr(cost, k) for k in vars(timing)}}
            for setting, timing, cost in rows
        ],
    }


def search(name: str, folder: Path, device: str, small: bool) -> dict[str, Any]:
    """A short search on the built-in slice. With random weights, only its time and its ending well mean anything."""
    # Several files are hashed side by side.
    MODELS[name].build(folder, small).save_pretrained(folder, max_shard_size="2GB")
    torch.cuda.empty_cache()
    items, trials = (8, 2) if small else (32, 8)
    start = time.monotonic()
    run = tune(folder, budget=Budget(fraction=0.7), limit=items, trials=trials, device=device)
    seconds = round(time.monotonic() - start, 1)
    return {"items": items, "settings_run": len(run.trials), "chosen": str(run.chosen.config), "seconds": seconds}


PARTS = {"timings": timings, "search": search}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--device", required=True, help="what to predict for")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        print(json.dumps(PARTS[options.part](options.model, Path(folder), options.device, options.small)))


if __name__ == "__main__":
    main()
