"""Yes or no, said outright or by a sentence that affirms or denies what was asked."""

import regex

from aim_tune.data.scoring.numbers import read_number
from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import before_doubt
from aim_tune.data.scoring.vocabulary import DENIALS, FUNCTION_WORDS, NO, YES
from aim_tune.data.scoring.words import clauses, is_question, is_sentence, relevance, sentences, stem, topic, words

CODES = {"1": "yes", "0": "no", "1.0": "yes", "0.0": "no", "y": "yes", "n": "no"}
"""Labels that mean yes or no only in a file that has no others."""

_PRONOUNS = (("it",), ("there",), ("he",), ("she",), ("they",))
_OPENING = regex.compile(r"\W*([\p{L}\p{M}]+)\s*(?:[^\w\s'/]|\n|$)")
_BOTH = regex.compile(r"\W*(?:yes\W*(?:or|and)?\W*no|no\W*(?:or|and)?\W*yes)\b(?! \p{L})", regex.IGNORECASE)


def whole_yes_no(text: str) -> str | None:
    word = text.strip(".!。 ").lower()
    if word in YES:
        return "yes"
    return "no" if word in NO else None


def opening_verdict(text: str) -> str | None:
    """The yes or no that stands by itself at the start of a text: "No, it is red", but not "No parking"."""
    opening = _OPENING.match(text)
    return whole_yes_no(opening[1]) if opening and not _BOTH.match(text) else None


def read_yes_no(text: str, task: Task) -> str | None:
    text = before_doubt(text)
    if is_question(first := sentences(text)[0]):  # the question, repeated
        text = text.removeprefix(first).lstrip()
    if _BOTH.match(text):
        return None
    if verdict := opening_verdict(text) or CODES.get(text.lower().removesuffix(".")):
        return verdict
    said = words(text)
    if said[:1] == ("yes",) or said[-1:] == ("yes",):
        return "yes"
    if text.lower().rstrip(".").endswith((", no", " so no")):
        return "no"
    # Labels of 0 and 1 may be counts after all.
    if task.labels and task.labels[0][:1].isdigit() and (count := read_number(text, task)):
        return CODES.get(str(count.value), str(count.value))
    return _statement(text, task.question)


def _statement(text: str, question: str) -> str | None:
    """Yes or no, by whether the clause that repeats most of the question affirms or denies it.

    None if that clause is about something else, as "It is blue" is for "Is the car red?".
    """
    opening = " ".join(sentences(text)[:3])
    parts = [opening[start:end] for start, end in clauses(opening)]
    said = words(max(parts, key=lambda part: (relevance(part, question), is_sentence(words(part))), default=""))
    asked = topic(question)
    repeated = set(asked).intersection(map(stem, said))
    is_elliptic = said[:1] in _PRONOUNS and FUNCTION_WORDS.issuperset(set(said) - DENIALS)  # "It is.", "There is not."
    if not said:
        return None
    if not DENIALS.isdisjoint(said):
        is_about_question = repeated or is_elliptic or said[0] in ("there", "no", "not", "none") or len(said) <= 4
        return "no" if is_about_question and said != ("nothing",) else None
    if is_elliptic and is_sentence(said):
        return "yes"
    repeats_question = not asked or (asked[-1] in repeated and 2 * len(repeated) >= len(asked))
    return "yes" if repeats_question and (is_sentence(said) or len(said) > 2) else None
