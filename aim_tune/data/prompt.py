"""Choosing an item's metric, and writing its prompt."""

import re
from collections import Counter
from collections.abc import Sequence

from aim_tune.data.answers import LETTERS, words
from aim_tune.data.item import Item
from aim_tune.data.metrics import METRICS

_LONGEST_SHORT_ANSWER = 6  # words; a longer reference is prose, which no model matches exactly
_FEWEST_VQA_ANSWERS = 4
_YES_NO_CODES = {"1": "yes", "y": "yes", "0": "no", "n": "no"}

_NUMBERED_PLACEHOLDER = re.compile(r"<(image|video)[ _]?(\d+)>", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"[ \t]{0,8}(?:<(?:image|video|img)>|<\|(?:image|video)(?:_pad|_\d+)?\|>)[ \t]*\n?", re.IGNORECASE
)
_INSTRUCTION = re.compile(
    r"(?:^|[.?!:\n(]\s{0,8})(?:please\s+)?(?:only\s+|just\s+)?(?:answer|respond|reply)\s+"
    r"(?:with|in|using|only|briefly|directly|by|as|the question (?:using|with|in|directly))\b"
    r"|\byes\W*(?:or|/)\W*no\b|\btrue\W*(?:or|/)\W*false\b"
    r"|\b(?:single|one)[ -](?:word|letter|number)\b(?!\s+\w+\s+\w+.*\?)"
    r"|\boption'?s? letter\b|\bonly (?:give )?the (?:best option|letter|number)\b|\b(?:short|brief) answer\b",
    re.IGNORECASE,
)
_ASKS_YES_NO = re.compile(
    r"\byes\W*(?:or|/)\W*no\b|^(?:is|are|was|were|does|do|did|has|have)\b(?![^?]*\b(?:or|you)\b)[^?]*\?(?:$|\s+answer)",
    re.IGNORECASE,
)
_ASKS_OPENLY = re.compile(r"(?:what|which|who|where|when|why|how)\b[^?.]*\?$", re.IGNORECASE)
_ASKS_COUNT = re.compile(r"\bhow many\b|\bnumber of\b|^count\b", re.IGNORECASE)
_ASKS_BRIEFLY = re.compile(r"\b(?:single|one)[ -]word\b|\b(?:short|brief) (?:answer|phrase)\b", re.IGNORECASE)


def without_placeholders(text: str) -> str:
    """The chat template places the media. A numbered placeholder is also a reference, so it stays as words."""
    if "<" not in text:
        return text
    pieces = _PLACEHOLDER.split(_NUMBERED_PLACEHOLDER.sub(r"\1 \2", text))
    return "".join(piece if piece.endswith("\n") else f"{piece} " for piece in pieces if piece).strip()


def spell_yes_no(question: str, answers: tuple[str, ...]) -> tuple[str, ...]:
    """The labels 1 and 0, or Y and N, on a question that asks for yes or no."""
    if len(answers) == 1 and answers[0].lower() in _YES_NO_CODES and _ASKS_YES_NO.search(question):
        return (_YES_NO_CODES[answers[0].lower()],)
    return answers


def guess_metric(question: str, answers: Sequence[str], options: Sequence[str]) -> str:
    if options:
        return "choice"
    if not answers:
        wordings = {"yes-no": _ASKS_YES_NO, "count": _ASKS_COUNT, "exact": _ASKS_BRIEFLY}
        return next((name for name, wording in wordings.items() if wording.search(question)), "free-form")
    labels = [" ".join(words(answer)) for answer in answers]
    if min(len(label.split()) for label in labels) > _LONGEST_SHORT_ANSWER:
        return "free-form"
    if len(labels) >= _FEWEST_VQA_ANSWERS and len(set(labels)) < len(labels):  # votes repeat; aliases do not
        return "vqa"
    if set(labels) <= {"yes", "no", "true", "false"} and not _ASKS_OPENLY.match(question):
        return "yes-no"
    if _ASKS_COUNT.search(question) and all(re.fullmatch(r"(0|[1-9]\d{0,8})(\.0)?", label) for label in labels):
        return "count"
    return "exact"


def write_prompt(question: str, *, hint: str = "", options: Sequence[str] = (), instruction: str = "") -> str:
    """The layout of LLaVA's evaluation scripts, which most open models were tuned on."""
    lines = [hint, question, *(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))]
    is_instructed = _INSTRUCTION.search(question) or _INSTRUCTION.search(hint)
    return "\n".join(filter(None, lines)) + ("" if is_instructed else instruction)


def describe_metrics(items: Sequence[Item]) -> str:
    counts = Counter(item.metric for item in items).most_common()
    parts = (
        f"{name} ({METRICS[name].summary if name in METRICS else 'your function'}) for {n:,}" for name, n in counts
    )
    return f"Scoring: {'; '.join(parts)}."
