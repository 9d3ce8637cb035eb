"""Reading a slice: survey all rows, draw some, and check those in full."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from aim_tune.data import notes
from aim_tune.data.assemble import Assembler
from aim_tune.data.columns import MEDIA_ROLES, Columns
from aim_tune.data.custom_metric import ScoreFunction, resolve_metric
from aim_tune.data.files.sources import open_source
from aim_tune.data.files.table import Row, Table
from aim_tune.data.item import Item, Slice
from aim_tune.data.locate import Locator
from aim_tune.data.prompt import benchmark_named, benchmark_with
from aim_tune.data.record import QUESTION_SLOT, Record, media_in, read_record
from aim_tune.data.survey import Survey, as_row_id, survey_rows
from analytic.errors import InputError


def read_slice(
    source: str | Path,
    *,
    limit: int | None = None,
    seed: int = 0,
    media_dir: str | Path | None = None,
    columns: Mapping[str, str] | Sequence[str] | None = None,
    prompt: str | None = None,
    metric: str | ScoreFunction | None = None,
    skip_bad_rows: bool = False,
    allow_urls: bool = False,
) -> Slice:
    """Read and check a file, a folder or a Hub dataset. Items come in the order of their rows.

    `limit` draws a sample, stratified by category, that holds every smaller sample of the same seed.
    `columns` overrides guesses, as {"question": "text"} or ["question=text"].
    `prompt` is the question for rows that have none, or a template around "{question}".
    `metric` is a name, "file.py:function", "module:function" or a function of an output and the answers.
    Raises InputError, with every bad row in it unless `skip_bad_rows`.
    """
    if limit is not None and limit < 1:
        raise InputError(f"`limit` must be at least 1, not {limit}.")
    is_template = QUESTION_SLOT in (prompt or "")
    prompt = prompt.strip() if prompt else None
    chosen_metric = resolve_metric(metric)
    roles = Columns(columns, has_prompt=bool(prompt) and not is_template)
    table, path = open_source(source, roles)
    folder = path if path.is_dir() else path.parent if path.exists() else Path()
    locator = Locator(folder, Path(os.path.expanduser(media_dir)) if media_dir else None, allow_urls=allow_urls)

    survey = survey_rows(table, roles, prompt)
    _check_columns(path, table, survey, roles)
    survey.convention.check()
    used, unused = roles.seen()
    benchmark = benchmark_named(path.name) or benchmark_with([*unused, *chain(*used.values())])
    assembler = Assembler(
        survey.convention, locator, chosen_metric, survey.metrics(), benchmark, adds_instructions=not is_template
    )

    order = survey.drawing_order(seed)
    wanted = min(limit or len(order), len(order))
    items: dict[int, Item] = {}
    tried = 0
    while len(items) < wanted and tried < len(order) and (skip_bad_rows or not tried):
        # Each round reads the file again, so a round that replaces skipped rows fetches more than it may need.
        positions = order[tried : tried + max(wanted, min(tried, 10 * wanted))].tolist()
        tried += len(positions)
        for position, number, record in _records(table, positions, survey, roles, prompt):
            _, category = survey.category(record.category)
            try:
                items[position] = assembler.item(record, number, record.id or str(position + 1), category)
            except InputError as error:
                survey.problems.add(number, str(error))
            if len(items) == wanted:
                break

    if survey.problems.count and not (skip_bad_rows and items):
        raise InputError(notes.bad_rows(path, table, survey.problems, can_skip=bool(items)))
    if not items:
        raise InputError(f"No row of {path} has an image or a video. {notes.column_advice(roles, 'image')}")
    drawn = _with_unique_ids([items[position] for position in sorted(items)])
    told = notes.describe(table, survey, roles, drawn, locator.found_by_name, seed, assembler.added)
    return Slice(drawn, Path(os.path.abspath(path)).name, tuple(told))


def _check_columns(path: Path, table: Table, survey: Survey, columns: Columns) -> None:
    """Faults of the whole file, which would otherwise be reported once for each row."""
    roles, unused = columns.seen()
    if not survey.strata:
        raise InputError(f"{path} has no rows.")
    if not roles and not unused:
        return
    if absent := columns.absent():
        raise InputError(f"{path} has no column {absent[0]!r}. {notes.column_advice(columns, 'ROLE')}")
    asking = roles.get("question") or roles.get("messages")
    if asking and columns.has_prompt:
        raise InputError(
            f"{path} has its own questions, in {asking[0]!r}. Put {QUESTION_SLOT} in `prompt` to wrap them, "
            "or pass `columns` question= to replace them."
        )
    if not asking and not columns.has_prompt:
        advice = "" if table.format == "media files" else f" Or: {notes.column_advice(columns, 'question')}"
        raise InputError(
            f'{path} has no questions. Give one for all rows, as in `prompt` "Describe the image."{advice}'
        )
    if not any(role in roles for role in (*MEDIA_ROLES, "messages")):
        raise InputError(f"{path} has no column of images or videos. {notes.column_advice(columns, 'image')}")


def _records(
    table: Table, positions: list[int], survey: Survey, columns: Columns, prompt: str | None
) -> Iterator[tuple[int, int, Record]]:
    """The position, row number and record of each of these rows, in the order given.

    In VLMEvalKit's files an image cell may hold the id of another row, the lender, whose image is then used.
    """
    rows = _fetch(table, set(positions))
    records = {
        at: read_record(row.cells, columns.layout(row.cells), prompt, typed=table.typed) for at, row in rows.items()
    }
    lenders = {
        at: survey.image_rows[key]
        for at, record in records.items()
        if record and len(record.media) == 1 and (key := as_row_id(record.media[0][1])) in survey.image_rows
    }
    rows |= _fetch(table, set(lenders.values()) - rows.keys())
    for at in positions:
        if record := records[at]:
            if at in lenders:
                cells = rows[lenders[at]].cells
                record = record._replace(media=media_in(cells, columns.layout(cells)))
            yield at, rows[at].number, record


def _fetch(table: Table, positions: Collection[int]) -> dict[int, Row]:
    rows = islice(enumerate(table.rows()), max(positions, default=-1) + 1)
    return {position: row for position, row in rows if position in positions}


def _with_unique_ids(items: list[Item]) -> tuple[Item, ...]:
    """Add #2, #3… to repeated ids. NExT-QA numbers questions within each video, and MME gives two questions one id."""
    seen: Counter[str] = Counter()
    unique = []
    for item in items:
        seen[item.id] += 1
        unique.append(item if seen[item.id] == 1 else replace(item, id=f"{item.id}#{seen[item.id]}"))
    return tuple(unique)
