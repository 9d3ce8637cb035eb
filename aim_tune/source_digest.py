"""Knowing a user's function by its content, so that results are not reused across a change to it."""

import ast
import hashlib
import importlib.util
import pickle
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_OUR_PACKAGES = ("aim_tune", "analytic")


def source_digest(function: Callable[..., Any]) -> str:
    """A hash of a function's code, of the values bound to it, and of the user's own files that it depends on.

    Those are the file that defines it and the files that this imports, at any depth, also inside a function.
    The hash is the same in another process, and after the files are moved. Take it before the function is first
    called, since a function may change its own state.
    """
    walk = _Walk()
    description = walk.describe(function)
    sources = sorted(hashlib.sha256(source.encode()).hexdigest() for source in walk.sources.values())
    return hashlib.sha256(ascii((description, sources)).encode()).hexdigest()[:32]


class _Walk:
    """Describes values without addresses or paths, and collects the source files that they come from."""

    def __init__(self) -> None:
        self.sources: dict[Path, str] = {}
        self._ancestors: list[int] = []

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return repr(value)
        if id(value) in self._ancestors:
            return "itself"
        self._ancestors.append(id(value))
        description = self._describe_parts(value)
        self._ancestors.pop()
        return description

    def _describe_parts(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.describe(element) for element in value]
        if isinstance(value, set | frozenset):  # their order differs between processes
            return sorted(ascii(self.describe(element)) for element in value)
        if isinstance(value, Mapping):
            return self.describe(list(value.items()))
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, CodeType):
            return self.describe([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            self._add_file(getattr(value, "__file__", None))
            return value.__name__
        return self._instance(value)

    def _function(self, function: FunctionType) -> Any:
        bound = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a variable that has no value yet
                bound.append(cell.cell_contents)
        file = function.__globals__.get("__file__")
        if file and not _is_users(Path(file)):
            return [function.__module__, function.__qualname__, self.describe(bound)]
        self._add_file(file)
        # A script or a notebook sets its variables as it runs, so its text does not tell their values.
        if not file or function.__module__ == "__main__":
            for name in sorted(set(_names_in(function.__code__))):
                if name in function.__globals__:
                    bound.append(function.__globals__[name])
                else:
                    self._add_import(name, [])
        return self.describe([function.__code__, bound])

    def _class(self, cls: type) -> Any:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        if cls.__module__ in sys.stdlib_module_names or (file and not _is_users(Path(file))):
            return [cls.__module__, cls.__qualname__]
        self._add_file(file)
        members = {
            name: member
            for name, member in vars(cls).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return [cls.__qualname__, self.describe([cls.__bases__, members])]

    def _instance(self, value: Any) -> Any:
        if hasattr(type(value), "untyped_storage"):  # a tensor, whose pickle holds an address
            return [str(value.dtype), self.describe(value.detach().cpu().double().numpy())]
        if isinstance(value, Path):
            return value.name
        if hasattr(value, "__wrapped__"):  # as by functools.cache
            return self.describe(value.__wrapped__)
        if hasattr(type(value), "__array_interface__") and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, re.Pattern):
            return self.describe([value.pattern, value.flags])
        try:
            state = value.__reduce_ex__(4)  # what pickle would keep of it
        except (TypeError, pickle.PicklingError):  # a lock or an open file
            state = None
        if isinstance(state, tuple):
            state = [list(part) if isinstance(part, Iterator) else part for part in state[1:]]
        return self.describe([type(value), state])

    def _add_file(self, file: str | Path | None) -> None:
        if file is None:
            return
        path = Path(file).resolve()
        if path in self.sources or path.suffix != ".py" or not path.is_file() or not _is_users(path):
            return
        self.sources[path] = importlib.util.decode_source(path.read_bytes())
        for node in ast.walk(ast.parse(self.sources[path])):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_import(alias.name, [path.parent])
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:  # each may be a module too
                    name = f"{node.module}.{alias.name}" if node.module else alias.name
                    self._add_import(name, [path.parents[max(node.level - 1, 0)]])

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


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(path: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not is_installed and not any(path.resolve().is_relative_to(folder) for folder in _library_folders())


@cache
def _library_folders() -> list[Path]:
    ours = [Path(__file__).parents[1] / package for package in _OUR_PACKAGES]
    installed = map(Path, [sysconfig.get_path("stdlib"), *site.getsitepackages()])
    return [folder.resolve() for folder in (*installed, *ours)]
