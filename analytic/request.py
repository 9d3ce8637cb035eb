"""One prompt, reduced to the sizes that decide its cost."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    frames: tuple[int, ...]
    """The visual tokens of each frame or tile, before merging."""
    text_tokens: int
    """Every token that is never reduced: text, separators, newlines and timestamps."""
    patches: tuple[int, ...] = ()
    """The length of each sequence that goes through the vision encoder."""
    windows: tuple[tuple[int, int], ...] = ()
    """For an encoder with windowed layers: each window length, with the number of windows that have it."""
    projected_tokens: int | None = None
    """The rows that go through the projector, where pooling or unpadding makes them more than the visual tokens."""
    grids: tuple[tuple[int, int], ...] = ()
    """For an encoder that takes any size: the rows and columns of each frame's tokens."""

    @property
    def token_grids(self) -> tuple[tuple[int, int], ...]:
        """`grids`, or for a request that was stored without them, the nearest to squares."""
        return self.grids or tuple((math.isqrt(tokens), tokens // math.isqrt(tokens)) for tokens in self.frames)

    @property
    def tokens(self) -> int:
        """The prompt's length before merging."""
        return sum(self.frames) + self.text_tokens
