"""Text for the CSV files that we write."""

import unicodedata


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, also with full-width signs."""
    first = unicodedata.normalize("NFKC", cell.lstrip()[:1])
    return f"'{cell}" if first in ("=", "+", "-", "@") or cell.startswith(("\t", "\r", "\n")) else cell
