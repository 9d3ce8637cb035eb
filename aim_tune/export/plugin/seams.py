"""Attach our code to vLLM's. Most of what it attaches to is private, so each place is checked before it is used.

Python lets a subclass override a method that no longer exists. The server would then start, and run something else.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from aim_tune.runtime.undo import wrap

TESTED_RELEASE = "0.32"

Method = TypeVar("Method", bound=Callable[..., Any])


class VllmChanged(RuntimeError):
    def __init__(self, missing: str) -> None:
        super().__init__(
            f"This AIM export cannot run on vLLM {installed_version()}: {missing}. It was tested on vLLM "
            f"{TESTED_RELEASE}. Install that release, or export again with a newer aim-tune."
        )


def installed_version() -> str:
    import vllm

    return vllm.__version__


@contextmanager
def looking_in_vllm() -> Iterator[None]:
    """Explain a module, class or attribute that is gone."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise VllmChanged(str(error)) from error


def overrides(method: Method) -> Method:
    """Mark a mixin's method as one that vLLM's class must have."""
    vars(method)["overrides_vllm"] = True
    return method


def extended(name: str, stock: type, mixins: list[type], **attributes: Any) -> Any:
    """A subclass of vLLM's class `stock`, with the mixins' methods in front of its own."""
    for mixin in mixins:
        for method in vars(mixin):
            if hasattr(getattr(mixin, method, None), "overrides_vllm") and not hasattr(stock, method):
                raise VllmChanged(f"{stock.__name__} has no method {method}")
    return type(name, (*mixins, stock), attributes)


def intercept_forward(module: Any, around: Callable[..., Any], *arguments: str) -> None:
    """Route the module's calls through `around(forward, kwargs)`, which reads or sets these `arguments`."""
    known = inspect.signature(module.forward).parameters
    for name in arguments:
        if name not in known:
            raise VllmChanged(f"{type(module).__name__}.forward has no argument {name}")
    wrap(ExitStack(), module, "forward", around)
