"""The tokens that a layer receives, and the merge that makes the first layer's."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from aim_tune.config import AimConfig
from aim_tune.reduce.merge import merge, merged_into
from aim_tune.reduce.prune import left_padded, take
from aim_tune.reduce.ward import ward_merge
from analytic.families.family import Numbers
from analytic.steps.merge import runs_at_a_time


@dataclass(frozen=True)
class Tokens:
    """A left-padded batch of surviving tokens. Every tensor is [batch, tokens]."""

    column: Tensor
    """Where each token stands in the caller's input."""
    slot: Tensor
    """Where it stands in the first layer's input."""
    ordinal: Tensor
    """Its place in the merged prompt, not counting padding."""
    live: Tensor
    visual: Tensor
    voters: Tensor
    block: Tensor
    """Its frame's number, or -1."""
    text_counts: tuple[int, ...]
    visual_counts: tuple[int, ...]
    """The counts of each row are kept on the host, so that no layer waits for the device."""

    @property
    def padded(self) -> bool:
        return min(self._lengths(self.visual_counts)) < self.column.shape[1]

    def only(self, visual: Tensor, counts: tuple[int, ...]) -> tuple[Self, Tensor]:
        """Keep the text and the `visual` tokens, of which the rows have `counts`. Also returns the gather index."""
        keep = self.live & (visual | ~self.visual)
        index = left_padded(keep, max(self._lengths(counts)))
        marked = replace(self, live=keep, visual=visual, voters=self.voters & keep)
        tensors = {field.name: getattr(marked, field.name) for field in fields(self) if field.type is Tensor}
        return replace(self, visual_counts=counts, **{k: v.gather(1, index) for k, v in tensors.items()}), index

    def _lengths(self, visual_counts: tuple[int, ...]) -> list[int]:
        return [text + visual for text, visual in zip(self.text_counts, visual_counts, strict=True)]


def merge_frames(frames: Tensor, match_width: int, config: AimConfig) -> tuple[Tensor, Tensor]:
    """Merge [frames, tokens, width] as `config` says. Returns the survivors, and the index that each came from."""
    keep = config.merged_count(frames.shape[1])
    if config.merge == "ward":
        merged = ward_merge(frames, keep, match_width)
        return merged.means, merged.origin
    return merge(frames, keep, match_width, config.weighted)


def token_survivors(frames: Tensor, config: AimConfig) -> Tensor:
    """For each token of [frames, tokens, width], the index of the token that `merge_frames` merges it into."""
    keep = config.merged_count(frames.shape[1])
    if config.merge == "ward":
        merged = ward_merge(frames, keep)
        return merged.origin.gather(1, merged.survivor)
    return merged_into(frames, keep, config.weighted)


def merge_prompt(
    embeds: Tensor, extras: Tensor | None, frames: Numbers, live: Tensor, voters: Tensor, config: AimConfig
) -> tuple[Tokens, Tensor]:
    """Merge every frame of `embeds` [batch, tokens, width], and drop the padding that no row needs.

    `extras` [batch, tokens, more] is merged with the same matching, and follows the embeddings in the result.
    """
    device, width = embeds.device, embeds.shape[-1]
    features = embeds if extras is None else torch.cat([embeds, extras], dim=-1)
    flat, numbers = features.flatten(0, 1), frames.ravel()
    members = np.argsort(numbers, kind="stable")[np.count_nonzero(numbers < 0) :]
    _, starts, sizes = np.unique(numbers[members], return_index=True, return_counts=True)

    kept, merged = [], []
    counts = np.zeros(len(frames), np.int64)
    for size in np.unique(sizes).tolist():
        same_size, keep = members[starts[sizes == size][:, None] + np.arange(size)], config.merged_count(size)
        np.add.at(counts, same_size[:, 0] // frames.shape[1], keep)
        step = runs_at_a_time(size * flat.shape[1], "cpu" if embeds.is_cpu else "gpu")
        for index in torch.from_numpy(same_size).to(device).split(step):
            values, origin = merge_frames(take(flat[None], index), width, config)
            kept.append(index.gather(1, origin).flatten())
            merged.append(values.flatten(0, 1))

    block = torch.from_numpy(frames).to(device)
    column = torch.arange(frames.shape[1], device=device).expand(frames.shape)
    text_counts = tuple((live & (block < 0)).sum(dim=1).tolist())
    everything = Tokens(column, column, column, live, block >= 0, voters, block, text_counts, ())
    where = torch.cat(kept) if kept else column.new_zeros(0)
    survives = live.new_zeros(live.numel()).index_fill_(0, where, True).view(live.shape)
    tokens, index = everything.only(survives, tuple(counts.tolist()))

    features = take(features, index)
    if merged:
        # The survivors stand in the same order as their places in the flattened input.
        slots = tokens.visual.flatten().nonzero()[:, 0]
        features.flatten(0, 1).index_copy_(0, slots[where.argsort().argsort()], torch.cat(merged))
    slot = torch.arange(index.shape[1], device=device).expand(index.shape)
    return replace(tokens, slot=slot, ordinal=tokens.live.cumsum(dim=1) - 1), features
