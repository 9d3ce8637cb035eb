import pytest

from aim_tune import Budget, tune
from tests.checkpoints import save_slice


@pytest.fixture(scope="session")
def small_slice(tmp_path_factory):
    return save_slice(tmp_path_factory.mktemp("slice"), media=24, labelled=False)


@pytest.fixture(scope="session")
def search(checkpoint, small_slice):
    """A quick search of a tiny model, with any argument of `tune` changed."""

    def run(**changes):
        model, budget = checkpoint("qwen2_vl"), Budget(fraction=0.8)
        return tune(**dict(model=model, data=small_slice, budget=budget, trials=12, dtype="float32") | changes)

    return run
