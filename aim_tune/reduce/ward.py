"""Merge tokens within a frame by Ward's criterion: join the pairs that add the least squared error."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from analytic.ward import BLOCK_TOKENS, PROMPT_PACE, shares_gram, ward_blocks, ward_rounds

_ROUNDING = 2.0**-16
"""A squared distance below this share of the frame's variance is rounding error."""


@dataclass(frozen=True)
class Merged:
    means: Tensor
    """[frames, keep, width]: the survivors in spatial order, each the mean of its members."""
    origin: Tensor
    """[frames, keep]: the token whose place each survivor has."""
    sizes: Tensor
    """[frames, keep]: how many members each has."""
    survivor: Tensor
    """[frames, tokens]: the survivor that each token went into."""


def ward_merge(frames: Tensor, keep: int, match_width: int | None = None, pace: int = PROMPT_PACE) -> Merged:
    """Merge [frames, tokens, width] down to `keep` tokens a frame, removing one token in `pace` in each round.

    In a round, each even token finds the odd token that is cheapest to join, and the cheapest of them join. Joining
    means `a` and `b` of sizes `m` and `n` costs `m·n / (m + n) · |a - b|²`. Distances read the first `match_width`
    channels; the rest are averaged along with them. A long frame is merged in blocks.
    """
    tokens = frames.to(torch.promote_types(frames.dtype, torch.float32))
    with torch.autocast(frames.device.type, enabled=False):
        origin, survivor = _match_blocks(tokens[..., :match_width].detach(), keep, pace)
        members = Members(survivor, keep)
        sizes = members.add(torch.ones_like(tokens[..., :1]))
        means = members.add(tokens) / sizes
    return Merged(means.to(frames.dtype), origin, sizes[..., 0], survivor)


class _Groups:
    """Adds up the tokens that share a label. Unlike a scatter-add, it gives the same sums on every GPU run."""

    def __init__(self, labels: Tensor, distinct: Tensor) -> None:
        """`labels` [frames, tokens] are unique to their frame. `distinct` has each label once, in rising order."""
        ordered, self._order = labels.flatten().sort(stable=True)
        self._starts = torch.searchsorted(ordered, distinct.flatten())

    def add(self, values: Tensor) -> Tensor:
        """From [frames, tokens, width] to [frames, keep, width]."""
        sums = embedding_bag(self._order, values.flatten(0, 1).contiguous(), self._starts, mode="sum")
        return sums.unflatten(0, (len(values), -1))


class Members(_Groups):
    """Adds up the members of each survivor, given each token's survivor [frames, tokens] out of `keep`."""

    def __init__(self, survivor: Tensor, keep: int) -> None:
        everyone = torch.arange(len(survivor) * keep, device=survivor.device)  # the survivors of all frames
        super().__init__(survivor + everyone[::keep, None], everyone)


def _match_blocks(tokens: Tensor, keep: int, pace: int) -> tuple[Tensor, Tensor]:
    """Each survivor's origin [frames, keep], and each token's survivor [frames, tokens]."""
    frames, count, width = tokens.shape
    if count <= BLOCK_TOKENS:
        return _match(tokens, keep, pace)
    origins, survivors = [], []
    start = kept = 0
    for blocks in ward_blocks(count, keep):
        stop = start + blocks.number * blocks.tokens
        origin, survivor = _match(tokens[:, start:stop].reshape(-1, blocks.tokens, width), blocks.keep, pace)
        block = torch.arange(blocks.number, device=tokens.device).repeat(frames)[:, None]
        origins.append((origin + block * blocks.tokens + start).view(frames, -1))
        survivors.append((survivor + block * blocks.keep + kept).view(frames, -1))
        start, kept = stop, kept + blocks.number * blocks.keep
    return torch.cat(origins, dim=1), torch.cat(survivors, dim=1)


