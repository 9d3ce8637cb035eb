"""The `aim` model inside the real lmms-eval, where the `lmms-eval` extra is installed."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from aim_tune import Result
from aim_tune.data import media_bytes
from aim_tune.results.holdout import load_holdout
from tests.export.servers import SMOLVLM, environment

pytestmark = pytest.mark.skipif(not find_spec("lmms_eval"), reason="needs the lmms-eval extra")


def lmms_eval(run, folder):
    """Score the run's held-out items as a local task whose right answers are the tuner's own."""
    holdout, rows = load_holdout(run), []
    for number, (item, said) in enumerate(
        zip(holdout.items, (each.text for each in holdout.answers[Result.load(run).chosen.config]), strict=True)
    ):
        content, mime_type = media_bytes(item.media[0])
        (path := folder / f"{number}.{mime_type.partition('/')[2]}").write_bytes(content)
        rows.append({"media": str(path), "question": item.question, "answer": said.strip()})
    (folder / "rows.json").write_text(json.dumps(rows))
    (folder / "parts.py").write_text("def media(doc):\n    return [doc['media']]\n")
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "rows.json")}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "generation_kwargs": {"max_new_tokens": holdout.max_new_tokens[0]},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    lines = [f"{key}: {json.dumps(value)}" for key, value in task.items()]
    (folder / "local.yaml").write_text("\n".join([*lines, "doc_to_visual: !function parts.media"]))
    dtype = Result.load(run).provenance["dtype"]
    words = ["--model", "aim", "--model_args", f"run={run},dtype={dtype}", "--tasks", "local", "--include_path", folder]
    done = subprocess.run(
        [sys.executable, "-m", "lmms_eval", *words, "--output_path", folder / "out", "--log_samples"],
        env=environment(HF_DATASETS_OFFLINE="1", HF_DATASETS_CACHE=str(folder / "cache")),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    # lmms-eval exits with 0 after a failed evaluation too.
    results = list((folder / "out").rglob("*results.json"))
    assert results, done.stdout[-3000:] + done.stderr[-3000:]
    return json.loads(results[0].read_text())["results"]["local"]["exact_match,none"]


@pytest.mark.parametrize(
    "steps", [dict(l1=1, l2=3, floor=0.0), dict(merge="ward", encoder_ratio=0.4)], ids=["prune", "encoder"]
)
def test_videos_get_the_tuners_answers(run_of, checkpoint, tmp_path, steps):
    run = run_of(checkpoint("qwen2_vl"), "video", ratio=0.5, frames=4, **steps)
    result, holdout = Result.load(run), load_holdout(run)
    assert holdout.answers[result.chosen.config] != holdout.answers[result.baseline.config]  # or both would pass
    assert lmms_eval(run, tmp_path) == 1


@pytest.mark.real_model
def test_a_real_model_is_scored(run_of, tmp_path):
    run = run_of(SMOLVLM, None, limit=8, image_size=512, ratio=0.5, l1=8, l2=24, floor=0.0, ranker="question")
    assert lmms_eval(run, tmp_path) >= 0.75  # the tuner answers in batches, which round differently
