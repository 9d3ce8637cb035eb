"""The terminal form of `aim-tune cost`, drawn from the object that `--json` prints."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.table import Column, Table

_ROWS = {
    "ttft_ms": "First token, ms",
    "vision_ms": "  vision encoder",
    "prefill_ms": "  LLM prefill",
    "merge_ms": "    merging",
    "rank_ms": "    ranking",
    "llm_ms": "    layers",
    "decode_ms_per_token": "Decode, ms a token",
    "request_ms": "Whole request, ms",
    "memory_gb": "Memory, GB",
    "weights_gb": "  weights",
    "kv_cache_gb": "  KV cache",
    "vision_tflops": "Vision TFLOPs",
    "llm_tflops": "LLM TFLOPs *",
    "roofline_ms": "Roofline prefill, ms *",
}
_WITHOUT_GAIN = ("weights_gb", "merge_ms", "rank_ms")


def print_cost(report: Mapping[str, Any]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    deployment = report["deployment"]
    console.print(
        f"Model    {report['model']}\nRequest  {report['workload']}\n"
        f"Device   {deployment['device']} ({deployment['device_basis']})\n"
        f"Serving  {deployment['target']}, batch {deployment['batch_size']}, {deployment['weight_bits']}-bit weights, "
        f"{deployment['answer_tokens']} answer tokens\nSetting  {report['setting']}\n"
        f"Visual tokens in each layer: {_runs(report['visual_tokens_per_layer'])}\n"
    )
    console.print(_predictions(report))
    console.print("\n* As the AIM paper counts. Limit: the most that any setting could gain.")
    if measured := report["measured"]:
        console.print(f"\nMeasured on this machine ({measured['hardware']})")
        console.print(_measurements(report, measured))
    for note in report["notes"]:
        console.print(f"\n{note}", style="yellow")


def _predictions(report: Mapping[str, Any]) -> Table:
    other = {"p95": report["p95"]} if report["statistic"] == "mean" else {"Mean": report["mean"]}
    extra = {name: cost for name, cost in other.items() if report["requests"] > 1}
    table = _table("Predicted", "Unreduced", "Setting", *extra, "Gain", "Limit")
    table.add_column("Bound by")
    for key, label in _ROWS.items():
        before, gains = report["baseline"][key], ["", ""]
        if key not in _WITHOUT_GAIN and before:
            gains = [
                f"{before / after:.{1 if before < 100 * after else 0}f}×"
                for after in (report[key], report["least"][key])
            ]
        values = (_number(cost[key]) for cost in (report["baseline"], report, *extra.values()))
        table.add_row(label, *values, *gains, report["bounds"].get(key, "").split(" ")[0])
    return table


def _measurements(report: Mapping[str, Any], measured: Mapping[str, Any]) -> Table:
    table = _table("", "Measured", "Predicted", "Error")
    for title, timing in (("Unreduced", measured["baseline"]), ("Setting", measured)):
        table.add_row(title, style="bold")
        for key in ("ttft_ms", "vision_ms", "prefill_ms", "decode_ms_per_token"):
            actual, predicted = timing[key], timing["predicted"][key]
            table.add_row(_ROWS[key], _number(actual), _number(predicted), f"{predicted / actual - 1:+.0%}")
    return table


def _table(first: str, *numeric: str) -> Table:
    numbers = (Column(header, justify="right") for header in numeric)
    return Table(Column(first, no_wrap=True), *numbers, box=None, pad_edge=False, padding=(0, 1, 0, 0))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}" if value >= 1 else f"{value:.3g}"


def _runs(counts: list[int]) -> str:
    lengths = [(count, len(list(same))) for count, same in groupby(counts)]
    return ", ".join(f"{count} ×{length}" if length > 1 else str(count) for count, length in lengths)
