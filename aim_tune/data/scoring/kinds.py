"""What kind of answer a text is, and which metric fits all the labels of a file or a category."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from aim_tune.data.scoring.boxes import whole_box
from aim_tune.data.scoring.dates import whole_date, written_order
from aim_tune.data.scoring.fields import whole_json
from aim_tune.data.scoring.numbers import whole_number
from aim_tune.data.scoring.phrases import is_formula
from aim_tune.data.scoring.prose import is_long
from aim_tune.data.scoring.unwrap import unwrap, without_preface
from aim_tune.data.scoring.words import plain, sentences
from aim_tune.data.scoring.yes_no import CODES, opening_verdict, whole_yes_no

_FEWEST_VOTES = 4
_MOST_WORDS_IN_A_VERDICT = 12
_MOST_CHARACTERS_IN_A_VALUE = 80
_CLEAR_MAJORITY = 4


@lru_cache(maxsize=2**12)
def label_text(label: str) -> str:
    """A label that was a model's reply has the same wrappings as an output."""
    return (unwrap(label) if "<" in label or "`" in label or "\\" in label else label) or label


@lru_cache(maxsize=2**12)
def kind_of(text: str) -> str:
    """The name of the metric for an answer like this one. All of the text has to be of that kind."""
    if text.startswith(("[", "(", "<")) and whole_box(text):
        return "box"
    if whole_json(text):
        return "json"
    if len(text) <= _MOST_CHARACTERS_IN_A_VALUE and (kind := _kind_of_value(plain(text))):
        return kind
    return "free-form" if is_long(text) and not is_formula(text) else "exact"


def kind_of_output(text: str) -> str:
    """As `kind_of`, for a model's unwrapped output. With no label to look for, any text is compared as prose."""
    if text.startswith(("{", "[{", "[\n", '["')) or (text.endswith(("}", "]")) and _holds_json(text)):
        return "json"
    kind = kind_of(without_preface(text).strip("*"))
    return "free-form" if kind == "exact" else kind


def _holds_json(text: str) -> bool:
    """After a line such as "Here is the JSON:"."""
    return bool(whole_json(text.partition(":")[2].strip())) and not whole_box(text.partition(":")[2].strip())


def _kind_of_value(text: str) -> str | None:
    if whole_yes_no(text):
        return "yes-no"
    if opening_verdict(text) and _is_short_reply(text):
        return "yes-no"
    if len(text) >= 6 and whole_date(text):
        return "date"
    if number := whole_number(text):
        return "count" if text.isdigit() or (text.isalpha() and not number.unit) else "number"
    return None


def _is_short_reply(text: str) -> bool:
    """ "Yes, there is a dog." is a yes; "No. 5" and "No-smoking sign" are not a no."""
    _, comma, rest = text.partition(", ")
    is_short = len(rest.split()) < _MOST_WORDS_IN_A_VERDICT and len(sentences(rest)) == 1
    return bool(comma) and bool(whole_yes_no(text.partition(",")[0])) and is_short


class Tally:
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
        kinds = [kind_of(text) for text in texts]
        if 2 * kinds.count("free-form") >= len(kinds):  # one short caption among long ones is a caption
            self._kinds["free-form"] += 1
            return
        self._kinds[kinds[0] if len(set(kinds)) == 1 else "auto"] += 1
        if len(texts) >= _FEWEST_VOTES and len({text.lower() for text in texts}) < len(texts):
            self._voted += 1  # votes repeat, and alternatives do not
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
        """`order` is the file's, for dates in a category that has none of its own."""
        kinds = set(self._kinds)
        if 2 * self._voted > self.rows:
            return "vqa"
        if self._coded == self.rows and not self._counting:
            return "yes-no"
        if self._only_digits == self.rows and kinds != {"date"}:
            return "exact" if self._padded else "count"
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
