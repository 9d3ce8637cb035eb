"""The `aim` model for lmms-eval. It loads every installed entry point at start, so this file imports nothing heavy."""

from typing import Any


def model_manifest() -> Any:
    from lmms_eval.models.registry_v2 import ModelManifest

    return ModelManifest("aim", chat_class_path="aim_tune.lmms.model.AimChatModel")
