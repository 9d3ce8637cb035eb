"""Parquet and Arrow files, which is how Hugging Face datasets are stored."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from aim_tune.data.files.table import Row, Table
from analytic.errors import InputError

_BATCH_ROWS = 64  # a row can hold an image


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
