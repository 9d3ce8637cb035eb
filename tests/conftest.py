import sys
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

from aim_tune.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The public reference data, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return folder


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Keep tests away from the user's feature cache and calibrated devices."""
    monkeypatch.setenv("AIM_TUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("AIM_TUNE_DEVICES", str(tmp_path_factory.mktemp("devices")))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a family's tiny model and its processor."""
    from tests.checkpoints import save_checkpoint

    return cache(lambda family: save_checkpoint(family, tmp_path_factory.mktemp(family)))


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `aim-tune` in the test's folder, and gives its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["aim-tune", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def private_modules(tmp_path_factory, monkeypatch):
    """transformers copies a folder's code into a cache before it runs it."""
    folder = str(tmp_path_factory.getbasetemp() / "modules")
    monkeypatch.setenv("HF_MODULES_CACHE", folder)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", folder)
