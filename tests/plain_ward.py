"""Ward's merge in rounds, written the slow and obvious way and sharing no code with the product."""

import torch


def plain_ward(tokens, keep, pace=8):
    """Merge one frame. Returns each survivor's original index, and its weights over the original tokens."""
    tokens = tokens.double()
    groups = {index: [index] for index in range(len(tokens))}
    # Equal tokens count as this far apart, and a little more for each survivor between them.
    least = 2**-16 * tokens.var(dim=0, correction=0).sum().item()
    while len(groups) > keep:
        alive = list(groups)
        means = {index: tokens[members].mean(dim=0) for index, members in groups.items()}
        matches = []
        for source in alive[0::2]:
            costs = {}
            for other in alive[1::2]:
                m, n = len(groups[source]), len(groups[other])
                gap = abs(alive.index(source) - alive.index(other)) / len(tokens)
                distance = max((means[source] - means[other]).square().sum().item(), least * (1 + gap))
                costs[other] = m * n / (m + n) * distance
            best = min(costs, key=costs.get)
            matches.append((costs[best], source, best))
        for _, source, destination in sorted(matches)[: min(max(1, len(alive) // pace), len(alive) - keep)]:
            groups[destination] += groups.pop(source)
    weights = torch.zeros(keep, len(tokens), dtype=torch.float64, device=tokens.device)
    for row, members in enumerate(groups.values()):
        weights[row, members] = 1 / len(members)
    return list(groups), weights
