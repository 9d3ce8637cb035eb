"""The first held-out items of a run and the answers that it got, kept for `verify` and for the page."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media
from aim_tune.data.image import probe_image
from aim_tune.data.video import probe_video
from aim_tune.files import write_whole
from aim_tune.search.folder import HOLDOUT
from analytic.errors import InputError

FORMAT_VERSION = 1
KEPT_ITEMS = 128


@dataclass(frozen=True)
class TokenMap:
    """What became of a grid of tokens that covers one picture. Both tables are [rows][columns]."""

    frame: int
    """Its index in the video, or 0."""
    cropped: bool
    """The grid covers only the central square."""
    survivor: list[list[int]]
    """A number that is shared by the tokens that were merged into one."""
    last_layer: list[list[int]]


@dataclass(frozen=True)
class Holdout:
    items: tuple[Item, ...]
    texts: Mapping[AimConfig, Sequence[str]]
    maps: Mapping[AimConfig, Mapping[int, Sequence[TokenMap]]] = field(default_factory=dict)
    """For the choice, on a few of the items, by their places in `items`."""

    def answers(self, config: AimConfig) -> list[str] | None:
        """What `generate()` said to each item under `config`, if that setting was confirmed."""
        return list(self.texts[config]) if config in self.texts else None

    def save(self, folder: Path) -> None:
        """Media that are files are named by their paths. Those that were inside the data file are embedded."""
        items = self.items[:KEPT_ITEMS]
        media = {each.digest: _stored_media(each) for item in items for each in item.media}
        stored = {
            "format_version": FORMAT_VERSION,
            "items": [_stored_item(item) for item in items],
            "answers": [{"config": c.to_dict(), "texts": list(texts[:KEPT_ITEMS])} for c, texts in self.texts.items()],
            "maps": [
                {"config": config.to_dict(), "items": {n: [*map(asdict, each)] for n, each in maps.items()}}
                for config, maps in self.maps.items()
            ],
            "media": media,
        }
        write_whole(folder / HOLDOUT, json.dumps(stored))


def load_holdout(folder: str | Path) -> Holdout:
    path = Path(folder) / HOLDOUT
    if not path.is_file():
        raise InputError(f"{folder} has no held-out items. Give the folder of a run that measured a --model.")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] != FORMAT_VERSION:
            raise InputError(f"{path} has format {stored['format_version']!r}. Upgrade aim-tune.")
        media = {digest: _media(digest, **each) for digest, each in stored["media"].items()}
        items = [
            row | {"media": tuple(media[d] for d in row["media"]), **{k: tuple(row[k]) for k in ("answers", "options")}}
            for row in stored["items"]
        ]
        texts = {AimConfig(**each["config"]): each["texts"] for each in stored["answers"]}
        maps = {
            AimConfig(**each["config"]): {int(n): [TokenMap(**m) for m in own] for n, own in each["items"].items()}
            for each in stored["maps"]
        }
        return Holdout(tuple(Item(**row) for row in items), texts, maps)
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Run the search's command again to rewrite it.") from error


def _stored_item(item: Item) -> dict[str, Any]:
    fields = {name: getattr(item, name) for name in ("id", "row", "question", "answers", "options", "category")}
    # A user's scoring function is not stored, so such answers are compared as free text.
    return fields | {"metric": "free-form" if item.custom else item.metric, "media": [m.digest for m in item.media]}


def _stored_media(media: Media) -> dict[str, Any]:
    about = {"kind": media.kind, "name": media.name, "span": media.span}
    if isinstance(media.source, bytes):
        return about | {"content": base64.b64encode(media.source).decode()}
    return about | {"path": str(media.source.absolute())}


def _media(digest: str, kind: str, name: str, span: list[float] | None, content: str = "", path: str = "") -> Media:
    source = Path(path) if path else base64.b64decode(content)
    if path and not Path(path).exists():
        raise InputError(
            f"The run's {kind} {path} is gone. Put it back, or run the search again where the data is now."
        )
    media = (
        probe_image(source, name)
        if kind == "image"
        else probe_video(source, name, (span[0], span[1]) if span else None)
    )
    if media.digest != digest:
        raise InputError(f"The run's {kind} {path or name} has changed since it was measured.")
    return media
