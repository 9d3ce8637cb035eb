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
_LOADED_FILES = (
    *_SETTINGS,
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

    @cached_property
    def revision(self) -> str | None:
        """What the model is known by: its commit, or a hash of every byte that is loaded from its folder."""
        return self.commit if self.folder is None else _content_hash(self.folder)


def read_model(name: str) -> ModelFiles:
    """Read a preset, a folder (or the `config.json` in it), or a Hub id."""
    if preset := PRESETS.get(name.strip().lower()):
        return ModelFiles(preset.shape, preset.hub_id, None, preset=preset)
    path = Path(name).expanduser()
    if path.is_file() and path.name == "config.json":
        path = path.parent
    if name and path.is_dir():
        folder = path.resolve()
        return replace(_read_folder(folder, name), source=str(folder), folder=folder)
    if path.exists() or name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise InputError(f"Unknown model {name!r}. {_CHOICES}")
    snapshot = _download(name, None, _SETTINGS)
    return replace(_read_folder(snapshot, name), commit=snapshot.name)


def tuned_model(source: str, revision: str | None, run_folder: Path, moved_to: str | Path | None = None) -> ModelFiles:
    """The model that a run measured. A folder may have moved with the run, or to `moved_to`."""
    if not Path(source).is_absolute():
        if moved_to is not None:
            raise InputError(f"This run measured {source} from the Hub, which cannot have moved. Leave out `model`.")
        return replace(read_model(source), commit=revision)
    for folder in [Path(moved_to)] if moved_to else possible_places(Path(source), run_folder):
        if (folder / "config.json").is_file():
            files = read_model(str(folder))
            if revision == _stamp_hash(folder) or revision == files.revision:
                return files
    raise InputError(
        f"The model that was tuned is not at {moved_to or source}: it has moved or changed. "
        "Give its folder as `model`, or tune it again."
    )


def question_tokens(model: ModelFiles, questions: Sequence[str]) -> list[int] | None:
    """The tokens of each question in the chat template, with roles and any system prompt. None with no tokenizer."""
    from tokenizers import Tokenizer

    folder = model.folder or _download(model.source, model.commit, ["tokenizer.json", *_TEMPLATES])
    if not (folder / "tokenizer.json").is_file():
        return None
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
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


def _read_folder(folder: Path, name: str) -> ModelFiles:
    config, processor, image, video = (_read_json(folder / file) for file in _SETTINGS)
    if not config:
        raise InputError(f"{name} has no config.json, so it is not a transformers model. {_CHOICES}")
    # The order in which transformers looks for each processor's settings.
    video = processor.get("video_processor") or video or image
    image = processor.get("image_processor") or image
    shape = shape_from(config, image, video)
    quantization = config.get("quantization_config") or (config.get("text_config") or {}).get("quantization_config")
    return ModelFiles(shape, name, None, has_processor=bool(image), quantization=quantization)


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
