"""Ward's merge in rounds, written the slow and obvious way and sharing no code with the product."""

import torch


def plain_ward(tokens, keep, pace=8):
    """Merge one frame. Returns each survivor's original index, and its weights over the original tokens."""
    tokens = tokens.double()
    groups = {index: [index] for index in range(len(tokens))}
    while len(groups) > keep:
        alive = list(groups)
        means = {index: tokens[members].mean(dim=0) for index, members in groups.items()}
        matches = []
        for source in alive[0::2]:
            costs = {}
            for other in alive[1::2]:
                m, n = len(groups[source]), len(groups[other])
                costs[other] = m * n / (m + n) * (means[source] - means[other]).square().sum().item()
            best = min(costs, key=costs.get)
            matches.append((costs[best], source, best))
        for _, source, destination in sorted(matches)[: min(max(1, len(alive) // pace), len(alive) - keep)]:
            groups[destination] += groups.pop(source)
    weights = torch.zeros(keep, len(tokens), dtype=torch.float64, device=tokens.device)
    for row, members in enumerate(groups.values()):
        weights[row, members] = 1 / len(members)
    return list(groups), weights
