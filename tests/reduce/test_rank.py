from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aim_tune.reduce.attention import LayerAttention, Visibility
from aim_tune.reduce.prune import best_visual
from aim_tune.reduce.rank import RANKERS
from analytic.steps.prune import RANKER_NAMES
from tests.reference import plain_pagerank


def attention_of(queries, keys, visual, padding=0, answer=0, blocks=None, past=0):
    """The same prompt, with noise before it as padding and after it as an answer."""

    def framed(tensor):
        before, after = (torch.randn(1, tensor.shape[1], count, 8) for count in (padding, answer))
        return torch.cat([before, tensor, after], dim=2)

    place = torch.arange(-padding, len(visual) + answer)[None]
    pad = torch.nn.functional.pad
    visibility = Visibility(
        past=past,
        live=place >= 0 if padding else None,
        blocks=None if blocks is None else pad(blocks, (padding, answer), value=-1)[None],
    )
    voters = (place >= 0) & (place < len(visual))
    return LayerAttention(
        framed(queries), framed(keys), 0.3, visibility, voters, pad(visual, (padding, answer))[None], place
    )


def prompt(tokens, seed=0):
    torch.manual_seed(seed)
    return torch.randn(1, 4, tokens, 8), torch.randn(1, 2, tokens, 8), torch.arange(tokens) < tokens // 2


def logits_of(queries, keys, seen):
    return (queries @ keys.repeat_interleave(2, dim=1).mT * 0.3)[0].masked_fill(~seen, -torch.inf)


@given(st.integers(2, 40), st.integers(1, 12), st.integers(0, 3), st.booleans(), st.integers(0, 99))
def test_streamed_pagerank_equals_the_whole_matrix(tokens, rows, padding, both_ways, seed):
    queries, keys, visual = prompt(tokens, seed)
    seen = torch.ones(tokens, tokens, dtype=torch.bool).tril()
    blocks = torch.where(visual, torch.arange(tokens) // 5, -1) if both_ways else None
    if both_ways:
        seen |= (blocks[:, None] == blocks) & visual
    with patch("aim_tune.reduce.pagerank.rank_rows", return_value=rows):
        scores = RANKERS["pagerank"](attention_of(queries, keys, visual, padding, blocks=blocks))[0, padding:]
    torch.testing.assert_close(scores, plain_pagerank(logits_of(queries, keys, seen)).float(), rtol=2e-4, atol=1e-28)


@pytest.mark.parametrize(
    ("name", "tokens", "voters"), [("question", 20, 10), ("question", 100, 32), ("last-token", 20, 1)]
)
def test_text_rankers_average_the_last_rows(name, tokens, voters):
    queries, keys, visual = prompt(tokens)
    weights = logits_of(queries, keys, torch.ones(tokens, tokens, dtype=torch.bool).tril()).softmax(dim=-1)
    scores = RANKERS[name](attention_of(queries, keys, visual))[0]
    torch.testing.assert_close(scores, weights[:, -voters:].mean(dim=(0, 1)))


@pytest.mark.parametrize("name", RANKER_NAMES)
def test_padding_and_answers_never_vote(name):
    alone = RANKERS[name](attention_of(*prompt(20)))
    framed = RANKERS[name](attention_of(*prompt(20), padding=3, answer=4))
    torch.testing.assert_close(framed[:, 3:-4], alone, rtol=1e-4, atol=1e-28)


def test_a_cached_prefix_does_not_change_the_order():
    queries, keys, visual = prompt(24)
    whole = RANKERS["pagerank"](attention_of(queries, keys, visual))[:, 4:]
    later = RANKERS["pagerank"](attention_of(queries[:, :, 4:], keys, visual[4:], past=4))
    torch.testing.assert_close(later * 20, whole * 24, rtol=1e-4, atol=1e-28)


@given(st.lists(st.tuples(st.sampled_from([0.0, 0.5, 1.0]), st.booleans()), min_size=1, max_size=30), st.data())
def test_the_best_survive_and_ties_follow_the_golden_ratio(tokens, data):
    scores, visual = (torch.tensor([column]) for column in zip(*tokens, strict=True))
    count = data.draw(st.integers(0, int(visual.sum())))
    kept = best_visual(scores, visual, torch.arange(len(tokens))[None], torch.tensor([count]))
    order = sorted((-score, place * (1 + 5**0.5) / 2 % 1, place) for place, (score, seen) in enumerate(tokens) if seen)
    assert kept[0].nonzero().flatten().tolist() == sorted(place for *_, place in order[:count])
