"""Other ways to merge and prune, swapped into the runtime for a comparison. None of them is part of the product."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from math import isqrt
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from aim_tune.reduce.prune import best_visual
from aim_tune.runtime import decoder, state, tokens
from aim_tune.runtime.state import ForwardState
from analytic.families.family import Numbers


def _pool(frames: Tensor, keep: int, *_: Any) -> tuple[Tensor, Tensor]:
    count, side = frames.shape[1], isqrt(frames.shape[1])
    pooled = torch.nn.functional.adaptive_avg_pool2d(frames.mT.unflatten(2, (side, side)).float(), isqrt(keep))
    origin = torch.arange(keep, device=frames.device) * count // keep
    return pooled.flatten(2).mT.to(frames.dtype), origin.expand(len(frames), -1)


def _own_positions(*arguments: Any, number: Callable[..., Tensor] = decoder._positions) -> Tensor:
    *others, _ = arguments
    return number(*others, True)


def _one_frame(*arguments: Any, find: Callable[..., Numbers] = state.find_frames) -> Numbers:
    frames = find(*arguments)
    return np.where(frames < 0, -1, np.arange(len(frames))[:, None])


def _cut_text_too(forward_state: ForwardState, number: int, cut: Callable[..., Tensor] = ForwardState._cut) -> Tensor:
    """As many tokens go, but the worst of the whole prompt. Its last token stays, to give the answer."""
    held = forward_state.tokens
    assert forward_state.attention is not None
    open_to_cut = held.voters & (held.voters.cumsum(dim=1) < held.voters.sum(dim=1, keepdim=True))
    counts = torch.tensor(held.visual_counts, device=held.live.device)
    worst = best_visual(-forward_state._rank(forward_state.attention), open_to_cut, held.ordinal, counts)
    forward_state.tokens = replace(held, visual=worst)
    return cut(forward_state, number)


VARIANTS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "pooling": lambda: patch.object(tokens, "merge", _pool),
    "original-positions": lambda: patch.object(decoder, "_positions", _own_positions),
    "across-frames": lambda: patch.object(state, "find_frames", _one_frame),
    "text-too": lambda: patch.object(ForwardState, "_cut", _cut_text_too),
}
