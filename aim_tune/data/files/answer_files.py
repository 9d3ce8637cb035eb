"""Benchmarks that keep their answers in a second file."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from aim_tune.data.columns import Columns
from aim_tune.data.files.json_rows import read_json
from aim_tune.data.files.table import Row, Table
from analytic.errors import InputError


def questions_file(path: Path) -> Path:
    """VQAv2's questions, given either of its two files."""
    return _twin(path, "annotations", "questions") or path


def with_answers(table: Table, path: Path) -> Table:
    """The table of a VQAv2 questions file joined to the annotations beside it. Any other table as it is."""
    annotations = _twin(path, "questions", "annotations")
    if annotations is None:
        return table

    @cache
    def labels() -> dict[str, tuple[Any, ...]]:
        """Answers repeat, so sharing their strings keeps this to a fraction of the file's size."""
        try:
            return {
                str(cells["question_id"]): (
                    sys.intern(cells.get("answer_type", "")),
                    *(sys.intern(vote["answer"]) for vote in cells["answers"]),
                )
                for _, cells, _ in read_json(annotations, Columns()).rows()
            }
        except (KeyError, TypeError):
            raise InputError(
                f"{annotations} is named like VQAv2's annotations for {path.name}, but not all of its rows have a "
                "question_id and answers. Correct it, or rename it to read the questions alone."
            ) from None

    def rows() -> Iterator[Row]:
        for row in table.rows():
            if found := labels().get(str(row.cells.get("question_id"))):
                row.cells.update(answer_type=found[0], answers=found[1:])
            yield row

    return replace(table, rows=rows, notes=(*table.notes, f"The answers are from {annotations.name}."))


def _twin(path: Path, this: str, other: str) -> Path | None:
    """v2_OpenEnded_mscoco_val2014_questions.json goes with v2_mscoco_val2014_annotations.json."""
    if not path.name.endswith(f"{this}.json"):
        return None
    stem = path.name.removesuffix(f"{this}.json").replace("OpenEnded_", "")
    twins = (
        twin
        for twin in path.parent.glob(f"*{other}.json")
        if twin.name.replace("OpenEnded_", "") == f"{stem}{other}.json"
    )
    return next(twins, None)
