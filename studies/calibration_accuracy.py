"""Predictions for a calibrated machine beside measured times, on real models that calibration never saw.

aim-tune calibrate
python -m studies.calibration_accuracy record timings.jsonl HuggingFaceTB/SmolVLM-256M-Instruct 512px 1024px
python -m studies.calibration_accuracy report timings.jsonl
"""

from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import typer
from pydantic import TypeAdapter

from aim_tune import AimConfig
from aim_tune.model_files import read_model
from aim_tune.profiling.measure import DECODE_STEPS, LocalModel, Timing
from analytic.cost import Deployment, cost_of
from analytic.devices import find_device
from analytic.geometry import Visual
from analytic.request import Request
from analytic.schedule import Setting
from analytic.shapes import ModelShape
from analytic.steps.encode import ENCODER_METHODS, ENCODER_RATIOS


class Case(NamedTuple):
    visuals: list[Visual]
    image_size: int
    text_tokens: int
    settings: list[Setting]
    """These take turns with the unreduced model."""
    batch_size: int = 1


SQUARE = Visual(512, 512)
ENCODER_AND_WARD = [
    *(
        Setting(encoder_ratio=ratio, encoder_method=method)
        for method, ratio in product(ENCODER_METHODS, ENCODER_RATIOS)
    ),
    Setting(0.5, merge="ward"),
    Setting(0.125, merge="ward"),
    Setting(0.25, merge="ward", encoder_ratio=0.46),
]
PRUNING = [
    Setting(0.25),
    Setting(0.25, 12, 16),
    Setting(1, 2, 26),
    Setting(1, 6, 22, "question"),
    Setting(1, 3, 28, "last-token"),
]
CASES = {
    "512px": Case([SQUARE], 512, 40, ENCODER_AND_WARD),
    "1024px": Case([Visual(1024, 800)], 1024, 80, ENCODER_AND_WARD),
    "pruning": Case([SQUARE] * 2, 512, 130, PRUNING),
    "batch": Case([SQUARE], 512, 300, [Setting(0.25, merge="ward", encoder_ratio=0.46)], batch_size=4),
}
LONG_ANSWER_TOKENS = 64
ErrorRows = dict[tuple[str, str, str], dict[str, float]]
"""For each model, case and setting, the value in each column."""

app = typer.Typer(add_completion=False)


@dataclass(frozen=True)
class Row:
    model: str
    case: str
    shape: ModelShape
    request: Request
    setting: Setting
    timing: Timing
    unreduced: Timing


@app.command()
def record(timings: Path, model: str, cases: list[str], repeats: int = 3) -> None:
    """Time the named cases, and add them to the file."""
    local = LocalModel(read_model(model))
    for name in cases:
        case = CASES[name]
        settings = [Setting(), *case.settings]
        configs = [replace(AimConfig(**asdict(setting)), image_size=case.image_size) for setting in settings]
        request, measured = local.time(case.visuals, case.text_tokens, configs, case.batch_size, repeats)
        with timings.open("ab") as file:
            for setting, timing in zip(settings, measured, strict=True):
                row = Row(model, name, local.shape, request, setting, timing, measured[0])
                file.write(TypeAdapter(Row).dump_json(row) + b"\n")


@app.command()
def report(timings: Path, device: str = "local") -> None:
    calibrated = find_device(device)
    rows = [TypeAdapter(Row).validate_json(line) for line in timings.read_text().splitlines()]
    times: ErrorRows = {}
    speedups: ErrorRows = {}
    for row in rows:
        deployment = Deployment(calibrated, batch_size=CASES[row.case].batch_size, answer_tokens=DECODE_STEPS)
        predicted, unreduced = (_predicted(row, setting, deployment) for setting in (row.setting, Setting()))
        key = (row.model.split("/")[-1], row.case, str(row.setting))
        times[key] = {name: getattr(predicted, name) / ms - 1 for name, ms in asdict(row.timing).items()}
        if row.setting.reduces:
            speedups[key] = {}
            for tokens in (1, DECODE_STEPS + 1, LONG_ANSWER_TOKENS):
                measured = _request_ms(row.unreduced, tokens) / _request_ms(row.timing, tokens)
                expected = _request_ms(unreduced, tokens) / _request_ms(predicted, tokens)
                speedups[key] |= {f"measured {tokens}": measured, f"error {tokens}": expected / measured - 1}
    print(f"{calibrated.basis}. An error is predicted over measured, less one.")
    _print_errors("Times", pd.DataFrame(times).T, "_ms")
    _print_errors(
        f"Speed-ups, by the tokens in the answer ({LONG_ANSWER_TOKENS} is extended from the measured steps)",
        pd.DataFrame(speedups).T,
        "error",
    )


def _predicted(row: Row, setting: Setting, deployment: Deployment) -> Timing:
    cost = cost_of(row.shape, [row.request], setting, deployment)
    return Timing(**{name: getattr(cost, name) for name in asdict(row.timing)})


def _request_ms(timing: Timing, answer_tokens: int) -> float:
    return timing.ttft_ms + (answer_tokens - 1) * timing.decode_ms_per_token


def _print_errors(title: str, table: pd.DataFrame, in_error_columns: str) -> None:
    sizes = table.filter(like=in_error_columns).abs().groupby(level=[0, 1]).agg(["median", "max"])
    print(f"\n{title}:\n{table.round(2).to_string()}\n\n{sizes.to_string(float_format='{:.1%}'.format)}")


if __name__ == "__main__":
    app()
