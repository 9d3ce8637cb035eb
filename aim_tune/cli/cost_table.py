"""The terminal form of `aim-tune cost`, drawn from the objects that `--json` prints."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.table import Column, Table

from aim_tune.text import plain_console, printable

Report = Mapping[str, Any]
"""One device's JSON, or the figures of the unreduced model in it."""

_ROWS = {
    "ttft_ms": "First token, ms",
    "vision_ms": "  vision encoder",
    "prefill_ms": "  LLM prefill",
    "merge_ms": "    merging",
    "rank_ms": "    ranking",
    "llm_ms": "    layers",
    "decode_ms_per_token": "Decode, ms a token",
    "request_ms": "Whole request, ms",
    "requests_per_second": "Requests a second",
    "cost_per_1k_requests": "Cost of 1,000 requests",
    "largest_batch": "Largest batch that fits",
    "largest_batch_requests_per_second": "  requests a second",
    "largest_batch_cost_per_1k_requests": "  cost of 1,000",
    "memory_gb": "Memory, GB",
    "weights_gb": "  weights",
    "kv_cache_gb": "  KV cache",
    "vision_tflops": "Vision TFLOPs",
    "llm_tflops": "LLM TFLOPs *",
    "roofline_ms": "Roofline prefill, ms *",
}
_COMPARED = (
    "ttft_ms",
    "request_ms",
    "requests_per_second",
    "cost_per_1k_requests",
    "largest_batch",
    "largest_batch_requests_per_second",
    "largest_batch_cost_per_1k_requests",
    "memory_gb",
)
_PRICED = ("cost_per_1k_requests", "largest_batch_cost_per_1k_requests")
_ONLY_IF_IT_FITS = ("requests_per_second", "cost_per_1k_requests")
_MORE_IS_BETTER = ("requests_per_second", "largest_batch", "largest_batch_requests_per_second")
_WITHOUT_GAIN = ("weights_gb", "merge_ms", "rank_ms")
_NONE = "-"


def print_cost(reports: Sequence[Report]) -> None:
    """One device in detail, or several side by side."""
    console, first = plain_console(), reports[0]
    console.print("\n".join(map(printable, _heading(reports))) + "\n")
    if len(reports) > 1:
        console.print(_comparison(reports))
    else:
        console.print(_predictions(first))
        console.print("\n* The AIM paper's measures. They leave out the vision encoder, merging and ranking.")
        if _can_compare(first):
            console.print("Limit: the most that any setting could gain, whatever it does to accuracy.")
    if measured := first["measured"]:
        console.print(f"\nMeasured on this machine ({measured['hardware']})")
        console.print(_measurements(measured))
    for note in dict.fromkeys(note for report in reports for note in report["notes"]):
        console.print(f"\n{printable(note)}", style="yellow")


def _heading(reports: Sequence[Report]) -> list[str]:
    first, serving = reports[0], reports[0]["deployment"]
    lines = [f"Model    {first['model']}", f"Request  {first['workload']}"]
    for deployment in (report["deployment"] for report in reports):
        price = f", at {deployment['price_per_hour']:g} an hour" if deployment["price_per_hour"] else ""
        lines.append(f"Device   {deployment['device']} ({deployment['device_basis']}){price}")
    return [
        *lines,
        f"Serving  {serving['target']}, batch {serving['batch_size']}, {serving['weight_bits']}-bit weights, "
        f"{serving['answer_tokens']} answer tokens",
        f"Setting  {first['setting']}",
        f"Visual tokens in each layer: {_runs(first['visual_tokens_per_layer'])}",
    ]


def _predictions(report: Report) -> Table:
    columns = {"Unreduced": report["baseline"], "Setting": report}
    if report["requests"] > 1:
        columns |= {"p95": report["p95"]} if report["statistic"] == "mean" else {"Mean": report["mean"]}
    gains = {"Gain": report, "Limit": report["least"]} if _can_compare(report) else {}
    table = _table("Predicted", *columns, *gains)
    table.add_column("Bound by")
    for key, label in _rows(report).items():
        table.add_row(
            label,
            *(_cell(figures, key) for figures in columns.values()),
            *(_gain(report["baseline"], figures, key) for figures in gains.values()),
            report["bounds"].get(key, "").split(" ")[0],
        )
    return table


def _comparison(reports: Sequence[Report]) -> Table:
    table = _table("Predicted", *(printable(report["deployment"]["device"]) for report in reports))
    reduces = reports[0]["setting"] != "unreduced"
    sections = {"Unreduced": [report["baseline"] for report in reports]}
    if reduces:
        sections["Setting"] = list(reports)
    for title, devices in sections.items():
        table.add_row(title, style="bold")
        for key, label in _rows(reports[0]).items():
            if key in _COMPARED:
                table.add_row(f"  {label}", *(_cell(figures, key) for figures in devices))
    if reduces:
        gains = [_gain(each["baseline"], each, "request_ms") if _can_compare(each) else _NONE for each in reports]
        table.add_row("Gain on the whole request", *gains, style="bold")
    return table


def _rows(report: Report) -> dict[str, str]:
    has_price = report["deployment"]["price_per_hour"] is not None
    return {key: label for key, label in _ROWS.items() if has_price or key not in _PRICED}


def _can_compare(report: Report) -> bool:
    """A gain over something that cannot run, or of something that cannot, would mean nothing."""
    return bool(report["fits_memory"] and report["baseline"]["fits_memory"])


def _cell(figures: Report, key: str) -> str:
    if figures[key] is None or (key in _ONLY_IF_IT_FITS and not figures["fits_memory"]):
        return _NONE
    return _number(figures[key])


def _gain(baseline: Report, figures: Report, key: str) -> str:
    if key in _WITHOUT_GAIN or key not in figures or not baseline[key]:
        return ""
    gain = figures[key] / baseline[key] if key in _MORE_IS_BETTER else baseline[key] / figures[key]
    return f"{gain:.1f}×" if gain < 100 else f"{gain:.0f}×"


def _measurements(measured: Report) -> Table:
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
