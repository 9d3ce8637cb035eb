"""Put a row's images and videos into its chat, at the placeholders that mark their places."""

from collections.abc import Callable, Sequence

from aim_tune.data.chat import Slot, Turn
from aim_tune.data.item import Message
from aim_tune.data.media import Media

Pages = tuple[Media, ...]
"""What one reference gives: an image, a video, or the pages of a document."""
Place = tuple[int, int]
"""The position of a turn, and of a part in it."""


def place_media(turns: Sequence[Turn], listed: Sequence[Pages], locate: Callable[[Slot], Pages]) -> tuple[Message, ...]:
    """The finished messages. `listed` are the media from the row's columns, and `locate` opens those inside a turn.

    Listed media that have no placeholder are spare, and go at the start of the user's first turn.
    """
    taken = _assign(turns, listed)
    spare = [index for index in range(len(listed)) if index not in taken.values()]
    first_user = next(at for at, turn in enumerate(turns) if turn.role == "user")
    messages = []
    for at, turn in enumerate(turns):
        parts: list[str | Media] = []
        waiting = list(spare) if at == first_user else []
        runs_on = False
        for place, part in enumerate(turn.parts):
            index = taken.get((at, place))
            # If the turn starts with placeholders, spare media go among theirs, so that all keep the columns' order.
            while waiting and (index is None or waiting[0] < index):
                parts += listed[waiting.pop(0)]
            if isinstance(part, Slot) and (index is not None or part.reference is not None):
                parts += locate(part) if index is None else listed[index]
                continue
            text = part if isinstance(part, str) else part.name or _gap(parts)
            if (runs_on or isinstance(part, Slot)) and parts and isinstance(parts[-1], str):
                parts[-1] += text
            else:
                parts.append(text)
            runs_on = isinstance(part, Slot)
        parts += [media for index in waiting for media in listed[index]]
        messages.append(Message(turn.role, _trimmed(parts, turn)))
    return tuple(messages)


def _assign(turns: Sequence[Turn], listed: Sequence[Pages]) -> dict[Place, int]:
    """For each slot that gets media, their index in `listed`. Numbered slots go first, and no media are used twice."""
    slots = {
        (at, place): part
        for at, turn in enumerate(turns)
        for place, part in enumerate(turn.parts)
        if isinstance(part, Slot) and part.reference is None
    }
    taken: dict[Place, int] = {}
    for place, slot in sorted(slots.items(), key=lambda entry: entry[1].number is None):
        # LLaVA writes <image> for a video too.
        fitting = [i for i, pages in enumerate(listed) if pages[0].kind == slot.kind] or list(range(len(listed)))
        if slot.number is not None:
            first_number = min(1, *(other.number for other in slots.values() if other.number is not None))
            fitting = fitting[slot.number - first_number :][:1]
        if free := [index for index in fitting if index not in taken.values()]:
            taken[place] = free[0]
    return taken


def _gap(parts: list[str | Media]) -> str:
    """A space, if one is needed to keep two words apart when an unused placeholder between them is removed."""
    return " " if parts and isinstance(parts[-1], str) and parts[-1][-1:].strip() else ""


def _trimmed(parts: list[str | Media], turn: Turn) -> tuple[str | Media, ...]:
    """Remove blank parts, and the white space beside a placeholder that starts or ends the turn."""
    texts = [at for at, part in enumerate(parts) if isinstance(part, str) and part.strip()]
    trimmed = []
    for at, part in enumerate(parts):
        if isinstance(part, str) and at == min(texts, default=at) and _is_placeholder(turn.parts[0]):
            part = part.lstrip()
        if isinstance(part, str) and at == max(texts, default=at) and _is_placeholder(turn.parts[-1]):
            part = part.rstrip()
        if not isinstance(part, str) or part.strip():
            trimmed.append(part)
    return tuple(trimmed)


def _is_placeholder(part: str | Slot) -> bool:
    return isinstance(part, Slot) and part.reference is None
