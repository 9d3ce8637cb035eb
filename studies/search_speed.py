"""A whole search command from a cold feature cache, in passes. A pass is plain `generate()` over the slice.

python -m studies.search_speed DATA [SEARCH ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from aim_tune import AimConfig, Result, prepare
from aim_tune.data import Item, read_slice
from aim_tune.evaluate.loading import load_model, load_processor
from aim_tune.evaluate.prompts import conversation
from aim_tune.model_files import read_model
from aim_tune.report.verdict import verdict_text
from studies.workloads import SMALL, WORKLOADS, parser_for

SAMPLED_ITEMS = 12
ANSWER_TOKENS = 96


@dataclass(frozen=True)
class Search:
    workload: str
    flags: str
    limit: int | None = None
    question: str | None = None
    """Asked in place of the slice's own, with no labels."""


SEARCHES = {
    "photos-aim": Search("photos", "--budget-fraction 0.6", 200),
    "photos": Search("photos", "--max-drop 3", 200),
    "receipts": Search("receipts", "--speedup 1.5"),
    "clips": Search("clips", "--speedup 2"),
    "captions": Search("clips", f"--speedup 1.5 --max-new-tokens {ANSWER_TOKENS}", 24, "Describe what happens"),
}


def write_slice(search: Search, data: Path, path: Path) -> None:
    rows = []
    for item in WORKLOADS[search.workload].read(data, search.limit).items:
        row: dict[str, object] = {media.kind: str(media.source) for media in item.media}
        asked = {"question": item.question, "answer": item.answers[0], "category": item.category}
        rows.append(row | ({"question": search.question} if search.question else asked))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def command_for(name: str, search: Search, arguments: argparse.Namespace) -> tuple[list[str], Path, Path]:
    """The words after `aim-tune`, the slice's file, and a new run folder."""
    arguments.out.mkdir(parents=True, exist_ok=True)
    data, folder = arguments.out / f"{name}.jsonl", Path(tempfile.mkdtemp(prefix=f"{name}-", dir=arguments.out))
    write_slice(search, arguments.data.resolve(), data)
    words = ["--model", SMALL, "--data", data, "--device", arguments.device, "--out", folder, *search.flags.split()]
    words += [f"--{key.replace('_', '-')}={value}" for key, value in WORKLOADS[search.workload].unreduced.key()]
    return [*map(str, words)], data, folder


def pass_seconds(items: tuple[Item, ...], unreduced: AimConfig, whole: bool) -> float:
    """Preprocessing and `generate()`, item by item, on a loaded and warm model. Scaled up unless it is `whole`."""
    files = read_model(SMALL)
    processor, model = load_processor(files), load_model(files, None)

    @torch.inference_mode()
    def answer(item: Item) -> None:
        inputs = prepare(processor, conversation(item), unreduced).to(model.device, model.dtype)
        model.generate(**inputs, do_sample=False, max_new_tokens=ANSWER_TOKENS)

    answer(items[-1])
    sample = items if whole else items[:: len(items) // SAMPLED_ITEMS][:SAMPLED_ITEMS]
    start = time.perf_counter()
    for item in sample:
        answer(item)
    return (time.perf_counter() - start) * len(items) / len(sample)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("searches", nargs="*", default=list(SEARCHES))
    parser.add_argument("--device", default="local")
    parser.add_argument("--whole", action="store_true", help=f"time the pass on every item, not on {SAMPLED_ITEMS}")
    arguments = parser.parse_intermixed_args()
    for name in arguments.searches:
        words, data, folder = command_for(name, SEARCHES[name], arguments)
        with tempfile.TemporaryDirectory() as cache:
            start, environment = time.perf_counter(), os.environ | {"AIM_TUNE_CACHE": cache}
            subprocess.run([sys.executable, "-m", "aim_tune", *words], env=environment, stdout=sys.stderr, check=True)
            seconds = time.perf_counter() - start
        run, items = Result.load(folder), read_slice(data).items
        one_pass = pass_seconds(items, run.baseline.config, arguments.whole)
        parts = ", ".join(f"{step} {spent:.0f}" for step, spent in run.seconds.items())
        print(
            f"{name}: {len(items)} items, {len(run.trials) - 1} settings, {seconds:.0f} s ({parts})\n"
            f"  one pass takes {one_pass:.0f} s, so the search took {seconds / one_pass:.2f} passes\n"
            f"  {verdict_text(run)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
