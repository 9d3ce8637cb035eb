"""`aim-tune eval`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from aim_tune.cli import options
from aim_tune.cli.progress import is_leader, progress_display
from aim_tune.config import AimConfig
from aim_tune.files import write_whole
from aim_tune.options import Sample, Serving
from analytic.errors import InputError
from analytic.steps.preprocess import Preprocessing

ConfigFile = Annotated[
    Path | None,
    Option(
        help="Take the setting from an aim_config.json or a run folder. Other flags override its fields.",
        rich_help_panel=options.SETTING,
    ),
]


def evaluate(
    *,
    model: options.Model = None,
    data: options.Data = None,
    sample: options.SampleFlags,
    generation: options.GenerationFlags,
    config: ConfigFile = None,
    given: options.SettingFlags,
    reading: options.ReadingFlags,
    target: Annotated[
        str, Option(help="The kind of server. A setting that it cannot run is refused.")
    ] = Serving.target,
    out: Annotated[
        Path | None, Option(help="Also write the JSON to this new file.", rich_help_panel=options.OUTPUT)
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Generate answers with one setting and with the unreduced model, and compare their scores."""
    setting = replace(AimConfig.load(config) if config else AimConfig(), **given)
    setting.check_target(Serving(target=target).target)
    # A run may have chosen fewer frames or a smaller image, whose loss shows only against what the run started from.
    inputs = {each.name: given[each.name] for each in Preprocessing.parameters() if each.name in given}
    baseline = replace(_runs_baseline(config) or setting, **inputs).preprocessing
    if out is not None and (out.exists() or not out.parent.is_dir()):
        raise InputError(f"--out must be a new file in a folder that exists, and {out} is not.")
    if model is None:
        raise InputError("eval runs a model. Give --model, such as HuggingFaceTB/SmolVLM-256M-Instruct.")
    from aim_tune.model_files import read_model
    from aim_tune.report.terminal import print_comparison
    from aim_tune.tuning import evaluate_setting, load_slice

    setting.check_target(Serving(target=target).target, read_model(model).shape.model_type)
    items = load_slice(options.slice_from(data, sample, reading), Sample(**sample), baseline)
    with progress_display() as progress:
        comparison = evaluate_setting(model, setting, items, baseline=baseline, progress=progress, **generation)
    if not is_leader():
        return
    about = {"evidence": "measured", "model": model, "data": items.name, "config": setting.to_dict()}
    about["baseline_config"] = baseline.to_dict()
    text = json.dumps(about | asdict(comparison) | {"notes": items.notes})
    if out is not None:
        write_whole(out, text + "\n")
    if as_json:
        print(text)
    else:
        print_comparison(setting, comparison, items.notes)


def _runs_baseline(config: Path | None) -> AimConfig | None:
    """If `config` is a run folder or that run's chosen setting, the unreduced setting that the run compared with."""
    from aim_tune.results.result import Result, folder_of

    if config is None or not (folder_of(config) / "result.json").is_file():
        return None
    run = Result.load(folder_of(config))
    return run.baseline.config if run.chosen.config == AimConfig.load(config) else None
