"""Predictions for a calibrated machine beside measured times, on real models that calibration never saw.

aim-tune calibrate
python -m studies.calibration_accuracy record timings.jsonl HuggingFaceTB/SmolVLM-256M-Instruct
python -m studies.calibration_accuracy report timings.jsonl
"""

from dataclasses import asdict, dataclass
from pathlib import Path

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

SQUARE = Visual(512, 512)
CASES: list[tuple[list[Visual], int, int, list[tuple]]] = [
    # Media, --image-size, text tokens, and settings.
    ([SQUARE], 512, 40, [(1,), (0.125,), (0.5,), (0.75, 10, 18), (0.5, 4, 20), (1, 3, 28, "last-token")]),
    ([SQUARE], 512, 450, [(1,), (0.5,), (0.25, 12, 16), (1, 6, 22, "question"), (1, 2, 8), (0.0625,)]),
    ([SQUARE] * 2, 512, 130, [(1,), (0.3,), (1, 2, 3, "pagerank", 0.5), (0.6, 8, 24, "random"), (0.5, 14, 22)]),
    ([Visual(1024, 800)], 1024, 80, [(1,), (0.25, 15, 24), (1, 2, 26)]),
]

app = typer.Typer(add_completion=False)


@dataclass(frozen=True)
class Row:
    model: str
    shape: ModelShape
    request: Request
    setting: Setting
    timing: Timing


@app.command()
def record(timings: Path, model: str, first: int = 0, last: int = len(CASES) - 1, repeats: int = 2) -> None:
    """Time the cases from `first` to `last`, and add them to the file."""
    local = LocalModel(read_model(model))
    for visuals, image_size, text_tokens, fields in CASES[first : last + 1]:
        settings = [Setting(*each) for each in fields]
        configs = [AimConfig(**asdict(setting), image_size=image_size) for setting in settings]
        request, measured = local.time(visuals, text_tokens, configs, repeats=repeats)
        with timings.open("ab") as file:
            for setting, timing in zip(settings, measured, strict=True):
                file.write(TypeAdapter(Row).dump_json(Row(model, local.shape, request, setting, timing)) + b"\n")


@app.command()
def report(timings: Path, device: str = "local") -> None:
    deployment = Deployment(find_device(device), answer_tokens=DECODE_STEPS)
    records = []
    for row in map(TypeAdapter(Row).validate_json, timings.read_text().splitlines()):
        cost = cost_of(row.shape, [row.request], row.setting, deployment)
        errors = {key.split("_")[0]: getattr(cost, key) / ms - 1 for key, ms in asdict(row.timing).items()}
        errors["roofline"] = cost.roofline_ms / row.timing.prefill_ms - 1
        case = f"{sum(row.request.frames)}+{row.request.text_tokens}, {AimConfig(**asdict(row.setting))}"
        records.append({"model": row.model.split("/")[-1], "case": case, "prefill_ms": row.timing.prefill_ms, **errors})
    table = pd.DataFrame(records).set_index(["model", "case"])
    print(f"{deployment.device.basis}. Predicted over measured, less one:\n\n{table.round(2).to_string()}\n")
    sizes = table.drop(columns="prefill_ms").abs().groupby("model")
    for title, summary in (("Median", sizes.median()), ("Largest", sizes.max())):
        print(f"{title} absolute error:\n{summary.to_string(float_format='{:.1%}'.format)}\n")


if __name__ == "__main__":
    app()
