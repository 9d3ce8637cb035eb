"""The files of a pip-installable vLLM plugin.

The package and its architecture are named after the setting. Several can be installed together, and a command whose
plugin is missing or out of date fails instead of running something else.
"""

import json

from aim_tune.export.bundle import bundle, flat_name, requirements
from aim_tune.export.manifest import MANIFEST, Manifest
from aim_tune.export.plugin.seams import TESTED_RELEASE
from aim_tune.export.plugin.server import architecture
from analytic.families import VLLM_FAMILIES

_MODEL = "aim_tune.export.plugin.model"

_PROJECT = """\
[build-system]
requires = ["hatchling>=1.27"]
build-backend = "hatchling.build"

[project]
name = "{package}"
version = "{version}"
description = "Serves one tuned setting: {config}. Tested on vLLM {release}."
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
    from .{seams_module} import looking_in_vllm

    with looking_in_vllm():
        from vllm import ModelRegistry
        from vllm.model_executor.models.config import MODELS_CONFIG_MAP

    ModelRegistry.register_model("{architecture}", "{package}.served:Model")
    # vLLM adjusts some models' settings by the architecture's name, such as the precision of Qwen3.5's state.
    if "{stock_architecture}" in MODELS_CONFIG_MAP:
        MODELS_CONFIG_MAP["{architecture}"] = MODELS_CONFIG_MAP["{stock_architecture}"]
'''

_SERVED = """\
from pathlib import Path

from .{manifest_module} import Manifest
from .{seams_module} import looking_in_vllm

with looking_in_vllm():
    from .{model_module} import tuned_model

    Model = tuned_model(Manifest.load(Path(__file__).with_name("{manifest}")))
"""


def plugin_files(manifest: Manifest) -> dict[str, str]:
    """The text of each file, by its path in the export."""
    package = manifest.id.replace("-", "_vllm_")
    names = {
        "package": package,
        "architecture": architecture(manifest),
        "stock_architecture": VLLM_FAMILIES[manifest.model_type].stock.partition(".")[2],
        "manifest": MANIFEST,
        "model_module": flat_name(_MODEL),
        "manifest_module": flat_name("export.manifest"),
        "seams_module": flat_name("export.plugin.seams"),
    }
    code = bundle(_MODEL) | {
        MANIFEST: manifest.to_json(),
        "__init__.py": _REGISTER.format(**names),
        "served.py": _SERVED.format(**names),
    }
    project = _PROJECT.format(
        version=manifest.versions["exported_by"],
        release=TESTED_RELEASE,
        config=manifest.config,
        dependencies=json.dumps(requirements("av", "num2words")),
        **names,
    )
    return {"pyproject.toml": project} | {f"{package}/{name}": text for name, text in code.items()}
