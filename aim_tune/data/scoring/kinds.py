"""What kind of answer a text is, and which metric fits all the labels of a file or a category."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from aim_tune.data.scoring.boxes import whole_box
from aim_tune.data.scoring.dates import whole_date, written_order
from aim_tune.data.scoring.fields import is_mostly_json, whole_json
from aim_tune.data.scoring.numbers import whole_number
from aim_tune.data.scoring.phrases import is_formula
from aim_tune.data.scoring.prose import is_long
from aim_tune.data.scoring.unwrap import unwrap, without_preface
from aim_tune.data.scoring.vocabulary import NUMBER_WORDS, SCALES
from aim_tune.data.scoring.words import is_sentence, plain, sentences, words
from aim_tune.data.scoring.yes_no import CODES, whole_yes_no

_FEWEST_VOTES = 4
_MOST_WORDS_IN_A_VERDICT = 12
_MOST_CHARACTERS_IN_A_VALUE = 80
_CLEAR_MAJORITY = 4
_PLAIN_AMOUNT = re.compile(r"[$€£]?\d+\.\d+")
_MAY_BE_A_VALUE = re.compile(
    rf"(?:[a-z]+[ .]+){{0,2}}(?:[^a-z ]|[a-z]{{1,3}}[^a-z ]|[a-z]+[-/]|{'|'.join([*NUMBER_WORDS, *SCALES])})",
    re.IGNORECASE,
)
"""A figure, a sign or a number word, after at most two words such as "less than" or a month."""


def label_text(label: str) -> str:
    """The label without reasoning, tags or fences, which it may have if it was taken from a model's reply."""
    return (unwrap(label) if "<" in label or "`" in label or "\\" in label else label) or label


@lru_cache(maxsize=2**12)
def kind_of_label(text: str) -> str:
    """The name of the metric for an answer like this one. All of the text has to be of that kind."""
    if text.startswith(("[", "(", "<")) and whole_box(text):
        return "box"
    if text.startswith(("{", "[")) and whole_json(text) is not None:
        return "json"
    if len(text) <= _MOST_CHARACTERS_IN_A_VALUE and (kind := _kind_of_value(text)):
        return kind
    is_prose = is_long(text) or (text.endswith(".") and len(text.split()) > 2 and is_sentence(words(text)))
    return "free-form" if is_prose and not is_formula(text) else "exact"


def kind_of_output(text: str) -> str:
    """As `kind_of_label`, for a model's unwrapped output. With no label to look for, any text is compared as prose."""
    if is_mostly_json(text):
        return "json"
    kind = kind_of_label(without_preface(text).strip("*"))
    return "free-form" if kind == "exact" else kind


def _kind_of_value(text: str) -> str | None:
    """This runs for every label of a file, so a quick test comes before each parser."""
    if _PLAIN_AMOUNT.fullmatch(text):
        return "number"
    text = plain(text)
    if whole_yes_no(text) or _is_short_reply(text):
        return "yes-no"
    if not _MAY_BE_A_VALUE.match(text):
        return None
    if len(text) >= 6 and whole_date(text):
        return "date"
    if number := whole_number(text):
        return "count" if text.isdigit() or (text.isalpha() and not number.unit) else "number"
    return None


def _is_short_reply(text: str) -> bool:
    """ "Yes, there is a dog." is a yes; "No. 5" and "No-smoking sign" are not a no."""
    first, comma, rest = text.partition(", ")
    if not comma or not whole_yes_no(first):
        return False
    return len(rest.split()) < _MOST_WORDS_IN_A_VERDICT and len(sentences(rest)) == 1


class LabelKinds:
    """Counts the kinds of the labels of one category, row by row."""

    def __init__(self) -> None:
        self.rows = 0
        self.orders: Counter[str | None] = Counter()
        """How many dates can only be day-first, and how many only month-first."""
        self._kinds: Counter[str] = Counter()
        self._voted = self._coded = self._counting = self._padded = self._only_digits = 0

    def add(self, labels: Sequence[str], question: str) -> None:
        self.rows += 1
        texts = [label_text(label) for label in labels]
        kinds = [kind_of_label(text) for text in texts]
        if 2 * kinds.count("free-form") >= len(kinds):  # one short caption among long ones is a caption
            self._kinds["free-form"] += 1
            return
        self._kinds[kinds[0] if len(set(kinds)) == 1 else "auto"] += 1
        if len(texts) >= _FEWEST_VOTES and len({text.lower() for text in texts}) < len(texts):
            self._voted += 1  # repeated labels are several people's votes, and not a list of alternatives
        first = texts[0]
        if first.lower() in CODES:
            self._coded += 1
            self._counting += "how many" in question.lower()
        if kinds[0] == "date":
            self.orders[written_order(first)] += 1
        if first.isdigit():
            self._only_digits += 1
            self._padded += len(first) > 1 and first.startswith("0")

    def metric(self, order: str | None) -> str:
        """The metric for these labels. `order` is the file's date order, used if this category's dates show none."""
        kinds = set(self._kinds)
        if 2 * self._voted > self.rows:
            return "vqa"
        if self._coded == self.rows and not self._counting:
            return "yes-no"
        is_digits = self._only_digits == self.rows and kinds != {"date"}  # some numbers look like 25032018
        if self._padded and (is_digits or kinds <= {"count", "exact"}):
            return "exact"  # if some labels are codes such as 007, then 12 is a code too
        if is_digits:
            return "count"
        if kinds == {"count", "number"}:
            return "number"
        if kinds == {"free-form", "exact"} and 2 * self._kinds["free-form"] >= self.rows:
            return "free-form"
        name = kinds.pop() if len(kinds) == 1 else "auto"
        order = date_order(self.orders) or order
        return f"{name}-{order}" if order and self._kinds["date"] and name in ("date", "auto") else name


def date_order(orders: Counter[str | None]) -> str | None:
    """ "dmy" or "mdy", if nearly all of the dates that show their order agree."""
    if orders["dmy"] > _CLEAR_MAJORITY * orders["mdy"]:
        return "dmy"
    return "mdy" if orders["mdy"] > _CLEAR_MAJORITY * orders["dmy"] else None
