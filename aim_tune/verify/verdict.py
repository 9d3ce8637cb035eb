"""Judge a server: is the setting on, do its answers agree with the tuner's, and how fast is its first token?"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.data import Item, after_reasoning
from aim_tune.evaluate.compare import agreement_of, percent
from aim_tune.export.manifest import setting_id
from aim_tune.export.points import TARGETS, load_measured, point_for
from aim_tune.results.holdout import Answer, load_holdout
from aim_tune.results.result import folder_of
from aim_tune.verify.client import Reply, Server
from aim_tune.verify.evidence import Count, Layers, SelfReport, ServerCheck
from analytic.errors import InputError, one_of

FORMAT_VERSION = 1
_OWNERS = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llama.cpp"}


@dataclass(frozen=True)
class FirstToken:
    """Measured at the client, so with upload, preprocessing and queueing. The prediction has none of those."""

    requests: int
    concurrency: int
    repeated_media: int
    """Requests whose media had been sent before, which a server's caches answer sooner."""
    median_ms: float
    p95_ms: float
    predicted_ms: float
    predicted_for: str
    budget_ms: float | None


@dataclass(frozen=True)
class Verdict:
    passed: bool
    problems: tuple[str, ...]
    target: str
    config: AimConfig
    items: int
    media_tokens: tuple[Count, ...]
    layers: Layers | None = None
    """For the first item. Only a transformers export shows them."""
    agreement: float | None = None
    """With the tuner's answers, from 0 to 100. None if the run did not confirm this setting."""
    not_compared: int = 0
    """Items that `agreement` leaves out, because both answers were cut or unreadable."""
    first_token: FirstToken | None = None
    format_version: int = FORMAT_VERSION


def verify_run(
    run_folder: str | Path,
    server: Server,
    *,
    target: str | None = None,
    model: str | None = None,
    limit: int = 32,
    concurrency: int = 1,
    min_agreement: float = 80,
    progress: Callable[[str, int, int], None] | None = None,
) -> Verdict:
    run = load_measured(Path(run_folder))
    folder = folder_of(run_folder)
    holdout = load_holdout(folder)
    places = [place for place, item in enumerate(holdout.items) if item.media][:limit]
    if not places:
        raise InputError("No held-out item of this run has an image or a video. Run the search with more items.")
    served = _served(server, model)
    target = one_of("target", target or _OWNERS.get(served["owned_by"], "transformers"), TARGETS)
    point = point_for(run, folder, target)
    check = ServerCheck(server, served["id"], target, point.config, run.costing)
    items, own_id = [holdout.items[place] for place in places], setting_id(run.provenance["revision"], point.config)
    limits = [holdout.max_new_tokens[place] for place in places]
    show = progress or (lambda *_: None)

    # The first item warms the server up, and spares a wrong one the rest.
    show("Asking the server", 0, len(items))
    replies = [check.answer(items[0], limits[0])]
    counts = [check.count(items[0], replies[0])]
    probe = check.probe(items[0], counts[0]) if target == "transformers" else None
    problems = _setting_problems(check, own_id, replies[0], probe) or _count_problems(items, counts)
    verdict = Verdict(False, tuple(problems), target, point.config, 1, tuple(counts), probe.layers if probe else None)
    if problems:
        return verdict

    pool = ThreadPoolExecutor(concurrency)
    try:
        for reply in pool.map(check.answer, items[1:], limits[1:]):
            replies.append(reply)
            show("Asking the server", len(replies), len(items))
        counts += pool.map(check.count, items[1:], replies[1:])
    finally:
        pool.shutdown(cancel_futures=True)
    problems = _count_problems(items, counts)

    agreements: list[float | None] = []
    if point.config in holdout.answers:
        tuned = [holdout.answers[point.config][place] for place in places]
        served_answers = [Answer(reply.text, reply.cut) for reply in replies]
        agreements = [*map(agreement_of, items, served_answers, tuned)]
        problems += _answer_problems(served_answers, tuned, agreements, min_agreement)

    first_token = None
    if times := [reply.first_token_ms for reply in replies[1:] if reply.first_token_ms]:
        deployment, (median, p95) = run.costing.deployment, np.percentile(times, [50, 95]).tolist()
        first_token = FirstToken(
            requests=len(times),
            concurrency=min(concurrency, len(times)),
            repeated_media=len(items) - len({item.media for item in items}),
            median_ms=median,
            p95_ms=p95,
            predicted_ms=point.ttft_ms,
            predicted_for=f"{deployment.device.name}, {deployment.target}, batch {deployment.batch_size}",
            budget_ms=run.budget.ttft_ms,
        )
    return replace(
        verdict,
        passed=not problems,
        problems=tuple(problems),
        items=len(items),
        media_tokens=tuple(counts),
        agreement=percent([each for each in agreements if each is not None]),
        not_compared=agreements.count(None),
        first_token=first_token,
    )


def _served(server: Server, name: str | None) -> dict[str, Any]:
    models = server.models()
    if name is not None:
        return {"owned_by": models[0]["owned_by"] if models else None, "id": name}
    if len(models) != 1:
        raise InputError(f"{server.url} lists {len(models)} models. Say which to ask with `served_model`.")
    return models[0]


def _setting_problems(check: ServerCheck, own_id: str, reply: Reply, probe: SelfReport | None) -> list[str]:
    other = f"The server runs another export ({{}}), not this run's ({check.config}; {own_id})."
    if reply.fingerprint.startswith("aim-") and reply.fingerprint != own_id:
        return [other.format(reply.fingerprint)]
    if probe is None:
        if check.target == "transformers" and check.config.reduces:
            return ["The server is unreduced: its model is not an AIM export. Start the export's serve.sh."]
        return []
    if probe.id != own_id:
        return [other.format(f"{probe.setting}; {probe.id}")]
    if probe.layers.measured != probe.layers.predicted:
        return ["The server's layers did not get the predicted numbers of visual tokens."]
    return []


def _answer_problems(
    served: Sequence[Answer],
    tuned: Sequence[Answer],
    agreements: Sequence[float | None],
    min_agreement: float,
) -> list[str]:
    # Stubs that match prove nothing, but if there is nothing else, those that differ still show a wrong server.
    stubs = [own.text.strip().startswith(other.text.strip()) for own, other in zip(served, tuned, strict=True)]
    agreement = 100 * float(np.mean([each for each in agreements if each is not None] or stubs))
    advice = "Check the server's model, precision and chat template."
    if agreement < min_agreement:
        return [
            f"Only {agreement:.0f}% of the answers agree with the run's, under --min-agreement {min_agreement:g}. "
            + advice
        ]
    # Where most answers, or most fields of each, are alike, one fixed answer can reach any share.
    is_fixed = len({after_reasoning(each.text) for each in served}) == 1
    if is_fixed and len({each.text for each in tuned}) > 1 and agreement < 100:
        return [f"The server gives one answer to everything, and the run did not. {advice}"]
    return []


def _count_problems(items: Sequence[Item], counts: Sequence[Count]) -> list[str]:
    wrong = [(item, count) for item, count in zip(items, counts, strict=False) if not count.is_near(count.predicted)]
    if not wrong:
        return []
    item, count = wrong[0]
    is_stock = count.predicted < count.unreduced and count.is_near(count.unreduced)
    found = f"the media of row {item.row} became {count.measured} tokens, not the predicted {count.predicted}"
    others = f" {len(wrong) - 1} more items differ." if len(wrong) > 1 else ""
    return [f"The server {'is unreduced' if is_stock else 'runs another setting'}: {found}.{others}"]
