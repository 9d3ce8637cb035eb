"""Knowing a user's function by its content, so that results are not reused across a change to it."""

import ast
import dis
import hashlib
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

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
        self._described: dict[int, tuple[Any, str]] = {}  # each value is kept, so that no other gets its id

    def describe(self, value: Any) -> str:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return repr(value)
        if id(value) not in self._described:
            self._described[id(value)] = (value, "itself")
            self._described[id(value)] = (value, _hashed(self._describe_parts(value)))
        return self._described[id(value)][1]

    def _describe_parts(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.describe(element) for element in value]
        if isinstance(value, set | frozenset):  # their order differs between processes
            return sorted(map(self.describe, value))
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
        file = None if function.__module__ == "__main__" else function.__globals__.get("__file__")
        self._add_file(file, if_installed=True)
        if file and not _is_users(Path(file)):
            return [function.__module__, function.__qualname__, self.describe(bound)]
        if not file:
            bound += self._globals_used(function)
        return self.describe([function.__code__, bound])

    def _globals_used(self, function: FunctionType) -> list[Any]:
        """The values of the global variables that a function reads. The files that it imports are added on the way."""
        values, module = [], ""
        for step in _instructions(function.__code__):
            if step.opname == "LOAD_GLOBAL":
                values.append(function.__globals__.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                self._add_import(module := step.argval, [])
            elif step.opname == "IMPORT_FROM":
                self._add_import(f"{module}.{step.argval}", [])
        return values

    def _class(self, cls: type) -> Any:
        file = None if cls.__module__ == "__main__" else getattr(sys.modules.get(cls.__module__), "__file__", None)
        self._add_file(file, if_installed=True)
        if cls.__module__ in sys.stdlib_module_names or (file and not _is_users(Path(file))):
            return [cls.__module__, cls.__qualname__]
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
        except Exception:  # a lock, a connection or an open file, each of which refuses in its own way
            state = None
        if isinstance(state, tuple):
            state = [list(part) if isinstance(part, Iterator) else part for part in state[1:]]
        return self.describe([type(value), state])

    def _add_file(self, file: str | Path | None, *, if_installed: bool = False) -> None:
        """Add a file of the user's and what it imports, or with `if_installed` also an installed file alone."""
        if file is None:
            return
        path = Path(file).resolve()
        if path in self.sources or path.suffix != ".py" or not path.is_file():
            return
        if _is_users(path) or (if_installed and _is_installed(path)):
            self.sources[path] = importlib.util.decode_source(path.read_bytes())
        if _is_users(path):
            with suppress(SyntaxError):  # it is reported if the file is ever imported
                self._add_imports_of(path)

    def _add_imports_of(self, path: Path) -> None:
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


def _hashed(description: Any) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not _is_ours(path)


def _is_ours(path: Path) -> bool:
    return any(path.resolve().is_relative_to(Path(__file__).resolve().parents[1] / name) for name in _OUR_PACKAGES)


def _is_users(path: Path) -> bool:
    is_standard = path.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return not (is_standard or _is_installed(path) or _is_ours(path))
