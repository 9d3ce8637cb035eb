"""Score a setting's answers against the unreduced model's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from aim_tune.data import Item
from aim_tune.evaluate.paired import groups_of, paired_interval
from aim_tune.search.result import CategoryScore, ChangedAnswer, Comparison, Interval


def percent(values: ArrayLike) -> float | None:
    return 100 * float(np.asarray(values).mean()) if np.size(values) else None


def compare(items: Sequence[Item], unreduced: Sequence[str], reduced: Sequence[str] | None) -> Comparison:
    """With no `reduced` answers, the unreduced model against itself, where there is no doubt about the change."""
    if reduced is None:
        itself, none = compare(items, unreduced, unreduced), Interval(0.0, 0.0, 0.0)
        return replace(itself, accuracy_change=itself.accuracy_change and none, agreement_change=none)
    rows = list(zip(items, unreduced, reduced, strict=True))
    old, new = [item.score(text) for item, text, _ in rows], [item.score(text) for item, _, text in rows]
    before, after = np.array([score.value for score in old]), np.array([score.value for score in new])
    same = np.array([item.same_answer(first, second) for item, first, second in rows])
    labelled, groups = np.array([bool(item.answers) for item in items]), groups_of(items)

    def category_score(name: str) -> CategoryScore:
        among = np.array([item.category == name for item in items])
        scores = percent(after[among & labelled]), percent(before[among & labelled])
        return CategoryScore(name, int(among.sum()), *scores, 100 * float(same[among].mean()))

    def changed(place: int) -> ChangedAnswer:
        item, first, second = rows[place]
        change = float(after[place] - before[place]) if item.answers else None
        media = tuple(each.name for each in item.media)
        return ChangedAnswer(item.id, media, item.question, item.answers, first.strip(), second.strip(), change)

    agreement = paired_interval(same - 1.0, groups)
    return Comparison(
        items=len(items),
        accuracy=percent(after[labelled]),
        baseline_accuracy=percent(before[labelled]),
        chance=percent([item.chance for item in items if item.answers]),
        agreement=100 * float(same.mean()),
        accuracy_change=paired_interval((after - before)[labelled], groups[labelled]) if labelled.any() else None,
        agreement_change=replace(agreement, high=min(0.0, agreement.high)),
        unparsed=sum(not score.parsed for score in new),
        baseline_unparsed=sum(not score.parsed for score in old),
        categories=tuple(map(category_score, sorted({item.category for item in items} - {""}))),
        changed=tuple(map(changed, np.flatnonzero(~same).tolist())),
    )
