"""A part's figures, for the terminal."""

from typing import Any

from aim_tune.text import plain_console, table_of

_TIMES = {"prefill_ms": "Prefill", "ttft_ms": "TTFT", "decode_ms_per_token": "Decode"}


def show(name: str, outcome: dict[str, Any]) -> None:
    console = plain_console()
    console.print(f"\n{name}: {outcome['status']} after {outcome['seconds']:.0f} s", style="bold")
    figures = outcome.get("figures")
    if not isinstance(figures, dict) or "rows" not in figures:
        console.print(str(figures or outcome.get("last_line", "")))
        return
    console.print(
        f"{figures['visual_tokens']:,} visual and {figures['text_tokens']} text tokens. Times are measured, and gains "
        f"are over the faster stock row. Predictions are for {figures['predicted_for']}."
    )
    console.print(table_of(_timing_rows(figures["rows"])))


def _timing_rows(rows: list[dict[str, Any]]) -> list[list[str]]:
    table = [["Setting"]]
    for title in _TIMES.values():
        table[0] += [f"{title} ms", "Gain", "Predicted ms", "Error"]
    stock = [row["measured"] for row in rows if row["setting"].startswith("stock")]
    for row in rows:
        table.append([row["setting"]])
        for key in _TIMES:
            measured, predicted = row["measured"][key], row["predicted"][key]
            gain = min(each[key] for each in stock) / measured
            table[-1] += [f"{measured:.1f}", f"{gain:.2f}×", f"{predicted:.1f}", f"{predicted / measured - 1:+.0%}"]
    return table
