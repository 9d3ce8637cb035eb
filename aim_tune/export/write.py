"""From a run folder to an export folder."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path

from aim_tune.data.media import content_digest
from aim_tune.export import size_flags, transformers_folder, vllm_command
from aim_tune.export.manifest import MANIFEST, Manifest
from aim_tune.export.points import TARGETS, load_chosen, point_for
from aim_tune.export.target import ExportJob, Package
from aim_tune.files import write_whole
from aim_tune.model_files import tuned_model
from aim_tune.results.result import Point, Result, baseline_name, folder_of
from analytic.errors import InputError, one_of

SCRIPT = "serve.sh"
PACKERS: dict[str, Callable[[ExportJob], Package]] = {
    "transformers": transformers_folder.pack,
    "vllm": vllm_command.pack,
    "sglang": size_flags.pack_sglang,
    "llama.cpp": size_flags.pack_llama_cpp,
}
_SETTINGS = ("config.json", "*processor_config.json", "chat_template.*")
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Export:
    folder: Path
    manifest: Manifest
    install: tuple[str, ...]
    serve: tuple[str, ...]
    notes: tuple[str, ...]


def export_run(
    run_folder: str | Path, target: str | None = None, out: str | Path | None = None, model: str | Path | None = None
) -> Export:
    """Write the run's choice for `target`, by default the one searched for, into `out` or the run folder.

    `model` is where the tuned model's folder is now, if it has moved.
    """
    run = load_chosen(Path(run_folder))
    run_folder = folder_of(run_folder)
    target = one_of("target", target or run.costing.deployment.target, TARGETS)
    point = point_for(run, run_folder, target)
    manifest, model_folder = _manifest(run, point, target), None
    if run.evidence == "measured":
        model_folder = _model_folder(run, run_folder, model)
        manifest = _with_model(manifest, model_folder)
    elif model is not None:
        raise InputError(f"A published plan serves {run.model} from the Hub. Leave out `model`.")
    folder = Path(out or run_folder / f"{target}-{manifest.id}").resolve()
    package = PACKERS[target](ExportJob(run, run_folder, manifest, model_folder, folder))

    _check_free(folder, manifest)
    # The manifest goes first: it marks the folder as ours, so an interrupted export can be repeated.
    for name, text in {MANIFEST: manifest.to_json(), **package.files, SCRIPT: package.script}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_whole(folder / name, text)
    (folder / SCRIPT).chmod(0o755)

    notes = list(package.notes)
    if manifest.published:
        notes.append(f"Nothing was measured. To see the loss on your data, search with --model {run.model} and --data.")
    elif not manifest.revision:
        notes.append(f"The run did not record the commit of {run.model}, so the server takes its latest.")
    if point.config != run.chosen.config:
        notes.append(f"{target} cannot run the run's choice ({run.chosen.config}), so this is the best that it can.")
    if (bits := run.costing.deployment.weight_bits) < run.costing.shape.weight_bits:
        notes.append(f"The costs assume {bits}-bit weights. Add the server's own flag for that.")
    return Export(folder, manifest, tuple(package.install), tuple(map(str, package.serve)), tuple(notes))


def _model_folder(run: Result, run_folder: Path, moved_to: str | Path | None) -> Path:
    revision = run.provenance["revision"]
    files = tuned_model(run.model, revision, run_folder, moved_to)
    if files.base:
        raise InputError(
            f"{run.model} is an adapter, and an export serves only a whole model. Merge it into {files.base.source} "
            "with PEFT's merge_and_unload(), and tune the merged model. Or run this setting in your code, with apply()."
        )
    if files.folder:
        return files.folder
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        return Path(snapshot_download(run.model, revision=revision, allow_patterns=[*patterns], ignore_patterns="*/*"))

    folder = fetch(*_SETTINGS, "generation_config.json", _WEIGHTS[0])
    return folder if any(folder.glob(_WEIGHTS[0])) else fetch(_WEIGHTS[1])


def _manifest(run: Result, point: Point, target: str) -> Manifest:
    """All that the run itself says."""
    quality = published = None
    if run.evidence == "published":
        published = {"benchmark": run.data, "accuracy": point.accuracy, "baseline_accuracy": run.baseline.accuracy}
    if point.holdout and (change := run.change(point)):
        scores = {
            name: getattr(point.holdout, name) for name in ("items", "accuracy", "baseline_accuracy", "agreement")
        }
        quality = {"measure": run.measure, "change": asdict(change), **scores}
        quality["compared_with"] = baseline_name(run.baseline.config)
    deployment = run.costing.deployment
    costs = {name: getattr(point, name) for name in ("llm_tflops", "prefill_ms", "ttft_ms", "memory_gb")}
    return Manifest(
        target=target,
        model=run.model,
        revision=run.provenance.get("revision"),
        model_type=run.costing.shape.model_type,
        files={},
        config=point.config,
        quality=quality,
        predicted={"device": deployment.device.name, "server": deployment.target, **costs},
        dtype=run.provenance.get("dtype"),
        versions=run.provenance.get("versions", {}) | {"exported_by": version("aim-tune")},
        evidence=run.evidence,
        published=published,
    )


def _with_model(manifest: Manifest, folder: Path) -> Manifest:
    """Add what only the model's files say."""
    weights = next((found for pattern in _WEIGHTS if (found := sorted(folder.glob(pattern)))), [])
    settings = [path for pattern in _SETTINGS for path in sorted(folder.glob(pattern))]
    # A model that can think before it answers was tuned with that turned off.
    can_think = any(b"enable_thinking" in path.read_bytes() for path in settings)
    return replace(
        manifest,
        model=str(folder) if manifest.is_local else manifest.model,
        files={path.name: content_digest(path, sampled=True) for path in (*settings, *weights)},
        chat_template_kwargs={"enable_thinking": False} if can_think else {},
    )


def _check_free(folder: Path, manifest: Manifest) -> None:
    """A server may be running from an earlier export, so only the same one is written again."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`out` must be a folder, and {folder} is a file.")
    if (folder / MANIFEST).exists():
        old = Manifest.load(folder / MANIFEST)
        if (old.target, old.id) != (manifest.target, manifest.id):
            raise InputError(f"{folder} holds another export ({old.target}: {old.config}). Give another `out`.")
    elif any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files, which an export could overwrite. Give a new or empty `out`.")
