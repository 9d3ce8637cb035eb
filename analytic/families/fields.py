"""Checked access to the numbers in a configuration file."""

from collections.abc import Mapping
from typing import Any

from analytic.errors import InputError

Config = Mapping[str, Any]


def size(config: Config, key: str, default: int | None = None) -> int:
    """A positive whole number. A square's two equal sides count as one, and null counts as omitted."""
    value = config.get(key)
    if value is None:
        value = default
    if isinstance(value, list | tuple) and len(set(value)) == 1:
        value = value[0]
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise InputError(f"The model's configuration has {key} = {value!r}, where one positive whole number is needed.")
    return value


def area(processor: Config, least: int, most: int) -> tuple[int, int]:
    """The least and the most pixels that a processor leaves an image with."""
    edges = processor.get("size") or {}
    return (
        size(processor, "min_pixels", size(edges, "shortest_edge", least)),
        size(processor, "max_pixels", size(edges, "longest_edge", most)),
    )
