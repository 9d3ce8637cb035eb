"""Splitting text of any script into words, clauses and sentences."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex

from aim_tune.data.scoring.vocabulary import (
    ARTICLES,
    DENIALS,
    FUNCTION_WORDS,
    NUMBER_WORDS,
    PLURALS,
    SCENE_WORDS,
    VERBS,
)

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts with no spaces between words. Each of their characters counts as a word."""

_WORD = regex.compile(
    rf"""[{UNSPACED}]
    | [[\p{{L}}\p{{M}}]--[{UNSPACED}]]+
    | \d+(?:[.:/]\d+)*
    | [+=<>≤≥^_#%°{{}}\\]
    | (?<!\w\ ?)- | -(?!\ ?\w) | (?<=\ )-(?=\w) | (?<=\w)-(?=\ )  # a sign, as in -5 and B-, but not a hyphen
    """,
    regex.VERBOSE | regex.V1,
)
THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_SENTENCE_END = regex.compile(r"(?<=[.!?])\s+(?!\p{Ll}|\d)|(?<=。)|(?<![:\s])[ \t]*\n\s*")
_CLAUSE_END = regex.compile(
    r"[;!?。、()]|[,.](?!\d)|(?<!\d),|(?<![:\s])[ \t]*\n|\b(?:and|but|with|while|including|plus|so|because)\b",
    regex.IGNORECASE,
)
_REPLACED = {"’": "'", "−": "-", "–": "-", " & ": " and "}  # noqa: RUF001
_REPLACED |= {"can't": "can not", "cannot": "can not", "won't": "will not", "n't": " not"}
_NOT_TOPICS = FUNCTION_WORDS | SCENE_WORDS | VERBS
_STEM_LETTERS = 5
_VERB_ENDING = regex.compile(r"(?<=...)(ing|ed)$")
_DENIAL_REACH = 3
_DENIAL_FILLERS = FUNCTION_WORDS - {"but", "so", "is", "s"} | {"option"}


class Word(NamedTuple):
    text: str
    """In lower case, and as digits if it is a number word."""
    start: int
    end: int


def plain(text: str) -> str:
    """One spelling for what can be written in several ways: full-width forms, dashes, "isn't"."""
    text = unicodedata.normalize("NFKC", text)
    for old, new in _REPLACED.items():
        text = text.replace(old, new)
    return text.strip()


def find_words(text: str) -> list[Word]:
    """The words of a plain text, and the symbols that change its meaning."""
    return [Word(_spelling(match[0]), *match.span()) for match in _WORD.finditer(text)]


@lru_cache(maxsize=2**12)
def words(text: str) -> tuple[str, ...]:
    return tuple(map(_spelling, _WORD.findall(THOUSANDS.sub("", plain(text)))))


def key_words(text: str) -> tuple[str, ...]:
    """A short text's words, without case, punctuation or articles. A text such as "A" or "?" is kept, not emptied."""
    found = words(text)
    if found[-1:] == ("a",) or found[1:2] in (("+",), ("-",)):  # a grade or a type, not an article
        return found
    return tuple(word for word in found if word not in ARTICLES) or found or tuple(text.split())


def sentences(text: str) -> list[str]:
    """A line that ends in a colon runs on into the next."""
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence] or [""]


def clauses(text: str) -> list[tuple[int, int]]:
    """Where each starts and ends."""
    cuts = [0, *(match.start() for match in _CLAUSE_END.finditer(text)), len(text)]
    return [(start, end) for start, end in pairwise(cuts) if start < end]


def is_sentence(said: Sequence[str]) -> bool:
    """Whether words make a statement, and are not a bare phrase."""
    return not VERBS.isdisjoint(said)


def is_question(text: str) -> bool:
    """Whether a text only asks, as when a model repeats the question."""
    return text.endswith("?") and len(sentences(text)) == 1 and is_sentence(words(text))


def is_denied(said: Sequence[str], start: int, end: int) -> bool:
    """Whether the words from `start` to `end` are named only to be ruled out: "not a cat", "A is wrong"."""
    before = list(said[max(0, start - _DENIAL_REACH) : start])
    while before and before[-1] in _DENIAL_FILLERS:
        before.pop()
    if before and (before[-1] in DENIALS or before[-1] in ("than", "instead")):
        return True
    after = said[end : end + 2]
    return len(after) == 2 and after[0] in ("is", "are") and after[1] in ("not", "wrong", "incorrect")


def stem(word: str) -> str:
    singular = PLURALS.get(word, word).removesuffix("s")
    return _VERB_ENDING.sub("", singular).removesuffix("e")[:_STEM_LETTERS] or word


@lru_cache(maxsize=2**12)
def topic(question: str) -> tuple[str, ...]:
    """The stems of what a question asks about, in order, without any instruction that follows it."""
    asked = words(plain(question).partition("?")[0])
    return tuple(dict.fromkeys(stem(word) for word in asked if word not in _NOT_TOPICS))


def relevance(clause: str, question: str) -> float:
    """How much of a question a clause repeats. Earlier words weigh more, since they name what is asked for."""
    said = set(map(stem, words(clause)))
    return sum(1 / place for place, word in enumerate(topic(question), 1) if word in said)


def _spelling(word: str) -> str:
    word = word.casefold()
    return str(NUMBER_WORDS[word]) if word in NUMBER_WORDS else word
