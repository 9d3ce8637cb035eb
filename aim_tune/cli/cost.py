"""`aim-tune cost`."""

import json
from dataclasses import asdict, replace
from typing import Annotated, Any

from typer import Option

from aim_tune.cli import options
from aim_tune.cli.progress import tell
from aim_tune.cli.workload import Workload, from_flags, from_slice
from aim_tune.config import AimConfig
from aim_tune.model_files import ModelFiles, read_model
from aim_tune.options import Serving
from aim_tune.profiling.local import measure_if_new
from analytic.cost import STATISTICS, Deployment, bounds_of, cost_of, least_cost, typical_request
from analytic.device_files import LOCAL, saved_files
from analytic.errors import InputError
from analytic.presets import DEFAULT_PRESET
from analytic.request import Request
from analytic.shapes import ModelShape
from analytic.throughput import throughputs_of

FrameTokens = Annotated[
    int | None,
    Option(
        min=1,
        help="Take each frame to be this many tokens, and leave the vision encoder out.",
        rich_help_panel=options.WORKLOAD,
    ),
]
Measure = Annotated[
    bool,
    Option(
        "--measure", help="Also load the weights and time the model on this machine.", rich_help_panel=options.OUTPUT
    ),
]


def cost(
    *,
    model: options.Model = None,
    data: options.Data = None,
    sample: options.SampleFlags,
    text_tokens: options.TextTokens = None,
    frame_tokens: FrameTokens = None,
    setting: options.SettingFlags,
    by_device: options.ServingFlagsByDevice,
    reading: options.ReadingFlags,
    measure: Measure = False,
    as_json: options.Json = False,
) -> None:
    """Predict the time, throughput and memory of one setting. Needs no weights and no GPU.

    A setting is a way of reducing visual tokens: see the flags under Setting.
    It is shown beside the unreduced model on the same request.
    Without --model, the model is LLaVA-OneVision-7B on 32 video frames.

    This says nothing about accuracy. Use `aim-tune eval` for that.
    """
    if measure and len(by_device) > 1:
        raise InputError("--measure times this machine, so give it at most one --device.")
    if measure and LOCAL in saved_files():
        by_device[0].setdefault("device", LOCAL)
    config, servings = AimConfig(**setting), [Serving(**flags) for flags in by_device]
    for serving in servings:
        measure_if_new(serving.device, tell)
    deployments, statistic = [serving.deployment() for serving in servings], servings[0].statistic
    name = DEFAULT_PRESET if model is None else model
    files, items = read_model(name), options.slice_from(data, sample, reading)
    if items is None:
        workload = from_flags(files, config, text_tokens, frame_tokens)
    elif frame_tokens:
        raise InputError("--frame-tokens stands in for real media, so it cannot go with --data.")
    else:
        workload = from_slice(files, config, text_tokens, items)
    reports = []
    for deployment in deployments:
        report = {"model": name, **_predictions(files, workload, config, deployment, statistic)}
        report["measured"] = _measurements(files, workload, config, deployment, statistic) if measure else None
        if measure and not deployment.device.basis.startswith("calibrated"):
            report["notes"].append(
                f"The predictions are for {deployment.device.name}. "
                "To predict for this machine, run `aim-tune calibrate`."
            )
        reports.append(report)
    if as_json:
        print(json.dumps(reports[0] if len(reports) == 1 else {"devices": reports}))
    else:
        from aim_tune.cli.cost_table import print_cost

        print_cost(reports)


