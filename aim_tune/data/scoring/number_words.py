"""Numbers that are spelled out."""

import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

import regex

from aim_tune.data.scoring.vocabulary import NUMBER_WORDS, SCALES

_LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "ru")
_SMALL = "|".join(sorted(NUMBER_WORDS, key=len, reverse=True))
_SCALE = "|".join(SCALES)
_TENS = "|".join(word for word, value in NUMBER_WORDS.items() if value >= 20)
_DIGIT = "|".join(word for word, value in NUMBER_WORDS.items() if value < 10)
_BELOW_100 = rf"(?:(?:{_TENS})[ -](?:{_DIGIT})|{_SMALL})\b"
_HAN = "零〇一二两兩三四五六七八九十百千万"

SPELLED = (
    rf"\b(?:{_BELOW_100}|a(?= (?:{_SCALE})\b))(?: (?:{_SCALE})\b(?:(?: and)? {_BELOW_100})?)*"
    rf"(?: point(?: (?:{_DIGIT})\b)+)?|[{_HAN}]{{1,20}}"
)
"""A pattern for a number in English or Chinese words."""


def spelled_value(text: str) -> Decimal:
    """The value of what `SPELLED` matched."""
    if text[0] in _HAN:
        return Decimal(_total([2 if char in "两兩" else int(unicodedata.numeric(char)) for char in text], 10))
    whole, _, decimals = text.lower().partition(" point ")
    values = NUMBER_WORDS | SCALES | {"a": 1}
    total = _total([values[word] for word in whole.replace("-", " ").split() if word != "and"], 100)
    if "dozen" in whole:
        total = 12 * (total - 12)
    return Decimal(f"{total}.{''.join(str(NUMBER_WORDS[word]) for word in decimals.split())}")


def foreign_numbers(text: str) -> Iterator[tuple[int, int, int]]:
    """The value, start and end of each word that is a number up to 100 in another European language."""
    for match in regex.finditer(r"[\p{L}-]+", text):
        if match[0].lower() in _foreign_words():
            yield _foreign_words()[match[0].lower()], match.start(), match.end()


def _total(values: list[int], least_scale: int) -> int:
    """Two hundred and five thousand is [2, 100, 5, 1000]: a scale multiplies all the smaller terms before it."""
    terms: list[int] = []
    for value in values:
        smaller = 0
        while value >= least_scale and terms and terms[-1] < value:
            smaller += terms.pop()
        terms.append(value * (smaller or 1))
    return sum(terms)


@cache
def _foreign_words() -> dict[str, int]:
    from num2words import num2words

    return {num2words(value, lang=language): value for language in _LANGUAGES for value in range(101)}
