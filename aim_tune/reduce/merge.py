"""Merge similar tokens within a frame, by rounds of bipartite matching."""

from itertools import pairwise

import torch
from torch import Tensor


def merge(frames: Tensor, keep: int, match_width: int | None = None, weighted: bool = False) -> tuple[Tensor, Tensor]:
    """Merge [frames, tokens, width] down to `keep` tokens a frame, which stay in spatial order.

    Returns the survivors [frames, keep, width] and the index that each came from [frames, keep].
    Similarity reads the first `match_width` channels; the rest are averaged along with them.
    Of equal matches the earlier token wins. If `weighted`, a survivor is the mean of all its original tokens, as in
    ToMe, and not a mean of earlier means.
    """
    means, origins, _ = _rounds(frames, keep, match_width or frames.shape[2], weighted)
    return means, origins[-1]


def merged_into(frames: Tensor, keep: int, weighted: bool = False) -> Tensor:
    """[frames, tokens]: for each token, the index of the survivor that `merge` puts it into. A survivor has its own."""
    _, origins, partners = _rounds(frames, keep, frames.shape[2], weighted)
    into = places = origins[0]
    for (before, after), partner in zip(pairwise(origins), partners, strict=True):
        # Send every even token to its partner, and then put back those that stayed.
        step = places.scatter(1, before[:, 0::2], before[:, 1::2].gather(1, partner)).scatter_(1, after, after)
        into = step.gather(1, into)
    return into


def _rounds(frames: Tensor, keep: int, match_width: int, weighted: bool) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """The survivors, the origins of the tokens at the start and after each round, and each round's partners."""
    tokens = frames.to(torch.promote_types(frames.dtype, torch.float32))
    origins, partners = [torch.arange(frames.shape[1], device=frames.device).expand(frames.shape[:2])], []
    if weighted:  # Sums match as means do. A last channel counts their members.
        tokens = torch.nn.functional.pad(tokens, (0, 1), value=1.0)
    with torch.autocast(frames.device.type, enabled=False):
        while (count := tokens.shape[1]) > keep:
            remove = min(count // 2, count - keep)
            tokens, origin, partner = _round(tokens, origins[-1], remove, match_width, weighted)
            origins.append(origin)
            partners.append(partner)
    return (tokens[..., :-1] / tokens[..., -1:] if weighted else tokens).to(frames.dtype), origins, partners


def _round(tokens: Tensor, origin: Tensor, remove: int, match_width: int, sums: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Average, or add, the `remove` best-matched even tokens into their odd partners.

    Returns the tokens that are left, their origins, and each even token's partner.
    """
    frames, count, width = tokens.shape
    matched = tokens[..., :match_width].detach()
    even, odd = matched[:, 0::2], matched[:, 1::2]
    similarity, partner = (even @ odd.mT).div_(_lengths(odd)[:, None]).max(dim=-1)
    joins = tokens.new_zeros(frames, odd.shape[1], even.shape[1])
    if remove == even.shape[1]:
        return _joined(tokens, joins.scatter_(1, partner[:, None], 1.0), sums), origin[:, 1::2], partner

    order = (similarity / _lengths(even)).argsort(dim=1, descending=True, stable=True)
    leaves = tokens.new_zeros(frames, count)
    leaves[:, 0::2].scatter_(1, order[:, :remove], 1.0)
    joined = _joined(tokens, joins.scatter_(1, partner[:, None], leaves[:, None, 0::2]), sums)
    staying = leaves.argsort(dim=1, stable=True)[:, : count - remove]
    updated = tokens.slice_scatter(joined, dim=1, start=1, step=2)
    return updated.gather(1, staying[..., None].expand(-1, -1, width)), origin.gather(1, staying), partner


def _joined(tokens: Tensor, joins: Tensor, sums: bool) -> Tensor:
    """The odd tokens, with the even ones that `joins` [frames, odd, even] gives them.

    A product with that matrix, unlike a scatter-add, gives the same sums on every GPU run.
    """
    joined = torch.baddbmm(tokens[:, 1::2], joins, tokens[:, 0::2])
    return joined if sums else joined.div_(joins.sum(dim=-1, keepdim=True) + 1)


def _lengths(tokens: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(tokens, dim=-1)
    return lengths.clamp_min_(1e-12)
