"""Change an object's attributes until an ExitStack closes."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, wraps
from typing import Any

Forward = Callable[..., Any]


def set_attribute(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    attributes = vars(owner)
    if name in attributes:  # accelerate keeps its own `forward` there
        undo.callback(attributes.__setitem__, name, attributes[name])
    else:
        undo.callback(attributes.pop, name)
    attributes[name] = value


def wrap(undo: ExitStack, owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Route a method through `around(method, kwargs)`, keeping the signature that `generate` inspects."""
    method = getattr(owner, name)

    @wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if args:
            kwargs.update(zip(_parameters(getattr(type(owner), name)), args, strict=False))
        return around(method, kwargs)

    set_attribute(undo, owner, name, wrapper)


@cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)[1:]
