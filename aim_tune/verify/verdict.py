"""Judge a server: is the setting on, do its answers agree with the tuner's, and how fast is it?"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aim_tune.config import AimConfig
from aim_tune.data import Item, after_reasoning
from aim_tune.evaluate.compare import agreement_of, percent
from aim_tune.export.manifest import setting_id
from aim_tune.export.points import load_measured, point_for
from aim_tune.progress import Progress
from aim_tune.results.holdout import Answer, Holdout, load_holdout
from aim_tune.results.result import Point, Result, folder_of
from aim_tune.verify.client import Reply, Server
from aim_tune.verify.endpoint import Endpoint, Probe
from aim_tune.verify.evidence import Count, Layers, TokenCheck
from aim_tune.verify.stock import AgainstStock, against_stock, answers_of, warm_up_stock
from aim_tune.verify.throughput import Throughput, in_threads, under_load
from analytic.errors import InputError

FORMAT_VERSION = 1
KEY_VARIABLE, STOCK_KEY_VARIABLE = "AIM_TUNE_API_KEY", "AIM_TUNE_STOCK_API_KEY"
MOST_CONCURRENCY = 128


@dataclass(frozen=True)
class FirstToken:
    """Measured at the client, so with upload, preprocessing and queueing. The prediction has none of those."""

    requests: int
    concurrency: int
    repeated_media: int
    """Requests whose media had been sent before, which a cache answers sooner unless `throughput.uncached`."""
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
    throughput: Throughput | None = None
    """None if only one item was sent, since the first is a warm-up."""
    stock: AgainstStock | None = None
    format_version: int = FORMAT_VERSION


def verify_server(
    run: str | Path,
    url: str,
    *,
    stock_url: str | None = None,
    concurrency: int = 1,
    limit: int = 32,
    min_agreement: float = 80,
    timeout: float = 120,
    target: str | None = None,
    served_model: str | None = None,
    stock_model: str | None = None,
    progress: Progress | None = None,
) -> Verdict:
    """Check that the server at `url` does what the run in the folder `run` measured, and time it.

    With `stock_url`, a server of the stock model then gets the same requests. `timeout` is in seconds for each request.
    The servers' keys, if any, are read from AIM_TUNE_API_KEY and AIM_TUNE_STOCK_API_KEY.
    """
    if not (1 <= concurrency <= MOST_CONCURRENCY and limit >= 1 and timeout > 0 and 0 <= min_agreement <= 100):
        raise InputError(
            f"`concurrency` must be from 1 to {MOST_CONCURRENCY}, `min_agreement` from 0 to 100, "
            "and `limit` and `timeout` above 0."
        )
    if stock_model is not None and stock_url is None:
        raise InputError("`stock_model` names a model on the server at `stock_url`. Give that too.")
    with ExitStack() as connections:
        server = connections.enter_context(closing(Server(url, timeout, KEY_VARIABLE, "url")))
        result, folder = load_measured(Path(run)), folder_of(run)
        holdout, model_type = load_holdout(folder), result.costing.shape.model_type
        places = [place for place, item in enumerate(holdout.items) if item.media][:limit]
        if not places:
            raise InputError("No held-out item of this run has an image or a video. Run the search with more items.")
        endpoint, stock = Endpoint.find(server, served_model, target, model_type, "served_model"), None
        if stock_url is not None:
            other = connections.enter_context(closing(Server(stock_url, timeout, STOCK_KEY_VARIABLE, "stock_url")))
            stock = Endpoint.find(other, stock_model, target, model_type, "stock_model")
            if (other.root, stock.model) == (server.root, endpoint.model):
                raise InputError("`stock_url` and `url` lead to the same model. Start a second server for stock.")
        point, show = point_for(result, folder, endpoint.target), progress or (lambda *_: None)
        return _Trial(result, point, holdout, places, concurrency, min_agreement, show).judge(endpoint, stock)


@dataclass(frozen=True)
class _Trial:
    run: Result
    point: Point
    holdout: Holdout
    places: list[int]
    """Of the held-out items that are sent."""
    concurrency: int
    min_agreement: float
    show: Progress

    def judge(self, endpoint: Endpoint, stock: Endpoint | None) -> Verdict:
        items = [self.holdout.items[place] for place in self.places]
        asked = [(self.holdout.items[place], self.holdout.max_new_tokens[place]) for place in self.places]
        check = TokenCheck(endpoint, self.point.config, self.run.costing)
        progress = self._step("Asking the server")

        # The first item warms each server up, and spares a wrong one the rest.
        first = endpoint.server.stream(**endpoint.request(*asked[0]))
        verdict = self._first_verdict(check, items[0], first)
        if verdict.problems:
            return verdict
        stock_first = warm_up_stock(stock, *asked[0]) if stock else None

        rest, throughput = under_load(endpoint, asked[1:], self.concurrency, progress)
        replies, pairs = [first, *rest], zip(items[1:], rest, strict=True)
        counts = (*verdict.media_tokens, *in_threads(lambda pair: check.count(*pair), pairs, self.concurrency))
        agreements, answer_problems = self._agreements(items, answers_of(replies))
        problems = _count_problems(items, counts) + answer_problems

        # The servers take turns, since they may share a machine.
        compared = None
        if stock and stock_first:
            progress = self._step("Asking the stock server")
            compared = against_stock(stock, stock_first, asked, replies, throughput, progress)
        return replace(
            verdict,
            passed=not problems,
            problems=tuple(problems),
            items=len(items),
            media_tokens=counts,
            agreement=percent([each for each in agreements if each is not None]),
            not_compared=agreements.count(None),
            first_token=self._first_token(items, rest),
            throughput=throughput,
            stock=compared,
        )

    def _step(self, name: str) -> Callable[[int], None]:
        self.show(name, 0, len(self.places))
        return lambda timed: self.show(name, 1 + timed, len(self.places))

    def _first_verdict(self, check: TokenCheck, item: Item, reply: Reply) -> Verdict:
        count, probe = check.count(item, reply), check.endpoint.probe(item)
        layers = check.layers(item, count, probe) if probe else None
        own_id = setting_id(self.run.provenance["revision"], check.config)
        problems = _setting_problems(check, own_id, reply, probe, layers) or _count_problems([item], [count])
        return Verdict(False, tuple(problems), check.endpoint.target, check.config, 1, (count,), layers)

    def _agreements(self, items: Sequence[Item], served: Sequence[Answer]) -> tuple[list[float | None], list[str]]:
        """With the tuner's answers, and the problems that they show."""
        if self.point.config not in self.holdout.answers:
            return [], []
        tuned = [self.holdout.answers[self.point.config][place] for place in self.places]
        agreements = [*map(agreement_of, items, served, tuned)]
        return agreements, _answer_problems(served, tuned, agreements, self.min_agreement)

    def _first_token(self, items: Sequence[Item], timed: Sequence[Reply]) -> FirstToken | None:
        times = [reply.first_token_ms for reply in timed if reply.first_token_ms]
        if not times:
            return None
        deployment, (median, p95) = self.run.costing.deployment, np.percentile(times, [50, 95]).tolist()
        return FirstToken(
            requests=len(times),
            concurrency=min(self.concurrency, len(times)),
            repeated_media=len(items) - len({item.media for item in items}),
            median_ms=median,
            p95_ms=p95,
            predicted_ms=self.point.ttft_ms,
            predicted_for=f"{deployment.device.name}, {deployment.target}, batch {deployment.batch_size}",
            budget_ms=self.run.budget.ttft_ms,
        )


def _setting_problems(
    check: TokenCheck, own_id: str, reply: Reply, probe: Probe | None, layers: Layers | None
) -> list[str]:
    other = f"The server runs another export ({{}}), not this run's ({check.config}; {own_id})."
    if reply.fingerprint.startswith("aim-") and reply.fingerprint != own_id:
        return [other.format(reply.fingerprint)]
    if probe is None or layers is None:
        if check.endpoint.target == "transformers" and check.config.reduces:
            return ["The server is unreduced: its model is not an AIM export. Start the export's serve.sh."]
        return []
    if probe.id != own_id:
        return [other.format(f"{probe.setting}; {probe.id}")]
    if layers.measured != layers.predicted:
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
