"""The tokens that a layer receives, and the merge that makes the first layer's."""

from dataclasses import dataclass, replace
from typing import Any, Self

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
        keep = torch.where(self.visual, visual, self.live)
        index = left_padded(keep, max(self._lengths(counts)))
        numbers = _gathered(index, column=self.column, slot=self.slot, ordinal=self.ordinal, block=self.block)
        marks = _gathered(index, live=keep, visual=visual, voters=self.voters & keep)
        return replace(self, visual_counts=counts, **numbers, **marks), index

    def _lengths(self, visual_counts: tuple[int, ...]) -> list[int]:
        return [text + visual for text, visual in zip(self.text_counts, visual_counts, strict=True)]


def _gathered(index: Tensor, **tensors: Tensor) -> dict[str, Any]:
    """Gather tensors of one type at `index`, in two operations however many they are."""
    together = torch.stack(list(tensors.values())).gather(2, index.expand(len(tensors), -1, -1))
    return dict(zip(tensors, together, strict=True))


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
    # Copies to and from the device wait for it, so they all come before its work.
    text_counts = tuple((live.cpu().numpy() & (frames < 0)).sum(axis=1).tolist())
    groups, block = _frames_by_size(frames), torch.from_numpy(frames).to(device)
    on_device = [torch.from_numpy(group).to(device) for group in groups]

    flat, survives = features.flatten(0, 1), live.new_zeros(live.numel())
    merged, counts = [], np.zeros(len(frames), np.int64)
    for group, places in zip(groups, on_device, strict=True):
        size = group.shape[1]
        np.add.at(counts, group[:, 0] // frames.shape[1], config.merged_count(size))
        if config.merged_count(size) == size:
            survives.index_fill_(0, places.flatten(), True)
            continue
        for chunk in places.split(runs_at_a_time(size * flat.shape[1], "cpu" if embeds.is_cpu else "gpu")):
            values, origin = merge_frames(take(flat[None], chunk), width, config)
            kept = chunk.gather(1, origin).flatten()
            survives.index_fill_(0, kept, True)
            merged.append((kept, values.flatten(0, 1)))

    numbers = torch.arange(frames.size, device=device)
    column = numbers[: frames.shape[1]].expand(frames.shape)
    everything = Tokens(column, column, column, live, block >= 0, voters, block, text_counts, ())
    tokens, index = everything.only(survives.view(live.shape), tuple(counts.tolist()))

    features = take(features, index)
    # From a place in the flattened input to that token's place in the flattened result.
    moved_to = numbers.new_empty(frames.shape).scatter_(1, index, numbers[: index.numel()].view(index.shape)).flatten()
    for kept, values in merged:
        features.flatten(0, 1).index_copy_(0, moved_to[kept], values)
    slot = column[:, : index.shape[1]]
    return replace(tokens, slot=slot, ordinal=tokens.live.cumsum(dim=1) - 1 if tokens.padded else slot), features


def _frames_by_size(frames: Numbers) -> list[Numbers]:
    """For each size of frame, [frames, size]: the places of their tokens in the flattened batch."""
    numbers = frames.ravel()
    members = np.argsort(numbers, kind="stable")[np.count_nonzero(numbers < 0) :]
    _, starts, sizes = np.unique(numbers[members], return_index=True, return_counts=True)
    return [members[starts[sizes == size][:, None] + np.arange(size)] for size in np.unique(sizes)]
