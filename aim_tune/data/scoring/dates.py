"""Dates, in figures or with the month's name."""

import re
from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import regex

from aim_tune.data.scoring.mentions import Mention, the_answer
from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import before_doubt

_LANGUAGES = ["de", "fr", "es", "it", "pt", "nl", "pl", "ru", "tr", "id", "sv"]
_FIRST_YEAR_OF_LAST_CENTURY = 69  # POSIX's rule for years of two digits
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_NAME = r"(?P<name>\p{L}{3,12})"
_YEAR = r"(?P<year>\d{4}|'?\d\d(?!:))"
_CENTURY_YEAR = r"(?P<year>(?:19|20)\d\d)"
_LAYOUTS = (
    r"(?P<year>\d{4}) ?[-/.年년] ?(?P<month>\d\d?) ?[-/.月월] ?(?P<day>\d\d?)[日일]?",
    rf"(?P<first>\d\d?)(?P<mark> ?[-/] ?|\. ?)(?P<second>\d\d?)(?P=mark){_YEAR}",
    rf"{_DAY}[-/. ]{{0,2}}(?:of |de )?{_NAME}[-/., ]{{0,2}}(?:de )?{_YEAR}",
    rf"\b{_NAME}[-/. ]{{1,2}}(?:the )?{_DAY}[-/., ]{{1,2}}{_YEAR}",
    rf"{_CENTURY_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}",
    rf"{_CENTURY_YEAR}(?P<month>[01]\d)(?P<day>\d\d)",
    rf"(?P<first>\d\d)(?P<second>\d\d){_CENTURY_YEAR}",
)
_DATE = regex.compile(rf"(?<!\d|\d[.,:])(?:{'|'.join(_LAYOUTS)})(?!\d|[.,]\d)", regex.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)(?: ?[-/.] ?|(?=\d\d(?:19|20)\d\d$))(\d\d?)")


class Date(NamedTuple):
    """The two readings differ only for a date such as 03/06/2017."""

    day_first: date
    month_first: date


def whole_date(text: str) -> Date | None:
    match = _DATE.fullmatch(text.removesuffix("."))
    return _date(match) if match else None


def written_order(text: str) -> str | None:
    """ "dmy" or "mdy", for a date in figures that can only be read one way."""
    match = _DAY_AND_MONTH.match(text)
    if match is None:
        return None
    if int(match[1]) > 12:
        return "dmy"
    return "mdy" if int(match[2]) > 12 else None


def find_dates(text: str) -> Iterator[Mention]:
    end = 0
    for match in _DATE.finditer(text, overlapped=True):
        if match.start() >= end and (found := _date(match)):
            end = match.end()
            yield Mention(found, *match.span())


def read_date(text: str, task: Task) -> Date | None:
    text = before_doubt(text)
    return the_answer(list(find_dates(text)), text, task.question)


def same_date(answer: Date, label: Date, order: str | None = None) -> bool:
    """Compare two dates that are both read day first, or both month first, so that 03/06 never equals 06/03.

    `order` is "dmy" or "mdy". If it is None, a match in either order counts.
    """
    if order != "mdy" and answer.day_first == label.day_first:
        return True
    return order != "dmy" and answer.month_first == label.month_first


def _date(match: regex.Match[str]) -> Date | None:
    year = int(match["year"].lstrip("'"))
    if year < 100:
        year += 1900 if year >= _FIRST_YEAR_OF_LAST_CENTURY else 2000
    if match["first"]:
        first, second = int(match["first"]), int(match["second"])
        readings = [_valid(year, second, first), _valid(year, first, second)]
    elif match["month"]:
        readings = [_valid(year, int(match["month"]), int(match["day"]))]
    else:
        name = match["name"].lower()
        month = _english_month(name)
        # "3 dogs 12" has this layout too, so the slow search through other languages needs a year that looks like one.
        if not month and len(match["year"]) == 4 and 1900 <= year < 2100:
            month = _foreign_month(name)
        readings = [_valid(year, month, int(match["day"]))]
    valid = [reading for reading in readings if reading]
    return Date(valid[0], valid[-1]) if valid else None


def _valid(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except ValueError:
        return None


@lru_cache(maxsize=2**12)
def _english_month(name: str) -> int:
    from dateutil.parser import parserinfo

    return parserinfo().month(name) or 0


@lru_cache(maxsize=2**12)
def _foreign_month(name: str) -> int:
    import dateparser

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    found = dateparser.parse(f"28 {name} 2001", languages=_LANGUAGES, settings=settings)
    return found.month if found and (found.day, found.year) == (28, 2001) else 0
