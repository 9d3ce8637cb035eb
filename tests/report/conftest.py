import json

import pytest

from aim_tune import Budget, tune
from tests.checkpoints import save_slice

MARKUP = "</td><script>document.title = 'ran'</script><b>bold</b> $x^$"


@pytest.fixture(scope="session")
def paper_folder(tmp_path_factory):
    tune(budget=Budget(tflops=15), out=(folder := tmp_path_factory.mktemp("paper")))
    return folder


@pytest.fixture(scope="session")
def run_folder(checkpoint, tmp_path_factory):
    """A measured run whose questions, labels, categories and file names all look like markup."""
    data = save_slice(tmp_path_factory.mktemp("data") / "<i>$a^$", media=12)
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    for path in data.parent.glob("*.png"):
        path.rename(path.with_name(f'"><u>{path.name}'))
    changes = [
        {"image": f'"><u>{row["image"]}', "question": MARKUP, "category": "<s>", "answer": "<q>"} for row in rows
    ]
    data.write_text("".join(json.dumps(row) + "\n" for row in changes[::2]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIM_TUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        folder = tmp_path_factory.mktemp("run")
        harsh = {"ratio": 0.5, "l1": 2, "l2": 4, "ranker": "pagerank"}  # so that answers change, and tokens go early
        others = {"encoder_ratio": 0.5, "encoder_method": "merge", "price_per_hour": 2.0, "dtype": "float32"}
        tune(checkpoint("idefics3"), data, budget=Budget(fraction=0.8), **harsh, **others, trials=8, out=folder)
    return folder
