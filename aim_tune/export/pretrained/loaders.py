"""What transformers' Auto classes find in an exported folder. Each loads the stock object and adds the setting."""

import copy
import json
import logging
import os
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, AutoProcessor, PreTrainedConfig
from transformers.utils import cached_file
from transformers.utils.versions import require_version

from aim_tune.export.manifest import MANIFEST, Manifest
from aim_tune.export.pretrained.processor import with_setting
from aim_tune.runtime.layers import mlp_of
from aim_tune.runtime.patch import apply
from analytic.errors import InputError

MODEL_VARIABLE = "AIM_TUNE_MODEL"
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token", "revision", "subfolder")


class _Loader:
    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        """The Auto classes call this. It matters only to classes that can be saved."""


class AimModelConfig(_Loader):
    @staticmethod
    def from_pretrained(folder: str, **options: Any) -> Any:
        exported, _ = PreTrainedConfig.get_config_dict(folder, **_hub(options))
        # The runtime reaches into the decoder's layers, which change from release to release.
        require_version(exported["requires"], "Install the export's requirements.txt.")
        _, source, options = _base_model(folder, options)
        loaded = AutoConfig.from_pretrained(source, **options)
        (loaded[0] if isinstance(loaded, tuple) else loaded).auto_map = exported["auto_map"]
        return loaded


class AimModel(_Loader):
    @staticmethod
    def from_pretrained(folder: str, *, config: Any, **options: Any) -> Any:
        manifest, source, options = _base_model(folder, options)
        manifest.check_model(source, options["revision"])
        config = copy.deepcopy(config)
        vars(config).pop("auto_map", None)
        loaded = MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)].from_pretrained(source, config=config, **options)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        # Collecting the context would close it, so it lives as long as the model.
        model._aim_context = apply(model, manifest.config)
        model._aim_context.__enter__()
        _answer_probes(model, manifest)
        logging.getLogger("aim_tune").warning("%s", manifest)  # the lowest level that is shown by default
        return loaded


class AimProcessor(_Loader):
    @staticmethod
    def from_pretrained(folder: str, **options: Any) -> Any:
        manifest, source, options = _base_model(folder, options)
        return with_setting(AutoProcessor.from_pretrained(source, **options), manifest.config)


def _hub(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _HUB_OPTIONS if name in options}


def _base_model(folder: str, options: dict[str, Any]) -> tuple[Manifest, str, dict[str, Any]]:
    """The manifest, and the arguments that load the model that it refers to. Only our own code was trusted."""
    manifest = Manifest.load(cached_file(folder, MANIFEST, **_hub(options)))
    moved = os.environ.get(MODEL_VARIABLE)
    source = moved or manifest.model
    if (moved or manifest.is_local) and not Path(source).is_dir():
        raise InputError(f"The model of this export is not at {source}. Set {MODEL_VARIABLE} to the folder of a copy.")
    revision = None if Path(source).is_dir() else manifest.revision
    return manifest, source, options | {"revision": revision, "subfolder": "", "trust_remote_code": False}


def _answer_probes(model: Any, manifest: Manifest) -> None:
    """With `aim_probe=True`, `generate` runs the prompt and answers with the tokens that each layer was seen to get.

    That lets `verify` see the reduction through an OpenAI API, whose token counts are taken before the model runs.
    """
    generate = model.generate

    @wraps(generate)
    def generate_or_report(*args: Any, aim_probe: bool = False, **kwargs: Any) -> Any:
        if not aim_probe:
            return generate(*args, **kwargs)
        counts: list[int] = []
        with ExitStack() as hooks:
            for layer in model.get_decoder().layers:
                hooks.enter_context(mlp_of(layer).register_forward_pre_hook(lambda _, x: counts.append(x[0].shape[1])))
            generate(*args, **kwargs | {"max_new_tokens": 1})
        report = json.dumps({"id": manifest.id, "setting": str(manifest.config), "tokens_per_layer": counts})
        prompt = kwargs["input_ids"]
        reply = kwargs["tokenizer"].tokenizer.encode(report, add_special_tokens=False)
        return torch.cat([prompt, prompt.new_tensor([reply])], dim=1)

    model.generate = generate_or_report
