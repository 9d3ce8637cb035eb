"""One exchange out of a conversation, in LLaVA's layout or a chat API's."""

from dataclasses import dataclass
from typing import Any

from aim_tune.data.cells import text_of
from analytic.errors import InputError

_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_MEDIA_PARTS = {
    "image_url": "image",
    "input_image": "image",
    "image": "image",
    "video_url": "video",
    "input_video": "video",
    "video": "video",
}
_MEDIA_KEYS = ("image_url", "video_url", "image", "video", "url", "path", "source")


@dataclass(frozen=True)
class Exchange:
    system: str
    question: str
    reply: str
    media: list[tuple[str, Any]]
    has_more: bool
    """Whether the user had other turns."""


def first_exchange(messages: list[Any]) -> Exchange:
    """The first user's turn that has media, or else the first, with the reply to it."""
    turns = [_turn(message) for message in messages]
    asking = [index for index, (speaker, _, _) in enumerate(turns) if speaker == "user"]
    if not asking:
        raise InputError("its conversation has no turn by the user")
    first = last = next((index for index in asking if turns[index][2]), asking[0])
    # Clients often send the picture and the question as two messages in a row.
    while first - 1 in asking:
        first -= 1
    while last + 1 in asking:
        last += 1
    asked = turns[first : last + 1]
    return Exchange(
        system="\n".join(text for speaker, text, _ in turns if speaker == "system"),
        question="\n".join(text for _, text, _ in asked if text),
        reply=next((text for speaker, text, _ in turns[last + 1 : last + 2] if speaker == "assistant"), ""),
        media=[reference for _, _, media in asked for reference in media],
        has_more=len(asking) > len(asked),
    )


def _turn(message: Any) -> tuple[str, str, list[tuple[str, Any]]]:
    if not isinstance(message, dict):
        return "user", text_of(message, "message"), []
    speaker = text_of(message.get("role") or message.get("from"), "speaker").lower()
    content = message.get("content") or message.get("value")
    texts, media = [], []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(text_of(part, "message"))
        elif kind := _MEDIA_PARTS.get(str(part.get("type"))):
            # A part with no address only marks the place of an image that is in another column.
            media += [(kind, part[key]) for key in _MEDIA_KEYS if part.get(key)][:1]
        else:
            texts.append(text_of(part.get("text"), "message"))
    return _SPEAKERS.get(speaker, speaker), "\n".join(filter(None, texts)), media
