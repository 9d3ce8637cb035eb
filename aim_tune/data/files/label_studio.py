"""The tasks in Label Studio's JSON export."""

from collections import defaultdict
from typing import Any

from aim_tune.data.files.table import Table

_ANSWER_KINDS = ("choices", "text", "number", "rating")


def is_task(cells: dict[str, Any]) -> bool:
    return isinstance(cells.get("data"), dict) and isinstance(cells.get("annotations"), list)


def form_fields(table: Table) -> list[str]:
    """The fields of the labelling form that any task has an answer in. Empty for any other kind of file."""
    fields: dict[str, None] = {}
    for row in table.rows():
        if not is_task(row.cells):
            break
        fields |= dict.fromkeys(_answers_by_field(row.cells))
    return list(fields)


def describe(fields: list[str]) -> list[str]:
    if len(fields) > 1:
        return [f"Label Studio's form has several fields: {', '.join(fields)}. `columns` answer=FIELD chooses one."]
    return ["Label Studio's annotations are in the column 'answers'."] if fields else []


def flattened(task: dict[str, Any], fields: list[str]) -> dict[str, Any]:
    """The task's data as columns, and one for each field of the form. A form's only field is the answer."""
    cells = {name: cell for name, cell in task.items() if name not in ("data", "annotations")}
    cells |= task["data"]
    answers = _answers_by_field(task)
    if len(fields) == 1:
        return cells | {"answers": answers.get(fields[0])}
    return cells | {field: answers.get(field) for field in fields}


def _answers_by_field(task: dict[str, Any]) -> dict[str, list[Any]]:
    """Each annotator's answer. The prefix keeps a field named "label" or "text" from taking a role by chance."""
    fields = defaultdict(list)
    for annotation in _objects(task["annotations"]):
        if not annotation.get("was_cancelled"):
            for result in _objects(annotation.get("result")):
                for answer in _answers(result.get("value")):
                    fields[f"form.{result.get('from_name')}"].append(answer)
    return fields


def _objects(value: Any) -> list[dict[str, Any]]:
    return [element for element in value if isinstance(element, dict)] if isinstance(value, list) else []


def _answers(value: Any) -> list[Any]:
    """Nothing for a region, such as a box. Several ticked choices are one answer, not alternatives."""
    if not isinstance(value, dict) or "x" in value or "start" in value or "points" in value:
        return []
    for kind in _ANSWER_KINDS:
        if isinstance(value.get(kind), list):
            return [(", " if kind == "choices" else "\n").join(map(str, value[kind]))]
        if kind in value:
            return [value[kind]]
    return []
