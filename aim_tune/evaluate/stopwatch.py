"""Time whole requests, with the vision encoder, as a user's program would send them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.clock import now_ms
from aim_tune.evaluate.evaluator import Evaluator, as_too_large
from aim_tune.evaluate.prompts import conversation
from aim_tune.inputs import prepare
from aim_tune.runtime.patch import apply


def time_in_turns(
    evaluator: Evaluator, warm_up: Item, items: Sequence[Item], configs: Sequence[AimConfig], answer_tokens: int
) -> list[list[list[float]]]:
    """[items][configs]: the ms to the last token and to the first, from preprocessed pixels.

    Each item runs once under each setting, so no shape of its own is warmed up. The order turns round each time.
    """
    for config in configs:
        _time_request(evaluator, warm_up, config, min(2, answer_tokens))
    times = []
    for number, item in enumerate(items):
        order = configs if number % 2 == 0 else configs[::-1]
        own = {config: _time_request(evaluator, item, config, answer_tokens) for config in order}
        times.append([own[config] for config in configs])
    return times


@torch.inference_mode()
def _time_request(evaluator: Evaluator, item: Item, config: AimConfig, answer_tokens: int) -> list[float]:
    model = evaluator.model
    inputs: Any = prepare(evaluator.prompts.processor, conversation(item), config).to(model.device, model.dtype)
    first: list[float] = []

    def note_first_token(_: Tensor, logits: Tensor) -> Tensor:
        if not first:
            first.append(now_ms(model.device))
        return logits

    with as_too_large(), apply(model, config):
        start = now_ms(model.device)
        evaluator.greedy(inputs, answer_tokens, note_first_token, min_new_tokens=answer_tokens)
        return [now_ms(model.device) - start, first[0] - start]
