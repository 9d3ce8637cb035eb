"""The files of a run folder that are made from its result."""

import json
from contextlib import suppress
from pathlib import Path

from aim_tune.files import write_together
from aim_tune.report.page import PAGE, page_html
from aim_tune.report.plot import draw_fronts, render
from aim_tune.results.folder import HOLDOUT, claimed
from aim_tune.results.holdout import Holdout, Stored, embeds_media, load_holdout, read_stored, without_embedded_media
from aim_tune.results.result import Result
from analytic.errors import InputError
from analytic.steps.preprocess import Preprocessing


def write_run(run: Result, folder: Path, held_out: Stored | None, pictured: Holdout | None, images: bool) -> None:
    """The page shows the images of `pictured`. Without `images`, no file in the folder holds any."""
    if held_out and not images:
        held_out = without_embedded_media(held_out)
    files: dict[str, str | bytes | None] = {
        HOLDOUT: json.dumps(held_out) if held_out else None,
        "trials.csv": run.trials_table().to_csv(index=False),  # numbers and our own words, so no formulas
        "pareto.png": render(draw_fronts([run])),
        PAGE: page_html(run, pictured if images else None, held_out),
        "aim_config.json": None if run.nothing_fits else run.chosen.config.to_json(),
        "result.json": run.to_json(),
    }
    write_together(folder, files, private=[HOLDOUT] if held_out and embeds_media(held_out) else [])


def write_copy(run: Result, folder: Path, origin: Path | None = None, images: bool = True) -> None:
    """Write a result that needed no measuring: the paper's, or another choice from the run at `origin`."""
    source = {"model": run.model, "data_hash": run.provenance.get("data_hash"), "measured_here": False}
    keys = ["revision", *(each.name for each in Preprocessing.parameters())]
    with claimed(folder, source | {key: run.provenance.get(key) for key in keys}):
        held_out = pictured = None
        if origin is not None and (origin / HOLDOUT).is_file():
            held_out = read_stored(origin)
            with suppress(InputError):  # a run is often chosen from again far from its data
                pictured = load_holdout(origin)
                held_out = pictured.stored()  # with the media where they are now
        write_run(run, folder, held_out, pictured, images)
