"""Keep a number of requests in flight, and measure how fast a server answers them."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from statistics import mean, median
from typing import TypeVar

from aim_tune.data import Item
from aim_tune.verify.client import Reply
from aim_tune.verify.endpoint import Endpoint

Given = TypeVar("Given")
Made = TypeVar("Made")


@dataclass(frozen=True)
class Throughput:
    """Measured at the client, from sending the first request to the end of the last answer."""

    requests_per_second: float
    requests: int
    concurrency: int
    seconds: float
    median_request_ms: float
    prompt_tokens: float
    """The mean, by the server's own count; so is `answer_tokens`."""
    answer_tokens: float | None
    retries: int
    """Tries that were refused or lost. The waits after them are part of `seconds`."""
    uncached: bool
    """False if the server's caches may have answered media that it had seen."""


@dataclass(frozen=True)
class _Timed:
    reply: Reply
    start_s: float
    end_s: float


def in_threads(work: Callable[[Given], Made], values: Iterable[Given], threads: int) -> Iterator[Made]:
    """Like `map`. Unlike an executor's threads, this pool's are not waited for after an error or Ctrl-C."""
    with ThreadPool(threads) as pool:
        yield from pool.imap(work, values)


def under_load(
    endpoint: Endpoint, asked: Sequence[tuple[Item, int]], concurrency: int, progress: Callable[[int], None]
) -> tuple[list[Reply], Throughput | None]:
    """The replies to items, each with its longest answer. `progress` is told how many are in."""
    in_flight = threading.Semaphore(concurrency)

    def ask(item_and_limit: tuple[Item, int]) -> _Timed:
        request = endpoint.request(*item_and_limit)
        with in_flight:
            start_s = time.perf_counter()
            return _Timed(endpoint.server.stream(**request), start_s, time.perf_counter())

    timed = []
    # The spare threads read the next media meanwhile, so that the server does not wait for our disk.
    for each in in_threads(ask, asked, 2 * concurrency):
        timed.append(each)
        progress(len(timed))
    replies = [each.reply for each in timed]
    if not replies:
        return [], None
    seconds = max(each.end_s for each in timed) - min(each.start_s for each in timed)
    answer_tokens = [reply.answer_tokens for reply in replies if reply.answer_tokens is not None]
    return replies, Throughput(
        requests_per_second=len(replies) / seconds,
        requests=len(replies),
        concurrency=min(concurrency, len(replies)),
        seconds=seconds,
        median_request_ms=1000 * median(each.end_s - each.start_s for each in timed),
        prompt_tokens=mean(reply.prompt_tokens for reply in replies),
        answer_tokens=mean(answer_tokens) if answer_tokens else None,
        retries=sum(reply.retries for reply in replies),
        uncached=endpoint.is_uncached,
    )
