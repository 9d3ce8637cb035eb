"""Writing that survives a kill or a full disk."""

import uuid
from pathlib import Path


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` at once, so that a reader finds the old content or the new, and never a part."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
