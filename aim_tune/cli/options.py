"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

WORKLOAD = "Model and workload"
SETTING = "Setting"
DEPLOYMENT = "Where it will serve"
OUTPUT = "Output"

Model = Annotated[
    str | None,
    Option(help="Hub id, folder, or the preset llava-ov-7b or llava-1.5-7b.", rich_help_panel=WORKLOAD),
]
Data = Annotated[str | None, Option(help="A file or folder of validation items.", rich_help_panel=WORKLOAD)]
Limit = Annotated[int | None, Option(min=1, help="Use a seeded sample of this many items.", rich_help_panel=WORKLOAD)]
Frames = Annotated[int | None, Option(min=1, help="Frames to sample from each video.", rich_help_panel=WORKLOAD)]
ImageSize = Annotated[int | None, Option(min=1, help="Longest side of an image, in pixels.", rich_help_panel=WORKLOAD)]
TextTokens = Annotated[int | None, Option(min=1, help="Text tokens in a request to cost.", rich_help_panel=WORKLOAD)]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of every random choice.", rich_help_panel=WORKLOAD)]

Ratio = Annotated[
    float | None, Option(help="Share of each frame's tokens that merging keeps.", rich_help_panel=SETTING)
]
L1 = Annotated[int | None, Option("--l1", help="Last layer that gets every merged token.", rich_help_panel=SETTING)]
L2 = Annotated[int | None, Option("--l2", help="Layer at which pruning ends.", rich_help_panel=SETTING)]
Floor = Annotated[float | None, Option(help="Share of merged tokens left from l2 on.", rich_help_panel=SETTING)]
Ranker = Annotated[str | None, Option(help="pagerank, question, last-token or random.", rich_help_panel=SETTING)]
Weighted = Annotated[
    bool | None,
    Option("--weighted/--no-weighted", help="Merge with size weights, unlike the paper.", rich_help_panel=SETTING),
]

Device = Annotated[
    str | None,
    Option(help="The GPU to plan for: a name from `aim-tune devices`, or a file.", rich_help_panel=DEPLOYMENT),
]
Target = Annotated[str | None, Option(help="The server: transformers or vllm.", rich_help_panel=DEPLOYMENT)]
BatchSize = Annotated[int, Option(min=1, help="Requests that are served together.", rich_help_panel=DEPLOYMENT)]
WeightBits = Annotated[int, Option(help="Precision of the LLM's weights: 16, 8 or 4.", rich_help_panel=DEPLOYMENT)]
AnswerTokens = Annotated[int, Option(min=1, help="Tokens in an answer.", rich_help_panel=DEPLOYMENT)]
Statistic = Annotated[
    str, Option(help="Cost a slice by its mean request, or by its p95.", metavar="mean|p95", rich_help_panel=DEPLOYMENT)
]

Run = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Images = Annotated[bool, Option(help="Put small copies of your images in report.html.", rich_help_panel=OUTPUT)]
Out = Annotated[Path | None, Option(help="Where to write.", rich_help_panel=OUTPUT)]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.", rich_help_panel=OUTPUT)]

BUDGET = "Budget (any of them together; by default, half the FLOPs)"
BudgetTflops = Annotated[float | None, Option(help="LLM prefill, counted as the paper does.", rich_help_panel=BUDGET)]
BudgetFraction = Annotated[
    float | None, Option(help="The same, as a share of the unreduced model's.", rich_help_panel=BUDGET)
]
BudgetMs = Annotated[float | None, Option(help="LLM prefill time, with AIM's own work.", rich_help_panel=BUDGET)]
BudgetTtftMs = Annotated[
    float | None, Option(help="Time to first token, with the vision encoder too.", rich_help_panel=BUDGET)
]
BudgetMemoryGb = Annotated[float | None, Option(help="Weights, cache and activations.", rich_help_panel=BUDGET)]
MaxDrop = Annotated[
    float | None,
    Option(metavar="POINTS", help="Take the cheapest setting that is shown to lose no more.", rich_help_panel=BUDGET),
]
MaxNewTokens = Annotated[
    int | None,
    Option(
        min=1,
        help="The longest answer. By default, room for the label and for twice the unreduced model's answer.",
        rich_help_panel=WORKLOAD,
    ),
]
Dtype = Annotated[
    str | None,
    Option(help="Evaluate in bfloat16, float16 or float32. By default, the fastest.", rich_help_panel=WORKLOAD),
]
