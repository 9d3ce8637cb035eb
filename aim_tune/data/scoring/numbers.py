"""Numbers and amounts, by value."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import regex

from aim_tune.data.scoring.dates import find_dates
from aim_tune.data.scoring.mentions import Mention, the_answer
from aim_tune.data.scoring.number_words import SPELLED, foreign_numbers, spelled_value
from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import before_doubt
from aim_tune.data.scoring.vocabulary import BOUNDS, CURRENCIES, FUNCTION_WORDS, SCALES, UNITS
from aim_tune.data.scoring.words import stem, topic, words

_SHORT_SCALES = {"k": 10**3, "mn": 10**6, "bn": 10**9, "万": 10**4, "亿": 10**8}
_NUMBER = regex.compile(
    rf"""(?P<bound>(?<![a-z=-])\L<bounds>\ ?)?
    (?P<minus>(?<![\w%])-|\b(?:minus|negative)\ )?
    (?:(?P<unit>(?<![a-z])\L<currencies>|\p{{Sc}})(?:\.(?=[\ \d])(?<=[a-z]\.))?\ ?(?P<minus>-)?)?
    (?:
        (?:(?<![a-z\d_]|\d[.,:/])|(?<=\L<currencies>))
        (?:(?P<above>\d{{1,9}})/(?P<below>[1-9]\d{{0,8}})
          |(?P<digits>\d{{1,3}}(?:[\ ']\d{{3}})+(?:[.,]\d+)?|\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)(?P<power>e[-+]?\d\d?)?)
        (?!\d|[.,:/]\d)
        (?:\ ?(?P<scale>\L<scales>)(?!\p{{Latin}}))?
      |(?P<spelled>(?-x:{SPELLED}))
    )
    (?:\ ?(?P<unit>\L<units>|\p{{Sc}})(?!\p{{Latin}}))?""",
    regex.VERBOSE | regex.IGNORECASE,
    bounds=list(BOUNDS),
    currencies=list(CURRENCIES),
    scales=[*SCALES, *_SHORT_SCALES],
    units=list(UNITS),
)
_BARE = regex.compile(r"-?(?:0|[1-9]\d{0,30})(?:\.\d+)?", regex.ASCII)
_GROUPED = regex.compile(r"[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}")
_GROUPED_BY_POINT = regex.compile(r"[1-9]\d{0,2}\.\d{3}")
_NONE = regex.compile(r"\b(?:no one|no(?= \p{L})|none|nobody|not(?: \p{L}+)? any)\b|没有|^no\W*$", regex.IGNORECASE)
_SINGLE = regex.compile(r"\b(?:is|see|only|just|shows|'s) an? (?:single )?(\p{L}+)", regex.IGNORECASE)
_LEADING_ZERO = regex.compile(r"0\d+")


class Quantity(NamedTuple):
    value: Decimal
    unit: str = ""
    bound: str = ""
    """One of <, ≤, ≥ and >, if it is a limit."""
    may_be_thousands: bool = False
    """For an amount such as 1.234 €, whose point may group thousands."""


def whole_number(text: str) -> Quantity | None:
    """The quantity, if the whole text is one. Digits with a leading zero are an identifier, and give None."""
    if _BARE.fullmatch(text):
        return Quantity(Decimal(text))
    match = _NUMBER.fullmatch(text.removesuffix(".").removeprefix("+"))
    return _quantity(match) if match and not _LEADING_ZERO.fullmatch(text) else None


def read_number(text: str, task: Task) -> Quantity | None:
    text = before_doubt(text)
    if _BARE.fullmatch(text):
        return Quantity(Decimal(text))
    mentions = list(_numbers(text))
    if len(mentions) > 1:  # beside another number, "one" is mostly a pronoun
        others = [each for each in mentions if not _is_pronoun(each, text)]
        mentions = others or mentions
    zeros = [Mention(Quantity(Decimal(0)), *match.span()) for match in _NONE.finditer(text)]
    if mentions:  # "no dogs, but two cats" says none only if it was dogs that were asked about
        zeros = [zero for zero in zeros if _precedes_topic(text[zero.end :], task.question)]
    mentions = sorted(mentions + zeros, key=lambda mention: mention.start)
    return the_answer(mentions or list(_implied(text, task.question)), text, task.question)


def same_number(answer: Quantity, label: Quantity) -> bool:
    """A unit may be left out, but not changed. 12% is also 0.12."""
    if answer.bound != label.bound:
        return False
    if answer.unit and label.unit and answer.unit != label.unit:
        return False
    if answer.unit == label.unit and answer.may_be_thousands == label.may_be_thousands:
        return answer.value == label.value
    return not _readings(answer).isdisjoint(_readings(label))


def _numbers(text: str) -> Iterator[Mention]:
    """The numbers in a text, apart from those inside a date and the "one" of "no one"."""
    taken = [(date.start, date.end) for date in find_dates(text) if not text[date.start : date.end].isdigit()]
    taken += [match.span() for match in _NONE.finditer(text)]
    for match in _NUMBER.finditer(text):
        is_free = not any(start < match.end() and match.start() < end for start, end in taken)
        if is_free and (quantity := _quantity(match)):
            yield Mention(quantity, *match.span())


def _implied(text: str, question: str) -> Iterator[Mention]:
    """Numbers in a text that states none outright: the 1 in "There is a dog", a date's year, or a foreign word."""
    if "year" in topic(question):
        for date in find_dates(text):
            yield date._replace(value=Quantity(Decimal(date.value.day_first.year)))
    for match in _SINGLE.finditer(text):
        if stem(match[1].lower()) in topic(question) or "single" in match[0]:
            yield Mention(Quantity(Decimal(1)), *match.span())
    if FUNCTION_WORDS.isdisjoint(set(words(text)) - {"a", "in", "on"}):  # in English, "due" and "once" are no numbers
        for value, start, end in foreign_numbers(text):
            yield Mention(Quantity(Decimal(value)), start, end)


def _is_pronoun(mention: Mention, text: str) -> bool:
    following = text[mention.end :].lower()
    is_one = text[mention.start : mention.end].lower() in ("one", "一")
    return is_one and following.startswith((" can", " of", " sees", " could", "共", "张"))


def _precedes_topic(rest: str, question: str) -> bool:
    return any(stem(word) in topic(question) for word in words(rest[:40])[:1])


def _quantity(match: regex.Match[str]) -> Quantity | None:
    if match["spelled"]:
        value: Decimal | None = spelled_value(match["spelled"])
    elif match["above"]:
        value = Decimal(match["above"]) / Decimal(match["below"])
    else:
        value = _decimal(match["digits"], match["power"] or "")
    if value is None:
        return None
    if match["scale"]:
        value *= (SCALES | _SHORT_SCALES)[match["scale"].lower()]
    units = [UNITS.get(unit.lower(), unit) for unit in match.captures("unit")]
    if units[1:] == ["m"]:  # $5M
        value *= SCALES["million"]
    bound = BOUNDS.get((match["bound"] or "").strip().lower(), "")
    unit = units[0] if units else ""
    may_be_thousands = (
        unit in CURRENCIES and unit not in "$£" and bool(_GROUPED_BY_POINT.fullmatch(match["digits"] or ""))
    )
    return Quantity(value.copy_negate() if match["minus"] else value, unit, bound, may_be_thousands)


def _decimal(digits: str, power: str) -> Decimal | None:
    """The value of digits with points or commas in them.

    The last mark is the decimal mark, unless all the marks separate thousands. 1,234 is whole, and 1.234 is not.
    """
    digits = digits.replace(" ", "").replace("'", "")
    if _GROUPED.fullmatch(digits) and digits.count(".") != 1:
        return Decimal(digits.replace(",", "").replace(".", "") + power)
    last = max(digits.rfind("."), digits.rfind(","))
    if last < 0:
        return Decimal(digits + power)
    whole = digits[:last]
    if digits[last] in whole:  # a version, or a list
        return None
    return Decimal(f"{whole.replace(',', '').replace('.', '')}.{digits[last + 1 :]}{power}")


def _readings(quantity: Quantity) -> set[Decimal]:
    if quantity.unit == "%":
        return {quantity.value, quantity.value / 100}
    return {quantity.value, quantity.value * 1000} if quantity.may_be_thousands else {quantity.value}
