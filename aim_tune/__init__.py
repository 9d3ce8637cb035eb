"""Cut a multimodal LLM's visual tokens, and find how far they can be cut."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aim_tune.config import AimConfig
from analytic.errors import InputError

if TYPE_CHECKING:
    from aim_tune.runtime.patch import apply

__all__ = ["AimConfig", "InputError", "apply"]

# These load on first use, so that planning needs no torch and serving needs no Optuna.
_HOMES = {"apply": "aim_tune.runtime.patch"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aim_tune' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
