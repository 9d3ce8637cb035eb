"""Copy some of our modules, with all that they import, so that a server runs them without installing aim-tune.

The copy is flat and its imports are relative, which is the only layout that transformers loads from a model folder.
"""

import ast
from importlib.metadata import requires
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("aim_tune", "analytic")


def flat_name(module: str) -> str:
    return module.removeprefix("aim_tune.").replace(".", "_")


def requirements(*prefixes: str) -> list[str]:
    """The libraries that a copy needs, at the versions that we require."""
    return [line for line in requires("aim-tune") or () if line.startswith(prefixes) and "extra" not in line]


def bundle(*modules: str) -> dict[str, str]:
    """The text of each file, by its name."""
    files: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if (file := f"{flat_name(module)}.py") in files:
            continue
        source = _path(module).read_text(encoding="utf-8")
        lines = source.splitlines()
        for node in sorted(_own_imports(source), key=lambda node: -node.lineno):
            homes: dict[str, list[str]] = {}
            for alias in node.names:
                homes.setdefault(_home(str(node.module), alias.name), []).append(ast.unparse(alias))
            lines[node.lineno - 1 : node.end_lineno] = [
                f"{' ' * node.col_offset}from .{flat_name(home)} import {', '.join(names)}"
                for home, names in homes.items()
            ]
            waiting += homes
        files[file] = "\n".join(lines) + "\n"
    return files


def _path(module: str) -> Path:
    path = _ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _own_imports(source: str) -> list[ast.ImportFrom]:
    nodes = ast.walk(ast.parse(source))
    return [node for node in nodes if isinstance(node, ast.ImportFrom) and str(node.module).startswith(_PACKAGES)]


def _home(module: str, name: str) -> str:
    """Look through a package's re-exports, so that one name does not bring the whole package along."""
    path = _path(module)
    if path.name == "__init__.py":
        for node in _own_imports(path.read_text(encoding="utf-8")):
            if any(alias.name == name for alias in node.names):
                return _home(str(node.module), name)
    return module
