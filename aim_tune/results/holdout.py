"""The first held-out items of a run and the answers that it got, kept for `verify` and for the page."""

import base64
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media, Message
from aim_tune.data.image import probe_image
from aim_tune.data.media import content_digest
from aim_tune.data.video import probe_video
from aim_tune.files import cache_folder, possible_places, write_whole
from aim_tune.results.folder import HOLDOUT
from analytic.errors import InputError

FORMAT_VERSION = 2
KEPT_ITEMS = 128
_FORMAT_1_TOKENS = {"yes-no": 8, "count": 12, "free-form": 64}

Stored = dict[str, Any]
"""The content of `holdout.json`."""


@dataclass(frozen=True)
class Answer:
    """What `generate()` gave, with the likeliest tokens at each step. The first of those is the one that it took."""

    text: str
    cut: bool = False
    """It was stopped before its end token."""
    tokens: list[list[int]] = field(default_factory=list)
    probabilities: list[list[float]] = field(default_factory=list)


@dataclass(frozen=True)
class TokenMap:
    """What became of a grid of tokens that covers one picture. Every table is [rows][columns]."""

    frame: int
    """Its index in the video, or 0."""
    cropped: bool
    """The grid covers only the central square."""
    survivor: list[list[int]]
    """A number that is shared by the tokens that were merged into one."""
    last_layer: list[list[int]]
    """The last layer, counted from 1, that the token or its survivor reached."""

    # Maps of release 0.1 have none of the fields below.
    tile: list[list[int]] | None = None
    """A number that is shared by the tokens of one tile."""
    patches: int | None = None
    kept_patches: int | None = None
    """The picture's patches, and how many the encoder's blocks ran on. Known only where the encoder step is on."""
    patch_group_size: list[list[int]] | None = None
    """For each patch, how many were merged into one with it, itself included. Known only where the encoder merges."""


@dataclass(frozen=True)
class Holdout:
    items: tuple[Item, ...]
    max_new_tokens: tuple[int, ...]
    """For each item, the longest answer that a reduced setting was allowed."""
    answers: Mapping[AimConfig, Sequence[Answer]]
    """What `generate()` said to each item, under each setting that was confirmed."""
    maps: Mapping[AimConfig, Mapping[int, Sequence[TokenMap]]] = field(default_factory=dict)
    """For the choice and each confirmed setting, on a few of the items, by their places in `items`."""

    def stored(self) -> Stored:
        """Media that are files are named by their paths. Those that were inside the data file are embedded."""
        items = self.items[:KEPT_ITEMS]
        return {
            "format_version": FORMAT_VERSION,
            "items": [_stored_item(item, most) for item, most in zip(items, self.max_new_tokens, strict=False)],
            "answers": [
                {"config": config.to_dict(), "texts": [a.text for a in kept], "cut": [a.cut for a in kept]}
                for config, answers in self.answers.items()
                for kept in [answers[:KEPT_ITEMS]]
            ],
            "maps": [
                {"config": config.to_dict(), "items": {n: [*map(asdict, each)] for n, each in maps.items()}}
                for config, maps in self.maps.items()
            ],
            "media": {each.digest: _stored_media(each) for item in items for each in item.media},
        }


def embeds_media(stored: Stored) -> bool:
    return any("content" in media for media in stored["media"].values())


def without_embedded_media(stored: Stored) -> Stored:
    """They go to the user's private cache, where `verify` still finds them."""
    media = {digest: dict(each) for digest, each in stored["media"].items()}
    for each in (each for each in media.values() if "content" in each):
        content = base64.b64decode(each.pop("content"))
        each["cached"] = f"{content_digest(content)}.media"
        with suppress(OSError):  # the run is whole without them
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(cache_folder() / each["cached"], content)
    return stored | {"media": media}


