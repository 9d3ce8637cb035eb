"""Which option of a multiple-choice question an output names."""

from string import ascii_uppercase

import regex

from aim_tune.data.scoring.task import Task
from aim_tune.data.scoring.unwrap import before_doubt
from aim_tune.data.scoring.vocabulary import ARTICLES
from aim_tune.data.scoring.words import find_words, is_denied, key_words, plain, sentences

LETTERS = ascii_uppercase

_ALONE = regex.compile(r"[\W_]*(?:option\s+)?([a-z])[\W_]*", regex.IGNORECASE)
_FIRST = regex.compile(r"[\s*(\[]*(?:([A-Z])\**(?:[.):\],。](?!\w\.)|\s*\n|\s+-)|([a-z])\))")
_NEXT_LETTER = regex.compile(r"[\s,]*(?:(?:or|and) )?\(?[A-Z](?:[.),]|$| or\b)")
_ANYWHERE = regex.compile(r"(?<![A-Za-z\d'-])([B-HJ-Z]|[AI](?! (?!(?:is|or|and|because)\b)[a-z]))(?![A-Za-z\d'-])")


def read_choice(text: str, task: Task) -> str | None:
    """The letter of the option that a text names, by its letter or by its words. A number is never an index."""
    letters = LETTERS[: len(task.options)]
    if (alone := _ALONE.fullmatch(text)) and alone[1].upper() in letters:
        return alone[1].upper()
    spelled = [plain(option).removesuffix(".").casefold() for option in task.options]
    if (whole := text.removesuffix(".").casefold()) in spelled:  # before letters: "B. subtilis" can be option A
        return letters[spelled.index(whole)]
    if (first := _FIRST.match(text)) and (letter := (first[1] or first[2]).upper()) in letters:
        return None if _lists_more(text[first.end() :], letter, spelled) else letter
    if not any(before_doubt(option) != option and option in whole for option in spelled):  # "Cannot be determined"
        text = before_doubt(text)
    for part in (sentences(text)[0], text):
        named = _named_by_letter(part, letters, marked=True) or _named_by_words(part, task.options)
        named = named or _named_by_letter(part, letters, marked=False)
        if named:
            return named.pop() if len(named) == 1 else None
    return None


def _lists_more(rest: str, letter: str, spelled: list[str]) -> bool:
    """Whether other letters follow the first, or all the options are written out again."""
    rest = rest.strip()
    if rest.casefold().startswith(spelled[LETTERS.index(letter)]):
        lines = [line.casefold() for line in rest.splitlines()[1:]]
        return sum(line[2:].strip(" .)") in spelled for line in lines) >= len(spelled) - 1
    return bool(_NEXT_LETTER.match(rest))


def _named_by_letter(text: str, letters: str, *, marked: bool) -> set[str]:
    """With `marked`, only letters that are plainly options: "option B" or "(B)"."""
    found = find_words(text)
    said = [word.text for word in found]
    starts = {match.start() for match in _ANYWHERE.finditer(text)}
    named = set()
    for at, word in enumerate(found):
        letter = text[word.start : word.end]
        is_marked = said[at - 1 : at] == ["option"] or text[word.start - 1 : word.end + 1] == f"({letter})"
        is_letter = len(letter) == 1 and letter in letters and (is_marked or (not marked and word.start in starts))
        if is_letter and not is_denied(said, at, at + 1):
            named.add(letter)
    return named


def _named_by_words(text: str, options: tuple[str, ...]) -> set[str]:
    said = tuple(word for word in key_words(text) if word not in ARTICLES)
    places = {}
    for letter, option in zip(LETTERS, map(key_words, options), strict=False):
        for start in range(len(said)):
            if said[start : start + len(option)] == option:
                places[start, start + len(option), letter] = not is_denied(said, start, start + len(option))
    # "dark red" also holds the option "red".
    return {
        letter
        for (start, end, letter), is_affirmed in places.items()
        if is_affirmed and not any(a <= start and end <= b and b - a > end - start for a, b, _ in places)
    }
