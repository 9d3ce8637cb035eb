"""Which of the numbers or dates in a text is its answer.

The choice never looks at the label, so an output that names many values gets one try, like any other.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import regex

from aim_tune.data.scoring.words import clauses, relevance, words

_LIST_JOINT = regex.compile(r"[\s,;/~-]*(?:(?:or|and|to)\b\s*)?", regex.IGNORECASE)
_ALTERNATIVE = regex.compile(r"[\s,(]*(?:\p{L}+[\s,]+)?or (?:\p{L}+ ){0,3}", regex.IGNORECASE)
_DENIAL = regex.compile(r"(?r)\b(?:not|instead of) $", regex.IGNORECASE)
_STATING = regex.compile(r"(?r)(?:\b(?:is|are|was|were)|:)\s*$", regex.IGNORECASE)
_CONCLUSION = regex.compile(r"=|\b(?:so|therefore|thus|hence|in total|altogether|a total of)\b", regex.IGNORECASE)
_MOST_MENTIONS = 200


class Mention(NamedTuple):
    value: Any
    start: int
    end: int


def the_answer(mentions: Sequence[Mention], text: str, question: str) -> Any:
    """The value in the clause that repeats most of the question, or else the first value.

    None if that value is one of several candidates, as in "2 or 3".
    """
    mentions = [mention for mention in mentions[:_MOST_MENTIONS] if not _DENIAL.match(text, 0, mention.start)]
    if len(mentions) < 2:
        return mentions[0].value if mentions else None
    spans = clauses(text)
    asked = set(words(question))

    def rank(mention: Mention) -> tuple[bool, bool, float, bool, bool, int]:
        start, end = next(span for span in spans if span[1] > mention.start)
        own = words(text[mention.start : mention.end])
        is_new = not asked.issuperset(own)
        is_result = text[start : mention.start].rstrip().endswith("=")
        is_stated = bool(_STATING.match(text, start, mention.start))
        concludes = bool(_CONCLUSION.search(text, start, end))
        # Of the steps of a calculation the last one is its result.
        place = mention.start if is_result else -mention.start
        return is_new, concludes, relevance(text[start:end], question), is_result, is_stated, place

    best = max(mentions, key=rank)
    at = mentions.index(best)
    for first, second in zip(mentions[max(0, at - 1) : at + 1], mentions[max(1, at) : at + 2], strict=False):
        between = text[first.end : second.start]
        if first.value != second.value and (_LIST_JOINT.fullmatch(between) or _ALTERNATIVE.fullmatch(between)):
            return None
    return best.value
