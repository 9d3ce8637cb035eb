"""A setting to run, and the file that stores it."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from analytic.errors import InputError
from analytic.schedule import Setting

FORMAT_VERSION = 1


@dataclass(frozen=True)
class AimConfig(Setting):
    """A setting that can be saved and loaded. The files of `analytic/steps` declare and explain its fields."""

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **self.to_dict()}, indent=2) + "\n"

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read an `aim_config.json`, or the one in a run folder."""
        path = Path(path) / "aim_config.json" if Path(path).is_dir() else Path(path)
        try:
            stored = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the config {path}: {error}") from error
        known = [field.name for field in fields(cls)]
        if not isinstance(stored, dict) or not stored:
            raise InputError(f"{path} must hold a JSON object with some of the keys {', '.join(known)}.")
        if (version := stored.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise InputError(f"{path} has format {version!r}, which this release cannot read. Upgrade aim-tune.")
        values = {key.lower(): value for key, value in stored.items()}
        if unknown := sorted(values.keys() - known):
            raise InputError(f"{path} has the unknown key {unknown[0]!r}. The keys are {', '.join(known)}.")
        return cls(**values)
