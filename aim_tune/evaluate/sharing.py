"""Share tasks out among processes, so that all end at about the same time."""

from collections.abc import Sequence
from typing import TypeVar

Task = TypeVar("Task")


def share_out(tasks: Sequence[Task], weights: Sequence[float], processes: int) -> list[list[Task]]:
    """The heaviest task goes first, each to the process with the least work. Each share keeps the order of `tasks`."""
    loads, owners = [0.0] * processes, [0] * len(tasks)
    for number in sorted(range(len(tasks)), key=lambda number: -weights[number]):
        owners[number] = loads.index(min(loads))
        loads[owners[number]] += weights[number]
    return [[task for task, owner in zip(tasks, owners, strict=True) if owner == rank] for rank in range(processes)]
