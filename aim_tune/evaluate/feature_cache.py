"""Tensors kept on disk between runs: bounded in size, and safe for several runs at once."""

import logging
import os
import shutil
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from aim_tune.files import cache_folder, write_whole
from analytic.errors import InputError

DEFAULT_GB = 50.0
_DRAFT_SECONDS = 3600


class FeatureCache:
    """One file for each key, which appears whole or not at all. The least recently used go first."""

    def __init__(self) -> None:
        self.folder = cache_folder()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            logging.getLogger("aim_tune").warning(
                "The cache %s cannot be written (%s), so features are kept for this run only. "
                "Set AIM_TUNE_CACHE to a folder that can be.",
                self.folder,
                error.strerror,
            )
            self._temporary = tempfile.TemporaryDirectory(prefix="aim-tune-")
            self.folder = Path(self._temporary.name)
        self.used_bytes = sum(size for _, size, _ in self._files())
        try:
            wanted = float(os.environ.get("AIM_TUNE_CACHE_GB", DEFAULT_GB)) * 1e9
        except ValueError as error:
            raise InputError(f"AIM_TUNE_CACHE_GB must be a number: {error}") from error
        self.limit_bytes = min(wanted, (shutil.disk_usage(self.folder).free + self.used_bytes) / 2)

    def get(self, key: str) -> dict[str, Tensor] | None:
        """None if the entry is missing or damaged."""
        path = self._path(key)
        try:
            os.utime(path)
            tensors = load(path.read_bytes())
        except (OSError, SafetensorError):
            return None
        checksum = tensors.pop("checksum", None)
        return tensors if checksum == _checksum(tensors) else None

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        tensors = {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
        content = save(tensors | {"checksum": torch.tensor(_checksum(tensors))})
        write_whole(self._path(key), content)
        self.used_bytes += len(content)
        if self.used_bytes > self.limit_bytes:
            self._evict()

    def _evict(self) -> None:
        files = sorted(self._files())
        self.used_bytes = sum(size for _, size, _ in files)
        for _, size, path in files:
            if self.used_bytes <= 0.9 * self.limit_bytes:
                break
            path.unlink(missing_ok=True)
            self.used_bytes -= size

    def _files(self) -> list[tuple[int, int, Path]]:
        files = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another run has just evicted it
                status = path.stat()
                # A fresh draft is another run's, in the middle of a write. An old one was left by a kill.
                if path.suffix == ".safetensors" or status.st_mtime < time.time() - _DRAFT_SECONDS:
                    files.append((status.st_mtime_ns, status.st_size, path))
        return files

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"


def _checksum(tensors: dict[str, Tensor]) -> int:
    """Of the names, types, shapes and numbers, which are read where they lie."""
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return checksum
