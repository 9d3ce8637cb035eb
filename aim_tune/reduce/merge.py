"""Merge similar tokens within a frame, by rounds of bipartite matching."""

import torch
from torch import Tensor


def merge(frames: Tensor, keep: int, match_width: int | None = None, weighted: bool = False) -> tuple[Tensor, Tensor]:
    """Merge [frames, tokens, width] down to `keep` tokens a frame, which stay in spatial order.

    Returns the survivors [frames, keep, width] and the index that each came from [frames, keep].
    Similarity reads the first `match_width` channels; the rest are averaged along with them.
    Of equal matches the earlier token wins. If `weighted`, a survivor is the mean of all its original tokens, as in
    ToMe, and not a mean of earlier means.
    """
    tokens = frames.to(torch.promote_types(frames.dtype, torch.float32))
    origin = torch.arange(frames.shape[1], device=frames.device).expand(frames.shape[:2])
    match_width = match_width or frames.shape[2]
    if weighted:  # Sums match as means do. A last channel counts their members.
        tokens = torch.nn.functional.pad(tokens, (0, 1), value=1.0)
    with torch.autocast(frames.device.type, enabled=False):
        while (count := tokens.shape[1]) > keep:
            tokens, survivors = _round(tokens, min(count // 2, count - keep), match_width, weighted)
            origin = origin.gather(1, survivors)
    return (tokens[..., :-1] / tokens[..., -1:] if weighted else tokens).to(frames.dtype), origin


def _round(tokens: Tensor, remove: int, match_width: int, sums: bool) -> tuple[Tensor, Tensor]:
    """Average, or add, the `remove` best-matched even tokens into their odd partners."""
    frames, count, width = tokens.shape
    sources, destinations = tokens[:, 0::2], tokens[:, 1::2]
    matched = tokens[..., :match_width]
    length = torch.linalg.vector_norm(matched, dim=-1).clamp_min(1e-12)
    similarity, partner = (matched[:, 0::2] @ matched[:, 1::2].mT / length[:, None, 1::2]).max(dim=-1)
    order = (similarity / length[:, 0::2]).argsort(dim=1, descending=True, stable=True)
    leaves = torch.zeros_like(partner, dtype=torch.bool).scatter_(1, order[:, :remove], True)

    # A product with the assignment matrix, unlike a scatter-add, gives the same sums on every GPU run.
    slots = torch.arange(count // 2, device=tokens.device)
    joins = ((partner[:, None] == slots[:, None]) & leaves[:, None]).to(tokens.dtype)  # [frames, destination, source]
    joined = torch.baddbmm(destinations, joins, sources)
    if not sums:
        joined.div_(joins.sum(dim=-1, keepdim=True) + 1)

    odd = (2 * slots + 1).expand(frames, -1)
    if remove == sources.shape[1]:
        return joined, odd
    survivors = torch.cat([odd, 2 * order[:, remove:]], dim=1).sort(dim=1).values
    updated = tokens.slice_scatter(joined, dim=1, start=1, step=2)
    return updated.gather(1, survivors[..., None].expand(-1, -1, width)), survivors
