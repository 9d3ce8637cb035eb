"""Find a model and read its shape from its small files. No weights are fetched, and torch is not imported."""

import hashlib
import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from aim_tune.files import possible_places
from analytic.configs import shape_from
from analytic.errors import InputError
from analytic.presets import PRESETS, Preset
from analytic.shapes import ModelShape

_SETTINGS = ("config.json", "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
_ADAPTER = "adapter_config.json"
# In the order in which transformers looks for them.
_MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_LOADED_FILES = (
    *(*_SETTINGS, _ADAPTER, *_ADAPTER_WEIGHTS),
    *("*.safetensors", "*.index.json", "pytorch_model*.bin", "generation_config.json", "chat_template.*"),
    *("tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json"),
)
_TEMPLATES = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
_CHOICES = f"Give a Hub id such as HuggingFaceTB/SmolVLM-256M-Instruct, a model's folder, {' or '.join(PRESETS)}."


@dataclass(frozen=True)
class ModelFiles:
    shape: ModelShape
    source: str
    """What to hand to `from_pretrained`."""
    commit: str | None
    """On the Hub. None for a folder, and for a preset, which is read without the Hub."""
    folder: Path | None = None
    """Where a model that is not from the Hub lies."""
    has_processor: bool = True
    """False where preprocessing had to be taken from transformers' defaults."""
    preset: Preset | None = None
    quantization: dict[str, Any] | None = field(default=None, compare=False)
    """The `quantization_config` of its weights."""
    base: "ModelFiles | None" = None
    """For an adapter, such as a LoRA: the model that it goes on, whose shape it has."""
    uses_base_processor: bool = False
    """For an adapter that was saved without a processor of its own."""

    @cached_property
    def revision(self) -> str | None:
        """What the model is known by: its commit, or a hash of every byte that is loaded from its folder.

        An adapter's is its own, a plus sign, and its base's.
        """
        own = self.commit if self.folder is None else _content_hash(self.folder)
        return f"{own}+{self.base.revision}" if self.base else own

    @property
    def processor_home(self) -> "ModelFiles":
        return self.base if self.base and self.uses_base_processor else self


def read_model(name: str) -> ModelFiles:
    """Read a preset, a folder (or the config file in it), or a Hub id. The last two may hold an adapter."""
    if preset := PRESETS.get(name.strip().lower()):
        return ModelFiles(preset.shape, preset.hub_id, None, preset=preset)
    place = _find(name)
    return _read_adapter(place) if place.is_adapter else _read_whole(place, place.folder)


def tuned_model(source: str, revision: str | None, run_folder: Path, moved_to: str | Path | None = None) -> ModelFiles:
    """The model that a run measured. A folder may have moved with the run, or to `moved_to`."""
    if not Path(source).is_absolute():
        if moved_to is not None:
            raise InputError(f"This run measured {source} from the Hub, which cannot have moved. Leave out `model`.")
        files = _pinned(read_model(source), revision)
        if files.base and files.revision != revision:
            raise InputError(f"The base of {source} is no longer the one that was tuned. Tune it again.")
        return files
    for folder in [Path(moved_to)] if moved_to else possible_places(Path(source), run_folder):
        if (folder / "config.json").is_file() or (folder / _ADAPTER).is_file():
            files = _pinned(read_model(str(folder)), revision)
            if revision == _stamp_hash(folder) or revision == files.revision:
                return files
    raise InputError(
        f"The model that was tuned is not at {moved_to or source}: it has moved or changed. "
        "Give its folder as `model`, or tune it again."
    )


def weight_files(folder: Path) -> list[Path]:
    """Those that transformers would load. A shard that the index lists may be missing."""
    files: list[Path] = []
    for names in (_MODEL_WEIGHTS, _ADAPTER_WEIGHTS):
        first = next((folder / name for name in names if (folder / name).is_file()), None)
        if first and first.suffix == ".json":
            files += sorted({folder / shard for shard in _read_json(first).get("weight_map", {}).values()})
        elif first:
            files.append(first)
    return files


def one_line(error: Exception) -> str:
    """What a library says of a model's files, which may run over several lines."""
    return " ".join(str(error).split())


def question_tokens(model: ModelFiles, questions: Sequence[str]) -> list[int] | None:
    """The tokens of each question in the chat template, with roles and any system prompt. None with no tokenizer."""
    from tokenizers import Tokenizer

    model = model.processor_home
    folder = model.folder or _download(model.source, model.commit, ["tokenizer.json", *_TEMPLATES])
    if not (folder / "tokenizer.json").is_file():
        return None
    try:
        tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    except ValueError as error:
        raise InputError(
            f"The tokenizer.json of {model.source} is damaged, or is a Git LFS pointer: {error}"
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # The template is counted around a real word, since its last space joins the question's first token.
    texts = [_in_template("What", folder, model.source), "What", *questions]
    whole, word, *counts = (len(each.ids) for each in tokenizer.encode_batch(texts, add_special_tokens=False))
    return [whole - word + count for count in counts]


def _in_template(question: str, folder: Path, name: str) -> str:
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    plain, legacy, tokenizer = (folder / file for file in _TEMPLATES)
    settings = _read_json(tokenizer) | _read_json(legacy)
    template = plain.read_text(encoding="utf-8") if plain.is_file() else settings.get("chat_template") or ""
    try:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # transformers adds this tag to mark the assistant's text, of which there is none here.
        return jinja.from_string(re.sub(r"{%-?\s*(end)?generation\s*-?%}", "", template)).render(
            messages=[{"role": "user", "content": [{"type": "text", "text": question}]}],
            add_generation_prompt=True,
            bos_token=settings.get("bos_token") if isinstance(settings.get("bos_token"), str) else "",
        )
    except (TemplateError, TypeError) as error:
        raise InputError(f"The chat template of {name} cannot be read ({error}). Give `text_tokens`.") from error


def _download(hub_id: str, revision: str | None, names: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, HFValidationError
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(hub_id, revision=revision, allow_patterns=list(names)))
    except GatedRepoError as error:
        raise InputError(f"{hub_id} is gated. Accept its terms on the Hub, then run `hf auth login`.") from error
    except (OSError, HFValidationError) as error:
        raise InputError(
            f"The model {hub_id!r} is not a folder, and could not be fetched from the Hub "
            f"({type(error).__name__}). Check the name, the connection and your login. {_CHOICES}"
        ) from error


@dataclass(frozen=True)
class _Place:
    """A user's folder, or the small files of a commit on the Hub."""

    source: str
    folder: Path
    commit: str | None

    @property
    def is_adapter(self) -> bool:
        """As in transformers, a folder that holds a whole model beside its adapter needs no other base."""
        is_whole = any((self.folder / name).is_file() for name in _MODEL_WEIGHTS) and self.commit is None
        return (self.folder / _ADAPTER).is_file() and not is_whole


def _find(name: str, revision: str | None = None) -> _Place:
    path = Path(name).expanduser()
    if path.is_file() and path.name in ("config.json", _ADAPTER):
        path = path.parent
    if name and path.is_dir():
        return _Place(str(path.resolve()), path.resolve(), None)
    if path.exists() or name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise InputError(f"Unknown model {name!r}. {_CHOICES}")
    snapshot = _download(name, revision, [*_SETTINGS, _ADAPTER])
    return _Place(name, snapshot, snapshot.name)


def _read_whole(place: _Place, processor_folder: Path) -> ModelFiles:
    config = _read_json(place.folder / "config.json")
    if not config:
        raise InputError(f"{place.source} has no config.json, so it is not a transformers model. {_CHOICES}")
    image, video = _processor_settings(processor_folder)
    shape = shape_from(config, image, video)
    quantization = config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config")
    folder = None if place.commit else place.folder
    return ModelFiles(shape, place.source, place.commit, folder, bool(image), quantization=quantization)


def _read_adapter(place: _Place) -> ModelFiles:
    settings = _read_json(place.folder / _ADAPTER)
    name, advice = settings.get("base_model_name_or_path"), f"Set base_model_name_or_path in its {_ADAPTER}."
    if not name or not isinstance(name, str):
        raise InputError(f"The adapter {place.source} names no base model. {advice}")
    try:
        base = _find(name, settings.get("revision"))
    except InputError as error:
        raise InputError(f"The adapter {place.source} needs its base. {error} {advice}") from error
    if base.is_adapter:
        raise InputError(f"The base of the adapter {place.source} is an adapter too. {advice}")
    # Training may have changed the processor's sizes or its chat template, and then saves it with the adapter.
    has_own_processor = bool(_processor_settings(place.folder)[0])
    files = _read_whole(base, place.folder if has_own_processor else base.folder)
    return replace(
        files,
        source=place.source,
        commit=place.commit,
        folder=None if place.commit else place.folder,
        base=files,
        uses_base_processor=not has_own_processor,
    )


def _processor_settings(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """For images and for videos, each from the first place in which transformers looks."""
    processor, image, video = (_read_json(folder / file) for file in _SETTINGS[1:])
    return processor.get("image_processor") or image, processor.get("video_processor") or video or image


def _pinned(files: ModelFiles, revision: str | None) -> ModelFiles:
    """With whatever comes from the Hub at the commit that `revision` names."""
    own, _, of_base = (revision or "").partition("+")
    base = _pinned(files.base, of_base) if files.base else None
    return replace(files, commit=None if files.folder else own or None, base=base)


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        settings = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold one JSON object.")
    return settings


def _content_hash(folder: Path) -> str:
    """Weights are read whole, since fine-tuning may change one small tensor."""

    def named_hash(path: Path) -> tuple[str, str]:
        if path.name == _ADAPTER:  # its base is known by content too, and may move
            return path.name, _hash(sorted((_read_json(path) | {"base_model_name_or_path": None}).items()))
        with path.open("rb") as file:
            return path.name, hashlib.file_digest(file, "sha256").hexdigest()

    files = sorted({path for pattern in _LOADED_FILES for path in folder.glob(pattern) if path.is_file()})
    with ThreadPoolExecutor() as pool:
        return _hash(list(pool.map(named_hash, files)))


def _stamp_hash(folder: Path) -> str:
    """How runs of release 0.1 name a folder: by its files' names, sizes and modification times."""
    suffixes = (".json", ".jinja", ".safetensors", ".bin", ".model", ".txt")
    files = sorted(path for path in folder.iterdir() if path.suffix in suffixes and path.is_file())
    return _hash([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def _hash(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:40]
