"""The AIM paper's cost columns and LLM-Viewer's outputs beside ours, and the paper's Figure 1.

python -m studies.paper_costs DATA [--figure FILE.png]
"""

import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from aim_tune import Budget, tune
from aim_tune.report.plot import draw_fronts, render
from analytic.cost import Cost, Deployment, cost_of, predict
from analytic.devices import find_device
from analytic.presets import PRESETS
from analytic.request import Request
from analytic.schedule import Setting
from analytic.shapes import Decoder, ModelShape

NOTES = """\
Rows marked "no" are the last four of the paper's Table 7. Each is printed with l1 = 14 and l2 = 22, yet costs 96-98% of
what merging alone does at its ratio, where that schedule leaves 67-85%. Their real settings are unknown.
Rows with no stated setting are left out. Our Qwen2 times are about 0.5% higher than the paper's, whose runs omit one
residual add in each layer."""


def paper_row_cost(row: Any) -> Cost:
    preset = PRESETS[row.model]
    l1, l2 = (None if pd.isna(layer) else int(layer) for layer in (row.l1, row.l2))
    request = preset.request_with(row.frames, row.text_tokens)
    return cost_of(preset.shape, [request], Setting(row.ratio, l1, l2), Deployment(find_device("a100")))


def llm_viewer_case_cost(row: Any) -> Cost:
    head_dim = row.hidden // row.heads
    decoder = Decoder(row.layers, row.hidden, row.intermediate, row.heads, row.kv_heads, head_dim, row.vocab)
    device = replace(find_device("a100"), peak_tflops=row.peak_tflops, bandwidth_gbs=row.bandwidth_gbs)
    request = Request((row.visual_tokens,), row.text_tokens)
    return cost_of(ModelShape("llama", decoder), [request], Setting(1, row.l1, row.l2), Deployment(device))


def beside_ours(rows: pd.DataFrame, costs: list[Cost]) -> pd.DataFrame:
    rows = rows.assign(our_tflops=[cost.llm_tflops for cost in costs], our_ms=[cost.roofline_ms for cost in costs])
    return rows.assign(tflops_error=rows.our_tflops / rows.tflops - 1, ms_error=rows.our_ms / rows.prefill_ms - 1)


def paper_table(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "paper" / "results.csv").rename(columns={"cost_follows_from_settings": "follows"})
    rows = rows[rows.follows != "not stated"].drop_duplicates(["table", "model", "frames", "ratio", "l1", "l2"])
    return beside_ours(rows, [paper_row_cost(row) for row in rows.itertuples()])


def llm_viewer_table(data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "paper" / "llm_viewer_cases.csv")
    return beside_ours(rows, [llm_viewer_case_cost(row) for row in rows.itertuples()])


def sweep_seconds() -> tuple[int, float]:
    """The number of settings of the paper's video model, and the time to build and cost them all."""
    preset, start = PRESETS["llava-ov-7b"], time.perf_counter()
    settings = [Setting(kept / 196, *layers) for kept in range(1, 197) for layers in combinations(range(1, 30), 2)]
    predict(preset.shape, [preset.request], settings, Deployment(find_device("a100")))
    return len(settings), time.perf_counter() - start


def figure_1(data: Path) -> bytes:
    rivals = pd.read_csv(data / "paper" / "results.csv").query("table == 1")
    names = rivals.method.map({"fastv": "FastV", "prumerge": "PruMerge"})
    points = list(zip(names, rivals.tflops, rivals.score, strict=True))
    return render(draw_fronts([tune(budget=Budget(tflops=15))], others=points))


def main(data: Path, figure: Path = Path("paper-figure-1.png")) -> None:
    figure.write_bytes(figure_1(data))
    paper, viewer = paper_table(data), llm_viewer_table(data)
    shown = ["table", "model", "frames", "ratio", "l1", "l2", "tflops", "our_tflops", "prefill_ms", "our_ms", "follows"]
    print("Published (tflops, prefill_ms) and predicted (our_*), on an A100-40GB:\n")
    print(paper[shown].round({"our_tflops": 2, "our_ms": 2}).to_string(index=False, na_rep=""), NOTES, sep="\n\n")
    follows = paper[paper.follows == "yes"]
    print(
        f"\nLargest difference on the rows that follow: {(follows.our_tflops - follows.tflops).abs().max():.3f} TFLOPs "
        f"and {follows.ms_error.abs().max():.2%} in time.\n"
        f"On LLM-Viewer's {len(viewer)} cases: {viewer.tflops_error.abs().max():.4%} in FLOPs "
        f"and {viewer.ms_error.abs().max():.4%} in time."
    )
    print("Building and costing all {:,} settings of llava-ov-7b took {:.2f} s (measured).".format(*sweep_seconds()))


if __name__ == "__main__":
    typer.run(main)
