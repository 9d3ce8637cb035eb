"""Send the same requests to a server of the stock model, and set its speed and answers beside the tuned one's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.compare import compare
from aim_tune.results.holdout import Answer
from aim_tune.results.result import Comparison
from aim_tune.verify.client import Reply
from aim_tune.verify.endpoint import Endpoint
from aim_tune.verify.throughput import Throughput, under_load
from analytic.errors import InputError


@dataclass(frozen=True)
class AgainstStock:
    """All of it is measured, on the two servers."""

    model: str
    """As the stock server names it."""
    target: str
    throughput: Throughput | None
    """The stock server's own."""
    speedup: float | None
    """The tuned server's requests a second, divided by the stock server's."""
    quality: Comparison
    """The tuned server's answers against the stock server's, which are its baseline."""


def warm_up_stock(stock: Endpoint, item: Item, max_tokens: int) -> Reply:
    """Its first reply, which is not timed. One of our exports is refused, since it would hide the gain and the loss."""
    reply = stock.server.stream(**stock.request(item, max_tokens))
    if reply.fingerprint.startswith("aim-") or stock.probe(item):
        raise InputError(f"{stock.server.url} runs an export. Give a server of the stock model as `stock_url`.")
    return reply


def against_stock(
    stock: Endpoint,
    first: Reply,
    asked: Sequence[tuple[Item, int]],
    tuned_replies: Sequence[Reply],
    tuned_speed: Throughput | None,
    progress: Callable[[int], None],
) -> AgainstStock:
    """`first` is the stock server's reply to the first of `asked`."""
    rest, speed = under_load(stock, asked[1:], tuned_speed.concurrency if tuned_speed else 1, progress)
    speedup = tuned_speed.requests_per_second / speed.requests_per_second if tuned_speed and speed else None
    items = [item for item, _ in asked]
    quality = compare(items, AimConfig(), answers_of([first, *rest]), answers_of(tuned_replies))
    return AgainstStock(stock.model, stock.target, speed, speedup, quality)


def answers_of(replies: Sequence[Reply]) -> list[Answer]:
    return [Answer(reply.text, reply.cut) for reply in replies]
