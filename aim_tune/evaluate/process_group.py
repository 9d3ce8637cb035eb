"""The processes that share a run under torchrun. A process that runs alone is a group of one."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as distributed

from analytic.errors import InputError

Value = TypeVar("Value")


class ProcessGroup:
    """Every process runs the same search on the same numbers. They divide the work, and the leader writes."""

    def __init__(self) -> None:
        self.size = int(os.environ.get("WORLD_SIZE", 1))
        self.rank = int(os.environ.get("RANK", 0))
        if self.size > 1 and not distributed.is_initialized():
            # Only small Python objects travel, so Gloo serves for GPUs too.
            distributed.init_process_group("gloo", timeout=timedelta(hours=6))
            atexit.register(_leave)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, work: Callable[[], Value]) -> list[Value]:
        """Each process's result, on every process. One's bad input or full disk stops them all with its message."""
        if self.size == 1:
            return [work()]
        try:
            own: Any = work()
        except (InputError, OSError) as error:
            own = error
        results: list[Any] = [None] * self.size
        distributed.all_gather_object(results, own)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def from_leader(self, work: Callable[[], Value]) -> Value:
        results: list[Any] = self.gather(lambda: work() if self.leads else None)
        return results[0]


def _leave() -> None:
    """Gloo's threads can abort a process if they are still running when the interpreter shuts down."""
    if distributed.is_initialized():
        distributed.destroy_process_group()
