"""Keep SDPA away from cuDNN while a patched model runs.

On H100, H200 and B200 cards, torch tries cuDNN's attention first, and cuDNN builds a plan for every shape that it has
not met. Pruning gives a request several lengths, each one longer with every token of the answer, so the plans would
take longer than the request. Torch's next choices, flash and memory-efficient attention, need none.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.backends import cuda

from aim_tune.runtime.undo import set_attribute


class _Switch:
    """Torch has one switch for all threads. So the first call in turns it off, and the last one out turns it back."""

    def __init__(self) -> None:
        self._lock, self._calls, self._turned_off = threading.Lock(), 0, False

    @contextmanager
    def off(self) -> Iterator[None]:
        with self._lock:
            self._calls += 1
            # A caller who has ruled out the plain kernel has chosen their own, and may have left no other.
            if cuda.cudnn_sdp_enabled() and cuda.math_sdp_enabled():
                cuda.enable_cudnn_sdp(False)
                self._turned_off = True
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls and self._turned_off:
                    cuda.enable_cudnn_sdp(True)
                    self._turned_off = False


without_cudnn = _Switch().off


def avoid_cudnn(undo: ExitStack, modules: Iterable[Any]) -> None:
    """Run every call of these modules `without_cudnn`."""
    for module in modules:
        set_attribute(undo, module, "forward", without_cudnn()(module.forward))
