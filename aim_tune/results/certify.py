"""The promise of `max_drop`: a setting that loses more is certified in at most 5% of runs.

Testing many settings and taking the cheapest that passes would break it. So the order of the tests is fixed from the
search's own items, safest first, and the first failure ends them (fixed-sequence testing, as in Angelopoulos et al.,
Learn then Test). A wrong certificate then needs the first unsafe setting to pass its one test.
"""

from collections.abc import Sequence
from itertools import takewhile

from aim_tune.results.result import Point, Result


def certified(run: Result, eligible: Sequence[Point], max_drop: float) -> list[Point]:
    """Those of `eligible` that are shown to lose no more than `max_drop` points. Eligibility must not read scores."""
    if run.evidence == "published":  # the paper gives no intervals
        return [point for point in eligible if point.loss <= max_drop + 1e-9]
    return list(takewhile(lambda point: worst_drop(run, point) <= max_drop, in_test_order(run, eligible)))


def in_test_order(run: Result, eligible: Sequence[Point]) -> list[Point]:
    """The unreduced model, which cannot fail, and then the settings that the run set out to confirm."""
    planned = [point for point in eligible if point.is_contender or point.holdout]
    return sorted(planned, key=lambda point: (point.config != run.costing.unreduced, point.loss))


def worst_drop(run: Result, point: Point) -> float:
    change = run.change(point)
    return float("inf") if change is None else change.worst_drop
