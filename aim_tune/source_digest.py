"""Hash a user's metric or ranker, so that a run does not reuse stored results after that function has changed."""

import copyreg
import dis
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from operator import methodcaller
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

_OUR_PACKAGES = ("aim_tune", "analytic")


def source_digest(function: Callable[..., Any]) -> str:
    """A hash of a function's code, of the values bound to it, and of the user's own files that it depends on.

    Those are the file that defines it and the files that this imports, at any depth, also inside a function.
    In a script or a notebook, only the variables and functions that it uses count, and not the lines around them.
    The hash is the same in another process, and after the files are moved. Take it before the function is first
    called, since a function may change its own state.
    """
    walk = _Walk()
    description = walk.describe(function)
    return _hashed([description, sorted(map(_hashed, walk.sources.values()))])[:32]


class _Walk:
    """Describes values without addresses or paths, and collects the source files that they come from."""

    def __init__(self) -> None:
        self.sources: dict[Path, str] = {}
        self._described: dict[int, tuple[Any, str]] = {}  # holds each value, so that Python cannot reuse its id

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, str | int | float | complex):
            return repr(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._described:
            self._described[id(value)] = (value, "itself")
            self._described[id(value)] = (value, _hashed(self._describe_parts(value)))
        return self._described[id(value)][1]

    def _describe_parts(self, value: Any) -> Any:
        match value:
            case list() | tuple():
                return [self.describe(element) for element in value]
            case set() | frozenset():  # their order differs between processes
                return sorted(map(self.describe, value))
            case Mapping():
                return self.describe(list(value.items()))
            case MethodType():
                return self.describe([value.__func__, value.__self__])
            case property():
                return self.describe(value.fget)
            case CodeType():
                return self.describe([value.co_code, value.co_consts, value.co_names])
            case FunctionType():
                return self._function(value)
            case type():
                return self._class(value)
            case ModuleType():
                self._add_file(getattr(value, "__file__", None))
                return value.__name__
            case Path():
                return value.name
        return self._instance(value)

    def _function(self, function: FunctionType) -> Any:
        bound = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                bound.append(cell.cell_contents)
        file = None if function.__module__ == "__main__" else function.__globals__.get("__file__")
        self._add_file(file, if_installed=True)
        if file and _owner(file) != "user":
            return [function.__module__, function.__qualname__, self.describe(bound)]
        if not file:
            self._add_imports(function.__code__, None)
            names = [step.argval for step in _instructions(function.__code__) if step.opname == "LOAD_GLOBAL"]
            bound += map(function.__globals__.get, names)
        return self.describe([function.__code__, bound])

    def _class(self, cls: type) -> Any:
        file = None if cls.__module__ == "__main__" else getattr(sys.modules.get(cls.__module__), "__file__", None)
        self._add_file(file, if_installed=True)
        if cls.__module__ in sys.stdlib_module_names or (file and _owner(file) != "user"):
            return [cls.__module__, cls.__qualname__]
        members = {
            name: member
            for name, member in vars(cls).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return [cls.__qualname__, self.describe([cls.__bases__, members])]

    def _instance(self, value: Any) -> Any:
        """What pickle would keep of it, which covers arrays, patterns and partial functions too."""
        if hasattr(type(value), "untyped_storage"):  # a tensor, whose pickle holds an address
            return [str(value.dtype), self.describe(value.detach().cpu().double().numpy())]
        if hasattr(value, "__wrapped__"):  # as by functools.cache, staticmethod and classmethod
            return self.describe(value.__wrapped__)
        try:
            state = copyreg.dispatch_table.get(type(value), methodcaller("__reduce_ex__", 4))(value)
        except Exception:  # a lock, a connection or an open file, each of which refuses in its own way
            return self.describe(type(value))
        if isinstance(state, str):
            return self.describe([type(value), state])
        return self.describe([type(value), *(list(part) if isinstance(part, Iterator) else part for part in state[1:])])

    def _add_file(self, file: str | Path | None, *, if_installed: bool = False) -> None:
        """Add a user's file and all that it imports. With `if_installed`, add a library's file too, but no imports."""
        if file is None or (path := Path(file).resolve()) in self.sources or path.suffix != ".py" or not path.is_file():
            return
        if _owner(path) == "user" or (if_installed and _owner(path) == "installed"):
            self.sources[path] = importlib.util.decode_source(path.read_bytes())
        if _owner(path) == "user":
            with suppress(SyntaxError):  # it is reported if the file is ever imported
                self._add_imports(compile(self.sources[path], path, "exec"), path)

    def _add_imports(self, code: CodeType, file: Path | None) -> None:
        steps = _instructions(code)
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                # The two values before it are the number of leading dots, and the names, each of which may be a module.
                dots, names = steps[at - 2].argval, steps[at - 1].argval
                for name in names or [""]:
                    beside = [file.parents[max(dots - 1, 0)]] if file else []
                    self._add_import(f"{step.argval}.{name}".strip("."), beside)

    def _add_import(self, name: str, beside: list[Path]) -> None:
        """Add the files that importing `name` would run, without running them."""
        top, *below = name.split(".")
        places = [folder / top for folder in beside]
        with suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(top):
                self._add_file(spec.origin)
                places += map(Path, spec.submodule_search_locations or ())
        for place in places:
            for depth in range(len(below) + 1):
                module = place.joinpath(*below[:depth])
                self._add_file(f"{module}.py")
                self._add_file(module / "__init__.py")


def _hashed(description: Any) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()


def _instructions(code: CodeType) -> list[dis.Instruction]:
    """The bytecode instructions of `code`, and of the functions and classes inside it."""
    own = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    return own + [step for inner in code.co_consts if isinstance(inner, CodeType) for step in _instructions(inner)]


def _owner(file: str | Path) -> Literal["us", "installed", "python", "user"]:
    path = Path(file).resolve()
    if any(path.is_relative_to(Path(__file__).resolve().parents[1] / name) for name in _OUR_PACKAGES):
        return "us"
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return "installed"
    return "python" if path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()) else "user"
