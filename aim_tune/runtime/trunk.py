"""Layers that several settings share on one batch, kept so that each is computed once."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from aim_tune.reduce.attention import LayerAttention
from aim_tune.runtime.families import Numbers
from aim_tune.runtime.tokens import Tokens


@dataclass(frozen=True)
class Stage:
    """The state between two layers."""

    tokens: Tokens
    hidden: Tensor
    attention: LayerAttention | None = None
    """The latest attention over these very tokens, if a cut may need it."""
    scores: Tensor | None = None
    """The scores of the last cut, which linear-attention layers reuse because they have none of their own."""


@dataclass
class Trunk:
    """The stages along the current branch of the tree of schedules. One trunk serves one batch, with no KV cache."""

    forks: frozenset[int]
    """The depths at which settings may part ways."""
    token_layers: int = 0
    """The work done so far: tokens summed over the layers that really ran."""
    merged: dict[Hashable, tuple[Tokens, Tensor]] = field(default_factory=dict)
    _stages: dict[tuple[Hashable, ...], Stage] = field(default_factory=dict)

    @classmethod
    def forking_at(cls, depths: Iterable[int | None]) -> "Trunk":
        return cls(frozenset(depth for depth in depths if depth))

    def note_prompt(self, embeds: Tensor, frames: Numbers) -> None:
        """Called with the unmerged prompt, and each token's frame."""

    def note_layer(self, tokens: Tokens) -> None:
        """Called with the tokens of each layer that runs."""
        self.token_layers += tokens.column.numel()

    def resume(self, path: Sequence[Hashable]) -> tuple[int, Stage | None]:
        """The deepest kept stage on `path`, which has one step for each layer. Other branches are forgotten."""
        self._stages = {steps: stage for steps, stage in self._stages.items() if steps == tuple(path[: len(steps)])}
        deepest = max(self._stages, key=len, default=())
        return len(deepest), self._stages.get(deepest)

    def keep(self, path: Sequence[Hashable], stage: Stage) -> None:
        self._stages[tuple(path)] = stage
