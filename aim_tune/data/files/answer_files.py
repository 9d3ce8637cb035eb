"""Benchmarks that keep their answers in a second file."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from aim_tune.data.cells import text_of
from aim_tune.data.columns import Columns
from aim_tune.data.files.json_rows import read_json
from aim_tune.data.files.table import Row, Table
from analytic.errors import InputError

# How the names of the two files end: in VQAv2, and in ActivityNet-QA.
_ENDINGS = (("questions.json", "annotations.json"), ("_q.json", "_a.json"))


def questions_file(path: Path) -> Path:
    """The file of questions, given either of the two."""
    twins = (_twin(path, answers, questions) for questions, answers in _ENDINGS)
    return next(filter(None, twins), path)


def with_answers(table: Table, path: Path) -> Table:
    """Add the answers from the file beside `path` to its table. A table that has no such file is unchanged."""
    twins = (_twin(path, questions, answers) for questions, answers in _ENDINGS)
    answer_file = next(filter(None, twins), None)
    if answer_file is None:
        return table

    @cache
    def labels() -> dict[str, tuple[str, ...]]:
        try:
            return {
                str(row.cells["question_id"]): _label(row.cells) for row in read_json(answer_file, Columns()).rows()
            }
        except (KeyError, TypeError):
            raise InputError(
                f"{answer_file} is named like the answers to {path.name}, but not all of its rows have a "
                "question_id and answers. Correct it, or rename it to read the questions alone."
            ) from None

    def rows() -> Iterator[Row]:
        for row in table.rows():
            if found := labels().get(str(row.cells.get("question_id"))):
                row.cells.update(answer_type=found[0], answers=found[1:])
            yield row

    return replace(table, rows=rows, notes=(*table.notes, f"The answers are from {answer_file.name}."))


def _label(cells: dict[str, Any]) -> tuple[str, ...]:
    """The category and then the answers. They repeat, so sharing their strings saves most of the memory."""
    votes = cells.get("answers", [cells])
    category = cells.get("answer_type", cells.get("type"))
    texts = [text_of(category, "category"), *(text_of(vote["answer"], "answer") for vote in votes)]
    return tuple(map(sys.intern, texts))


def _twin(path: Path, ending: str, other_ending: str) -> Path | None:
    """v2_OpenEnded_mscoco_val2014_questions.json goes with v2_mscoco_val2014_annotations.json."""
    if not path.name.endswith(ending):
        return None
    name = path.name.removesuffix(ending).replace("OpenEnded_", "") + other_ending
    twins = (twin for twin in path.parent.glob(f"*{other_ending}") if twin.name.replace("OpenEnded_", "") == name)
    return next(twins, None)
