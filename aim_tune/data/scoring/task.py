"""What a metric may know about an item when it reads an output."""

from typing import NamedTuple


class Task(NamedTuple):
    question: str = ""
    options: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
