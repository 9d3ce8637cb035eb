"""Score a setting's answers against the unreduced model's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from aim_tune.config import AimConfig
from aim_tune.data import Item, after_reasoning
from aim_tune.results.holdout import Answer
from aim_tune.results.paired import groups_of, paired_interval
from aim_tune.results.result import CategoryScore, ChangedAnswer, Comparison, Interval, baseline_name


def percent(values: ArrayLike) -> float | None:
    return 100 * float(np.asarray(values).mean()) if np.size(values) else None


def is_stub(item: Item, answer: Answer) -> bool:
    """Whether an output is unusable: it was stopped at the length limit, or no answer can be read from it."""
    return answer.cut or item.agreement(answer.text, answer.text) is None


def agreement_of(item: Item, answer: Answer, reference: Answer) -> float | None:
    """From 0 to 1. None if both outputs are unusable, because two such outputs prove nothing by being alike."""
    if is_stub(item, answer) and is_stub(item, reference):
        return None
    return item.agreement(answer.text, reference.text)


def compare(
    items: Sequence[Item], baseline: AimConfig, unreduced: Sequence[Answer], reduced: Sequence[Answer] | None
) -> Comparison:
    """If `reduced` is None, the unreduced model is compared with itself, and each change is exactly 0."""
    if reduced is None:
        itself, none = compare(items, baseline, unreduced, unreduced), Interval(0.0, 0.0, 0.0, 0.0)
        return replace(itself, accuracy_change=itself.accuracy_change and none, agreement=100.0, agreement_change=none)
    rows = list(zip(items, unreduced, reduced, strict=True))
    old, new = [item.score(first.text) for item, first, _ in rows], [item.score(then.text) for item, _, then in rows]
    before, after = np.array([score.value for score in old]), np.array([score.value for score in new])
    agreement = np.array([agreement_of(item, then, first) for item, first, then in rows], float)
    labelled = np.array([bool(item.answers) for item in items])
    compared, groups = ~np.isnan(agreement), groups_of(items)

    def category_score(name: str) -> CategoryScore:
        among = np.array([item.category == name for item in items])
        scores = percent(after[among & labelled]), percent(before[among & labelled])
        return CategoryScore(name, int(among.sum()), *scores, percent(agreement[among & compared]))

    def changed(place: int) -> ChangedAnswer:
        item, *answers = rows[place]
        change = float(after[place] - before[place]) if item.answers else None
        first, then = (after_reasoning(answer.text) for answer in answers)
        media = tuple(each.name for each in item.media)
        return ChangedAnswer(item.id, media, item.question, item.answers, first, then, change, item.category)

    agreement_change = None
    if compared.any():
        interval = paired_interval(agreement[compared] - 1, groups[compared])
        agreement_change = replace(interval, high=min(0.0, interval.high))
    stubs_differ = ~compared & np.array([first.text != then.text for _, first, then in rows])
    return Comparison(
        items=len(items),
        accuracy=percent(after[labelled]),
        baseline_accuracy=percent(before[labelled]),
        chance=percent([item.chance for item in items if item.answers]),
        agreement=percent(agreement[compared]),
        accuracy_change=paired_interval((after - before)[labelled], groups[labelled]) if labelled.any() else None,
        agreement_change=agreement_change,
        unparsed=sum(not score.parsed for score in new),
        baseline_unparsed=sum(not score.parsed for score in old),
        categories=tuple(map(category_score, sorted({item.category for item in items} - {""}))),
        changed=tuple(map(changed, np.flatnonzero((agreement < 1) | (after != before) | stubs_differ).tolist())),
        cut=sum(answer.cut for answer in reduced),
        baseline_cut=sum(answer.cut for answer in unreduced),
        not_compared=int((~compared).sum()),
        compared_with=baseline_name(baseline),
    )
