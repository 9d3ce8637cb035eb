"""Find the image or video that a cell refers to, by a path, a name, a URL or embedded content."""

import base64
import binascii
import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote
from urllib.request import url2pathname, urlopen

from aim_tune.data.cells import text_of
from aim_tune.data.files.sources import media_under
from aim_tune.data.image import probe_images
from aim_tune.data.limits import MAX_DOWNLOAD_BYTES
from aim_tune.data.media import HEIF_SUFFIXES, SUFFIXES, Kind, Media, Source, Span, kind_of
from aim_tune.data.video import probe_video
from analytic.errors import InputError

_USUAL_FOLDERS = (
    "images",
    "image",
    "imgs",
    "png",
    "videos",
    "video",
    "data",
    "media",
    "train2014",
    "val2014",
    "test2015",
)
_BASE64 = re.compile(r"data:|(?:/9j/|iVBORw0K|R0lGOD|UklGR|Qk|SUkq|TU0A|JVBERi0|AAAA)[A-Za-z0-9+/=\s]{40}")
_COCO_NAME = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d{12})")
_ACTIVITYNET_NAME = re.compile(r"v_([\w-]{11})")
_LABEL_STUDIO_FILES = "/data/local-files/?d="
_TIMEOUT_SECONDS = 30


def is_embedded(reference: Any) -> bool:
    """Whether a cell holds base64 content. A path may start alike, but is short or has an extension."""
    return isinstance(reference, str) and bool(_BASE64.match(reference)) and "." not in reference[-6:]


class Locator:
    """Finds and checks media, each file once."""

    def __init__(self, folder: Path, media_dir: Path | None, *, allow_urls: bool) -> None:
        if media_dir is not None and not media_dir.is_dir():
            raise InputError(f"`media_dir` {media_dir} is not a folder. Give the folder that holds the media.")
        self._root = (media_dir or folder).resolve()
        # The file may lie in a whole home folder, so without `media_dir` only the usual subfolders are searched.
        self._searched = [self._root] if media_dir else [self._root / name for name in _USUAL_FOLDERS]
        self._allow_urls = allow_urls
        self._probed: dict[tuple[Any, ...], tuple[Media, ...]] = {}
        self.found_by_name: list[tuple[str, Path]] = []
        """References that were not paths from the root, and the files that they were taken to mean."""

    def media(self, role: str, reference: Any, span: Span | None, item_id: str) -> tuple[Media, ...]:
        """One image or video, or an image for each page of a document."""
        name, source = self._source(role, reference, item_id)
        suffixed = None if isinstance(source, bytes) else kind_of(source.name if isinstance(source, Path) else name)
        is_video = suffixed == "video" or (role == "video" and (suffixed is None or name.lower().endswith(".gif")))
        key = (source, is_video, span)
        if key not in self._probed:
            content = _download(source) if isinstance(source, str) else source
            self._probed[key] = (probe_video(content, name, span),) if is_video else probe_images(content, name)
        return self._probed[key]

    def _source(self, role: str, reference: Any, item_id: str) -> tuple[str, Source | str]:
        """A name to show, and the content, the file or the URL."""
        if isinstance(reference, dict):  # a Hugging Face image, or a part of a chat message
            reference = next(filter(None, map(reference.get, ("bytes", "data", "url", "path"))), None)
        if isinstance(reference, Path):
            return reference.as_posix(), self._root / reference
        if isinstance(reference, bytes):
            return f"the {role} of {item_id}", reference
        if is_embedded(reference):
            try:
                return f"the {role} of {item_id}", base64.b64decode(reference.rpartition(",")[2] + "==")
            except (binascii.Error, ValueError):
                raise InputError(f"its {role} is not valid base64; was the cell cut short?") from None
        name = text_of(reference, role)
        if not name or len(name) > 4096:
            raise InputError(f"its {role} is not a path, a URL or base64 content of a known format")
        if name.lower().startswith(("http://", "https://")):
            shown = re.sub(r"(?<=//)[^/]*@|[?#].*", "", name)  # signed URLs carry secrets
            if not self._allow_urls:
                raise InputError(f"{shown} is a URL; pass `allow_urls` to download it")
            return shown, name
        if name.lower().startswith("file://"):
            name = url2pathname(name[len("file://") :].removeprefix("localhost"))
        if name.startswith(_LABEL_STUDIO_FILES):
            name = "/" + unquote(name.removeprefix(_LABEL_STUDIO_FILES))
        return name, self._find(name.replace("\\", "/"), role, item_id)

    def _find(self, name: str, role: str, item_id: str) -> Path:
        kinds: list[Kind] = [kind for kind in SUFFIXES if role in (kind, "media")]
        if name == "image.png" and not os.path.isfile(self._root / name):  # ScienceQA has a folder for each question
            name = f"{item_id}/{name}"
        direct = self._root / os.path.expanduser(name)
        if os.path.isfile(direct):
            return direct
        suffixes = () if kind_of(name) else [suffix for kind in kinds for suffix in SUFFIXES[kind]]
        matches = [path for suffix in suffixes if os.path.isfile(path := Path(f"{direct}{suffix}"))]
        if not matches and role == "video" and os.path.isdir(direct):
            return direct
        matches = matches or self._search(PurePosixPath(_folded(name)), kinds)
        if not matches:
            raise InputError(f"{name[:200]} is not in {self._root}; `media_dir` says where the media are")
        # A PDF or HEIC file often lies beside a converted copy of the same name. The copy is the one that is meant.
        matches = [path for path in matches if path.suffix.lower() not in (".pdf", *HEIF_SUFFIXES)] or matches
        if len(matches) > 1:
            raise InputError(
                f"{name} could be {matches[0]} or {matches[1]}; give a fuller path or a closer `media_dir`"
            )
        self.found_by_name.append((name, matches[0]))
        return matches[0]

    def _search(self, name: PurePosixPath, kinds: list[Kind]) -> list[Path]:
        """Files whose path ends with `name`, in any letter case.

        An absolute `name` may come from another machine. It matches if it ends with a file's path under the root.
        """
        matches = []
        for path in self._index.get(name.name, ()):
            folders = PurePosixPath(_folded(path.relative_to(self._root).as_posix())).parts[:-1]
            wanted = name.parts[:-1]
            shared = len(folders) if name.is_absolute() or ":" in name.parts[0] else len(wanted)
            if folders[::-1][:shared] == wanted[::-1][:shared] and (kind_of(name.name) or kind_of(path.name) in kinds):
                matches.append(path)
        return matches

    @cached_property
    def _index(self) -> dict[str, list[Path]]:
        """Files by name, by name without its extension, and by the id in a COCO or ActivityNet name."""
        index = defaultdict(list)
        beside = (path for path in self._root.iterdir() if kind_of(path.name))
        for path in dict.fromkeys([*beside, *(path for folder in self._searched for path in media_under(folder))]):
            stem = _folded(path.stem)
            keys = {_folded(path.name), stem}
            if coco := _COCO_NAME.fullmatch(stem):
                keys.add(str(int(coco[1])))
            if activitynet := _ACTIVITYNET_NAME.fullmatch(stem):
                keys.add(activitynet[1])
            for key in keys:
                index[key].append(path)
        return index


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _download(url: str) -> bytes:
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content: bytes = response.read(MAX_DOWNLOAD_BYTES + 1)
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"its URL could not be downloaded ({getattr(error, 'reason', type(error).__name__)})"
        ) from None
    if len(content) > MAX_DOWNLOAD_BYTES:
        raise InputError(f"its URL gives more than {MAX_DOWNLOAD_BYTES // 2**20} MiB; download it and give its path")
    return content
