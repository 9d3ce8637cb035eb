"""What to expect of a search: whether anything can fit, what it could gain and prove, and how long it will take."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

from aim_tune.evaluate.subject import Subject
from aim_tune.results.budget import NothingFits
from aim_tune.results.outlook import Outlook
from aim_tune.results.paired import groups_of, least_provable_drop
from aim_tune.search.halving import FIRST_RUNG_ITEMS
from aim_tune.search.screen import entrants_of
from aim_tune.search.space import Space
from aim_tune.search.work import Work
from analytic.deployment import Deployment

_LONG_ANSWER = 4096
_MOST_TIMES_UNREDUCED = 6
"""A tiny slice runs out of items before it runs out of work."""


def guess_answer_tokens(subject: Subject) -> int:
    """Before any answer is seen: the labels with an end token, or else the usual length."""
    labels = [len(subject.prompts.encode(item.answers[0])) + 1 for item in subject.data.items if item.answers]
    guess = round(mean(labels)) if labels else Deployment.answer_tokens
    return min(guess, subject.lengths.max_new_tokens or guess)


def check_any_answer_fits(space: Space) -> None:
    """Raise `NothingFits` if nothing does, whether the answers turn out short or long."""
    try:
        space.check_budget()
    except NothingFits:
        for tokens in (1, _LONG_ANSWER):
            try:
                return replace(space, costing=space.costing.with_deployment(answer_tokens=tokens)).check_budget()
            except NothingFits:
                continue
        raise


def outlook_of(subject: Subject, space: Space, holdout: Sequence[int]) -> Outlook:
    unreduced, items = space.costing.unreduced_cost, [subject.data.items[place] for place in holdout]
    best_speedup = max(1.0, unreduced.request_ms / space.least_request_ms())
    provable = least_provable_drop(groups_of(items))
    deployment = space.costing.deployment
    return Outlook(deployment, unreduced, best_speedup, len(items), provable, subject.machine.name, subject.dtype)


def expected_work(space: Space, work: Work, trials: int, held_out: int) -> float:
    """Racing encodings takes about all that is allowed. Reductions alone take less: each is about half an LLM pass."""
    unreduced = space.costing.unreduced
    everything = work.price([unreduced], range(len(work.items)))
    if any(entrant.encoding != unreduced for entrant in entrants_of(space)):
        return min(work.allowed, _MOST_TIMES_UNREDUCED * everything)
    reduced_items = 2.5 * trials * min(FIRST_RUNG_ITEMS, len(work.items)) + 2.5 * held_out
    return min(work.allowed, everything + work.weigh(unreduced).llm * reduced_items / 2)
