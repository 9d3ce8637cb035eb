"""What the user is told about how their file was read, and about what is wrong with it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from aim_tune.data.columns import Columns
from aim_tune.data.files.table import Table
from aim_tune.data.item import Item
from aim_tune.data.metrics import METRICS
from aim_tune.data.prompt import is_instructed
from aim_tune.data.survey import Problems, Survey
from aim_tune.text import counted

_LISTED_PROBLEMS = 50
_LISTED_EXAMPLES = 10


def describe(
    table: Table,
    survey: Survey,
    columns: Columns,
    items: Sequence[Item],
    found_by_name: Sequence[tuple[str, Path]],
    seed: int,
    added: Counter[str],
) -> Iterator[str]:
    roles, unused = columns.seen()
    renamed = [f"{role} from {', '.join(names)}" for role, names in roles.items() if names != [role]]
    yield f"Read {counted(len(survey.strata), 'row')} as {table.format}{': ' if renamed else ''}{'; '.join(renamed)}."
    yield from table.notes
    if unused:
        yield f"Columns not used: {_some(sorted(unused))}."
    for first in sorted(survey.convention.counted_from):
        yield f"Answers that are numbers count the options from {first}."
    if parts := sum(any(media.span for media in item.media) for item in items):
        yield f"For {counted(parts, 'item')}, only the part of the video from start to end (in seconds) is used."
    if found_by_name:
        yield "Media were found by name, such as {} at {}.".format(*found_by_name[0])
    if survey.without_media.count:
        numbers = _some([str(number) for number, _ in survey.without_media.first])
        yield f"Left out {counted(survey.without_media.count, 'row')} with no image or video ({table.unit} {numbers})."
    if survey.problems.count:
        listed = _listed(table, survey.problems, _LISTED_EXAMPLES)
        yield f"Skipped {counted(survey.problems.count, 'bad row')}:\n{listed}"
    if len(items) + survey.without_media.count + survey.problems.count < len(survey.strata):
        how = f", in proportion from {len(survey.categories):,} categories" if len(survey.categories) > 1 else ""
        yield f"Drew {counted(len(items), 'item')} with seed {seed}{how}."
    if added:
        additions = [f"{what} for {counted(count, 'item')}" for what, count in added.items()]
        yield f"Added after the question: {'; '.join(additions)}."
    else:
        yield "Nothing was added to the prompts."
    if unlabelled := sum(not item.answers for item in items):
        yield f"No answer is given for {unlabelled:,} of {counted(len(items), 'item')}; those are judged by agreement."
    yield describe_metrics(items)
    if not added and any(item.metric in ("vqa", "relaxed") and not is_instructed(item.question) for item in items):
        yield 'The metrics vqa and relaxed credit only a bare answer. Ask for one with `prompt` "{question} …".'


def describe_metrics(items: Sequence[Item]) -> str:
    counts = Counter(item.metric for item in items).most_common()
    parts = (f"{name} ({METRICS.get(name, 'your function')}) for {count:,}" for name, count in counts)
    return f"Scoring: {'; '.join(parts)}."


def bad_rows(path: Path, table: Table, problems: Problems, *, can_skip: bool) -> str:
    advice = "Correct them, or pass `skip_bad_rows` to go on without them." if can_skip else "No usable row was found."
    return f"{path} has {counted(problems.count, 'bad row')}:\n{_listed(table, problems, _LISTED_PROBLEMS)}\n{advice}"


def column_advice(columns: Columns, role: str) -> str:
    roles, unused = columns.seen()
    names = [*dict.fromkeys(name for names in roles.values() for name in names), *unused]
    return f"Name the column with `columns` {role}=COLUMN; there are {_some([repr(n[:40]) for n in names], 30)}."


def _listed(table: Table, problems: Problems, most: int) -> str:
    lines = [f"  {table.unit} {number}: {problem}" for number, problem in sorted(problems.first)[:most]]
    return "\n".join(lines + ([f"  and {problems.count - most:,} more"] if problems.count > most else []))


def _some(names: Sequence[str], most: int = _LISTED_EXAMPLES) -> str:
    return ", ".join([*names[:most], "…"] if len(names) > most else names)
