"""Tell weights that are cut short or were never downloaded, from the first bytes of their files."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from aim_tune.data.media import first_bytes
from aim_tune.model_files import ModelFiles, weight_files
from analytic.errors import InputError

_LFS_POINTER = b"version https://git-lfs"


def check_weights(files: ModelFiles) -> None:
    """Those in a folder. The Hub's client checks the size of what it downloads."""
    for part in (files, files.base):
        if part and part.folder:
            for path in weight_files(part.folder):
                _check(path)


def _check(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is missing, and the model's index lists it. Download or copy it again.")
    if first_bytes(path, len(_LFS_POINTER)) == _LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.")
    if path.suffix == ".safetensors":
        try:
            safe_open(path, framework="numpy")
        except SafetensorError as error:
            raise InputError(f"{path} is cut short or damaged ({error}). Download or copy it again.") from error
