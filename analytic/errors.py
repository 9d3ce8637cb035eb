"""The error that every part of the project raises for a user's mistake."""

from collections.abc import Sequence


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause and what to do."""


def one_of(name: str, value: object, choices: Sequence[str]) -> str:
    """The choice that the argument `name` spells, in any letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"`{name}` must be one of {', '.join(choices)}, not {value!r}.")
    return value.lower()
