"""A setting to run, and the file that stores it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from analytic.errors import InputError
from analytic.schedule import Setting

FORMAT_VERSION = 1
RANKER_NAMES = ("pagerank", "question", "last-token", "random")
CUSTOM_RANKER = "custom"


@dataclass(frozen=True)
class AimConfig(Setting):
    """Merge each frame to `ratio`, then prune between layers `l1` and `l2` down to the share `floor`.

    `ranker` is a name from RANKER_NAMES, or a function from a `LayerAttention` to one score for each token.
    `weighted` merges with size weights, which the paper does not.
    `frames` and `image_size` are the preprocessing that goes with the setting; None is the model's own. They act
    before the model, so `prepare` applies them and `apply` does not.
    """

    ranker: str | Callable[..., Any] = "pagerank"  # type: ignore[assignment]
    frames: int | None = None
    image_size: int | None = None
    weighted: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.ranker) and self.ranker not in (*RANKER_NAMES, CUSTOM_RANKER):
            raise InputError(f"Unknown ranker {self.ranker!r}. Choose one of {', '.join(RANKER_NAMES)}.")
        if type(self.weighted) is not bool:
            raise InputError(f"weighted must be true or false, not {self.weighted!r}.")
        for name in ("frames", "image_size"):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < 1):
                raise InputError(f"{name} must be a whole number above 0, not {value!r}.")

    @property
    def reduces(self) -> bool:
        return self.ratio < 1 or self.l1 is not None

    @property
    def merging(self) -> tuple[float, bool]:
        """All that decides the first layer's input."""
        return self.ratio, self.weighted

    @property
    def view(self) -> "AimConfig":
        """The same preprocessing, with no reduction."""
        return AimConfig(frames=self.frames, image_size=self.image_size)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values. A ranker function is stored as "custom": a file never names code to run."""
        return {
            "ratio": float(self.ratio),
            "l1": self.l1 and int(self.l1),
            "l2": self.l2 and int(self.l2),
            "ranker": CUSTOM_RANKER if callable(self.ranker) else self.ranker,
            "floor": float(self.floor),
            "frames": self.frames,
            "image_size": self.image_size,
            "weighted": self.weighted,
        }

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

    def __str__(self) -> str:
        parts = [f"ratio {self.ratio:g}" + " weighted" * self.weighted] if self.reduces else ["unreduced"]
        if self.l1 is not None:
            parts += [f"l1 {self.l1}", f"l2 {self.l2}", *[f"floor {self.floor:g}"] * bool(self.floor)]
            parts += [f"{self.to_dict()['ranker']} ranker"] * (self.ranker != "pagerank")
        parts += [f"{self.frames} frame" + "s" * (self.frames != 1)] * bool(self.frames)
        parts += [f"{self.image_size} px"] * bool(self.image_size)
        return ", ".join(parts)
