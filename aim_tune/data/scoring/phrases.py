"""Short text: a name, a colour, a code or a formula, given bare or inside a sentence."""

from collections.abc import Sequence
from itertools import takewhile

import regex

from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import before_doubt
from aim_tune.data.scoring.vocabulary import ARTICLES, FUNCTION_WORDS, SCENE_WORDS, VERBS
from aim_tune.data.scoring.words import (
    Word,
    find_words,
    is_denied,
    is_question,
    is_sentence,
    key_words,
    plain,
    sentences,
    words,
)

_FORMULA = regex.compile(r"\\[a-zA-Z]{2}|\^|_ ?\{")
_MATHS_MARKS = regex.compile(r"\s|\$|\\[()\[\]]|\\left|\\right")
_SINGLE_IN_BRACES = regex.compile(r"(?<=[_^])\{(\w)\}")
_LISTED_AFTER = regex.compile(
    r"[\"']?(?:,? or\b|,? and (?!(?:it|he|she|they|is|has)\b)| ?/|[,;] (?:an? )?[\w-]+(?:[,;]| or\b| and\b)|[、或])"
)
_LISTED_BEFORE = regex.compile(r"(?r)(?:\b(?:or|and) |/ ?|[,;] (?:an? )?[\w-]+[,;] |[、或])(?:an? |the )?[\"']?$")
_CODE_CHARACTER = regex.compile(r"[A-Za-z\d]")
_MOST_WORDS_IN_A_LIST_ITEM = 3
_MOST_WORDS_IN_AN_ANSWER = 60
_MOST_MODIFIERS = 2


def is_formula(text: str) -> bool:
    return bool(_FORMULA.search(text)) and len(regex.findall(r"(?<![\\\w])\p{L}{4,}", text)) <= 2


def phrase_key(text: str) -> str:
    """Two short texts are the same answer when their keys are equal. In a formula all but spacing counts."""
    if is_formula(text):
        return _SINGLE_IN_BRACES.sub(r"\1", _MATHS_MARKS.sub("", plain(text))).removesuffix(".")
    return _joined(key_words(text))


def read_phrase(text: str, task: Task) -> str | None:
    """The `phrase_key` of a text's answer. If the text states one of the labels, that is the label's key."""
    keys = {phrase_key(label): label for label in task.labels}
    if phrase_key(text) in keys:
        return phrase_key(text)
    if len(keys) > 1 and words(text) == words(" ".join(task.labels)) and text.startswith("["):
        return next(iter(keys))  # the label was one list, and not alternatives
    text = before_doubt(text)
    opening = _opening(text)
    said = words(opening)
    if not said or phrase_key(opening) in keys or is_formula(opening):
        return _formula_in(opening, keys) or phrase_key(opening) or None
    if is_question(opening):
        return None
    if _is_worded(opening, said):
        for key, label in keys.items():
            if _gives(text, len(opening), key_words(label)):
                return key
    for key, label in keys.items():
        if said[0].isdigit() and len(said) == 1 and regex.fullmatch(rf"{said[0]} (?:\p{{Ll}}+|[A-Z]{{3}})", label):
            return key  # "3" for "3 dogs"
    # "The car is blue" and "blue" are one answer to "What colour is the car?".
    filler = (FUNCTION_WORDS | SCENE_WORDS) - {"and"}
    content = [word for word in said if word not in filler]
    new = [word for word in content if word not in words(task.question) or word in ("or", "and", "not")]
    return _joined(new or content or said)


def _is_worded(text: str, said: Sequence[str]) -> bool:
    """Whether a text puts words around its answer. A bare phrase has to be the label: "hot dog" is not "dog"."""
    has_grammar = is_sentence(said) or not FUNCTION_WORDS.isdisjoint(said[:-1]) or ":" in text
    return has_grammar and len(said) <= _MOST_WORDS_IN_AN_ANSWER


def _joined(said: Sequence[str]) -> str:
    """Spacing is no difference in "T shirt" or in a phone number, but two numbers stay two: "3-1" is not "31"."""
    is_pair = len(said) == 2 and all(word[0].isdigit() for word in said)
    return " ".join(said) if is_pair else "".join(said)


def _formula_in(text: str, keys: dict[str, str]) -> str | None:
    """The label that is the only formula set off by $ or \\( in a sentence."""
    formulas = regex.findall(r"(?|\$+([^$]+)\$|\\[(\[](.+?)\\[)\]])", text)
    return phrase_key(formulas[0]) if len(formulas) == 1 and phrase_key(formulas[0]) in keys else None


def _opening(text: str) -> str:
    """The first sentence, and any bare phrases after it. Those are further guesses, so they are part of the answer."""
    first, *rest = sentences(text)
    end = len(first)
    for sentence in rest:
        said = words(sentence)
        if is_sentence(said) or len(said) > _MOST_WORDS_IN_A_LIST_ITEM:
            break
        end = text.index(sentence, end) + len(sentence)
    return text[:end]


def _gives(text: str, opening_end: int, label: tuple[str, ...]) -> bool:
    """Whether the text states the label before `opening_end`.

    A mention does not count if it is denied, is one of a list, or is only part of a longer name.
    """
    found = find_words(text)
    if ARTICLES.isdisjoint(label):
        found = [word for word in found if word.text not in ARTICLES]
    said = tuple(word.text for word in found)
    for at, word in enumerate(found):
        end = at + len(label)
        if word.start >= opening_end or said[at:end] != label or is_denied(said, at, end):
            continue
        last = found[end - 1]
        if FUNCTION_WORDS.issuperset(label) and text[last.end : opening_end].strip(".\"' "):
            continue  # "a" or "it" in passing
        is_listed = _LISTED_BEFORE.match(text, 0, word.start) or _LISTED_AFTER.match(text, last.end)
        if not (is_listed or _is_part(text, found, at, end) or _is_in_a_heap(text, found, at, end)):
            return True
    return False


def _is_in_a_heap(text: str, found: list[Word], start: int, end: int) -> bool:
    """Whether these words are in a string of guesses, as in "cat dog bird fish", too long to be their adjectives."""

    def is_strung(neighbour: int, left: int) -> bool:
        word = found[neighbour].text
        is_grammar = word in FUNCTION_WORDS or word in VERBS or word.endswith(("ing", "ed", "ly"))
        return text[found[left].end : found[left + 1].start] == " " and not is_grammar

    before = takewhile(lambda at: is_strung(at, at), reversed(range(start)))
    after = takewhile(lambda at: is_strung(at, at - 1), range(end, len(found)))
    return len([*before, *after]) > _MOST_MODIFIERS


def _is_part(text: str, found: list[Word], start: int, end: int) -> bool:
    """Whether these words are a piece of a longer code or name: B in B-, 12 in 12-7, York in New York."""
    if end < len(found) and found[end].text in "+-#" and found[end].start == found[end - 1].end:
        return True
    for at in (start, end):
        if not 0 < at < len(found):
            continue
        left, right = found[at - 1], found[at]
        gap = text[left.end : right.start]
        if gap in ("", "-") and _CODE_CHARACTER.match(text[right.start]) and text[left.end - 1].isascii():
            return True
        if gap == " " and left.start > 0 and text[left.start].isupper() and text[right.start].isupper():
            return True
    return False
