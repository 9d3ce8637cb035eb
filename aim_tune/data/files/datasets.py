"""Hugging Face datasets, in a folder or on the Hub: choosing a split, and reading its Parquet or Arrow files."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from aim_tune.data.files.table import Row, Table
from analytic.errors import InputError

_SPLITS = ("validation", "valid", "val", "dev", "testdev", "test", "train")  # best to tune on first
_SHARD_NUMBER = re.compile(r"[-_]?\d+(-of-\d+.*)?$")
_BATCH_ROWS = 64  # a row can hold an image


def read_shards(folder: Path) -> Table | None:
    """A downloaded dataset repository, or what `save_to_disk` wrote. None if the folder is neither."""
    shards = defaultdict(list)
    for pattern in ("*", "*/*", "*/*/*"):
        for path in sorted([*folder.glob(f"{pattern}.parquet"), *folder.glob(f"{pattern}.arrow")]):
            relative = path.relative_to(folder)
            if not any(part.startswith((".", "cache-")) for part in relative.parts):
                shards[(relative.parent / _SHARD_NUMBER.sub("", path.stem)).as_posix()].append(path)
    if not shards:
        return None
    split = _best_split(shards, f"Give the folder or the file of one, under {folder}.")
    return _with_split(read_arrow(shards[split]), split, shards)


def read_hub(name: str, config: str | None, split: str | None) -> Table:
    try:
        import datasets
    except ImportError:
        raise InputError(
            f"There is no file or folder {name}. If it is a dataset on the Hugging Face Hub, "
            "install the extra that reads those: pip install 'aim-tune[hub]'"
        ) from None
    advice = f"Name one as {name}:CONFIG:SPLIT, with CONFIG empty if there is only one."
    try:
        files = datasets.load_dataset_builder(name, config).config.data_files
        splits = [str(known) for known in files]
        split = split or _best_split(splits, advice)
        if split not in splits:
            raise InputError(f"{name} has no split {split!r}, only {', '.join(splits)}. {advice}")
        # Without `data_files`, every split would be downloaded.
        dataset = datasets.load_dataset(
            name, config, data_files={split: list(files[split])}, split=split, verification_mode="no_checks"
        )
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"There is no file or folder {name}, and it did not load as a Hub dataset: {error}") from None
    return _with_split(read_arrow([Path(file["filename"]) for file in dataset.cache_files]), split, splits)


def _best_split(names: Collection[str], advice: str) -> str:
    for split in _SPLITS:
        if matches := [name for name in names if split in re.split(r"[/_.-]", name.lower())]:
            names = matches
            break
    if len(names) > 1:
        raise InputError(f"The dataset has several parts that could be meant: {', '.join(names)}. {advice}")
    return next(iter(names))


def _with_split(table: Table, split: str, splits: Collection[str]) -> Table:
    return replace(table, notes=(f"Took {split}, of {', '.join(splits)}.",)) if len(splits) > 1 else table


def read_arrow(paths: Sequence[Path]) -> Table:
    """The shards of one table."""
    name = "Arrow" if paths[0].suffix.lower() == ".arrow" else "Parquet"
    return Table(name if len(paths) == 1 else f"{len(paths)} {name} files", partial(_rows, paths))


def _rows(paths: Sequence[Path]) -> Iterator[Row]:
    numbers = count(1)
    for path in paths:
        try:
            for batch in _batches(path):
                classes = _class_names(batch.schema)
                for cells in batch.to_pylist():
                    for column, names in classes.items():
                        cells[column] = names.get(cells.get(column))
                    yield Row(next(numbers), cells)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} cannot be read: {error}\nDownload or export it again.") from None


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    if path.suffix.lower() == ".arrow":
        with pa.OSFile(str(path)) as file:
            yield from pa.ipc.open_stream(file)
    else:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from file.iter_batches(_BATCH_ROWS, use_threads=False)


def _class_names(schema: pa.Schema) -> dict[str, dict[object, str]]:
    """A ClassLabel column holds numbers, and the file's metadata says what they stand for."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
