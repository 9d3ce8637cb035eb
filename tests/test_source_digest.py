import os
import runpy
import shutil
import subprocess
import sys
import threading
from functools import cache, partial

import numpy as np
import pytest

from aim_tune.data.custom_metric import resolve_metric
from aim_tune.source_digest import source_digest

FILES = {
    "my_metric.py": "import json\nimport near\n\ndef score(output, answers, known={'a', 'b', 'c'}):\n"
    "    from lazy.inner import WEIGHT\n    return WEIGHT * near.HALF\n",
    "near.py": "from far import HALF\n",
    "far.py": "HALF = 0.5\n",
    "lazy/__init__.py": "",
    "lazy/inner.py": "from .deep import WEIGHT\n",
    "lazy/deep.py": "WEIGHT = 0.5\n",
    "unused.py": "",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (path := tmp_path / "first" / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path / "first"
    for name in ("near", "far", "lazy", "lazy.inner", "lazy.deep"):
        sys.modules.pop(name, None)


def test_a_metric_imports_its_neighbours_and_is_known_by_them(folder):
    reference = f"{folder}/my_metric.py:score"
    first = resolve_metric(reference)
    assert first("x", ("x",)) == 0.25
    digests = [first.digest]
    for name in FILES:
        (folder / name).write_text(FILES[name] + "EDITED = True\n")
        digests.append(resolve_metric(reference).digest)
    assert len(set(digests[:-1])) == len(FILES)
    assert digests[-1] == digests[-2]  # unused.py


def test_the_digest_is_the_same_in_another_process_and_folder(folder):
    moved = shutil.copytree(folder, folder.with_name("moved"))
    code = "import sys; from aim_tune.data.custom_metric import *; print(resolve_metric(sys.argv[1]).digest)"
    command = [sys.executable, "-c", code, f"{moved}/my_metric.py:score"]
    printed = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert printed.strip() == resolve_metric(f"{folder}/my_metric.py:score").digest


class Scaled:
    def __init__(self, factor):
        self.factor, self.lock, self.itself = factor, threading.Lock(), self

    def __call__(self, x):
        return self.factor * x


def in_notebook(factor):
    cells = {"__name__": "__main__"}
    exec(f"import numpy\nFACTOR = {factor}\ndef inner(x): return FACTOR * x\ndef outer(x): return inner(x)", cells)
    return cells["outer"]


@pytest.mark.parametrize(
    "make",
    [
        lambda factor: lambda x: factor * x,
        lambda factor: lambda x, by=factor: by * x,
        lambda factor: cache(lambda x: factor * x),
        lambda factor: partial(np.multiply, factor),
        lambda factor: Scaled(np.full(5000, factor)),
        lambda factor: Scaled(factor).__call__,
        lambda factor: [lambda x: x + 1, lambda x: x - 1][factor - 2],
        Scaled,
        in_notebook,
    ],
)
def test_the_digest_follows_the_values_bound_to_a_function(make):
    assert source_digest(make(2)) == source_digest(make(2)) != source_digest(make(3))


def test_the_digest_follows_a_modules_weights():
    import torch

    def linear(seed):
        torch.manual_seed(seed)
        return torch.nn.Linear(3, 1).bfloat16()

    assert source_digest(linear(0)) == source_digest(linear(0)) != source_digest(linear(1))


def test_a_scripts_function_is_not_known_by_the_lines_around_it(folder):
    sys.path.append(str(folder))

    def digest(budget):
        script = folder / "script.py"
        script.write_text(f"BUDGET = {budget}\ndef score():\n    from lazy import deep\n    return deep.WEIGHT\n")
        return source_digest(runpy.run_path(str(script), run_name="__main__")["score"])

    first = digest(1)
    assert digest(2) == first
    (folder / "lazy" / "deep.py").write_text("WEIGHT = 1\n")
    assert digest(2) != first


def test_an_installed_function_is_known_by_its_file(tmp_path):
    (path := tmp_path / "site-packages" / "metric.py").parent.mkdir()
    digests = set()
    for value in (0, 1):
        path.write_text(f"def score(): return {value}\n")
        digests.add(source_digest(runpy.run_path(str(path))["score"]))
    assert len(digests) == 2
