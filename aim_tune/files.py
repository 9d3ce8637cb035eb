"""Write files safely even if the process is killed or the disk fills up, and find files again after they move."""

import os
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import platformdirs


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` atomically, so that a reader finds the old content or the new, and never a part."""
    with ExitStack() as drafts:
        _draft(drafts, path, content).replace(path)


def write_together(folder: Path, files: Mapping[str, str | bytes | None], private: Collection[str] = ()) -> None:
    """Replace several files, so that old and new ones are never mixed. A file whose content is None is removed.

    After an exception, the old files are back. If the process is killed, some files may be missing, and the last of
    `files` is then always one of them, so its presence shows that the set is whole. The files named in `private` can be
    read only by their owner.
    """
    with ExitStack() as drafts, ExitStack() as undo:
        new = {
            folder / name: _draft(drafts, folder / name, content, name in private)
            for name, content in files.items()
            if content is not None
        }
        for name in reversed(list(files)):
            if (old := folder / name).is_file():
                undo.callback(old.replace(_draft(drafts, old, b"")).replace, old)
        for path, draft in new.items():
            undo.callback(draft.replace(path).unlink)
        undo.pop_all()


def _draft(drafts: ExitStack, path: Path, content: str | bytes, is_private: bool = False) -> Path:
    """A hidden file beside `path`, which is deleted when `drafts` closes unless it has been renamed."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.touch(0o600 if is_private else 0o666)
        drafts.callback(draft.unlink, missing_ok=True)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    return draft


def cache_folder() -> Path:
    """The feature cache's folder. Create it with mode 0o700, since the user's images can be rebuilt from features."""
    return Path(os.environ.get("AIM_TUNE_CACHE") or platformdirs.user_cache_dir("aim-tune")) / "features"


def possible_places(path: Path, run_folder: Path) -> Iterator[Path]:
    """Existing paths that could be the file once at `path`: that path, or its place if it moved with `run_folder`.

    The caller must check the content to find the right one.
    """
    here = run_folder.resolve()
    moved = (
        base.joinpath(*path.parts[start:]) for base in (here, *here.parents) for start in range(1, len(path.parts))
    )
    return filter(os.path.exists, dict.fromkeys((path, *moved)))
