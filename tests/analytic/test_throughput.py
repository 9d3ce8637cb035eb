from dataclasses import replace

import pytest

from analytic.cost import cost_of
from analytic.deployment import MAX_BATCH_SIZE, Deployment
from analytic.devices import find_device
from analytic.errors import InputError
from analytic.presets import PRESETS
from analytic.request import Request
from analytic.schedule import Setting
from analytic.throughput import Throughput, throughputs_of

SHAPE, PAPER = PRESETS["llava-ov-7b"].shape, PRESETS["llava-ov-7b"].request
A100 = Deployment(find_device("a100"))
SETTINGS = [Setting(), Setting(0.25, 14, 22), Setting(0.9, merge="ward"), Setting(0.1, encoder_ratio=0.3)]
SLICE = [Request((196,) * frames, text, (729,) * frames) for frames, text in [(1, 900), (3, 20), (3, 60), (4, 9)]]


@pytest.mark.parametrize("statistic", ["mean", "p95"])
@pytest.mark.parametrize("memory_gb", [17.6, 19, 24, 80])
def test_the_largest_batch_fits_and_one_more_does_not(memory_gb, statistic):
    deployment = Deployment(replace(A100.device, memory_gb=memory_gb), batch_size=3)
    for setting, found in zip(SETTINGS, throughputs_of(SHAPE, SLICE, SETTINGS, deployment, statistic), strict=True):
        given, largest, too_many = (
            cost_of(SHAPE, SLICE, setting, replace(deployment, batch_size=batch), statistic)
            for batch in (3, found.largest_batch, found.largest_batch + 1)
        )
        assert largest.memory_gb <= memory_gb < too_many.memory_gb
        assert found.requests_per_second == pytest.approx(3000 / given.request_ms)
        assert found.largest_batch_requests_per_second == pytest.approx(1000 * found.largest_batch / largest.request_ms)
        assert found.cost_per_1k_requests is found.largest_batch_cost_per_1k_requests is None


def test_a_thousand_requests_cost_the_hours_that_they_take():
    (found,) = throughputs_of(SHAPE, [PAPER], [Setting()], replace(A100, price_per_hour=2.5))
    hours = 1000 * cost_of(SHAPE, [PAPER], Setting(), A100).request_ms / 3_600_000
    assert found.cost_per_1k_requests == pytest.approx(2.5 * hours)
    assert found.largest_batch_cost_per_1k_requests * found.largest_batch_requests_per_second == pytest.approx(
        2.5 / 3.6
    )


def test_where_nothing_fits_nothing_is_served():
    (found,) = throughputs_of(SHAPE, [PAPER], [Setting()], Deployment(find_device("t4"), price_per_hour=1))
    assert found == Throughput(found.requests_per_second, 0, 0, found.cost_per_1k_requests, None)


def test_the_largest_batch_stops_at_the_limit_of_a_deployment():
    (found,) = throughputs_of(SHAPE, [Request((), 5)], [Setting()], Deployment(find_device("b200")))
    assert found.largest_batch == MAX_BATCH_SIZE


@pytest.mark.parametrize("price", [0, -1, float("nan"), float("inf")])
def test_a_price_must_be_positive_and_finite(price):
    with pytest.raises(InputError, match="`price_per_hour`"):
        replace(A100, price_per_hour=price)
