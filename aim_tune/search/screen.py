"""The first round of a search: find the best few encodings, on few items, since each has to encode them anew."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from aim_tune.config import AimConfig
from aim_tune.evaluate.measurements import OutOfTime
from aim_tune.results.budget import LEAST_SPEEDUP, budget_used
from aim_tune.search.halving import SuccessiveHalving
from aim_tune.search.space import Candidate, Space, sees_more, way_of

MOST_SCREENED = 16
SURVIVORS = 2
_WHAT = " of the input and the encoder"
_SIZES = (32, 16, 8, 4)
_ENOUGH_ITEMS = 16
_SHARE_OF_WORK = 0.45
"""Of what the race may do."""


@dataclass(frozen=True)
class Entrant:
    """An encoding, and the settings that stand for it: itself, and the mildest reduction of it that fits."""

    encoding: AimConfig
    settings: tuple[Candidate, ...]
    cost: float
    fits_alone: bool


def screen(space: Space, halving: SuccessiveHalving) -> list[AimConfig]:
    """The encodings whose reductions are worth searching."""
    unreduced, entrants = space.costing.unreduced, entrants_of(space)
    own = [unreduced] if unreduced in space.encodings else []
    if len({*own, *(entrant.encoding for entrant in entrants)}) < 2:
        return own or [entrant.encoding for entrant in entrants]

    settings = {each.config: each for entrant in entrants for each in entrant.settings}
    most = _SHARE_OF_WORK * halving.work_left
    fitting = (n for n in _SIZES if halving.work.price([unreduced, *settings], halving.places[:n]) <= most)
    items = next(fitting, _SIZES[-1])
    racing = [settings[each] for each in halving.work.affordable(settings, halving.places[:items], most, least=4)]
    with suppress(OutOfTime):
        halving.run_rung(racing, items, _WHAT)
        while items < min(_ENOUGH_ITEMS, len(halving.places)):
            items, keep = 2 * items, max(SURVIVORS, len(racing) // 2)
            racing = halving.affordable(halving.most_promising()[:keep], items, halving.work_left / 2, SURVIVORS)
            halving.run_rung(racing, items, _WHAT)
    best = list(dict.fromkeys(candidate.config.encoding for candidate in halving.most_promising()))
    # The unreduced model's features are there anyway.
    return list(dict.fromkeys([*best[:SURVIVORS], *own]))


def entrants_of(space: Space) -> list[Entrant]:
    """Those that matter most come first. Each way of saving, such as fewer frames, takes its turn."""
    ways: dict[Hashable, list[Entrant]] = defaultdict(list)
    for entrant in sorted(_useful_entrants(space), key=lambda entrant: -entrant.cost):
        way = ways[way_of(entrant.encoding, space.costing.unreduced)]
        if not way or way[-1].cost != entrant.cost:  # two ratios can round to one grid of patches
            way.append(entrant)
    turns = {}
    for way in ways.values():
        first = way[0].encoding
        is_mixed = first.reduces and first.preprocessing != space.costing.unreduced
        for turn, place in enumerate(_order(way, has_limit=space.budget.max_drop is None)):
            turns[way[place]] = 2 * turn + 1.5 if is_mixed else turn
    return sorted(turns, key=turns.__getitem__)[:MOST_SCREENED]


def _useful_entrants(space: Space) -> list[Entrant]:
    costing, rungs = space.costing, len(space.ladder)
    configs, costs = space.outline, space.outline_costs
    load = budget_used(costs, costing.limits(space.budget)).reshape(-1, rungs)
    cost, memory_gb = (costs[key].reshape(-1, rungs) for key in (space.budget.objective, "memory_gb"))
    has_more, rows = sees_more(costing, space.encodings), {each: row for row, each in enumerate(space.encodings)}

    def saves(row: int, other: int | None) -> bool:
        if other is None or other == row:
            return True
        meets_more = load[other, 0] > max(1, LEAST_SPEEDUP * load[row, 0])
        return bool(cost[other, 0] >= LEAST_SPEEDUP * cost[row, 0] or meets_more)

    entrants = []
    for encoding, row in rows.items():
        # The encoder step must save something at its own image size, and another image size against the user's.
        plainer = encoding.preprocessing if encoding.reduces else costing.unreduced
        if not saves(row, rows.get(plainer)) and (encoding.reduces or not has_more[row]):
            continue
        steps = [step for step in range(rungs) if load[row, step] <= 1][:1]
        is_cheaper = LEAST_SPEEDUP * cost[row, 0] <= getattr(costing.unreduced_cost, space.budget.objective)
        if steps != [0] and is_cheaper and memory_gb[row, 0] <= costing.deployment.device.memory_gb:
            steps.append(0)
        settings = tuple(
            Candidate(config, float(cost[row, step]), 0 if load[row, step] <= 1 else -1, None, bool(has_more[row]))
            for step in steps
            if (config := configs[row * rungs + step]) != costing.unreduced
        )
        if settings:
            entrants.append(Entrant(encoding, settings, float(cost[row, 0]), bool(load[row, 0] <= 1)))
    return entrants


def _order(way: Sequence[Entrant], has_limit: bool) -> list[int]:
    """Places in a list that runs from mild to strong: either side of the budget, and then the middles of the gaps."""
    edge = next((place for place, entrant in enumerate(way) if entrant.fits_alone), None)
    order = [edge, edge - 1] if edge else []
    if edge == 0 and has_limit:
        order = [0]
    gaps = [range(len(way))]
    for gap in gaps:
        if gap:
            middle = len(gap) // 2
            order.append(gap[middle])
            gaps += [gap[:middle], gap[middle + 1 :]]
    return list(dict.fromkeys(order))
