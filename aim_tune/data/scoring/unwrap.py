"""Remove what models put around an answer: reasoning, tags, code fences, prefaces such as "Answer:", and hedges."""

import json
from contextlib import suppress

import regex

from aim_tune.data.scoring.vocabulary import HEDGES, REFUSALS
from aim_tune.data.scoring.words import clauses, plain, sentences

_WRAPPERS = (
    regex.compile(r"<answer>(.*?)(?:</answer>|$)", regex.DOTALL | regex.IGNORECASE),
    regex.compile(r"<\|begin_of_box\|>(.*?)<\|end_of_box\|>", regex.DOTALL),
    regex.compile(r"\\boxed\{(?!.*?\\boxed)((?:[^{}]++|\{(?1)\})*+)\}", regex.DOTALL),
)
_LATEX_TEXT = regex.compile(r"\\(?:text|textbf|mathrm)\{([^{}]*)\}")
_FENCE = regex.compile(r"```(?:[\w+-]*[ \t]*\n|json)?(.*?)(?:```|$)", regex.DOTALL)
_MARKDOWN = regex.compile(r"\*\*|`|^[ \t]*(?:[*•]|#+|-(?= ))[ \t]", regex.MULTILINE)
_PREFACE = regex.compile(
    r"(?:\b(?:answer|(?:correct|best|right) (?:option|choice)|antwort|réponse|respuesta|resposta)"
    r"(?: (?:is|ist|est|es|é)\b ?:?| ?:)|答案[是为:]+|答えは)\s*",
    regex.IGNORECASE,
)
_MOST_WORDS_AROUND_A_FENCE = 40


def _any_of(phrases: tuple[str, ...]) -> regex.Pattern[str]:
    return regex.compile(r"(?<![a-z])\L<phrases>(?![a-z])", regex.IGNORECASE, phrases=phrases)


_REFUSAL = _any_of(REFUSALS)
_DOUBT = _any_of(REFUSALS + HEDGES)


def after_reasoning(output: str) -> str:
    """The text after </think>, or "" if the reasoning never ends. The opening <think> may have been in the prompt."""
    answer = output.rpartition("</think>")[2]
    return "" if "<think>" in answer else answer.strip()


def unwrap(output: str) -> str:
    """The whole answer, out of its reasoning, answer tags, box or code fence."""
    text = after_reasoning(output)
    for wrapper in _WRAPPERS:
        if found := wrapper.findall(text):
            text = _LATEX_TEXT.sub(r"\1", found[-1])
    fenced = _FENCE.findall(text)
    # A fence with much text around it is an example inside the answer, and not its wrapping.
    if len(fenced) == 1 and len(text.split()) - len(fenced[0].split()) <= _MOST_WORDS_AROUND_A_FENCE:
        text = fenced[0] or text.replace("```", "")
    return text.strip()


def only_field(text: str) -> str:
    """The value in {"answer": …}, or in an object of one field. Any other text as it is."""
    if not text.startswith("{"):
        return text
    with suppress(ValueError, RecursionError):
        fields = {key.lower(): value for key, value in json.loads(text, parse_float=str).items()}
        value = next(iter(fields.values())) if len(fields) == 1 else fields.get("answer", fields.get("final_answer"))
        if isinstance(value, str | int):
            return str(value)
    return text


def statements(text: str) -> list[str]:
    """Where to look for a short answer in an unwrapped text: after its last "Answer:", and then in all of it."""
    text = plain(_MARKDOWN.sub("", only_field(text)))
    prefaces = list(_PREFACE.finditer(text))
    if not prefaces or _DOUBT.search(sentences(text[: prefaces[-1].end()])[-1]):
        return [text]
    return [text[prefaces[-1].end() :], text]


def without_preface(text: str) -> str:
    """ "Answer: 12" and "The answer is 12" become "12", and nothing else changes."""
    text = only_field(text)
    preface = _PREFACE.search(text)
    if preface and len(text[: preface.start()].split()) <= 2:
        return text[preface.end() :].strip("* \n")
    return text


def before_doubt(text: str) -> str:
    """The text up to its first clause that hedges or refuses, which is the part that the model commits to."""
    doubt = _DOUBT.search(text)
    if doubt is None:
        return text
    return text[: next(start for start, end in clauses(text) if end > doubt.start())]


def is_refusal(text: str) -> bool:
    """Whether a text opens by declining. A description that only voices a doubt on its way is still an answer."""
    opening = sentences(plain(text[:300]))[0]
    refusal = _REFUSAL.search(opening)
    if refusal is None:
        return False
    lead = opening[: refusal.start()].lower().replace("'", " ").replace(",", " ").split()
    return len(lead) <= 1 or (lead[0] in ("i", "sorry", "unfortunately", "it", "there") and len(lead) <= 7)
