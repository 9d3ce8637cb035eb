"""One call of a vision tower, and what its patched parts tell each other during it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from aim_tune.runtime.undo import Forward
from analytic.errors import InputError

UNSEEN = -1000.0
"""The log size of a survivor that is all padding. It must stay finite in float16 when it travels in a key."""


@dataclass
class Call:
    live: Tensor | None = None
    """[tiles, rows, columns]: the patches that are not padding, where the tower has such a mask."""
    restore: Callable[[Tensor], Tensor] = lambda hidden: hidden
    """From what the blocks give to a whole grid."""
    log_sizes: Iterator[Tensor] = field(default_factory=lambda: iter(()))
    """[sequences, keys] for each of the attention kernel's next runs."""
    last_is_whole: bool = False
    """The last state is restored inside the tower, which goes on to work on it."""


# Most towers hand no keywords down to their blocks. Each thread has a value of its own here.
_current: ContextVar[Call] = ContextVar("encoder_call")


@contextmanager
def calling(call: Call) -> Iterator[None]:
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)


def current_call() -> Call:
    try:
        return _current.get()
    except LookupError:
        raise InputError(
            "With encoder_ratio, the parts of the vision encoder cannot run on their own. Call the whole encoder, "
            "and turn gradient checkpointing off."
        ) from None


def run_tower(call: Call, forward: Forward, kwargs: dict[str, Any]) -> Any:
    """Run the tower, and restore every state that it returns: LLaVA reads one from before the last block."""
    with calling(call):
        outputs = forward(**kwargs)
    last = outputs.last_hidden_state
    whole = outputs.last_hidden_state = last if call.last_is_whole else call.restore(last)
    if outputs.hidden_states is not None:
        outputs.hidden_states = tuple(
            whole if each is last else None if each is None else call.restore(each) for each in outputs.hidden_states
        )
    return outputs
