"""The only words that are ever added to a request: a list of options, and a benchmark's own instruction."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from aim_tune.data.columns import plain_name
from aim_tune.data.scoring.options import LETTERS

CHOOSE = "\nAnswer with the option's letter from the given choices directly."
SHORT_ANSWER = "\nAnswer the question using a single word or phrase."

_INSTRUCTION = re.compile(
    r"(?:^|[.?!:\n(]\s{0,8})(?:please\s+)?(?:only\s+|just\s+)?(?:answer|respond|reply)\s+"
    r"(?:with|in|using|only|briefly|directly|by|as|the question (?:using|with|in|directly))\b"
    r"|\byes\W*(?:or|/)\W*no\b|\btrue\W*(?:or|/)\W*false\b"
    r"|\b(?:single|one)[ -](?:word|letter|number)\b(?!\s+\w+\s+\w+.*\?)"
    r"|\boption'?s? letter\b|\bonly (?:give )?the (?:best option|letter|number)\b|\b(?:short|brief) answer\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Benchmark:
    name: str
    names: str
    """A pattern for the words that its files have in their names, and its rows in their ids."""
    columns: tuple[set[str], ...]
    """Sets of columns that only it has."""
    instruction: str = SHORT_ANSWER
    metric: str | None = None
    """The benchmark's own metric, if its labels cannot reveal it. ChartQA's look like any numbers, but allow 5% off."""


BENCHMARKS = (
    Benchmark("ChartQA", "chartqa", ({"imgname", "query"},), metric="relaxed"),
    Benchmark("TextVQA", "text_?vqa", ({"image_classes", "flickr_original_url"}, {"image_classes", "ocr_tokens"})),
    Benchmark(
        "VQAv2", "vqa_?v2|(?:openended|v2)_mscoco", ({"question_type", "answer_type", "multiple_choice_answer"},)
    ),
    Benchmark("GQA", "gqa|(?:testdev|val|train)_(?:balanced|all)_questions", ({"imageid", "fullanswer"},)),
    Benchmark("POPE", "pope", (), instruction=" Answer yes or no."),
)


def benchmark_named(name: str) -> Benchmark | None:
    spelled = plain_name(name)
    return next((each for each in BENCHMARKS if re.search(rf"(?<![a-z])(?:{each.names})(?![a-z])", spelled)), None)


def benchmark_with(columns: Collection[str]) -> Benchmark | None:
    names = set(map(plain_name, columns))
    return next((each for each in BENCHMARKS if any(own <= names for own in each.columns)), None)


def is_instructed(text: str) -> bool:
    """Whether a request already says how to answer."""
    return bool(_INSTRUCTION.search(text))


def list_options(options: Sequence[str]) -> str:
    """The layout of LLaVA's evaluation scripts, which most open models were tuned on."""
    return "".join(f"\n{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
