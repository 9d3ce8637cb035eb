"""The metrics that VQA and ChartQA publish. They expect a bare answer, and are kept as they are defined."""

import re
from collections.abc import Sequence

from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import without_preface
from aim_tune.data.scoring.vocabulary import ARTICLES, NUMBER_WORDS
from aim_tune.data.scoring.words import THOUSANDS

RELAXED_TOLERANCE = 0.05

_VQA_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_VQA_DIGITS = {word: str(value) for word, value in NUMBER_WORDS.items() if value <= 10} | {"none": "0"}
_VQA_CONTRACTION = re.compile(
    r"(?<=n)'(?=t\b)|'(?=(?:ve|ll|re|d|clock|am|all)\b)|'(?=s\b)(?:(?<=\bhe')|(?<=\b(?:how|who|why)')"
    r"|(?<=\b(?:that|what|when)')|(?<=\b(?:there|where)'))"
)


def read_vqa(output: str, task: Task | None = None) -> str | None:
    """The VQA challenge's normal form. It puts apostrophes into contractions; taking them out makes the same pairs."""
    text = " ".join(without_preface(output).lower().split())
    has_digit_comma = re.search(r"\d,\d", text)
    marks = {
        ord(mark): "" if has_digit_comma or f"{mark} " in text or f" {mark}" in text else " "
        for mark in _VQA_PUNCTUATION
        if mark in text
    }
    said = _VQA_CONTRACTION.sub("", re.sub(r"\.(?!\d)", "", text.translate(marks))).split()
    return " ".join(_VQA_DIGITS.get(word, word) for word in said if word not in ARTICLES) if text else None


def read_relaxed(output: str, task: Task | None = None) -> float | str | None:
    """A number if that is all there is, with "12%" as 0.12, or else the text in lower case."""
    text = without_preface(output).removesuffix(".").strip().lower()
    number = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(%?)", THOUSANDS.sub("", text))
    if number is None:
        return text or None
    return float(number[1]) / (100 if number[2] else 1)


def vqa_accuracy(answer: str, labels: Sequence[str]) -> float:
    """min(1, matches / 3), averaged over the ways to leave one of the labels out."""
    if len(labels) < 4:  # too few for three to agree once one is left out
        return float(answer in labels)
    matches = labels.count(answer)
    return sum(min(3, matches - (label == answer)) for label in labels) / (3 * len(labels))


def relaxed_accuracy(answer: float | str, labels: Sequence[float | str]) -> float:
    if isinstance(answer, str):
        return float(answer in labels)
    numbers = (label for label in labels if isinstance(label, float))
    return float(
        any(abs(answer - label) / abs(label) <= RELAXED_TOLERANCE if label else not answer for label in numbers)
    )
