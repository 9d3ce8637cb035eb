"""`aim-tune plot` and `aim-tune report`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from aim_tune.cli import options
from aim_tune.cli.progress import tell
from aim_tune.files import write_whole
from aim_tune.profiling.local import measure_if_new
from analytic.errors import InputError, one_of

if TYPE_CHECKING:
    from aim_tune.results.result import Result

AXES = {
    "request": "request_ms",
    "flops": "llm_tflops",
    "prefill": "prefill_ms",
    "ttft": "ttft_ms",
    "memory": "memory_gb",
}
KINDS = ("png", "svg", "pdf")


def plot(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    x: Annotated[
        str | None, Option("--x", metavar="|".join(AXES), help="The cost. By default, the first run's budget's.")
    ] = None,
    device: Annotated[list[str] | None, Option(help="Cost the runs for this device. Repeat it to compare.")] = None,
    out: Annotated[Path, Option(help="A .png, .svg or .pdf file, or a folder.")] = Path("aim-fronts.png"),
    as_json: options.Json = False,
) -> None:
    """Draw the fronts of one or more runs, without the model."""
    from aim_tune.report.plot import draw_fronts, render
    from aim_tune.results.result import Result

    axis = x if not x or x in AXES.values() else AXES[one_of("x", x, list(AXES))]
    out = out / "aim-fronts.png" if out.is_dir() or not out.suffix else out
    if (kind := out.suffix[1:].lower()) not in KINDS:
        raise InputError(f"--out must end in .png, .svg or .pdf, not {out.suffix}.")
    loaded = [Result.load(run) for run in runs]
    if device:
        loaded = [_on_device(run, name) for run in loaded for name in device]
        # FLOPs are the same on every device.
        axis = axis or ("ttft_ms" if loaded[0].axis == "llm_tflops" else None)
    content = render(draw_fronts(loaded, axis), kind)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, content)
    _say_written(out, as_json)


def report(
    run: options.Run,
    images: options.Images = True,
    out: Annotated[Path | None, Option(help="An .html file. By default, the run's report.html.")] = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's page again, such as without your images before you share it."""
    from aim_tune.report.page import PAGE, page_html
    from aim_tune.results.folder import HOLDOUT
    from aim_tune.results.holdout import load_holdout, read_stored
    from aim_tune.results.result import Result, folder_of

    result, out = Result.load(run), out or folder_of(run) / PAGE
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must be an .html file, not {out}.")
    pictured = load_holdout(folder_of(run)) if images and result.evidence == "measured" else None
    held_out = read_stored(folder_of(run)) if (folder_of(run) / HOLDOUT).is_file() else None
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, page_html(result, pictured, held_out))
    _say_written(out, as_json)


def _on_device(run: "Result", device: str) -> "Result":
    """With that device's own choice. Where nothing fits, the run's stays marked, beyond the budget."""
    from aim_tune.results.budget import NothingFits
    from aim_tune.results.choice import decide, on_deployment

    measure_if_new(device, tell)
    run = on_deployment(run, device)
    with suppress(NothingFits):
        return decide(run)
    return run


def _say_written(path: Path, as_json: bool) -> None:
    print(json.dumps({"path": str(path)}) if as_json else f"Wrote {path}")