def _predictions(
    files: ModelFiles, workload: Workload, config: AimConfig, deployment: Deployment, statistic: str
) -> dict[str, Any]:
    shape, requests, device = files.shape, workload.requests, deployment.device
    baseline = _figures(shape, requests, AimConfig(), deployment, statistic)
    figures = {each: _figures(shape, requests, config, deployment, each) for each in STATISTICS}
    notes = list(workload.notes)
    if not figures[statistic]["fits_memory"]:
        notes.append(_does_not_fit("This", figures[statistic], deployment) + _ways_to_fit(figures[statistic]))
    if config.reduces and not baseline["fits_memory"]:
        notes.append(_does_not_fit("The unreduced model", baseline, deployment) + "So no gain over it is given.")
    return {
        "evidence": "predicted",
        "config": config.to_dict(),
        "setting": str(replace(config, frames=None, image_size=None)),
        "workload": workload.description,
        "requests": len(requests),
        "statistic": statistic,
        "deployment": {
            **vars(deployment),
            "device": device.name,
            "device_basis": device.basis,
            "device_memory_gb": device.memory_gb,
            "weight_bits": min(deployment.weight_bits, shape.weight_bits),
        },
        **figures[statistic],
        "bounds": bounds_of(shape, typical_request(requests, statistic), config, deployment),
        **figures,
        "baseline": baseline,
        "least": least_cost(shape, requests, deployment, statistic),
        "notes": notes + _cautions(files, workload, config, deployment),
    }


def _figures(
    shape: ModelShape, requests: list[Request], config: AimConfig, deployment: Deployment, statistic: str
) -> dict[str, Any]:
    predicted = cost_of(shape, requests, config, deployment, statistic)
    (throughput,) = throughputs_of(shape, requests, [config], deployment, statistic)
    fits_memory = predicted.memory_gb <= deployment.device.memory_gb
    return {**asdict(predicted), **asdict(throughput), "fits_memory": fits_memory}


def _does_not_fit(subject: str, figures: dict[str, Any], deployment: Deployment) -> str:
    device = deployment.device
    return (
        f"{subject} does not fit: a batch of {deployment.batch_size} needs {figures['memory_gb']:.1f} GB, "
        f"and {device.name} has {device.memory_gb:g}. "
    )


def _ways_to_fit(figures: dict[str, Any]) -> str:
    if largest_batch := figures["largest_batch"]:
        return f"Lower --batch-size to {largest_batch}, or choose a larger device."
    return "Lower --weight-bits, --frames or --image-size, or choose a larger device."


def _cautions(files: ModelFiles, workload: Workload, config: AimConfig, deployment: Deployment) -> list[str]:
    shape, notes = files.shape, []
    longest = max(request.tokens for request in workload.requests)
    if (context := shape.decoder.context_tokens) and longest > context:
        notes.append(f"Before merging, a prompt has {longest:,} tokens, past the model's context of {context:,}.")
    notes += [note for step in config.steps() for note in step.cautions(config, shape)]
    if shape.tower and not files.has_processor:
        notes.append("The model has no processor settings, so its preprocessing is taken to be the family's default.")
    if min(deployment.weight_bits, shape.weight_bits) < 16:
        notes.append("Quantized times assume fused weight-only kernels. bitsandbytes is slower than that.")
    if not deployment.eager:
        notes.append("vLLM times are sums of kernels, without its scheduler or queue.")
    return notes


def _measurements(
    files: ModelFiles, workload: Workload, config: AimConfig, deployment: Deployment, statistic: str
) -> dict[str, Any]:
    request = typical_request(workload.requests, statistic)
    if not workload.visuals[request]:
        raise InputError("--measure runs a multimodal model on images or video, and this request has none.")
    if not deployment.eager or deployment.weight_bits != 16:
        raise InputError(
            "--measure runs the checkpoint as it is, in transformers. Leave out --target and --weight-bits."
        )

    from rich.console import Console

    from aim_tune.profiling.measure import DECODE_STEPS, LocalModel

    with Console(stderr=True).status("Loading and timing the model"):
        local = LocalModel(files)
        configs = [config, AimConfig()] if config.reduces else [config]
        ran, timings = local.time(workload.visuals[request], request.text_tokens, configs, deployment.batch_size)
    results = [
        {
            **asdict(timing),
            "predicted": asdict(cost_of(files.shape, [ran], each, replace(deployment, answer_tokens=DECODE_STEPS))),
        }
        for each, timing in zip(configs, timings, strict=True)
    ]
    return {"hardware": local.hardware, **results[0], "baseline": results[-1]}
