"""Run the layers that several settings have in common only once for a batch.

Settings with the same merging have the same hidden states until the first of them starts to prune, after its layer
`l1`. So a setting can start from the states that an earlier setting left at that layer.
"""

from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from torch import Tensor

from aim_tune.config import AimConfig
from aim_tune.runtime.patch import patched
from aim_tune.runtime.state import ForwardState
from aim_tune.runtime.tokens import Tokens
from analytic.families.family import Numbers
from analytic.steps.step import Stage


class PrefixCache:
    """For one batch, with no KV cache. To bound its memory, it keeps only the states of the setting that ran last."""

    def __init__(self, configs: Iterable[AimConfig] = ()) -> None:
        self.configs = sorted(configs, key=lambda config: (config.key(Stage.PROMPT), -(config.l1 or float("inf"))))
        """In the order to run them. The largest `l1` goes first, because it passes the states that the others need."""
        self.forks = {config.l1 for config in self.configs}
        """The layers after which some setting starts to prune. Only their outputs are kept."""
        self.token_layers = 0
        """The work done so far: tokens summed over the layers that really ran."""
        self.merged: dict[Hashable, tuple[Tokens, Tensor]] = {}
        self.states: dict[tuple[Hashable, ...], tuple[Any, ...]] = {}

    def apply(self, model: Any, config: AimConfig) -> AbstractContextManager[Any]:
        """As `aim_tune.apply`, but skip the layers that an earlier setting has run."""
        return patched(model, config, partial(_CachedState, self))

    def note_prompt(self, embeds: Tensor, frames: Numbers) -> None:
        """Called with the unmerged prompt, and each token's frame."""

    def note_layer(self, tokens: Tokens) -> None:
        """Called with the tokens of each layer that runs."""
        self.token_layers += tokens.column.numel()


class _CachedState(ForwardState):
    def __init__(self, cache: PrefixCache, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.cache, self.prefix = cache, self.config.key(Stage.PROMPT)

    def merge(self, embeds: Tensor, live: Tensor, arguments: dict[str, Any]) -> tuple[Tokens, Tensor]:
        if self.prefix not in self.cache.merged:
            self.cache.merged = {self.prefix: super().merge(embeds, live, arguments)}
            self.cache.note_prompt(embeds, self.frames)
        return self.cache.merged[self.prefix]

    def start(self, *arguments: Any) -> None:
        super().start(*arguments)
        # An entry for each layer, with all that decides its input. Settings share the layers up to where these differ.
        self.path = tuple(
            (self.prefix, counts, self.config.ranker if number in self.ranked_cuts else None)
            for number, counts in enumerate(self.counts)
        )
        self.cache.states = {path: kept for path, kept in self.cache.states.items() if path == self.path[: len(path)]}
        self.skipped = max(map(len, self.cache.states), default=0)

    def run_layer(self, number: int, forward: Callable[..., Tensor], hidden: Tensor, kwargs: dict[str, Any]) -> Tensor:
        if number < self.skipped:
            hidden, self.tokens, self.attention, self.scores = self.cache.states[self.path[: self.skipped]]
            return hidden
        hidden = super().run_layer(number, forward, hidden, kwargs)
        self.cache.note_layer(self.tokens)
        if number + 1 in self.cache.forks:
            self.cache.states[self.path[: number + 1]] = (hidden, self.tokens, self.attention, self.scores)
        return hidden

    def is_read(self, number: int) -> bool:
        """Always keep a layer's attention, because another setting may rank by it even if this one does not."""
        return True
