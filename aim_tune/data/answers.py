"""Reading an answer out of what a model wrote. A reader gives None when it finds none."""

import re
import unicodedata
from functools import lru_cache
from string import ascii_uppercase

LETTERS = ascii_uppercase

_SMALL_NUMBERS = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_UNITS = {word: value for value, word in enumerate(_SMALL_NUMBERS.split())}
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_DIGITS = {word: str(value) for word, value in (_UNITS | _TENS).items()}
_ARTICLES = frozenset({"a", "an", "the"})

_PREFACE = r"(?:the\s+)?(?:(?:final|correct|best|right)\s+)?(?:answer|option|choice)(?:\s+is\b[\s*]*:?|[\s*]*:)[\s*]*"
_LEADING_PREFACE = re.compile(rf"^[\s*]*{_PREFACE}", re.IGNORECASE)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# A sign and a decimal point belong to their number, and "+" and "#" to their word (A+, C#).
_WORD = re.compile(r"(?:(?<!\w)-)?(?:\d*\.)?\d+(?:[.:/]\d+)*\w*|[^\s!-/:-@\[-`{-~“”‘’–—…。、¿¡]+[+#]*")  # noqa: RUF001
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|\n")

_LETTER_ALONE = re.compile(r"[\W_]*(?:option\s+)?([a-z])[\W_]*", re.IGNORECASE)
_LETTER_FIRST = re.compile(r"[\s*(\[]*(?:([A-Z])\**(?:[.):\],](?!\w\.)|\s*\n|\s+-)|([a-z])\))")
_LETTER_NAMED = re.compile(rf"(?i:{_PREFACE}|\boption\s+)[(\[]?([B-HJ-Z]\b|[AI]\b(?! (?!is\b|because\b)\w))")
_LETTER_ANYWHERE = re.compile(r"(?<![\w'-])([B-HJ-Z]|[AI](?! (?!is\b|or\b|and\b)[a-z]))(?![\w'-])")


def without_preface(output: str) -> str:
    """ "Answer: 12" and "The answer is 12" become "12"."""
    return _LEADING_PREFACE.sub("", output).strip()


@lru_cache(maxsize=2**16)
def words(text: str) -> tuple[str, ...]:
    """The words of a text without case, punctuation or articles, and with number words as digits."""
    folded = unicodedata.normalize("NFKC", without_preface(text)).casefold().replace("−", "-")
    found = _WORD.findall(_THOUSANDS.sub("", folded).replace("'", "").replace("’", ""))  # noqa: RUF001
    kept = [word for word in found if word not in _ARTICLES] or found  # "A" can be the whole answer
    return tuple(_DIGITS.get(word, word) for word in kept) or tuple(folded.split())


def read_text(output: str) -> str | None:
    return " ".join(words(output)) or None


def read_short_text(output: str) -> str | None:
    """The first line alone: what follows it is an explanation."""
    return read_text(without_preface(output).partition("\n")[0])


def read_yes_no(output: str) -> str | None:
    """A leading yes or no, or else what the first sentence affirms or denies."""
    sentence = _SENTENCE_END.split(without_preface(output), maxsplit=1)[0].lower()
    said = re.findall(r"\w+", re.sub(r"n['’]t\b", " not", sentence))  # noqa: RUF001
    if said and said[0] in ("yes", "true"):
        return "yes"
    if {"no", "not", "false"}.intersection(said):
        return "no"
    return "yes" if "yes" in said or said[:2] in (["there", "is"], ["there", "are"]) else None


def read_count(output: str) -> str | None:
    """The first number, in digits or in words."""
    said = words(output)
    for word, following in zip(said, (*said[1:], ""), strict=False):
        if re.fullmatch(r"-?\d{1,18}(\.\d+)?", word):
            if word in map(str, _TENS.values()) and re.fullmatch("[1-9]", following) and word not in output:
                return str(int(word) + int(following))
            return re.sub(r"\.0+$", "", word)
    return "0" if {"no", "none"}.intersection(said) else None


def read_quantity(output: str) -> float | str | None:
    """A number if that is all there is, with "12%" as 0.12, or else the text in lower case."""
    text = without_preface(output).removesuffix(".").strip().lower()
    number = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*(%?)", _THOUSANDS.sub("", text))
    if number is None:
        return text or None
    return float(number[1]) / (100 if number[2] else 1)


def read_choice(output: str, options: tuple[str, ...]) -> str | None:
    """The letter of the option that an output names, by its letter or by its text. A number is never an index."""
    letters = LETTERS[: len(options)]
    text = without_preface(output)
    if (alone := _LETTER_ALONE.fullmatch(text)) and alone[1].upper() in letters:
        return alone[1].upper()
    spelled = [option.removesuffix(".").casefold() for option in options]
    if (whole := text.removesuffix(".").casefold()) in spelled:  # before letters: "B. subtilis" can be option A
        return letters[spelled.index(whole)]
    marked = _LETTER_FIRST.match(text) or _LETTER_NAMED.search(output)
    if marked and (letter := (marked[1] or marked[2]).upper()) in letters:
        return letter
    said = words(text)
    texts = dict(zip(letters, map(words, options), strict=True))
    quoted = [letter for letter in letters if _holds(said, texts[letter])]
    # "dark red" also holds the option "red".
    quoted = [one for one in quoted if not any(one != other and _holds(texts[other], texts[one]) for other in quoted)]
    named = quoted or sorted(set(_LETTER_ANYWHERE.findall(text)).intersection(letters))
    return named[0] if len(named) == 1 else None


def _holds(whole: tuple[str, ...], part: tuple[str, ...]) -> bool:
    return f" {' '.join(part)} " in f" {' '.join(whole)} "


_VQA_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_VQA_DIGITS = {word: digits for word, digits in _DIGITS.items() if int(digits) <= 10} | {"none": "0"}
_VQA_CONTRACTION = re.compile(
    r"(?<=n)'(?=t\b)|'(?=(?:ve|ll|re|d|clock|am|all)\b)|'(?=s\b)(?:(?<=\bhe')|(?<=\b(?:how|who|why)')"
    r"|(?<=\b(?:that|what|when)')|(?<=\b(?:there|where)'))"
)


@lru_cache(maxsize=2**16)
def read_vqa(output: str) -> str | None:
    """The VQA challenge's normal form. It puts apostrophes into contractions; taking them out makes the same pairs."""
    text = " ".join(without_preface(output).lower().split())
    has_digit_comma = re.search(r"\d,\d", text)
    marks = {
        ord(mark): "" if has_digit_comma or f"{mark} " in text or f" {mark}" in text else " "
        for mark in _VQA_PUNCTUATION
        if mark in text
    }
    said = _VQA_CONTRACTION.sub("", re.sub(r"\.(?!\d)", "", text.translate(marks))).split()
    return " ".join(_VQA_DIGITS.get(word, word) for word in said if word not in _ARTICLES) if text else None
