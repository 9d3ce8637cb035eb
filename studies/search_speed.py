"""The search's time and LLM work beside a plain Optuna loop's, from a cold feature cache.

python -m studies.search_speed DATA [photos] [clips] [free-form]
"""

import os
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from aim_tune import AimConfig, Budget, Result, apply, prepare, tune
from aim_tune.data import Item, Message, Slice
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.prompts import conversation
from analytic.steps.merge import merged_count
from studies.workloads import SMALL, WORKLOADS, parser_for

LOOP_TRIALS = 60
BUDGET = Budget(fraction=0.6)
SAMPLE_SECONDS = 12


def loop_settings(run: Result) -> list[AimConfig]:
    """Sixty settings drawn from those that fit. TPE would drift to the costlier of them, so this flatters the loop."""
    rng, layers = random.Random(0), run.costing.shape.layers
    settings: list[AimConfig] = []
    while len(settings) < LOOP_TRIALS:
        l1, l2 = sorted(rng.sample(range(1, layers + 2), 2))
        config = replace(run.baseline.config, ratio=rng.uniform(0.05, 1), l1=l1, l2=l2)
        if run.costing.cost(config).llm_tflops <= run.costing.limits(BUDGET)["llm_tflops"]:
            settings.append(config)
    return settings


def token_layers(run: Result, config: AimConfig) -> int:
    """The prefill of every item under `config`, with no padding."""
    layers = run.costing.shape.layers
    return sum(
        layers * request.text_tokens
        + sum(config.tokens_per_layer(sum(merged_count(size, config.ratio) for size in request.frames), layers))
        for request in run.costing.requests(config.preprocessing)
    )


def compare(name: str, model: str, data: Slice, unreduced: AimConfig) -> None:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, AIM_TUNE_CACHE=folder):
        with patch.object(Evaluator, "force", autospec=True, side_effect=Evaluator.force) as force:
            plain = dict(ranker="pagerank", floor=0.0, frames=unreduced.frames, image_size=unreduced.image_size)
            run = tune(model, data, budget=BUDGET, out=Path(folder) / "run", **plain)  # type: ignore[arg-type]
        evaluator = force.call_args.args[0]

    settings, calls = loop_settings(run), 0
    start = time.perf_counter()
    while (spent := time.perf_counter() - start) < SAMPLE_SECONDS or calls < 4:
        item, config = data.items[calls * 7 % len(data.items)], settings[calls % LOOP_TRIALS]
        inputs = prepare(evaluator.prompts.processor, conversation(item), config)
        with apply(evaluator.model, config):
            inputs = inputs.to(evaluator.model.device, evaluator.model.dtype)
            evaluator.model.generate(**inputs, do_sample=False, max_new_tokens=evaluator.lengths.least(item))
        calls += 1

    loop, seconds = spent / calls * LOOP_TRIALS * len(data.items), run.seconds
    search = seconds["setup"] + seconds["search"]
    reference = token_layers(run, unreduced) * run.provenance["search_items"] / len(data.items)
    work = sum(token_layers(run, config) for config in settings) / (evaluator.token_layers + reference)
    print(
        f"{name}: {len(data.items)} items, {len(run.trials) - 1} settings, choice {run.chosen.config}\n"
        f"  plain loop {loop:,.0f} s (scaled from {calls} calls of {spent / calls:.2f} s)\n"
        f"  search {search:.0f} s with loading, {loop / search:.0f}× faster; "
        f"vision encoder {seconds['search_encoding'] / search:.0%} of it\n"
        f"  holdout {seconds['holdout']:.0f} s, of which encoder {seconds['holdout_encoding']:.0f} s; "
        f"{loop / (search + seconds['holdout']):.0f}× faster with it\n"
        f"  {work:.1f}× less LLM work (tokens × layers) than the loop with cached features",
        flush=True,
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", default=["photos", "clips", "free-form"])
    arguments = parser.parse_args()
    photos, clips = WORKLOADS["photos"], WORKLOADS["clips"]
    data = photos.read(arguments.data, 200)
    asked = ("Describe the image in one sentence.", "What is happening here? Answer in one sentence.")
    free = [
        Item(item.id, item.row, (Message("user", (*item.media, asked[n % 2])),))
        for n, item in enumerate(data.items[:100])
    ]
    parts = {
        "photos": lambda: compare("photos", SMALL, data, photos.unreduced),
        "clips": lambda: compare("clips", SMALL, clips.read(arguments.data), clips.unreduced),
        "free-form": lambda: compare("free-form", SMALL, replace(data, items=tuple(free)), photos.unreduced),
    }
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
