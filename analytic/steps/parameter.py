"""One value of a setting, declared as `name: Annotated[type, Parameter(...)] = default` in its step."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from analytic.errors import InputError, one_of


@dataclass(frozen=True)
class Parameter:
    help: str
    must_be: str = "true or false"
    """The valid values, in the words of an error message."""
    is_valid: Callable[[Any], bool] = lambda value: True
    choices: tuple[str, ...] = ()
    function_name: str | None = None
    """Where a function may stand in for a choice, what files call it: a file never names code to run."""

    # `Step.parameters` fills these in from the declaration.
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
        number = {int: Integral, float: Real}.get(self.type, ())
        has_type = type(value) is self.type or (isinstance(value, number) and not isinstance(value, bool))
        if not has_type or not self.is_valid(value):
            raise InputError(f"`{self.name}` must be {self.must_be}, not {value!r}.")
        return self.type(value)

    def stored(self, value: Any) -> Any:
        return self.function_name if callable(value) else value
