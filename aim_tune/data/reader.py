"""Reading a slice from JSONL rows."""

import json
import random
from pathlib import Path

from aim_tune.data.image import probe_image
from aim_tune.data.item import Item, Slice
from aim_tune.data.metrics import METRICS
from aim_tune.data.prompt import describe_metrics, guess_metric, write_prompt
from aim_tune.data.video import probe_video


def read_slice(source: str | Path, *, limit: int | None = None, seed: int = 0, **options: object) -> Slice:
    if any(options.values()):
        raise NotImplementedError(f"read_slice does not take {', '.join(options)} yet")
    path = Path(source) / "questions.jsonl" if Path(source).is_dir() else Path(source)
    rows = list(enumerate(map(json.loads, path.read_text("utf-8").splitlines()), 1))
    items = []
    for number, row in sorted(random.Random(seed).sample(rows, min(limit or len(rows), len(rows)))):
        name = row.get("image") or row["video"]
        media = (probe_image if "image" in row else probe_video)(path.parent / name, name)
        answers, choices = (str(row["answer"]),) if "answer" in row else (), tuple(row.get("options", ()))
        metric = guess_metric(row["question"], answers, choices)
        prompt = write_prompt(row["question"], options=choices, instruction=METRICS[metric].instruction)
        category = row.get("category", "")
        items.append(Item(str(row.get("id", number)), number, (media,), prompt, answers, choices, category, metric))
    return Slice(tuple(items), path.name, (describe_metrics(items),))
