import shutil
from dataclasses import replace
from functools import cache

import pytest

from aim_tune import Budget, Result, tune
from tests.checkpoints import save_slice


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """The folder of a run in which the flags leave one setting to choose."""

    @cache
    def run(model, kind="image", fraction=0.99, **flags):
        folder = tmp_path_factory.mktemp("run")
        data = kind and save_slice(tmp_path_factory.mktemp("slice"), media=6, kind=kind, labelled=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AIM_TUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
            flags = dict(trials=1, dtype="float32" if kind else None) | flags
            tune(model, data, budget=Budget(fraction=fraction), out=folder, **flags)
        return folder

    return run


@pytest.fixture(scope="session")
def run_choosing(run_of, tmp_path_factory):
    """The folder of a run whose choice is replaced by `config`, which no search need find worthwhile."""

    def run(model, config):
        kind = "video" if config.frames else "image"
        unreduced = run_of(model, kind, 1.0, ratio=1.0, frames=config.frames, image_size=config.image_size)
        folder, result = shutil.copytree(unreduced, tmp_path_factory.mktemp("run") / "run"), Result.load(unreduced)
        chosen = replace(result.baseline, config=config, holdout=None)
        (folder / "result.json").write_text(replace(result, chosen=chosen).to_json())
        return folder

    return run


@pytest.fixture(autouse=True)
def in_private(private_modules):
    """Every test here may load an export."""
