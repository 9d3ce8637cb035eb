import pytest
import torch

from tests.tiny import FAMILIES, tiny_model


@pytest.fixture(autouse=True)
def best_device():
    """The whole contract runs on CUDA where there is one, with full float32 precision."""
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"), torch.backends.cudnn.flags(allow_tf32=False):
        yield


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def model(family):
    return tiny_model(family)
