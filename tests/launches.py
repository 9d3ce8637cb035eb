"""Count what code would launch on a GPU, without one."""

import sys
from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode

_NO_KERNEL = {"_unsafe_view", "empty", "new_empty", "promote_types"}


class Launches(TorchDispatchMode):
    """The operations that aim_tune's own lines issue, by name, apart from views and allocations."""

    def __init__(self):
        super().__init__()
        self.operations = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        if not function.is_view and name not in _NO_KERNEL and _caller().startswith("aim_tune."):
            self.operations[name] += 1
        return function(*args, **kwargs or {})


def _caller():
    """The nearest module on the stack that is not part of torch."""
    frame = sys._getframe(2)
    while frame.f_globals["__name__"].split(".")[0] == "torch":
        frame = frame.f_back
    return frame.f_globals["__name__"]


def launches(run):
    with Launches() as watch:
        run()
    return watch.operations.total()
