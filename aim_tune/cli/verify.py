"""`aim-tune verify`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from aim_tune.cli import options
from aim_tune.cli.progress import progress_display
from aim_tune.text import printable

if TYPE_CHECKING:
    from aim_tune.verify.stock import AgainstStock
    from aim_tune.verify.throughput import Throughput
    from aim_tune.verify.verdict import Verdict


def verify(
    run: options.Run,
    url: Annotated[str, Option(help="An OpenAI-compatible server. Its key, if any, is read from AIM_TUNE_API_KEY.")],
    stock_url: Annotated[
        str | None,
        Option(help="A server of the stock model, to compare with. Its key is read from AIM_TUNE_STOCK_API_KEY."),
    ] = None,
    concurrency: Annotated[int, Option(min=1, max=128, help="Requests in flight together.")] = 1,
    limit: Annotated[int, Option(min=1, help="Held-out items to send, at most.")] = 32,
    min_agreement: Annotated[float, Option(min=0, max=100, help="Percent of answers that must match.")] = 80,
    timeout: Annotated[float, Option(min=0.1, max=86400, metavar="SECONDS", help="For each request.")] = 120,
    target: Annotated[str | None, Option(help=f"{options.EXPORT_TARGETS}. By default, what the server says.")] = None,
    served_model: Annotated[str | None, Option(help="The model to ask, if the server has several.")] = None,
    stock_model: Annotated[str | None, Option(help="The same for the server at --stock-url.")] = None,
    as_json: options.Json = False,
) -> None:
    """Prove that a running server does what the run measured, and time it. Exits with 1 if it does not."""
    from aim_tune.verify.verdict import verify_server

    with progress_display() as progress:
        verdict = verify_server(
            run,
            url,
            stock_url=stock_url,
            concurrency=concurrency,
            limit=limit,
            min_agreement=min_agreement,
            timeout=timeout,
            target=target,
            served_model=served_model,
            stock_model=stock_model,
            progress=progress,
        )
    if as_json:
        print(json.dumps(asdict(verdict)))
    else:
        for name, text in _facts(verdict):
            print(f"{name:<14}{printable(text)}")
    if not verdict.passed:
        raise Exit(1)


def _facts(verdict: "Verdict") -> list[tuple[str, str]]:
    measured, predicted, unreduced = (
        sum(getattr(count, name) for count in verdict.media_tokens) for name in ("measured", "predicted", "unreduced")
    )
    tokens = f"{measured:,} measured, {predicted:,} predicted, over {verdict.items} items"
    if unreduced != predicted:
        tokens += f" ({unreduced:,} predicted without merging)"
    if verdict.target == "transformers":
        tokens += "; this server counts before reduction"
    facts = [("Expected", f"{verdict.config}, on {verdict.target}"), ("Media tokens", tokens)]
    if layers := verdict.layers:
        facts.append(("Layers", f"{' '.join(map(str, layers.measured))} visual tokens, measured on the first item"))
        same = layers.measured == layers.predicted
        facts.append(("", "as predicted" if same else f"{' '.join(map(str, layers.predicted))} predicted"))
    if verdict.agreement is not None:
        compared = verdict.items - verdict.not_compared
        facts.append(("Answers", f"{verdict.agreement:.1f}% agree with the tuner's, measured on {compared} items"))
    elif verdict.not_compared:
        facts.append(("Answers", "not compared: the tuner's and the server's were all cut or unreadable"))
    elif verdict.passed:
        facts.append(("Answers", "not compared: the run did not confirm this setting on its holdout"))
    if first := verdict.first_token:
        load = f"{first.requests} requests, {first.concurrency} at a time"
        facts.append(("First token", f"median {first.median_ms:,.0f} ms, p95 {first.p95_ms:,.0f} ms measured ({load})"))
        facts.append(("", f"{first.predicted_ms:,.1f} ms predicted for the model alone ({first.predicted_for})"))
        if first.budget_ms is not None:
            side = "within" if first.median_ms <= first.budget_ms else "over"
            facts.append(("", f"{first.budget_ms:g} ms budget: the measured median is {side} it"))
    if verdict.throughput:
        facts += _speed_facts("Throughput", verdict.throughput)
    if verdict.stock:
        facts += _stock_facts(verdict.stock, verdict.target)
    return facts + ([("Failed", each) for each in verdict.problems] or [("Passed", "The server runs this setting.")])


def _speed_facts(name: str, speed: "Throughput") -> list[tuple[str, str]]:
    load = f"{speed.requests} requests in {speed.seconds:,.1f} s, {speed.concurrency} at a time"
    sizes = f"a request had {speed.prompt_tokens:,.0f} prompt tokens"
    if speed.answer_tokens is not None:
        sizes += f" and {speed.answer_tokens:,.1f} answer tokens"
    lines = [f"{speed.requests_per_second:,.3f} requests a second measured ({load})", f"{sizes} on average"]
    if speed.retries:
        lines.append(f"{speed.retries} tries were refused or lost, and the waits after them are in this time")
    if not speed.uncached:
        lines.append("this server's caches answer media that it has seen sooner, so restart it before timing it")
    return [(name, lines[0]), *(("", line) for line in lines[1:])]


def _stock_facts(stock: "AgainstStock", target: str) -> list[tuple[str, str]]:
    from aim_tune.report.wording import interval_text

    facts, quality = [("Stock server", f"{stock.model}, on {stock.target}")], stock.quality
    if stock.throughput:
        facts += _speed_facts("", stock.throughput)
        facts.append(("Against stock", f"{stock.speedup:.2f}× its requests a second, measured"))
        if stock.target != target:
            facts.append(("", f"part of that is the difference between {target} and {stock.target}"))
    else:
        facts.append(("Against stock", "not timed: the only item was the warm-up"))
    if quality.accuracy_change:
        scores = f"accuracy {quality.accuracy:.1f} against its {quality.baseline_accuracy:.1f}"
        facts.append(("", f"{scores}: {interval_text(quality.accuracy_change)} points, measured (95% interval)"))
    if quality.agreement is not None:
        compared = quality.items - quality.not_compared
        facts.append(("", f"{quality.agreement:.1f}% agreement with its answers, measured on {compared} items"))
    if quality.cut or quality.baseline_cut:
        facts.append(("", f"{quality.cut} tuned and {quality.baseline_cut} stock answers were cut at the run's limit"))
    return facts
