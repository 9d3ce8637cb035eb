"""`aim-tune export`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from aim_tune.cli import options


def export(
    run: options.Run,
    target: Annotated[
        str | None, Option(help=f"{options.EXPORT_TARGETS}. By default, the one that was searched for.")
    ] = None,
    out: Annotated[Path | None, Option(help="A new folder. By default, one inside RUN.")] = None,
    model: Annotated[Path | None, Option(help="The tuned model's folder, if it has moved.")] = None,
    as_json: options.Json = False,
) -> None:
    """Write what a server needs to run the chosen setting."""
    from aim_tune.export.write import SCRIPT, export_run

    written = export_run(run, target, out, model)
    manifest, script = written.manifest, written.folder / SCRIPT
    if as_json:
        about = {"folder": str(written.folder), "script": str(script), "install": written.install}
        print(json.dumps(json.loads(manifest.to_json()) | about | {"serve": written.serve, "notes": written.notes}))
        return
    port = {"sglang": 30000, "llama.cpp": 8080}.get(manifest.target, 8000)
    steps = {
        "Install, where the server runs": written.install,
        f"Serve ({SCRIPT} in the folder holds this)": written.serve,
    }
    if manifest.evidence == "measured":
        steps["Check"] = ("aim-tune", "verify", str(run.resolve()), "--url", f"http://127.0.0.1:{port}")
    print(f"Wrote {written.folder}\n{manifest.config}: {manifest.quality_text}")
    for name, words in steps.items():
        if words:
            print(f"\n{name}:\n  {shlex.join(words)}")
    for note in written.notes:
        print(f"\n{note}")
