"""What AIM settings cost on a workload. Every figure here is a prediction."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from analytic import llm
from analytic.deployment import MAX_TOKENS, Deployment
from analytic.errors import InputError, one_of
from analytic.request import Request
from analytic.schedule import Setting
from analytic.shapes import ModelShape
from analytic.sweep import CostColumns, Sweep

STATISTICS = ("mean", "p95")


@dataclass(frozen=True)
class Cost:
    """FLOPs and `roofline_ms` are one request's. The other times, and memory, are the whole batch's."""

    visual_tokens_per_layer: tuple[int, ...]
    """For `typical_request`."""
    llm_tflops: float
    roofline_ms: float
    vision_tflops: float
    vision_ms: float
    merge_ms: float
    rank_ms: float
    llm_ms: float
    """The LLM's layers and head."""
    prefill_ms: float
    """Merging, ranking and the LLM."""
    ttft_ms: float
    """Prefill and the vision encoder, from preprocessed pixels."""
    decode_ms_per_token: float
    request_ms: float
    """Until the last token of the answer."""
    weights_gb: float
    kv_cache_gb: float
    """After prefill."""
    memory_gb: float
    """The peak of the largest request, whatever the statistic."""


def predict(
    shape: ModelShape,
    requests: Sequence[Request],
    settings: Sequence[Setting],
    deployment: Deployment,
    statistic: str = "mean",
) -> CostColumns:
    """The numeric fields of `Cost`, each with one value for each setting, as a statistic over `requests`."""
    return _summarise(_sweep(shape, requests, settings, deployment), requests, statistic)


def cost_of(
    shape: ModelShape, requests: Sequence[Request], setting: Setting, deployment: Deployment, statistic: str = "mean"
) -> Cost:
    return costs_of(shape, requests, [setting], deployment, statistic)[0]


def costs_of(
    shape: ModelShape,
    requests: Sequence[Request],
    settings: Sequence[Setting],
    deployment: Deployment,
    statistic: str = "mean",
) -> list[Cost]:
    sweep = _sweep(shape, requests, settings, deployment)
    columns = _summarise(sweep, requests, statistic)
    visual = sweep.visual_tokens(typical_request(requests, statistic).frames)
    return [
        Cost(tuple(counts), **{key: float(each[row]) for key, each in columns.items()})
        for row, counts in enumerate(visual.T.tolist())
    ]


def least_cost(
    shape: ModelShape, requests: Sequence[Request], deployment: Deployment, statistic: str = "mean"
) -> dict[str, float]:
    """The lowest that any setting brings each figure, whatever it does to accuracy.

    The earliest full cut is the cheapest schedule. It is tried at many ratios, since merging has a cost of its own.
    """
    ratios = [*(0.5**halvings for halvings in range(20)), 1e-6]
    settings = [Setting(ratio) for ratio in ratios]
    if not shape.decoder.shared_kv:
        settings += [Setting(ratio, 1, 2) for ratio in ratios]
    # Downscaling to one patch has the least of both the encoder's work and its own.
    settings += [replace(setting, encoder_ratio=1e-6, encoder_method="downscale") for setting in settings]
    settings = [setting for setting in settings if setting.runs_on(deployment.target, shape.model_type)]
    columns = predict(shape, requests, settings, deployment, statistic)
    return {key: float(values.min()) for key, values in columns.items()}


def typical_request(requests: Sequence[Request], statistic: str = "mean") -> Request:
    """The request whose length is nearest the mean, or is the 95th percentile."""
    if one_of("statistic", statistic, STATISTICS) == "p95":
        return sorted(requests, key=lambda request: request.tokens)[_p95_index(len(requests))]
    mean = sum(request.tokens for request in requests) / len(requests)
    return min(requests, key=lambda request: abs(request.tokens - mean))


def bounds_of(shape: ModelShape, request: Request, setting: Setting, deployment: Deployment) -> dict[str, str]:
    """What limits each part that runs: arithmetic, memory, kernel launches or host overhead."""
    device, decoder = deployment.device, shape.decoder
    tally = _sweep(shape, [request], [setting], deployment).tally(request)
    visual = tally.visual[:, 0].tolist()
    prefill = decode = llm.head(shape, deployment)
    for kind, count in zip(decoder.kinds(), visual, strict=True):
        tokens = max(1, count + request.text_tokens)
        prefill += llm.prefill_layer(shape, kind, tokens, deployment)
        decode += llm.decode_layer(shape, kind, tokens, deployment)
    parts = {
        "vision_ms": (tally.vision.take(0), deployment.eager),
        "merge_ms": (tally.merging.take(0), True),
        "rank_ms": (setting.ranking(decoder, visual, request.text_tokens, deployment), True),
        "llm_ms": (prefill, deployment.eager),
        "decode_ms_per_token": (decode, deployment.eager),
    }
    return {key: work.bound(device, eager) for key, (work, eager) in parts.items() if work.calls}


def _sweep(
    shape: ModelShape, requests: Sequence[Request], settings: Sequence[Setting], deployment: Deployment
) -> Sweep:
    _check(shape, requests, settings, deployment)
    return Sweep(shape, settings, deployment, max(request.tokens for request in requests))


def _summarise(sweep: Sweep, requests: Sequence[Request], statistic: str) -> CostColumns:
    statistic = one_of("statistic", statistic, STATISTICS)
    # The 95th percentile is the least of the `tail` largest values, so only those need to be held.
    tail = len(requests) - _p95_index(len(requests))
    sums: CostColumns = {}
    peak_gb, largest = np.zeros(1), []
    # In this order, requests with the same media follow each other and share one schedule and one encoding.
    for request, repeats in sorted(Counter(requests).items(), key=lambda pair: (pair[0].frames, pair[0].grids)):
        columns = sweep.cost(request)
        peak_gb = np.maximum(peak_gb, columns.pop("memory_gb"))
        if statistic == "mean":
            sums = {key: sums.get(key, 0) + values * (repeats / len(requests)) for key, values in columns.items()}
        else:
            largest += [np.stack(list(columns.values()))] * min(repeats, tail)  # each is [figures, settings]
            if len(largest) > 3 * tail:
                largest = list(np.partition(largest, -tail, axis=0)[-tail:])
    if statistic == "mean":
        return sums | {"memory_gb": peak_gb}
    return dict(zip(columns, np.partition(largest, -tail, axis=0)[-tail], strict=True)) | {"memory_gb": peak_gb}


def _p95_index(count: int) -> int:
    """The nearest rank: the first value that at least 95% of them do not exceed."""
    return -(-95 * count // 100) - 1


def _check(shape: ModelShape, requests: Sequence[Request], settings: Sequence[Setting], deployment: Deployment) -> None:
    if not requests or not settings:
        raise InputError("Costing needs at least one request and one setting.")
    if (longest := max(request.tokens for request in requests)) > MAX_TOKENS:
        raise InputError(
            f"A prompt of {longest:,} tokens is over the limit of {MAX_TOKENS:,}. Use fewer frames or a smaller image."
        )
    if any(deployment.target not in step.targets_for(shape.model_type) for step in settings[0].steps()):
        for setting in settings:
            setting.check_target(deployment.target, shape.model_type)
