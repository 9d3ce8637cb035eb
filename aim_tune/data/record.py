"""Read a row's cells into a record: everything about an item that can be known without opening its media."""

from math import inf
from typing import Any, NamedTuple

from aim_tune.data.cells import labels_in, list_of, seconds_of, text_of
from aim_tune.data.chat import (
    Parts,
    Turn,
    check_roles,
    count_inline_media,
    joined,
    leading_media,
    read_conversation,
    split_at_placeholders,
    text_in,
    without_placeholders,
)
from aim_tune.data.choices import Clue, Label, options_in_cells, options_in_question, read_label
from aim_tune.data.columns import ANSWER_ROLES, MEDIA_ROLES, Layout
from aim_tune.data.limits import MAX_MEDIA, MAX_PROMPT_CHARACTERS
from aim_tune.data.media import Span
from aim_tune.data.scoring.kinds import label_text
from aim_tune.data.scoring.unwrap import without_preface
from analytic.errors import InputError

QUESTION_SLOT = "{question}"


class Record(NamedTuple):
    id: str
    category: str
    turns: list[Turn]
    """The chat up to the user's last turn. The hint and any `prompt` template are already applied to that turn."""
    question: str
    options: tuple[str, ...]
    lists_options: bool
    """Whether the question has a lettered list."""
    unlisted_options: tuple[str, ...]
    """The options as written, if the question does not list them."""
    answers: tuple[str, ...]
    labels: tuple[Label, ...]
    """The answers of a multiple-choice question."""
    media: list[tuple[str, Any]]
    """The media in the row's columns, each as the column's role and a path, a name, a URL or the content itself."""
    span: Span | None


def media_in(cells: dict[str, Any], layout: Layout) -> list[tuple[str, Any]]:
    found = [("image", cells[name]) for name in layout.roles.get("images", ())]
    found += [(role, layout.cell(cells, role)) for role in MEDIA_ROLES if role != "images" and role in layout.roles]
    return [(role, value) for role, cell in found for value in list_of(cell, numbers=True) if not _is_blank(value)]


def read_record(cells: dict[str, Any], layout: Layout, prompt: str | None, *, typed: bool) -> Record | None:
    """None for a row with no media. An InputError's message is written to follow "row 7: "."""
    messages = layout.cell(cells, "messages")
    turns, reply = read_conversation(list_of(messages)) if messages and "question" not in layout.roles else ([], "")
    inline = count_inline_media(turns)
    # If the chat holds its own media, a media column only repeats them, and is ignored.
    media = [] if inline else media_in(cells, layout)
    if not media and not inline:
        return None
    if len(media) + inline > MAX_MEDIA:
        raise InputError(f"it has {len(media) + inline} images or videos, and the limit is {MAX_MEDIA}")

    check_roles(turns)
    earlier = turns[:-1]
    system = text_of(layout.cell(cells, "system"), "system message")
    if system and not any(turn.role == "system" for turn in turns):
        earlier = [Turn("system", split_at_placeholders(system)), *earlier]
    earlier_text = "".join([text_in(turn.parts) for turn in earlier])
    asked = turns[-1].parts if turns else split_at_placeholders(text_of(layout.cell(cells, "question"), "question"))
    if prompt and QUESTION_SLOT not in prompt:
        asked = split_at_placeholders(prompt)
    elif not (text_in(asked) or any(text_in(turn.parts) for turn in turns)):
        raise InputError("its question is empty")
    elif prompt:
        asked = _in_template(asked, prompt)
    question = text_in(asked)
    if hint := text_of(layout.cell(cells, "hint"), "hint"):
        asked = _after_hint(asked, hint)
    option_cells = [cells[name] for name in layout.roles.get("options", ())]
    options = options_in_cells(option_cells) if option_cells else ()
    length = len(question) + len(hint) + sum(map(len, options)) + len(earlier_text)
    if length > MAX_PROMPT_CHARACTERS:
        raise InputError(f"its prompt has {length:,} characters, and the limit is {MAX_PROMPT_CHARACTERS:,}")

    role = next(
        (role for role in ANSWER_ROLES if role in layout.roles and layout.cell(cells, role) is not None), "answer"
    )
    answer = layout.cell(cells, role)
    answers = (reply,) if answer is None and reply else labels_in(answer)
    written = options_in_question(question)
    lists_options = bool(written) and len(options) in (0, len(written))
    declared = role.partition("_")[2] or None
    labels: tuple[Label, ...] = ()
    if options or written:
        clue = _clue(answer, option_cells, layout, typed)
        try:
            stated = [without_preface(label_text(reply))] if answer is None and reply else answers
            labels = tuple(read_label(text, options or written, declared, clue) for text in stated)
        except InputError:
            if options or all(len(text) == 1 for text in answers):
                raise
            written = ()  # a lettered list in an open question
    elif declared in ("index", "number") and answers:
        if layout.cell(cells, "answer") is None:
            raise InputError("its answer is the number of an option, but it has no options")
        answers = labels_in(layout.cell(cells, "answer"))

    return Record(
        id=text_of(layout.cell(cells, "id"), "id"),
        category=_category(layout.cell(cells, "category")),
        turns=[*earlier, Turn("user", asked)],
        question=question,
        options=tuple(map(without_placeholders, options)) or written,
        lists_options=lists_options,
        unlisted_options=() if lists_options else options,
        answers=answers,
        labels=labels,
        media=media,
        span=_span(cells, layout) if "start" in layout.roles or "end" in layout.roles else None,
    )


def _is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _in_template(asked: Parts, template: str) -> Parts:
    """Media that open the question stay in front of the template's words."""
    media, question = leading_media(asked)
    first, *rest = map(split_at_placeholders, template.split(QUESTION_SLOT))
    return joined(media, first, *(run for piece in rest for run in (question, piece)))


def _after_hint(asked: Parts, hint: str) -> Parts:
    media, question = leading_media(asked)
    return joined(media, split_at_placeholders(f"{hint}\n"), question)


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