def read_stored(folder: Path) -> Stored:
    path = folder / HOLDOUT
    if not path.is_file():
        raise InputError(f"{folder} has no held-out items. Give the folder of a run that measured a `model`.")
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] == 1:
            return _from_format_1(stored)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, error) from error
    if stored["format_version"] != FORMAT_VERSION:
        raise InputError(f"{path} has format {stored['format_version']!r}. Upgrade aim-tune.")
    return stored


def load_holdout(folder: str | Path) -> Holdout:
    """The items with their media, which are checked to be the ones that were measured."""
    stored = read_stored(Path(folder))
    try:
        media = {digest: _find_media(digest, each, Path(folder)) for digest, each in stored["media"].items()}
        answers = {
            AimConfig(**each["config"]): [*map(Answer, each["texts"], each["cut"])] for each in stored["answers"]
        }
        maps = {
            AimConfig(**each["config"]): {int(n): [TokenMap(**m) for m in own] for n, own in each["items"].items()}
            for each in stored["maps"]
        }
        items = tuple(_item(row, media) for row in stored["items"])
        return Holdout(items, tuple(row["max_new_tokens"] for row in stored["items"]), answers, maps)
    except (KeyError, TypeError) as error:
        raise _damaged(Path(folder), error) from error


def _from_format_1(stored: Stored) -> Stored:
    """Its prompts were media and then a question, and its answers ended at a length that went by the metric."""
    for row in stored["items"]:
        parts = [*({"media": digest} for digest in row.pop("media")), {"type": "text", "text": row.pop("question")}]
        row["messages"] = [{"role": "user", "content": parts}]
        label = min(4 + max(map(len, row["answers"]), default=0), 64)
        row["max_new_tokens"] = max(_FORMAT_1_TOKENS.get(row["metric"], 16), label)
    for each in stored["answers"]:
        each["cut"] = [True] * len(each["texts"])  # any may have been; a server's reply to the same limit tells
    return stored | {"format_version": FORMAT_VERSION}


def _damaged(folder: Path, error: Exception) -> InputError:
    return InputError(f"{folder / HOLDOUT} is damaged ({error}). Run the search's command again to rewrite it.")


def _stored_item(item: Item, max_new_tokens: int) -> dict[str, Any]:
    return {
        **{name: getattr(item, name) for name in ("id", "row", "answers", "options", "category")},
        "messages": item.chat(lambda media: {"media": media.digest}),
        # A user's scoring function is not stored, so such answers are compared by what they are.
        "metric": "auto" if item.custom else item.metric,
        "max_new_tokens": max_new_tokens,
    }


def _item(row: dict[str, Any], media: Mapping[str, Media]) -> Item:
    messages = tuple(
        Message(
            each["role"], tuple(media[part["media"]] if "media" in part else part["text"] for part in each["content"])
        )
        for each in row["messages"]
    )
    return Item(
        row["id"], row["row"], messages, tuple(row["answers"]), tuple(row["options"]), row["category"], row["metric"]
    )


def _stored_media(media: Media) -> dict[str, Any]:
    about = {"kind": media.kind, "name": media.name, "span": media.span, "page": media.page}
    if isinstance(media.source, bytes):
        return about | {"content": base64.b64encode(media.source).decode()}
    return about | {"path": str(media.source.absolute())}


def _find_media(digest: str, stored: dict[str, Any], run_folder: Path) -> Media:
    kind, name, span = stored["kind"], stored["name"], stored["span"]
    if "content" in stored:
        sources: list[Any] = [base64.b64decode(stored["content"])]
    elif "cached" in stored:
        sources = [path for path in [cache_folder() / Path(stored["cached"]).name] if path.is_file()]
    else:
        sources = list(possible_places(Path(stored["path"]), run_folder))
    for source in sources:
        with suppress(InputError):
            if kind == "image":
                media = probe_image(source, name, stored.get("page"))
            else:
                media = probe_video(source, name, span and tuple(span))
            if media.digest == digest:
                return replace(media, name=name)
    raise InputError(
        f"The run's {kind} {stored.get('path', name)} {'has changed since it was measured' if sources else 'is gone'}. "
        "Put it back, or run the search's command again where the data is now."
    )
