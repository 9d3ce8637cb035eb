"""An image or a video, identified by a hash of its content (its digest)."""

import hashlib
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from analytic.geometry import Visual

Kind = Literal["image", "video"]
Source = Path | bytes
Span = tuple[float, float]
"""The start and end of a part of a video, in seconds."""

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "image": (
        ".jpg",
        ".jpeg",
        ".png",
        ".webp",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".avif",
        ".jfif",
        *HEIF_SUFFIXES,
        ".pdf",
    ),
    "video": (".mp4", ".mkv", ".webm", ".mov", ".avi", ".m4v", ".mpg", ".mpeg", ".ts", ".flv", ".wmv", ".3gp"),
}

_HASHED_WHOLE_BYTES = 64 * 2**20
_BLOCKS = 1024
_BLOCK_BYTES = 16 * 2**10


@dataclass(frozen=True)
class Media:
    """Two of these are equal when their content is, wherever it is kept."""

    kind: Kind
    digest: str
    name: str = field(compare=False)
    width: int
    """The width and the height are those of the upright picture, after any rotation."""
    height: int
    source: Source = field(compare=False, repr=False)
    mime_type: str = field(compare=False)
    frame_count: int = 1
    span: Span | None = field(default=None, compare=False)
    page: int | None = field(default=None, compare=False)
    """The page, counted from 1, of a PDF file or of a TIFF file that has several."""
    file_digest: str = field(default="", compare=False)
    """The hash of the whole file, which is the same for every part of a video and every page of a document."""


def visuals_of(media: Iterable[Media], count_frames: Callable[[Media], int | None]) -> list[Visual]:
    """The sizes that the cost model needs. `count_frames` says how many frames of a video the model is shown."""
    return [Visual(each.width, each.height, count_frames(each) if each.kind == "video" else None) for each in media]


def kind_of(name: str) -> Kind | None:
    """What a file's name says that it holds."""
    return next((kind for kind, suffixes in SUFFIXES.items() if name.lower().endswith(suffixes)), None)


def as_file(source: Source) -> str | io.BytesIO:
    return io.BytesIO(source) if isinstance(source, bytes) else str(source)


def first_bytes(source: Source, count: int) -> bytes:
    if isinstance(source, bytes):
        return source[:count]
    with source.open("rb") as file:
        return file.read(count)


def content_digest(source: Source, *, sampled: bool = False) -> str:
    """A hash of the bytes. With `sampled`, a large file's hash covers only its size and blocks spread through it.

    That is enough for compressed video, where a change to the picture moves every byte after it.
    """
    size = len(source) if isinstance(source, bytes) else source.stat().st_size
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        if not sampled or size <= _HASHED_WHOLE_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        digest = hashlib.sha256(str(size).encode())
        for block in range(_BLOCKS):
            file.seek(block * (size - _BLOCK_BYTES) // (_BLOCKS - 1))
            digest.update(file.read(_BLOCK_BYTES))
        return digest.hexdigest()[:32]


def joint_digest(*parts: object) -> str:
    return content_digest(ascii(parts).encode())
