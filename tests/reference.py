"""AIM written the slow and obvious way, sharing no code with the product: loops, whole matrices and masks."""

import math
from contextlib import ExitStack
from fractions import Fraction

import torch

from tests.plain_encoder import plain_encoder
from tests.plain_ward import plain_ward


def plain_merge(tokens, keep, weighted=False):
    """Merge one frame. Returns each survivor's original index, and its weights over the original tokens."""
    tokens = tokens.double()
    alive = list(enumerate(torch.eye(len(tokens), dtype=torch.float64, device=tokens.device)))
    while len(alive) > keep:
        vectors = [weights @ tokens for _, weights in alive]
        matches = []
        for source in range(0, len(alive), 2):
            cosines = {
                other: torch.cosine_similarity(vectors[source], vectors[other], dim=0).item()
                for other in range(1, len(alive), 2)
            }
            best = max(cosines, key=cosines.get)
            matches.append((-cosines[best], source, best))
        groups = {place: [weights] for place, (_, weights) in enumerate(alive)}
        for _, source, destination in sorted(matches)[: min(len(alive) // 2, len(alive) - keep)]:
            groups[destination] += groups.pop(source)
        alive = [(alive[place][0], sum(group) / len(group)) for place, group in groups.items()]
        if weighted:
            alive = [(index, weights.sign() / weights.sign().sum()) for index, weights in alive]
    return [index for index, _ in alive], torch.stack([weights for _, weights in alive])


def plain_pagerank(logits):
    """Scores from masked attention logits [heads, tokens, tokens]."""
    matrix = (logits.double() / 0.1).softmax(dim=-1)
    scores = torch.ones_like(matrix[:, :1]) / matrix.shape[-1]
    for _ in range(5):
        scores = scores @ matrix
    return scores[:, 0].square().mean(dim=0).sqrt()


def plain_count(visual, layer, config):
    if config.l1 is None or layer <= config.l1:
        return visual
    last = math.floor(visual * Fraction(str(config.floor)))
    if layer >= config.l2:
        return last
    return last + math.floor((visual - last) * Fraction(config.l2 - layer, config.l2 - config.l1))


class Masked:
    """Runs one unpadded prompt through an eager model at full length, masking what AIM removes.

    `frames` covers the prompt. Tokens after it are an answer, and do not vote.
    """

    def __init__(self, model, config, frames):
        self.model, self.config, self.frames = model, config, frames
        self.decoder = model.get_decoder()

    def logits(self, inputs):
        with ExitStack() as hooks:
            hooks.enter_context(plain_encoder(self.model, self.config.encoder_ratio, self.config.encoder_method))
            hooks.enter_context(self.decoder.register_forward_pre_hook(self._merge, with_kwargs=True))
            for number, layer in enumerate(self.decoder.layers):
                layer.number = number
                hooks.enter_context(layer.register_forward_pre_hook(self._mask, with_kwargs=True))
                if hasattr(layer, "self_attn"):
                    hooks.enter_context(layer.self_attn.register_forward_hook(self._rank))
                else:
                    hooks.enter_context(layer.register_forward_hook(self._spread))
            return self.model(**inputs, use_cache=False).logits[0]

    def _merge(self, module, args, kwargs):
        embeds = kwargs["inputs_embeds"] = kwargs["inputs_embeds"].clone()
        self.length = embeds.shape[1]
        self.frame = self.frames + [-1] * (self.length - len(self.frames))
        self.alive = [column for column, frame in enumerate(self.frame) if frame < 0]
        for frame in set(self.frames) - {-1}:
            columns = [column for column, each in enumerate(self.frames) if each == frame]
            keep = max(1, math.floor(len(columns) * Fraction(str(self.config.ratio))))
            if self.config.merge == "ward":
                survivors, weights = plain_ward(embeds[0, columns], keep)
            else:
                survivors, weights = plain_merge(embeds[0, columns], keep, self.config.weighted)
            kept = [columns[index] for index in survivors]
            embeds[0, kept] = weights.to(embeds) @ embeds[0, columns]
            for level in kwargs.get("deepstack_visual_embeds") or ():
                row = kwargs["visual_pos_masks"][0].cumsum(0) - 1
                level[row[kept]] = weights.to(level) @ level[row[columns]]
            self.alive += kept
        self.alive.sort()
        self.visual = sum(self.frame[column] >= 0 for column in self.alive)
        self.place = [sum(other < column for other in self.alive) for column in range(self.length)]
        if not self.model.config.model_type.startswith(("qwen", "glm")):
            kwargs["position_ids"] = torch.tensor([self.place], device=embeds.device)
        return args, kwargs

    def _mask(self, layer, args, kwargs):
        visual = [column for column in self.alive if self.frame[column] >= 0]
        if (count := plain_count(self.visual, layer.number + 1, self.config)) < len(visual):
            losers = sorted(visual, key=lambda c: (-self.scores[c], self.place[c] * (1 + 5**0.5) / 2 % 1))[count:]
            self.alive = [column for column in self.alive if column not in losers]
        if not hasattr(
            layer, "self_attn"
        ):  # Linear attention and convolutions have no mask, and see only the survivors.
            return (args[0][:, self.alive],), {**kwargs, "attention_mask": None}
        window = getattr(layer.self_attn, "sliding_window", None) or math.inf
        both_ways = self.model.config.model_type == "gemma3"
        if getattr(self.decoder.config, "use_bidirectional_attention", None) == "vision":
            both_ways = window < math.inf

        def sees(row, column):
            near = self.place[row] - self.place[column] < window
            return near and (column <= row or (both_ways and self.frame[row] == self.frame[column] >= 0))

        alive = set(self.alive)
        rows = range(self.length)
        mask = [[0.0 if r == c or (c in alive and sees(r, c)) else -math.inf for c in rows] for r in rows]
        return args, {**kwargs, "attention_mask": torch.tensor([[mask]]).to(args[0])}

    def _spread(self, layer, args, output):
        full = output.new_zeros(1, self.length, output.shape[-1])
        full[:, self.alive] = output
        return full

    def _rank(self, module, args, output):
        voters = [column for column in self.alive if column < len(self.frames)]
        weights = output[1][0][:, voters][:, :, voters]
        if self.config.ranker == "pagerank":
            scores = plain_pagerank(weights.double().log())
        else:
            first = 1 + max((row for row, column in enumerate(voters) if self.frame[column] >= 0), default=0)
            scores = weights[:, first:][:, -{"question": 32, "last-token": 1}[self.config.ranker] :].mean(dim=(0, 1))
        self.scores = dict(zip(voters, scores.tolist(), strict=True))
