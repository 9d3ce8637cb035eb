"""Which settings go to the holdout. Only the search's own items decide, and hopeless settings are left out."""

from collections.abc import Sequence

from aim_tune.config import AimConfig
from aim_tune.results.choice import best_fitting, front_of
from aim_tune.results.result import Point
from aim_tune.search.halving import HOPELESS, SuccessiveHalving

MOST_CONTENDERS = 4
_LEAST_SHARE_OF_GAIN = 1 / 3


def contenders_of(points: list[Point], found: SuccessiveHalving, holdout: Sequence[int]) -> list[Point]:
    """As many reduced settings as the work allows, safest first. The first of `points` is the unreduced model."""
    fitting = best_fitting(points, found.work.costing, found.budget)
    wanted = _beside_the_best(fitting, found) if found.budget.max_drop is None else _worth_testing(fitting, found)
    wanted = [config for config in wanted if config != points[0].config]
    picked = found.work.affordable(wanted, holdout, max(found.work.left, found.reserve), least=1)[:MOST_CONTENDERS]
    return sorted((point for point in points if point.config in picked), key=lambda point: point.loss)


def _beside_the_best(fitting: list[Point], found: SuccessiveHalving) -> list[AimConfig]:
    """The best that fits; what a smaller input does; and an alternative that could match it, or a cheaper setting."""
    best = fitting[0].config
    inputs = [point.config for point in fitting if point.label and not point.config.reduces]
    rivals = [point.config for point in fitting[1:] if point.label and point.config.reduces]
    if best in found.tried:
        rivals = [config for config in rivals if found.lead(best, config).chance_under(0) >= HOPELESS]
    cheaper = [point.config for point in front_of(fitting, found.budget.objective) if point.config != best]
    # A second setting has to be measured, or the front's estimates would have nothing to follow.
    others = rivals if rivals or inputs else cheaper[len(cheaper) // 2 :]
    return [best, *inputs, *others[:1]]


def _worth_testing(fitting: list[Point], found: SuccessiveHalving) -> list[AimConfig]:
    """The best bet; a safer one, as the tests end at the first failure; the fastest with a chance; and the rest."""
    reduced = [point for point in fitting if point.config in found.tried]
    front = front_of(reduced, "request_ms")
    hopeful = [point for point in front if found.chance_safe(point.config) >= HOPELESS]
    if not hopeful:
        return [point.config for point in front[-1:]]
    bets = sorted(hopeful, key=lambda point: -found.expected_gain(found.tried[point.config].candidate))
    # A setting that gains little is not worth the risk that its failure ends the tests.
    unreduced_ms = found.work.costing.unreduced_cost.request_ms
    least_speedup = (unreduced_ms / bets[0].request_ms) ** _LEAST_SHARE_OF_GAIN
    bets = [point for point in bets if unreduced_ms / point.request_ms >= least_speedup or point is bets[0]]
    slower = sorted((point for point in bets if point.request_ms > bets[0].request_ms), key=lambda each: each.loss)
    return [point.config for point in (bets[0], *slower[:1], hopeful[0], *bets)]
