"""A pip-installable vLLM plugin, and the command that switches it on.

The package and its architecture are named after the setting. Several can be installed together, and a command whose
plugin is missing or out of date fails instead of running something else.
"""

import json

from aim_tune.export.bundle import bundle, flat_name, requirements
from aim_tune.export.manifest import MANIFEST
from aim_tune.export.plugin.server import architecture, required_options
from aim_tune.export.target import LOOPBACK, ExportJob, Package
from aim_tune.results.holdout import load_holdout
from analytic.errors import InputError
from analytic.families import VLLM_FAMILIES

VLLM_RELEASES = "0.32"
_MODEL = "aim_tune.export.plugin.model"

_PROJECT = """\
[build-system]
requires = ["hatchling>=1.27"]
build-backend = "hatchling.build"

[project]
name = "{package}"
version = "{version}"
description = "Merges visual tokens in vLLM {releases}: {config}."
requires-python = ">=3.11"
dependencies = {dependencies}

[project.entry-points."vllm.general_plugins"]
{package} = "{package}:register"

[tool.hatch.build.targets.wheel]
packages = ["{package}"]

[tool.hatch.build]
ignore-vcs = true
"""

_REGISTER = '''\
"""Offer vLLM one more architecture. Nothing else is loaded unless a command asks for it."""


def register():
    from vllm import ModelRegistry

    ModelRegistry.register_model("{architecture}", "{package}.served:Model")
'''

_SERVED = """\
from pathlib import Path

from .{model} import merging_model
from .{manifest_module} import Manifest

Model = merging_model(Manifest.load(Path(__file__).with_name("{manifest}")))
"""


def pack(job: ExportJob) -> Package:
    manifest = job.manifest
    _check(job)
    package = manifest.id.replace("-", "_vllm_")
    names = {"package": package, "architecture": architecture(manifest), "manifest": MANIFEST}
    code = bundle(_MODEL) | {
        MANIFEST: manifest.to_json(),
        "__init__.py": _REGISTER.format(**names),
        "served.py": _SERVED.format(model=flat_name(_MODEL), manifest_module=flat_name("export.manifest"), **names),
    }
    project = _PROJECT.format(
        version=manifest.versions["exported_by"],
        releases=VLLM_RELEASES,
        config=manifest.config,
        dependencies=json.dumps(requirements("av", "num2words")),
        **names,
    )
    options = {"hf_overrides": {"architectures": [architecture(manifest)]}, **required_options(manifest)}
    return Package(
        serve=[
            *("vllm", "serve", *job.model_words(), *job.dtype_words()),
            *(word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", json.dumps(value))),
            *("--chat-template-content-format", "openai"),
            *("--fingerprint-mode", "custom", "--fingerprint-value", manifest.id, *LOOPBACK),
        ],
        install=["pip", "install", str(job.folder)],
        files={"pyproject.toml": project} | {f"{package}/{name}": text for name, text in code.items()},
    )


def _check(job: ExportJob) -> None:
    """Refuse what vLLM would show the model differently from the tuner."""
    model_type, instead = job.manifest.model_type, "Export with `target` transformers."
    if model_type not in VLLM_FAMILIES:
        raise InputError(f"The vLLM plugin runs {', '.join(VLLM_FAMILIES)}, and this model is {model_type}. {instead}")
    kinds = [[media.kind for media in item.media] for item in load_holdout(job.run_folder).items]
    if not VLLM_FAMILIES[model_type].video and any("video" in each for each in kinds):
        raise InputError(f"The run was measured on videos, and vLLM takes none for {model_type} models. {instead}")
    if not VLLM_FAMILIES[model_type].several_images and any(each.count("image") > 1 for each in kinds):
        raise InputError(
            "The run has prompts with several images, which vLLM cuts into tiles for this model and transformers does "
            f"not, so the measurements would not hold. {instead}"
        )
