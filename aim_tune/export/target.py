"""What every export target is given, and what it gives back."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from aim_tune.data import Item, Media
from aim_tune.export.manifest import Manifest
from aim_tune.results.holdout import load_holdout
from aim_tune.results.result import Result

LOOPBACK = ("--host", "127.0.0.1")
_SCRIPT_FOLDER = '"$(dirname "$(realpath "$0")")"'
"""An export is copied to the server, so its script finds the folder when it runs."""


@dataclass(frozen=True)
class ExportJob:
    """One setting of a run, to be written into `folder`."""

    run: Result
    run_folder: Path
    manifest: Manifest
    model_folder: Path | None
    """Where the model's files lie on this machine. None for a published plan, which reads none."""
    folder: Path

    @cached_property
    def items(self) -> tuple[Item, ...]:
        """Those that the run held out."""
        return load_holdout(self.run_folder).items if self.run.evidence == "measured" else ()

    def held_out(self, kind: str) -> list[Media]:
        return [media for item in self.items for media in item.media if media.kind == kind]

    def model_words(self) -> list[str]:
        manifest = self.manifest
        if manifest.is_local or not manifest.revision:
            return [manifest.model]
        return [manifest.model, "--revision", manifest.revision]

    def dtype_words(self) -> list[str]:
        """float32 is only what a CPU without 16-bit units evaluates in, and no plan assumes it."""
        dtype = self.manifest.dtype
        return ["--dtype", dtype] if dtype and dtype != "float32" else []

    def template_words(self, flag: str) -> list[str]:
        """Make the chat template's options, as they were tuned, the server's defaults."""
        options = self.manifest.chat_template_kwargs
        return [flag, json.dumps(options)] if options else []


@dataclass(frozen=True)
class Package:
    serve: Sequence[str | Path]
    """The words of the command that starts the server. A Path among them is the export's own folder."""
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
        words = [_SCRIPT_FOLDER if isinstance(word, Path) else shlex.quote(word) for word in self.serve]
        return "\n".join([*lines, f'exec {" ".join(words)} "$@"', ""])
