"""The files of a run folder that are made from its result."""

import base64
import csv
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader

from aim_tune.files import write_whole
from aim_tune.report import wording
from aim_tune.report.plot import pareto_png
from aim_tune.search.folder import HOLDOUT, claimed
from aim_tune.search.result import Point, Result

_COSTS = ("llm_tflops", "roofline_ms", "prefill_ms", "vision_tflops", "ttft_ms", "kv_cache_gb", "memory_gb")


def write_run(run: Result, folder: Path) -> None:
    plot = pareto_png(run)
    page = Environment(loader=PackageLoader("aim_tune.report", "."), autoescape=True).get_template("page.html")
    write_whole(folder / "aim_config.json", run.chosen.config.to_json())
    write_whole(folder / "trials.csv", _trials_csv(run))
    write_whole(folder / "pareto.png", plot)
    write_whole(folder / "report.html", page.render(run=run, wording=wording, plot=base64.b64encode(plot).decode()))
    write_whole(folder / "result.json", run.to_json())


def write_copy(run: Result, folder: Path, origin: Path | None = None) -> None:
    """Write a result that needed no measuring: the paper's, or another choice from the run at `origin`."""
    source = {"model": run.model, "data_hash": run.provenance.get("data_hash"), "measured_here": False}
    with claimed(folder, source | {key: run.provenance.get(key) for key in ("revision", "frames", "image_size")}):
        if origin is not None and (origin / HOLDOUT).is_file():
            write_whole(folder / HOLDOUT, (origin / HOLDOUT).read_bytes())
        write_run(run, folder)


def _trials_csv(run: Result) -> str:
    """Every cell is a number or one of our own words, so none can be a formula."""
    on_front = {point.config for point in run.front}

    def row(point: Point) -> dict[str, object]:
        change = run.change(point)
        return {
            **point.config.to_dict(),
            "alternative": point.label,
            "chosen": point.config == run.chosen.config,
            "on_front": point.config in on_front,
            **{key: getattr(point, key) for key in (*_COSTS, "accuracy", "agreement", "basis", "loss")},
            **{f"search_{key}": getattr(point.search, key, None) for key in ("items", "accuracy", "agreement")},
            **{f"holdout_{key}": getattr(point.holdout, key, None) for key in ("items", "accuracy", "agreement")},
            **{f"holdout_change_{key}": getattr(change, key, None) for key in ("low", "high")},
        }

    rows, file = [row(point) for point in run.trials], io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()
