"""The files of a run folder that are made from its result."""

import csv
import io
from contextlib import suppress
from pathlib import Path

from aim_tune.files import write_whole
from aim_tune.report.page import page_html
from aim_tune.report.plot import draw_fronts, render
from aim_tune.search.folder import HOLDOUT, claimed
from aim_tune.search.holdout import Holdout, load_holdout
from aim_tune.search.result import Point, Result
from analytic.errors import InputError

PAGE = "report.html"
_COSTS = ("llm_tflops", "roofline_ms", "prefill_ms", "vision_tflops", "ttft_ms", "kv_cache_gb", "memory_gb")


def write_run(run: Result, folder: Path, pictured: Holdout | None) -> None:
    """The page shows the images of `pictured`, or none."""
    write_whole(folder / "aim_config.json", run.chosen.config.to_json())
    write_whole(folder / "trials.csv", _trials_csv(run))
    write_whole(folder / "pareto.png", write_page(run, folder / PAGE, pictured))
    write_whole(folder / "result.json", run.to_json())


def write_page(run: Result, path: Path, pictured: Holdout | None) -> bytes:
    """Returns the plot that is in the page."""
    figure = draw_fronts([run])
    write_whole(path, page_html(run, figure, plot := render(figure), pictured))
    return plot


def write_copy(run: Result, folder: Path, origin: Path | None = None, images: bool = True) -> None:
    """Write a result that needed no measuring: the paper's, or another choice from the run at `origin`."""
    source = {"model": run.model, "data_hash": run.provenance.get("data_hash"), "measured_here": False}
    with claimed(folder, source | {key: run.provenance.get(key) for key in ("revision", "frames", "image_size")}):
        pictured = None
        if origin is not None and (origin / HOLDOUT).is_file():
            write_whole(folder / HOLDOUT, (origin / HOLDOUT).read_bytes())
            with suppress(InputError):  # a run is often chosen from again far from its data
                pictured = load_holdout(folder) if images else None
        write_run(run, folder, pictured)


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
