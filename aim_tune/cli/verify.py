"""`aim-tune verify`."""

import json
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from aim_tune.cli import options
from aim_tune.cli.progress import progress_display
from aim_tune.text import printable

if TYPE_CHECKING:
    from aim_tune.verify.verdict import Verdict

_TARGETS = "transformers, vllm, sglang or llama.cpp"


def verify(
    run: options.Run,
    url: Annotated[str, Option(help="An OpenAI-compatible server. Its key, if any, is read from AIM_TUNE_API_KEY.")],
    concurrency: Annotated[int, Option(min=1, max=128, help="Requests in flight together.")] = 1,
    limit: Annotated[int, Option(min=1, help="Held-out items to send, at most.")] = 32,
    min_agreement: Annotated[float, Option(min=0, max=100, help="Percent of answers that must match.")] = 80,
    timeout: Annotated[float, Option(min=0.1, max=86400, metavar="SECONDS", help="For each request.")] = 120,
    target: Annotated[str | None, Option(help=f"{_TARGETS}. By default, what the server says.")] = None,
    served_model: Annotated[str | None, Option(help="The model to ask, if the server has several.")] = None,
    as_json: options.Json = False,
) -> None:
    """Prove that a running server does what the run measured. Exits with 1 if it does not."""
    from aim_tune.verify.client import KEY_VARIABLE, Server
    from aim_tune.verify.verdict import verify_run

    server = Server(url, timeout, os.environ.get(KEY_VARIABLE, "").strip())
    with progress_display() as progress:
        verdict = verify_run(
            run,
            server,
            target=target,
            model=served_model,
            limit=limit,
            concurrency=concurrency,
            min_agreement=min_agreement,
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
        if first.repeated_media:
            load += f"; {first.repeated_media} repeat media that the server may have cached"
        facts.append(("First token", f"median {first.median_ms:,.0f} ms, p95 {first.p95_ms:,.0f} ms measured ({load})"))
        facts.append(("", f"{first.predicted_ms:,.1f} ms predicted for the model alone ({first.predicted_for})"))
        if first.budget_ms is not None:
            side = "within" if first.median_ms <= first.budget_ms else "over"
            facts.append(("", f"{first.budget_ms:g} ms budget: the measured median is {side} it"))
    return facts + ([("Failed", each) for each in verdict.problems] or [("Passed", "The server runs this setting.")])
