"""How many requests a device serves in a second, and what they cost. Every figure here is a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from analytic import memory
from analytic.cost import predict
from analytic.deployment import MAX_BATCH_SIZE, Deployment
from analytic.request import Request
from analytic.schedule import Setting
from analytic.shapes import ModelShape


@dataclass(frozen=True)
class Throughput:
    """For a device that is always busy, and serves one full batch after another."""

    requests_per_second: float
    """At the deployment's batch size, whether or not that fits the device's memory."""
    largest_batch: int
    """The most requests, up to `MAX_BATCH_SIZE`, that fit the device's memory together. 0 if not even one does."""
    largest_batch_requests_per_second: float
    cost_per_1k_requests: float | None
    """In the currency of the deployment's price, and None without one."""
    largest_batch_cost_per_1k_requests: float | None
    """Also None where nothing fits."""


def throughputs_of(
    shape: ModelShape,
    requests: Sequence[Request],
    settings: Sequence[Setting],
    deployment: Deployment,
    statistic: str = "mean",
) -> list[Throughput]:
    rates = 1e3 * deployment.batch_size / predict(shape, requests, settings, deployment, statistic)["request_ms"]
    # The longest request nearly always decides the largest batch, and it is quicker to cost than all of them.
    longest = [max(requests, key=lambda request: request.tokens)]
    limits = np.full(len(settings), MAX_BATCH_SIZE)
    batches, largest_rates = _largest_batches(shape, longest, settings, deployment, statistic, limits)
    if len(requests) > 1:
        batches, largest_rates = _largest_batches(shape, requests, settings, deployment, statistic, batches)
    price = deployment.price_per_hour
    return [
        Throughput(rate, batch, largest_rate, _cost_per_1k(price, rate), _cost_per_1k(price, largest_rate))
        for rate, batch, largest_rate in zip(rates.tolist(), batches.tolist(), largest_rates.tolist(), strict=True)
    ]


def _largest_batches(
    shape: ModelShape,
    requests: Sequence[Request],
    settings: Sequence[Setting],
    deployment: Deployment,
    statistic: str,
    limits: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each setting's largest batch up to its limit, and its requests a second there.

    A request's share of the memory never shrinks with a smaller batch. So a batch that does not fit gives an upper
    bound on the one that does, and the search steps down from bound to bound.
    """
    capacity_gb = deployment.device.memory_gb
    fixed_gb = (memory.weight_bytes(shape, deployment) + memory.RUNTIME_BYTES) / 1e9
    batches, rates = limits.copy(), np.zeros(len(settings))
    unsettled = batches > 0
    while unsettled.any():
        batch = int(batches[unsettled].max())
        rows = np.flatnonzero(unsettled & (batches == batch))
        costs = predict(
            shape, requests, [settings[row] for row in rows.tolist()], replace(deployment, batch_size=batch), statistic
        )
        fits = costs["memory_gb"] <= capacity_gb
        bound = batch * (capacity_gb - fixed_gb) // (costs["memory_gb"] - fixed_gb)
        batches[rows] = np.where(fits, batch, np.clip(bound, 0, batch - 1))
        rates[rows] = np.where(fits, 1e3 * batch / costs["request_ms"], 0)
        unsettled[rows] = ~fits & (batches[rows] > 0)
    return batches, rates


def _cost_per_1k(price_per_hour: float | None, requests_per_second: float) -> float | None:
    if price_per_hour is None or requests_per_second == 0:
        return None
    return 1000 * price_per_hour / (3600 * requests_per_second)
