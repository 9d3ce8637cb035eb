"""Text for the CSV files that we write."""


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return (
        f"'{cell}" if cell.startswith(("\t", "\r", "\n")) or cell.lstrip().startswith(tuple("=+-@＝＋－＠")) else cell
    )  # noqa: RUF001
