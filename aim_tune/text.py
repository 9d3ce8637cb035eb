"""Print untrusted text safely, and build the terminal's tables."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table


def printable(text: str) -> str:
    """Replace control characters with spaces, so that an output or a file's name cannot send terminal escape codes."""
    return "".join(char if char.isprintable() else " " for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def plain_console() -> Console:
    """A console that never reads users' text as markup. Piped output gets a wide page, so that tables do not wrap."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 160
    return console


def table_of(rows: Sequence[Sequence[str]], left: int = 1) -> Table:
    """The first row is the header. The first `left` columns hold words, and the others numbers."""
    table = Table(box=None, pad_edge=False)
    for place, header in enumerate(rows[0]):
        # Long headers take two lines, so that the columns stay narrow.
        text = header.replace(" ", "\n", 1) if place >= left else header
        table.add_column(text, justify="left" if place < left else "right", no_wrap=place >= left)
    for row in rows[1:]:
        table.add_row(*map(printable, row))
    return table
