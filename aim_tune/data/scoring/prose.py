"""Free text of any script, by a graded similarity."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from aim_tune.data.scoring.phrases import phrase_key, read_phrase
from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import is_refusal, only_field
from aim_tune.data.scoring.vocabulary import FUNCTION_WORDS
from aim_tune.data.scoring.words import plain, stem, words
from aim_tune.data.scoring.yes_no import opening_verdict

_MOST_WORDS_IN_A_PHRASE = 6
_MOST_UNSPACED_CHARACTERS_IN_A_PHRASE = 12
_WEIGHT_OF_A_NUMBER = 3
_LEAST_SIMILARITY_OF_A_COPY = 0.5


class _Profile(NamedTuple):
    words: tuple[str, ...]
    stems: list[str]
    """Of the words that carry meaning."""
    trigrams: Counter[str]


def is_long(text: str) -> bool:
    """Whether a text is too long for a model to be expected to match it word for word."""
    if text.isascii():
        return len(text.split()) > _MOST_WORDS_IN_A_PHRASE
    return len(text.split()) > _MOST_WORDS_IN_A_PHRASE or len(words(text)) > _MOST_UNSPACED_CHARACTERS_IN_A_PHRASE


def read_prose(text: str, task: Task) -> str | None:
    text = only_field(text)
    # A transcript may itself open with "I can't say".
    if is_refusal(text) and all(similarity(text, label) < _LEAST_SIMILARITY_OF_A_COPY for label in task.labels):
        return None
    if task.labels and not any(map(is_long, task.labels)):
        key = read_phrase(plain(text), task)
        return next((label for label in task.labels if phrase_key(label) == key), text or None)
    return text or None


def similarity(text: str, reference: str) -> float:
    """From 0 to 1, and 1 only for the same words in the same order.

    Half of it is for content: the F1 of letter triples, so that "rides" earns some credit for "riding". The other half
    is for order: ROUGE-L, which is the F1 of the longest common subsequence of words.
    """
    from rapidfuzz.distance import Indel

    first, second = _profile(text), _profile(reference)
    if first.words == second.words:
        return 1.0
    if {opening_verdict(text), opening_verdict(reference)} == {"yes", "no"}:
        return 0.0
    total = first.trigrams.total() + second.trigrams.total()
    content = 2 * (first.trigrams & second.trigrams).total() / total
    order_of_content = Indel.normalized_similarity(first.stems, second.stems)
    # Any two sentences share "a", "is" and "the", so those count only as far as the content does.
    order_of_all = Indel.normalized_similarity(first.words, second.words) * content**0.5
    return 0.5 * content + 0.35 * order_of_content + 0.15 * order_of_all


@lru_cache(maxsize=2**10)
def _profile(text: str) -> _Profile:
    said = words(text) or (text,)
    stems: list[str] = []
    trigrams: Counter[str] = Counter()
    for word in [word for word in said if word not in FUNCTION_WORDS] or said:
        if word[:1].isdigit():  # a number that is nearly right is wrong
            stems += [word] * _WEIGHT_OF_A_NUMBER
            trigrams[word] += len(word) * _WEIGHT_OF_A_NUMBER
        else:
            stems.append(stem(word))
            trigrams.update(_trigrams(word))
    return _Profile(said, stems, trigrams)


@lru_cache(maxsize=2**14)
def _trigrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[at : at + 3] for at in range(max(1, len(word)))]
