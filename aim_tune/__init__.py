"""Cut a multimodal LLM's visual tokens, and find how far they can be cut."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aim_tune.config import AimConfig
from analytic.errors import InputError

if TYPE_CHECKING:
    from aim_tune.inputs import prepare
    from aim_tune.results.budget import Budget, NothingFits
    from aim_tune.results.choice import select
    from aim_tune.results.result import Result
    from aim_tune.runtime.patch import apply
    from aim_tune.tuning import evaluate_setting, tune
    from aim_tune.verify.verdict import verify_server

__all__ = [
    "AimConfig",
    "Budget",
    "InputError",
    "NothingFits",
    "Result",
    "apply",
    "evaluate_setting",
    "prepare",
    "select",
    "tune",
    "verify_server",
]

# These load on first use, so that planning needs no torch and serving needs no Optuna.
_HOMES = {
    "apply": "aim_tune.runtime.patch",
    "prepare": "aim_tune.inputs",
    "Budget": "aim_tune.results.budget",
    "NothingFits": "aim_tune.results.budget",
    "select": "aim_tune.results.choice",
    "Result": "aim_tune.results.result",
    "evaluate_setting": "aim_tune.tuning",
    "tune": "aim_tune.tuning",
    "verify_server": "aim_tune.verify.verdict",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aim_tune' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
