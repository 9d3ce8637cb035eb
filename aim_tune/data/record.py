"""A row, understood: everything about an item that can be known without opening its media."""

from dataclasses import dataclass
from math import inf
from typing import Any

from aim_tune.data.cells import list_of, seconds_of, text_of
from aim_tune.data.chat import Exchange, first_exchange
from aim_tune.data.choices import Clue, Label, options_in_cells, options_in_question, read_label
from aim_tune.data.columns import ANSWER_ROLES, MEDIA_ROLES, Layout
from aim_tune.data.limits import MAX_MEDIA, MAX_PROMPT_CHARACTERS
from aim_tune.data.media import Span
from aim_tune.data.prompt import without_placeholders
from analytic.errors import InputError

QUESTION_SLOT = "{question}"
_NO_EXCHANGE = Exchange("", "", "", [], has_more=False)


@dataclass(frozen=True)
class Record:
    id: str
    category: str
    question: str
    hint: str
    options: tuple[str, ...]
    options_are_written: bool
    """Whether the question already lists them."""
    answers: tuple[str, ...]
    labels: tuple[Label, ...]
    """The answers of a multiple-choice question."""
    media: list[tuple[str, Any]]
    """The role of a column, and a path, a name, an address or the content itself."""
    span: Span | None
    has_more_turns: bool


def media_in(cells: dict[str, Any], layout: Layout) -> list[tuple[str, Any]]:
    found = [("image", cells[name]) for name in layout.roles.get("images", ())]
    found += [(role, layout.cell(cells, role)) for role in MEDIA_ROLES if role != "images" and role in layout.roles]
    return [(role, value) for role, cell in found for value in list_of(cell, numbers=True) if not _is_blank(value)]


def read_record(cells: dict[str, Any], layout: Layout, prompt: str | None, *, typed: bool) -> Record | None:
    """None for a row with no media. Raises InputError, in words that follow the row's number."""
    messages = layout.cell(cells, "messages")
    exchange = first_exchange(list_of(messages)) if messages and "question" not in layout.roles else _NO_EXCHANGE
    media = exchange.media or media_in(cells, layout)
    if not media:
        return None
    if len(media) > MAX_MEDIA:
        raise InputError(f"it has {len(media)} images or videos, and the limit is {MAX_MEDIA}")

    question = _question(exchange.question or text_of(layout.cell(cells, "question"), "question"), prompt)
    hint = without_placeholders(exchange.system or text_of(layout.cell(cells, "hint"), "hint"))
    option_cells = [cells[name] for name in layout.roles.get("options", ())]
    options = options_in_cells(option_cells) if option_cells else ()
    length = len(question) + len(hint) + sum(map(len, options))
    if length > MAX_PROMPT_CHARACTERS:
        raise InputError(f"its prompt has {length:,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}")

    role = next(
        (role for role in ANSWER_ROLES if role in layout.roles and layout.cell(cells, role) is not None), "answer"
    )
    answer = layout.cell(cells, role)
    answers = _answers(exchange.reply if answer is None else answer)
    written = options_in_question(question)
    declared = role.partition("_")[2] or None
    labels: tuple[Label, ...] = ()
    if options or written:
        clue = _clue(answer, option_cells, layout, typed)
        try:
            labels = tuple(read_label(text, options or written, declared, clue) for text in answers)
        except InputError:
            if options or all(len(text) == 1 for text in answers):
                raise
            written = ()  # a lettered list in an open question
    elif declared in ("index", "number") and answers:
        if layout.cell(cells, "answer") is None:
            raise InputError("its answer is the number of an option, but it has no options")
        answers = _answers(layout.cell(cells, "answer"))

    return Record(
        id=text_of(layout.cell(cells, "id"), "id"),
        category=_category(layout.cell(cells, "category")),
        question=question,
        hint=hint,
        options=tuple(map(without_placeholders, options)) or written,
        options_are_written=bool(written) and len(options) in (0, len(written)),
        answers=answers,
        labels=labels,
        media=media,
        span=_span(cells, layout) if "start" in layout.roles or "end" in layout.roles else None,
        has_more_turns=exchange.has_more,
    )


def _is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _question(text: str, prompt: str | None) -> str:
    if prompt and QUESTION_SLOT not in prompt:
        return without_placeholders(prompt)
    text = without_placeholders(text)
    if not text:
        raise InputError("its question is empty")
    return without_placeholders(prompt).replace(QUESTION_SLOT, text) if prompt else text


def _answers(cell: Any) -> tuple[str, ...]:
    if isinstance(cell, dict) and "answer" in cell:  # Arrow stores a list of objects as an object of lists
        cell = cell["answer"]
    values = (value.get("answer", value) if isinstance(value, dict) else value for value in list_of(cell))
    return tuple(filter(None, [text_of(value, "answer") for value in values]))


def _clue(answer: Any, option_cells: list[Any], layout: Layout, typed: bool) -> Clue | None:
    if layout.first_option is not None:
        return "columns from 1" if layout.first_option else "columns from 0"
    if not typed:
        return None
    if type(answer) is str:
        return "quoted"
    options = option_cells if len(option_cells) != 1 else list_of(option_cells[0])
    return "number among texts" if all(type(option) is str for option in options) else None


def _category(cell: Any) -> str:
    if isinstance(cell, dict):  # GQA's types
        cell = cell.get("structural")
    if not isinstance(cell, list):
        return text_of(cell, "category")
    return ", ".join(text_of(value, "category") for value in cell)


def _span(cells: dict[str, Any], layout: Layout) -> Span | None:
    start, end = (seconds_of(layout.cell(cells, role), role) for role in ("start", "end"))
    return None if start is None and end is None else (start or 0.0, inf if end is None else end)