def _match(tokens: Tensor, keep: int, pace: int) -> tuple[Tensor, Tensor]:
    """The same for one block of each frame."""
    frames, count, _ = tokens.shape
    if count == keep or count > BLOCK_TOKENS:
        # There is nothing to choose: a block is that long only when it keeps one token.
        places = torch.arange(count, device=tokens.device).expand(frames, -1)
        return (places, places) if count == keep else (places[:, count // 2, None], torch.zeros_like(places))

    # A large common part would cancel in every distance, and take float32's digits with it.
    centred = tokens - tokens.mean(dim=1, keepdim=True)
    rounds = ward_rounds(count, keep, pace)
    sums = _Gram(centred @ centred.mT) if shares_gram(rounds) else _Sums(centred)
    least = _least_distances(sums.squares)
    sizes = torch.ones_like(centred[..., :1])
    origin = places = torch.arange(frames * count, device=tokens.device).view(frames, count)
    into = places.flatten().clone()  # the token that each has joined, or else itself
    for entering, left in rounds:
        cost, partner = _costs(sums, sizes, least).min(dim=2)
        order, leaving = cost.argsort(dim=1, stable=True), entering - left
        before, even, odd = origin, origin[:, 0::2].gather(1, order), origin[:, 1::2]
        into[even[:, :leaving]] = odd.gather(1, partner.gather(1, order[:, :leaving]))
        origin = torch.cat([even[:, leaving:], odd], dim=1).sort(dim=1).values
        if left > keep:
            groups = _Groups(into[before], origin)
            sums, sizes = sums.joined(groups), groups.add(sizes)
    # A token may have joined one that left later. Each pass follows such chains twice as far.
    for _ in range((len(rounds) - 1).bit_length()):
        into = into[into]
    return origin - places[:, :1], torch.searchsorted(origin, into.view(frames, count))


class _Sums:
    """The sum of each survivor's members."""

    def __init__(self, sums: Tensor) -> None:
        self._sums = sums  # [frames, tokens, width]
        self.squares = torch.linalg.vector_norm(sums, dim=2, keepdim=True).square()
        self.products = sums[:, 0::2] @ sums[:, 1::2].mT

    def joined(self, groups: _Groups) -> "_Sums":
        return _Sums(groups.add(self._sums))


class _Gram:
    """The same sums, known only by their products with each other, so that a round costs the same at any width."""

    def __init__(self, gram: Tensor) -> None:
        self._gram = gram  # [frames, tokens, tokens]
        self.squares = gram.diagonal(dim1=1, dim2=2)[..., None]
        self.products = gram[:, 0::2, 1::2]

    def joined(self, groups: _Groups) -> "_Gram":
        return _Gram(groups.add(groups.add(self._gram).mT))


def _least_distances(squares: Tensor) -> Tensor:
    """[frames, even, odd]: what the distance between equal tokens counts as.

    It grows a little with the gap between them, so that a blank area merges with its neighbours, alike on any device.
    """
    count = squares.shape[1]
    places = torch.arange(count, device=squares.device, dtype=squares.dtype)
    gap = (places[0::2, None] - places[1::2]).abs_()
    variance = squares.mean(dim=1, keepdim=True).clamp_min(1e-20)
    return (gap + count) * (variance * (_ROUNDING / count))


def _costs(sums: _Sums | _Gram, sizes: Tensor, least: Tensor) -> Tensor:
    """[frames, even, odd]: the squared error that each join would add."""
    inverse = sizes.reciprocal()
    even, odd = inverse[:, 0::2], inverse[:, 1::2].mT
    # For sums A and B of sizes m and n, |A/m - B/n|² = (A²/m - 2·A·B/n) / m + (B²/n) / n.
    squares = sums.squares * inverse
    bracket = torch.addcmul(squares[:, 0::2], sums.products, odd, value=-2)
    distances = torch.addcmul(squares[:, 1::2].mT * odd, bracket, even)
    return distances.clamp_min_(least[:, : even.shape[1], : odd.shape[2]]).div_(even + odd)
