"""From what the user gave as `data` to a table of rows, and the folder that its paths start from."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from aim_tune.data.columns import Columns
from aim_tune.data.files.answer_files import questions_file, with_answers
from aim_tune.data.files.delimited import read_delimited
from aim_tune.data.files.json_rows import read_json
from aim_tune.data.files.nested import with_nested_columns
from aim_tune.data.files.table import Row, Table
from aim_tune.data.files.workbook import read_workbook
from aim_tune.data.media import kind_of
from analytic.errors import InputError

_HUB_ID = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([^:]*))?(?::([^:]+))?")
_USUAL_STEMS = ("questions", "metadata")


def _read_arrow(path: Path, _columns: Columns) -> Table:
    from aim_tune.data.files.datasets import read_arrow  # pyarrow is slow to import

    return read_arrow([path])


_READERS: dict[str, Callable[[Path, Columns], Table]] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".xlsx": read_workbook,
    ".parquet": _read_arrow,
    ".arrow": _read_arrow,
}


def open_source(source: str | Path, columns: Columns) -> tuple[Table, Path]:
    """The table, and the file or folder that it was found in."""
    table, path = _open(source, columns)
    return with_nested_columns(table, columns), path


def _open(source: str | Path, columns: Columns) -> tuple[Table, Path]:
    path = Path(os.path.expanduser(source))
    if not str(source).strip():
        raise InputError("`data` is empty. Give a file or a folder.")
    if os.path.isdir(path):
        return _open_folder(path, columns)
    if os.path.isfile(path):
        return _open_file(path, columns)
    hub_id = _HUB_ID.fullmatch(str(source))
    if hub_id and path.suffix.lower() not in _READERS and not os.path.exists(path.parts[0]):
        from aim_tune.data.files.datasets import read_hub

        return read_hub(hub_id[1], hub_id[2] or None, hub_id[3]), Path(hub_id[1])
    raise InputError(f"There is no file or folder {source}. Check the path in `data`; pipes and URLs are not read.")


def media_under(folder: Path) -> Iterator[Path]:
    return (path for path in _files_under(folder) if kind_of(path.name))


def _files_under(folder: Path) -> Iterator[Path]:
    """The files in a folder and below it, in a fixed order, without hidden ones."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if real not in seen:  # links can form a loop
            yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        seen.add(real)


def _open_file(path: Path, columns: Columns) -> tuple[Table, Path]:
    if kind_of(path.name):
        return _media_table([path], path.parent), path
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path} is not a kind of file that can be read. Save it as one of {', '.join(_READERS)}.")
    path = questions_file(path)
    return with_answers(reader(path, columns), path), path


def _open_folder(folder: Path, columns: Columns) -> tuple[Table, Path]:
    from aim_tune.data.files.datasets import read_shards

    files = [path for path in folder.iterdir() if not path.name.startswith((".", "~$"))]  # ~$ is Excel's lock
    texts = {questions_file(path) for path in files if _READERS.get(path.suffix.lower()) in (read_json, read_delimited)}
    tables = sorted(texts or (path for path in files if path.suffix.lower() == ".xlsx"))
    usual = [path for path in tables if path.stem.lower() in _USUAL_STEMS]
    if len(usual) == 1:
        return _open_file(usual[0], columns)
    if shards := read_shards(folder):
        return shards, folder
    if tables and not columns.has_prompt:
        if len(tables) == 1:
            return _open_file(tables[0], columns)
        names = ", ".join(path.name for path in tables[:8])
        raise InputError(f"{folder} has several files that could hold the rows: {names}. Give the path of one.")
    found = list(_files_under(folder))
    media = [path for path in found if kind_of(path.name)]
    notes = _left_out([path for path in found if not kind_of(path.name)])
    if not media:
        advice = "Give a file of rows, or another folder."
        raise InputError(" ".join([f"{folder} has no images or videos to ask about.", *notes, advice]))
    return replace(_media_table(media, folder), notes=notes), folder


def _left_out(paths: list[Path]) -> tuple[str, ...]:
    if not paths:
        return ()
    suffixes = Counter(path.suffix.lower() or "with no extension" for path in paths)
    kinds = [f"{count:,} {suffix}" for suffix, count in suffixes.most_common()]
    files = "1 file that is" if len(paths) == 1 else f"{len(paths):,} files that are"
    return (f"Left out {files} not of a known image or video type ({', '.join(kinds)}).",)


def _media_table(paths: list[Path], folder: Path) -> Table:
    def rows() -> Iterator[Row]:
        for number, path in enumerate(paths, 1):
            name = path.relative_to(folder)
            yield Row(number, {"id": name.as_posix(), "media": name, "category": "/".join(name.parts[:-1])})

    return Table("media files", rows)
