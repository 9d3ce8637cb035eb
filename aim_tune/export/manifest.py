"""What an export says about itself, and how it recognises the model that it was tuned for."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from aim_tune.config import AimConfig
from aim_tune.data.media import content_digest, joint_digest
from analytic.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "aim_manifest.json"


def setting_id(revision: str | None, config: AimConfig) -> str:
    """A short name for one setting of one model, by which a server tells `verify` what it runs."""
    return f"aim-{joint_digest(revision, config.id_values())[:10]}"


@dataclass(frozen=True)
class Manifest:
    target: str
    model: str
    """A Hub id, or a folder's absolute path."""
    revision: str | None
    """Its commit, or a folder's hash. None where the run did not record one."""
    model_type: str
    files: dict[str, str]
    """The digests of the model's weights and settings, which still hold for a copy in another place.

    Large files are sampled, so that checking a model adds a second to its start and not minutes. A published plan has
    none, since it read no model.
    """
    config: AimConfig
    quality: dict[str, Any] | None
    """Measured on held-out items by the tuner. None if this setting was not among those that it confirmed."""
    predicted: dict[str, Any]
    dtype: str | None
    """What the run measured in. None for a published plan."""
    versions: dict[str, str]
    evidence: str = "measured"
    published: dict[str, Any] | None = None
    """For a published plan: the paper's `benchmark`, with its `accuracy` and `baseline_accuracy`."""
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    """The options that the tuner gave the chat template."""
    format_version: int = FORMAT_VERSION

    @property
    def id(self) -> str:
        return setting_id(self.revision, self.config)

    @property
    def is_local(self) -> bool:
        return Path(self.model).is_absolute()

    @property
    def quality_text(self) -> str:
        if scores := self.published:
            return (
                f"{scores['benchmark']} {scores['accuracy']:.1f} against {scores['baseline_accuracy']:.1f} unreduced, "
                "published in the AIM paper and not measured"
            )
        if self.quality is None:
            return "not confirmed on held-out items"
        change, baseline = self.quality["change"], self.quality.get("compared_with", "the run's unreduced model")
        return (
            f"{self.quality['measure']} {change['value']:+.1f} points [{change['low']:+.1f}, {change['high']:+.1f}] "
            f"(95% interval, measured on {self.quality['items']} held-out items) against {baseline}"
        )

    def __str__(self) -> str:
        model = f"{self.model} at {self.revision[:12]}" if self.revision else self.model
        kind = "published" if self.published else "tuned"
        return f"Serving the {kind} setting: {self.config}; {model}; {self.quality_text}; {self.id}"

    def check_model(self, source: str, revision: str | None) -> None:
        """Accept the Hub's commit that was tuned, or a folder with the same files, as far as those are known."""
        if Path(source).is_dir():
            if not self.files and (found := _model_type(Path(source))) != self.model_type:
                raise InputError(f"This export is for {self.model}, and {source} holds a model of type {found}.")
            for name, digest in self.files.items():
                path = Path(source, name)
                if not path.is_file() or content_digest(path, sampled=True) != digest:
                    raise InputError(
                        f"This export was tuned for {self.model}, and {source} is another model: its {name} is "
                        f"{'different' if path.is_file() else 'missing'}. Serve that model, or tune this one."
                    )
        elif self.is_local or source != self.model:
            raise InputError(f"This export is for {self.model}, not for {source}. Serve that model, or tune this one.")
        elif self.revision and revision != self.revision:
            raise InputError(
                f"This export was tuned for {self.model} at revision {self.revision}, not at "
                f"{revision or 'its latest'}. Serve that revision, or tune this one."
            )

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"config": self.config.to_dict()}, indent=2) + "\n"

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored["format_version"] not in (1, FORMAT_VERSION):
                raise ValueError(f"it has format {stored['format_version']!r}")
            return cls(**stored | {"config": AimConfig(**stored["config"])})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"Cannot read {path} ({error}). Export the run again, into a new folder.") from error


def _model_type(folder: Path) -> str | None:
    return json.loads((folder / "config.json").read_bytes()).get("model_type")
