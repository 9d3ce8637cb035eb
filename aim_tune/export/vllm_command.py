"""The command that starts vLLM: with its own flags where they give the setting, and otherwise with a plugin."""

import json
from dataclasses import replace
from typing import Any

from aim_tune.export.plugin.seams import TESTED_RELEASE
from aim_tune.export.plugin.server import architecture, required_options
from aim_tune.export.points import no_plugin
from aim_tune.export.size_flags import vllm_size_options
from aim_tune.export.target import LOOPBACK, ExportJob, Package
from aim_tune.export.vllm_plugin import plugin_files
from analytic.errors import InputError
from analytic.families import VLLM_FAMILIES

_INSTEAD = "Export with `target` transformers."


def pack(job: ExportJob) -> Package:
    manifest = job.manifest
    _check_media(job)
    if not manifest.config.reduces and (options := vllm_size_options(job)) is not None:
        return replace(_command(job, options), banner=str(manifest), notes=["vLLM's own flags give this setting."])
    if manifest.model_type not in VLLM_FAMILIES:
        raise no_plugin(manifest.model_type)
    return replace(
        _command(job, {"hf_overrides": {"architectures": [architecture(manifest)]}, **required_options(manifest)}),
        install=["pip", "install", str(job.folder)],
        files=plugin_files(manifest),
        notes=[f"The plugin was tested on vLLM {TESTED_RELEASE}."],
    )


def _command(job: ExportJob, options: dict[str, Any]) -> Package:
    return Package(
        serve=[
            *("vllm", "serve", *job.model_words(), *job.dtype_words()),
            # The longest context that fits the card. By default vLLM wants room for the model's longest, or stops.
            *("--max-model-len", "-1"),
            *(word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", json.dumps(value))),
            *job.template_words("--default-chat-template-kwargs"),
            *("--chat-template-content-format", "openai"),
            *("--fingerprint-mode", "custom", "--fingerprint-value", job.manifest.id, *LOOPBACK),
        ]
    )


def _check_media(job: ExportJob) -> None:
    """Refuse what vLLM would show the model differently from the tuner."""
    model_type = job.manifest.model_type
    if (family := VLLM_FAMILIES.get(model_type)) is None:
        return
    if not family.video and job.held_out("video"):
        raise InputError(f"The run was measured on videos, and vLLM takes none for {model_type} models. {_INSTEAD}")
    if not family.several_images and any(sum(each.kind == "image" for each in item.media) > 1 for item in job.items):
        raise InputError(
            "The run has prompts with several images, which vLLM cuts into tiles for this model and transformers does "
            f"not, so the measurements would not hold. {_INSTEAD}"
        )
