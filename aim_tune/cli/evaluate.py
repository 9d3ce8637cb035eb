"""`aim-tune eval`."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from aim_tune.cli import data as reading
from aim_tune.cli import options
from aim_tune.cli.progress import progress_display
from aim_tune.cli.slices import slice_from
from aim_tune.config import AimConfig
from aim_tune.files import write_whole
from analytic.deployment import TARGETS
from analytic.errors import InputError, one_of

Config = Annotated[
    Path | None,
    Option(help="Start from an aim_config.json or a run folder. Flags override it.", rich_help_panel=options.SETTING),
]


def evaluate(
    context: Context,
    model: options.Model = None,
    data: options.Data = None,
    limit: options.Limit = None,
    frames: options.Frames = None,
    image_size: options.ImageSize = None,
    dtype: options.Dtype = None,
    seed: options.Seed = 0,
    config: Config = None,
    ratio: options.Ratio = None,
    l1: options.L1 = None,
    l2: options.L2 = None,
    floor: options.Floor = None,
    ranker: options.Ranker = None,
    weighted: options.Weighted = None,
    media_dir: reading.MediaDir = None,
    column: reading.Column = None,
    prompt: reading.Prompt = None,
    metric: reading.Metric = None,
    skip_bad_rows: reading.SkipBadRows = False,
    allow_urls: reading.AllowUrls = False,
    target: options.Target = None,
    out: Annotated[
        Path | None, Option(help="Also write the JSON to this new file.", rich_help_panel=options.OUTPUT)
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Score one setting against the unreduced model, with the real generate()."""
    flags = {name: context.params[name] for name in AimConfig().to_dict()} | {"ranker": ranker and ranker.lower()}
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    setting = replace(AimConfig.load(config) if config else AimConfig(), **given)
    setting.check_target(one_of("target", target or "transformers", TARGETS))
    if out is not None and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"--out must be a new file in a folder that exists, and {out} is not.")
    if model is None:
        raise InputError("eval runs a model. Give --model, such as HuggingFaceTB/SmolVLM-256M-Instruct.")
    from aim_tune.report.terminal import print_comparison
    from aim_tune.tuning import evaluate_setting, load_slice

    items = load_slice(slice_from(context.params), limit, seed, setting.frames)
    with progress_display() as progress:
        comparison = evaluate_setting(model, setting, items, dtype=dtype, progress=progress)
    if os.environ.get("RANK", "0") != "0":
        return
    about = {"evidence": "measured", "model": model, "data": items.name, "config": setting.to_dict()}
    text = json.dumps(about | asdict(comparison) | {"notes": items.notes})
    if out is not None:
        write_whole(out, text + "\n")
    if as_json:
        print(text)
    else:
        print_comparison(setting, comparison, items.notes)
