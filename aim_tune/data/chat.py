"""Read a question or a conversation as turns, each made of text and of slots where images or videos will go."""

import re
from typing import Any, NamedTuple

from aim_tune.data.cells import text_of
from analytic.errors import InputError

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
}
_MEDIA_PARTS = {
    "image_url": "image",
    "input_image": "image",
    "image": "image",
    "video_url": "video",
    "input_video": "video",
    "video": "video",
}
_MEDIA_KEYS = ("image_url", "video_url", "image", "video", "url", "path", "source", "value")
# The line break belongs to the placeholder: a chat template writes its own after an image.
_PLACEHOLDER = re.compile(
    r"(?:<(image|video|img)(?:[ _]?(\d{1,4}))?>|<\|(image|video)(?:_pad|_(\d{1,4}))?\|>)\n?", re.IGNORECASE
)


class Slot(NamedTuple):
    """The place of an image or a video in a turn."""

    kind: str
    number: int | None = None
    """The number in a placeholder such as <image 2>, which counts the row's media from 1."""
    reference: Any = None
    """A path, an address or the content, if the turn itself holds it."""

    @property
    def name(self) -> str:
        """The words, such as "image 2", that replace a numbered placeholder when no image is put there."""
        return "" if self.number is None else f"{self.kind} {self.number}"


Parts = list[str | Slot]


class Turn(NamedTuple):
    role: str
    parts: Parts


def read_conversation(messages: list[Any]) -> tuple[list[Turn], str]:
    """The turns up to and including the user's last one, and the assistant's reply to it ("" if there is none)."""
    turns = [_turn(message) for message in messages]
    asking = [at for at, turn in enumerate(turns) if turn.role == "user"]
    if not asking:
        raise InputError("its conversation has no turn by the user")
    later = turns[asking[-1] + 1 :]
    reply = text_in(later[0].parts) if later and later[0].role == "assistant" else ""
    return turns[: asking[-1] + 1], reply


def check_roles(turns: list[Turn]) -> None:
    for turn in turns:
        if turn.role not in _ROLES:
            raise InputError(f"it has a turn by {turn.role[:30]!r}, and only system, user and assistant can be sent")


def count_inline_media(turns: list[Turn]) -> int:
    return len([part for turn in turns for part in turn.parts if isinstance(part, Slot) and part.reference is not None])


def without_placeholders(text: str) -> str:
    return text_in(split_at_placeholders(text)) if "<" in text else text


def split_at_placeholders(text: str) -> Parts:
    if "<" not in text:
        return [text] if text else []
    parts: Parts = []
    end = 0
    for match in _PLACEHOLDER.finditer(text):
        kind, number = (match[1] or match[3]).lower(), match[2] or match[4]
        slot = Slot("video" if kind == "video" else "image", int(number) if number else None)
        parts += [text[end : match.start()], slot]
        end = match.end()
    return [part for part in [*parts, text[end:]] if part != ""]


def text_in(parts: Parts) -> str:
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0].strip()
    return "".join(part if isinstance(part, str) else part.name or "\n" for part in parts).strip()


def joined(*runs: Parts) -> Parts:
    """Concatenate lists of parts. Where one list ends in text and the next starts with text, those become one part."""
    parts: Parts = []
    for run in runs:
        if parts and run and isinstance(parts[-1], str) and isinstance(run[0], str):
            parts[-1:] = [parts[-1] + run[0], *run[1:]]
        else:
            parts += run
    return parts


def leading_media(parts: Parts) -> tuple[Parts, Parts]:
    """The slots that open a turn, and the rest of it."""
    start = next((at for at, part in enumerate(parts) if isinstance(part, str) and part.strip()), len(parts))
    return parts[:start], parts[start:]


def _turn(message: Any) -> Turn:
    if not isinstance(message, dict):
        return Turn("user", _text_parts(message))
    speaker = text_of(message.get("role") or message.get("from"), "speaker").lower()
    content = message.get("value") if message.get("content") is None else message["content"]
    parts: Parts = []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            parts += _text_parts(part)
        elif kind := _kind_of(part):
            # A part with no address only marks the place of an image that is in another column.
            parts.append(Slot(kind, reference=next((part[key] for key in _MEDIA_KEYS if part.get(key)), None)))
        else:
            parts += _text_parts(part.get("value") if part.get("text") is None else part["text"])
    return Turn(_ROLES.get(speaker, speaker), parts)


def _kind_of(part: dict[str, Any]) -> str | None:
    """Whether a part is an image or a video. Qwen's own layout gives no "type", as in {"image": "a.png"}."""
    if part.get("type") is None:
        return next((kind for kind in ("image", "video") if part.get(kind)), None)
    return _MEDIA_PARTS.get(str(part["type"]))


def _text_parts(cell: Any) -> Parts:
    """A message's text as parts. The bars keep `text_of` from stripping white space, which belongs to the prompt."""
    if isinstance(cell, str):
        return split_at_placeholders(text_of(f"|{cell}|", "message")[1:-1])
    return split_at_placeholders(text_of(cell, "message"))
