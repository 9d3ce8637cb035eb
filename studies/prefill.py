"""Time and memory of the patched LLM beside stock SDPA, on random weights and with no network.

python -m studies.prefill [WORKLOAD ...]

It repeats one prompt, which hides what a GPU does once for each new shape. For a GPU, use `studies.gpu`.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoConfig, AutoModelForImageTextToText
from transformers.modeling_outputs import BaseModelOutputWithPooling

from aim_tune import AimConfig, apply
from aim_tune.evaluate.loading import DTYPES, choose_dtype
from aim_tune.runtime import state
from aim_tune.runtime.state import ForwardState
from studies.masking import masked_prefill

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = DTYPES[choose_dtype(None)]
SMALL = dict(hidden_size=576, intermediate_size=1536, num_attention_heads=9, num_key_value_heads=3, vocab_size=49280)
QWEN2_7B = dict(
    hidden_size=3584, intermediate_size=18944, num_attention_heads=28, num_key_value_heads=4, vocab_size=152128
)
VIDEO_TOKEN = 3
DECODE_STEPS = 24


@dataclass(frozen=True)
class Workload:
    llm: dict[str, int]
    layers: int
    config: AimConfig
    frames: int = 32
    side: int = 14
    text_tokens: int = 100
    batch: int = 1
    repeats: int = 3
    masking: bool = True


PAPER = Workload(SMALL, 30, AimConfig(0.25, 15, 24))
IMAGE = replace(PAPER, frames=1, side=24, text_tokens=40, repeats=15)
WORKLOADS = {
    "paper": PAPER,
    "image": IMAGE,
    "batch-8": replace(IMAGE, batch=8, repeats=3),
    "wide": Workload(QWEN2_7B, 4, AimConfig(0.25, 2, 4), repeats=1),
    "32-frames": Workload(SMALL, 2, AimConfig(0.25, 1, 3), repeats=1, masking=False),
    "320-frames": Workload(SMALL, 2, AimConfig(0.25, 1, 3), frames=320, repeats=1, masking=False),
}


class Bench:
    def __init__(self, load: Workload) -> None:
        vision = dict(model_type="siglip_vision_model", hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
        config = AutoConfig.for_model(
            "llava_onevision",
            text_config=dict(load.llm, model_type="qwen2", num_hidden_layers=load.layers),
            vision_config=dict(vision, image_size=2 * load.side, patch_size=1),
            video_token_index=VIDEO_TOKEN,
        )
        torch.manual_seed(0)
        with DEVICE:
            self.model = AutoModelForImageTextToText.from_config(config, dtype=DTYPE).eval()
            self.frames = torch.randn(load.batch, load.frames, load.side**2, load.llm["hidden_size"]).to(DTYPE)
            self.text = torch.randint(10, 1000, (load.batch, load.text_tokens))
            placeholders = torch.full((load.batch, load.frames * load.side**2), VIDEO_TOKEN)
        self.ids = torch.cat([placeholders, self.text], dim=1)

    def prefill(self, config: AimConfig | None = None) -> Any:
        if config is not None:
            with apply(self.model, config):
                return self.prefill()
        features = {"video": BaseModelOutputWithPooling(pooler_output=self.frames.flatten(1, 2))}
        return self.model(input_ids=self.ids, mm_encoder_outputs=features, use_cache=True, logits_to_keep=1).cache

    def masked(self, config: AimConfig) -> None:
        masked_prefill(self.model, self.frames, self.model.get_input_embeddings()(self.text), config)

    def step_seconds(self, cache: Any) -> float:
        return statistics.median(seconds(lambda: self.model(self.text[:, :1], cache=cache)) for _ in range(4))


def seconds(work: Callable[[], Any]) -> float:
    synchronize = torch.get_device_module(DEVICE).synchronize
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def peak_mb(work: Callable[[], Any]) -> float:
    """The most tensor memory that `work` holds at once, weights apart."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))) / 1e6


def own_work(bench: Bench, config: AimConfig, measure: Callable[[Callable[[], Any]], float]) -> dict[str, list[float]]:
    """`measure` of every call that AIM makes to find frames, merge, and rank and cut, during one prefill."""
    found: dict[str, list[float]] = defaultdict(list)

    def watched(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            results: list[Any] = []
            found[name].append(measure(lambda: results.append(function(*args))))
            return results[0]

        return call

    with (
        patch.object(state, "find_frames", watched("merge", state.find_frames)),
        patch.object(state, "merge_prompt", watched("merge", state.merge_prompt)),
        patch.object(ForwardState, "_cut", watched("rank", ForwardState._cut)),
    ):
        bench.prefill(config)
    return found


@torch.inference_mode()
def report(name: str, load: Workload) -> None:
    bench, config = Bench(load), load.config
    runs: dict[str, Callable[[], Any]] = {
        "stock": bench.prefill,
        "merge only": partial(bench.prefill, AimConfig(config.ratio)),
        "aim": partial(bench.prefill, config),
    }
    if load.repeats > 1:
        runs["identity"] = partial(bench.prefill, AimConfig())
        runs["aim, Ward"] = partial(bench.prefill, replace(config, merge="ward"))
    if load.masking:
        runs["masking"] = partial(bench.masked, config)
    caches: dict[str, Any] = {}
    first: dict[str, float] = {}

    def run_first(key: str) -> None:
        first[key] = seconds(lambda: caches.update({key: runs[key]()}))

    memory = {key: peak_mb(partial(run_first, key)) for key in ("aim", "stock")}
    # A workload that is too long to repeat has large operations, which the memory profiler does not slow.
    reused = first if load.repeats == 1 else {}
    rounds = [{key: reused.get(key) or seconds(run) for key, run in runs.items()} for _ in range(load.repeats)]
    median = {key: statistics.median(each[key] for each in rounds) for key in runs}

    parts: list[dict[str, list[float]]] = []
    totals = [seconds(lambda: parts.append(own_work(bench, config, seconds))) for _ in range(load.repeats)]
    share = {k: statistics.median(sum(p[k]) / t for p, t in zip(parts, totals, strict=True)) for k in ("merge", "rank")}
    steps: dict[str, list[float]] = {"stock": [], "aim": []}
    for _ in range(DECODE_STEPS // 4):
        steps["stock"].append(bench.step_seconds(caches["stock"]))
        with apply(bench.model, config):
            steps["aim"].append(bench.step_seconds(caches["aim"]))

    print(f"\n{name}: {load.batch} × ({load.frames} × {load.side**2} + {load.text_tokens}) tokens, ", end="")
    print(f"{load.llm['hidden_size']} wide, {load.layers} layers, {config}; measured, median of {load.repeats}")
    for key, value in median.items():
        ratios = f"{value / median['aim']:6.2f}× aim  {value / median['stock']:.3f}× stock"
        print(f"  {key:<11} {value * 1e3:9.1f} ms  {ratios}")
    print(f"  merging {share['merge']:.1%} and ranking {share['rank']:.1%} of the reduced prefill")
    print("  decode, ms a token: " + ", ".join(f"{k} {statistics.median(v) * 1e3:.1f}" for k, v in steps.items()))
    ranking_mb = max(own_work(bench, config, peak_mb)["rank"])
    print(f"  peak MB: stock {memory['stock']:.0f}, aim {memory['aim']:.0f}, of which ranking {ranking_mb:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    names = parser.parse_args().workloads or list(WORKLOADS)
    hardware = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}, {DTYPE}, torch {torch.__version__}")
    for name in names:
        report(name, WORKLOADS[name])


if __name__ == "__main__":
    main()
