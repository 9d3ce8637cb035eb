"""Accuracy against the measured time to the first token, for four methods on three whole slices and two models.

python -m studies.fronts DATA [--cells MODEL:WORKLOAD ...] [--retime] [--plot FILE]
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from aim_tune import AimConfig, apply, prepare
from aim_tune.evaluate.clock import median_ms
from aim_tune.evaluate.measurements import Measurements
from aim_tune.evaluate.outcomes import Floats
from aim_tune.evaluate.prompts import conversation
from aim_tune.report.plot import COLOURS, MARKERS
from aim_tune.report.wording import interval_text
from aim_tune.results.paired import groups_of, paired_interval
from analytic.steps.prune import paper_schedule
from studies.workloads import LARGER, SMALL, WORKLOADS, open_workload, parser_for

MODELS = {"256M": SMALL, "500M": LARGER}
SMALLER_INPUTS: dict[str, list[dict[str, Any]]] = {
    "photos": [],  # one tile is the least that these models take
    "receipts": [{"image_size": 512}],
    "clips": [{"frames": 2}, {"frames": 1}],
}
ENCODER_RATIOS = (0.55, 0.46)
SPEED_UPS = (1.5, 1.8, 2.5, 3.0)
TIMED_ITEMS = 6
TIMING_SECONDS = 30


@dataclass(frozen=True)
class Cell:
    """One model on one slice. The first setting is the unreduced model."""

    settings: list[AimConfig]
    methods: dict[str, list[int]]
    scores: Floats
    """[settings, items]"""
    groups: Any
    speed_ups: Floats

    def change(self, scores: Floats) -> Any:
        return paired_interval(scores - self.scores[0], self.groups)

    def best_held_out(self, speed_up: float) -> tuple[float, Floats, list[int]] | None:
        """Each half of the images is scored under the setting that does best on the other half, of those so fast."""
        if not len(fast := np.flatnonzero(self.speed_ups >= speed_up)):
            return None
        fast = fast[np.argsort(self.speed_ups[fast])]  # of equal scores, the gentler setting wins
        half = self.groups % 2 == 0
        picks = [int(fast[self.scores[fast][:, other].mean(axis=1).argmax()]) for other in (~half, half)]
        return float(self.speed_ups[picks].min()), np.where(half, self.scores[picks[0]], self.scores[picks[1]]), picks


def settings_of(workload: str, layers: int) -> dict[str, list[AimConfig]]:
    """The same few for every model and slice."""
    unreduced = WORKLOADS[workload].unreduced
    paper = replace(unreduced, **paper_schedule(layers))
    fastv = replace(unreduced, l1=2, l2=3, ranker="last-token")
    return {
        "smaller input": [replace(unreduced, **values) for values in SMALLER_INPUTS[workload]],
        "plain AIM": [replace(paper, ratio=ratio) for ratio in (0.5, 0.25)],
        "FastV": [replace(fastv, floor=floor) for floor in (0.5, 0.25)],
        **{
            f"encoder {method}": [
                replace(unreduced, encoder_ratio=ratio, encoder_method=method) for ratio in ENCODER_RATIOS
            ]
            for method in ("merge", "downscale")
        },
    }


def first_token_ms(measurements: Measurements, settings: Sequence[AimConfig]) -> list[float]:
    """From preprocessed pixels, with the settings taking turns on a new item in each round. Stock runs unpatched."""
    model, processor = measurements.evaluator.model, measurements.evaluator.prompts.processor
    items = measurements.items[:: len(measurements.items) // TIMED_ITEMS]

    def run(config: AimConfig, requests: Iterator[Any]) -> None:
        with apply(model, config) if config.reduces else nullcontext(), torch.inference_mode():
            model.generate(**next(requests), max_new_tokens=1, do_sample=False)

    inputs = {
        each: [prepare(processor, conversation(item), each).to(model.device, model.dtype) for item in items]
        for each in {config.preprocessing for config in settings}
    }
    runs = [partial(run, config, cycle(inputs[config.preprocessing])) for config in settings]
    return median_ms(runs, model.device, TIMING_SECONDS, lambda done: None).tolist()


def measure(arguments: argparse.Namespace, name: str) -> Cell:
    model, workload = name.split(":")
    subject, measurements = open_workload(arguments, MODELS[model], workload)
    items, methods = subject.data.items, settings_of(workload, subject.files.shape.layers)
    settings = [subject.unreduced, *(config for configs in methods.values() for config in configs)]
    answers = [measurements.answers(range(len(items)), [config])[0] for config in settings]
    scores = [[item.score(answer.text).value for item, answer in zip(items, own, strict=True)] for own in answers]

    path = arguments.out / f"{model}.{workload}.first-token.json"
    times = json.loads(path.read_text()) if path.exists() and not arguments.retime else {}
    if list(times) != [str(config) for config in settings]:
        times = dict(zip(map(str, settings), first_token_ms(measurements, settings), strict=True))
        path.write_text(json.dumps(times))
    ms = np.array(list(times.values()))
    print(f"\n{name}: {len(items)} items; unreduced {100 * np.mean(scores[0]):.1f}, first token in {ms[0]:,.0f} ms")
    places = {method: [settings.index(config) for config in configs] for method, configs in methods.items()}
    return Cell(settings, places, np.array(scores), groups_of(items), ms[0] / ms)


def show(cell: Cell, axes: Any) -> None:
    def draw(points: list[tuple[float, Any]], label: str, number: int) -> None:
        x, y = [1.0, *(speed_up for speed_up, _ in points)], [0.0, *(change.value for _, change in points)]
        bars = np.abs(np.array([(0, 0), *((change.low, change.high) for _, change in points)]).T - y)
        style = {"color": COLOURS[number], "marker": MARKERS[number], "elinewidth": 0.7, "markersize": 5}
        axes.errorbar(x, y, bars, label=label, **style)

    for number, (method, places) in enumerate(cell.methods.items()):
        points = [(cell.speed_ups[place], cell.change(cell.scores[place])) for place in places]
        for place, (speed_up, change) in zip(places, points, strict=True):
            print(f"  {method:<18}{cell.settings[place]!s:<66}{speed_up:5.2f}×  {interval_text(change)}")
        if not method.startswith("encoder"):
            draw(points, method, number + 1)

    front = {}
    for wanted in SPEED_UPS:
        if best := cell.best_held_out(wanted):
            speed_up, scores, picks = best
            front[tuple(picks)] = (speed_up, cell.change(scores))
            chosen = " / ".join(dict.fromkeys(str(cell.settings[pick]) for pick in picks))
            print(f"  everything, {wanted}×  {chosen:<66}{speed_up:5.2f}×  {interval_text(cell.change(scores))}")
    draw(sorted(front.values(), key=lambda point: point[0]), "everything (chosen on the other half)", 0)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cells", nargs="+", default=[f"{model}:{name}" for model in MODELS for name in WORKLOADS])
    parser.add_argument("--retime", action="store_true", help="time again what was timed before")
    parser.add_argument("--plot", type=Path, default=Path("fronts.png"))
    arguments = parser.parse_args()
    rows = -(-len(arguments.cells) // len(WORKLOADS))
    figure = Figure(figsize=(12, 3.6 * rows + 0.5), dpi=110, layout="constrained")
    for number, name in enumerate(arguments.cells, 1):
        axes = figure.add_subplot(rows, len(WORKLOADS), number, title=name.replace(":", ", "))
        show(measure(arguments, name), axes)
        axes.set(xlabel="First token, times sooner than stock (measured)", ylabel="Change in accuracy (measured)")
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
