"""`aim-tune data`, and the flags that say how a slice is read."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from aim_tune.cli.options import Json, Limit, Seed
from aim_tune.text import printable

if TYPE_CHECKING:
    from aim_tune.data import Item, Media, Slice

READING = "Reading the data"
_SHOWN_ITEMS = 3
_SHOWN_CHARACTERS = 2000

MediaDir = Annotated[
    Path | None,
    Option(help="The folder that holds the media, if they are not beside the file.", rich_help_panel=READING),
]
Column = Annotated[
    list[str] | None,
    Option(metavar="ROLE=NAME", help="Name a column, as in question=text. Repeatable.", rich_help_panel=READING),
]
Prompt = Annotated[
    str | None,
    Option(help="The question for a folder of media, or a template around {question}.", rich_help_panel=READING),
]
Metric = Annotated[
    str | None,
    Option(
        help="choice, yes-no, count, number, date, json, box, exact, free-form, vqa, relaxed, auto or "
        "FILE.py:FUNCTION. By default, chosen for each category from its labels.",
        rich_help_panel=READING,
    ),
]
SkipBadRows = Annotated[
    bool, Option("--skip-bad-rows", help="Go on without rows that cannot be used.", rich_help_panel=READING)
]
AllowUrls = Annotated[
    bool, Option("--allow-urls", help="Download the media whose URLs are in the data.", rich_help_panel=READING)
]


def data(
    source: Annotated[str, Argument(metavar="FILE", help="A file, a folder or a Hub dataset.")],
    limit: Limit = None,
    seed: Seed = 0,
    media_dir: MediaDir = None,
    column: Column = None,
    prompt: Prompt = None,
    metric: Metric = None,
    skip_bad_rows: SkipBadRows = False,
    allow_urls: AllowUrls = False,
    as_json: Json = False,
) -> None:
    """Check a validation slice, and show how it is read. Needs no model."""
    from aim_tune.data import read_slice

    checked = read_slice(
        source,
        limit=limit,
        seed=seed,
        media_dir=media_dir,
        columns=column,
        prompt=prompt,
        metric=metric,
        skip_bad_rows=skip_bad_rows,
        allow_urls=allow_urls,
    )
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
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)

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
