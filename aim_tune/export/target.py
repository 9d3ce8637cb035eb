"""What every export target is given, and what it gives back."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from aim_tune.export.manifest import Manifest
from aim_tune.results.result import Result

LOOPBACK = ("--host", "127.0.0.1")


@dataclass(frozen=True)
class ExportJob:
    """One setting of a run, to be written into `folder`."""

    run: Result
    run_folder: Path
    manifest: Manifest
    model_folder: Path
    """Where the model's files lie on this machine."""
    folder: Path

    def model_words(self) -> list[str]:
        manifest = self.manifest
        return [manifest.model, *([] if manifest.is_local else ["--revision", manifest.revision])]

    def dtype_words(self) -> list[str]:
        """float32 is only what a CPU without 16-bit units evaluates in, and no plan assumes it."""
        return [] if self.manifest.dtype == "float32" else ["--dtype", self.manifest.dtype]


@dataclass(frozen=True)
class Package:
    serve: Sequence[str]
    """The words of the command that starts the server."""
    install: Sequence[str] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    banner: str = ""
    """What the script logs, where none of our code runs in the server to do so."""

    @property
    def script(self) -> str:
        lines = ["#!/bin/sh", "# Further flags, such as --port, are passed on."]
        if self.banner:
            lines.append(f"printf '%s\\n' {shlex.quote(self.banner)} >&2")
        return "\n".join([*lines, f'exec {shlex.join(self.serve)} "$@"', ""])
