"""A user's own scoring function."""

import importlib
import runpy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aim_tune.data.metrics import METRICS
from aim_tune.source_digest import source_digest
from analytic.errors import InputError

ScoreFunction = Callable[[str, tuple[str, ...]], float | None]
"""From an output and the item's answers to a score in 0..1, or None for an output that it cannot read."""


@dataclass(frozen=True)
class CustomMetric:
    name: str
    function: ScoreFunction
    digest: str
    """A hash of the function's source, so that a run does not reuse its old scores after the function has changed."""

    def __call__(self, output: str, answers: tuple[str, ...]) -> float | None:
        try:
            value = self.function(output, answers)
            value = None if value is None else float(value)
        except Exception as error:
            raise InputError(
                f"The metric {self.name} failed on the output {output[:80]!r} ({type(error).__name__}: {error}). "
                "It is called with an output and a tuple of answers, and returns a number from 0 to 1."
            ) from error
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"The metric {self.name} returned {value}. Make it return a number from 0 to 1.")
        return value


def resolve_metric(metric: str | ScoreFunction | None) -> str | CustomMetric | None:
    """The name of a built-in metric, or the function that `metric` is or names."""
    if metric is None:
        return None
    if callable(metric):
        name = getattr(metric, "__name__", type(metric).__name__)
        return CustomMetric(f"{name}()", metric, source_digest(metric))
    if ":" in metric:
        return _load(metric)
    name = metric.strip().lower().replace("_", "-").replace("/", "-")
    if name not in METRICS:
        raise InputError(f"Unknown metric {metric!r}. Use one of {', '.join(METRICS)}, or file.py:function.")
    return name


def _load(reference: str) -> CustomMetric:
    where, _, name = reference.rpartition(":")
    if Path(f"{where}.py").is_file():  # an installed command does not import from the current folder
        where += ".py"
    if where.endswith(".py") and (folder := str(Path(where).resolve().parent)) not in sys.path:
        sys.path.append(folder)  # never removed, since the function may import a file beside it when it is called
    try:
        members = runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
    except Exception as error:
        raise InputError(
            f"The metric {reference} cannot be loaded ({type(error).__name__}: {error}). "
            "Give path/to/file.py:function, or module:function for an installed module."
        ) from error
    if not callable(members.get(name)):
        raise InputError(f"{where} has no function named {name!r}. Check the name in `metric`.")
    return CustomMetric(f"{name}()", members[name], source_digest(members[name]))
