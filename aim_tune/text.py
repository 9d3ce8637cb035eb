"""Text from outside, made safe to print."""


def printable(text: str) -> str:
    """A model's output, a server's reply or a file's name must not drive the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
