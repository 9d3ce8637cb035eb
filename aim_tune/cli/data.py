"""`aim-tune data`."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from typer import Argument

from aim_tune.cli import options
from aim_tune.text import plain_console, printable

if TYPE_CHECKING:
    from aim_tune.data import Item, Media, Slice

_SHOWN_ITEMS = 3
_SHOWN_CHARACTERS = 2000


def data(
    source: Annotated[str, Argument(metavar="FILE", help="A file, a folder or a Hugging Face Hub dataset.")],
    sample: options.SampleFlags,
    reading: options.ReadingFlags,
    as_json: options.Json = False,
) -> None:
    """Check your validation data, and show its prompts and how they will be scored. Needs no model."""
    checked = options.slice_from(source, sample, reading)
    assert checked is not None
    if as_json:
        print(json.dumps(_summary(checked) | {"rows": [_as_json(item) for item in checked.items]}, indent=2))
    else:
        _show(checked)


def _summary(checked: "Slice") -> dict[str, Any]:
    kinds = Counter(media.kind for media in {media for item in checked.items for media in item.media})
    return {
        "name": checked.name,
        "digest": checked.digest,
        "items": len(checked.items),
        "labelled": sum(bool(item.answers) for item in checked.items),
        "images": kinds["image"],
        "videos": kinds["video"],
        "metrics": dict(Counter(item.metric for item in checked.items).most_common()),
        "categories": dict(Counter(item.category for item in checked.items if item.category).most_common()),
        "notes": checked.notes,
    }


def _as_json(item: "Item") -> dict[str, Any]:
    keys = ("id", "row", "question", "options", "answers", "category", "metric")
    media_keys = ("kind", "name", "digest", "width", "height", "frame_count")
    media = [{key: getattr(media, key) for key in media_keys} for media in item.media]
    return {key: getattr(item, key) for key in keys} | {"media": media, "messages": item.chat(_by_name)}


def _by_name(media: "Media") -> dict[str, Any]:
    key = f"{media.kind}_url"
    return {"type": key, key: {"url": media.name}}


def _turns(item: "Item") -> list[tuple[str, str]]:
    """Each message under its role, with its media in their places."""
    turns = []
    for message in item.messages:
        lines = [
            part[:_SHOWN_CHARACTERS]
            if isinstance(part, str)
            else f"[{part.kind} {part.name}, {part.width}x{part.height}]"
            for part in message.parts
        ]
        turns.append((message.role, "\n".join(lines)))
    return turns


def _show(checked: "Slice") -> None:
    console = plain_console()

    def grid(rows: Iterable[tuple[str, str]]) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim")
        table.add_column(overflow="fold")
        for label, text in rows:
            if text:
                lines = "\n".join(map(printable, text.split("\n")))
                table.add_row(label, lines.encode(console.encoding, "backslashreplace").decode(console.encoding))
        console.print(table, "")

    summary = _summary(checked)
    grid(
        {
            "slice": checked.name,
            "counts": ", ".join(f"{key} {summary[key]:,}" for key in ("items", "labelled", "images", "videos")),
            "categories": ", ".join(f"{name} {n:,}" for name, n in list(summary["categories"].items())[:20]),
            "notes": "\n".join(checked.notes),
        }.items()
    )
    # One item of each metric first, so that every kind of prompt is seen.
    examples = {item.metric: item for item in reversed(checked.items)}
    shown = list(dict.fromkeys([*examples.values(), *checked.items[:_SHOWN_ITEMS]]))[: max(_SHOWN_ITEMS, len(examples))]
    for item in sorted(shown, key=lambda item: item.row):
        answers = " | ".join(item.answers)[:_SHOWN_CHARACTERS]
        grid([("item", f"{item.id} (row {item.row}, {item.metric})"), *_turns(item), ("answer", answers)])
