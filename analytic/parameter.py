"""A value that a user may give, declared once as `name: Annotated[type, Parameter(...)] = default` in a dataclass."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache
from numbers import Integral, Real
from typing import Any, get_args

from analytic.errors import InputError, one_of

POSITIVE = ("a whole number above 0", lambda value: value > 0)
SHARE = ("in (0, 1]", lambda share: 0 < share <= 1)


@dataclass(frozen=True)
class Parameter:
    help: str
    must_be: str = "true or false"
    """The valid values, in the words of an error message."""
    is_valid: Callable[[Any], bool] = lambda value: True
    choices: tuple[str, ...] = ()
    function_name: str | None = None
    """Where a function may stand in for a choice, what files call it: a file never names code to run."""

    # `Parameters.parameters` fills these in from the declaration.
    name: str = ""
    type: Any = None
    """bool, int, float or str."""
    default: Any = None

    def checked(self, value: Any) -> Any:
        """The value as the declared type, or an InputError."""
        if self.choices:
            if self.function_name and (callable(value) or value == self.function_name):
                return value
            return one_of(self.name, value, self.choices)
        has_type = type(value) is self.type or _is_number(value, self.type)
        if not has_type or not self.is_valid(value):
            raise InputError(f"`{self.name}` must be {self.must_be}, not {value!r}.")
        return self.type(value)

    def stored(self, value: Any) -> Any:
        return self.function_name if callable(value) else value


@dataclass(frozen=True)
class Parameters:
    """A dataclass of parameters, which are checked when it is made. The CLI turns each into a flag."""

    @classmethod
    @cache
    def parameters(cls) -> list[Parameter]:
        found = []
        for each in fields(cls):
            annotation, parameter = get_args(each.type)
            first_type = (get_args(annotation) or [annotation])[0]
            found.append(replace(parameter, name=each.name, type=first_type, default=each.default))
        return found

    def __post_init__(self) -> None:
        for parameter in self.parameters():
            if (value := getattr(self, parameter.name)) is not parameter.default:
                object.__setattr__(self, parameter.name, parameter.checked(value))


def _is_number(value: Any, kind: Any) -> bool:
    """A whole number is also a float, and numpy's numbers count as Python's."""
    return isinstance(value, {int: Integral, float: Real}.get(kind, ())) and not isinstance(value, bool)
