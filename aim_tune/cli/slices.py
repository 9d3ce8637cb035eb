"""From the flags that several commands share to a slice."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from analytic.errors import InputError

if TYPE_CHECKING:
    from aim_tune.data import Slice

_READING = ("media_dir", "column", "prompt", "metric", "skip_bad_rows", "allow_urls")


def slice_from(flags: Mapping[str, Any]) -> "Slice | None":
    """The slice that --data names, or None without it."""
    how = {name: flags[name] for name in _READING if flags.get(name)}
    if flags["data"] is None:
        if how:
            raise InputError(f"--{next(iter(how)).replace('_', '-')} says how to read --data. Give that too.")
        return None
    from aim_tune.data import read_slice

    columns = how.pop("column", None)
    return read_slice(flags["data"], limit=flags["limit"], seed=flags["seed"], columns=columns, **how)
