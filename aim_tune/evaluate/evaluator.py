"""Run the real patched model on items: `generate()` for answers, and shared teacher-forced passes for a search."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.features import Features
from aim_tune.evaluate.lengths import AnswerLengths, Stop
from aim_tune.evaluate.loading import end_tokens
from aim_tune.evaluate.outcomes import ALTERNATIVES, Judge, Outcome
from aim_tune.evaluate.prefix_cache import PrefixCache
from aim_tune.evaluate.prompts import Prompts
from aim_tune.results.holdout import Answer
from aim_tune.runtime.patch import apply
from analytic.errors import InputError

Value = TypeVar("Value")

# Past this a batch is no faster for each item.
_BATCH_TOKENS = {"cpu": 4096, "other": 65536}
_LOGIT_ROWS = 256
"""Logits are as wide as the vocabulary, so a long answer's are built a part at a time."""
_REASONING_MARKS = ("<think>", "</think>")


class TooLarge(InputError):
    """Even a single item runs out of memory."""


@contextmanager
def as_too_large() -> Iterator[None]:
    """Torch's own error would stop one process, and leave the others waiting for it."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise TooLarge("This machine's GPU ran out of memory. Lower `frames` or `image_size`.") from None


class Evaluator:
    def __init__(self, model: Any, lengths: AnswerLengths, revision: str) -> None:
        self.model, self.lengths, self.prompts = model, lengths, lengths.prompts
        self.features = Features(model, self.prompts, revision)
        self.batch_tokens = _batch_tokens(model, self.prompts)
        self.token_layers = 0
        """The work of all teacher-forced passes: tokens, padding included, summed over the layers that ran."""
        self.ends = end_tokens(model, self.prompts.processor)
        added = self.prompts.processor.tokenizer.added_tokens_decoder
        # Some tokenizers count the marks of reasoning as special, and without them it would pass for the answer.
        self.unspoken = {n for n, token in added.items() if token.special and token.content not in _REASONING_MARKS}

    def generate(
        self, items: Sequence[Item], config: AimConfig, unreduced: Sequence[Answer] | None = None
    ) -> list[Answer]:
        """Greedy answers. Given the `unreduced` model's, they come with the likeliest tokens of the first step only."""
        references: Sequence[Answer | None] = unreduced or [None] * len(items)
        most = {item: self.lengths.most(item, each) for item, each in zip(items, references, strict=True)}
        # A long answer needs memory too, but most answers are far from their limit, and a full batch is split.
        return self._in_batches(
            items, config.preprocessing, 0, lambda batch: self._generate(batch, config, most, not unreduced)
        )

    def force(
        self, items: Sequence[Item], judges: Sequence[Judge], configs: Sequence[AimConfig]
    ) -> list[list[Outcome]]:
        """[items][configs], for configs that share their encoder's features."""
        judge_of, steps = dict(zip(items, judges, strict=True)), max(len(judge.tokens) for judge in judges)
        return self._in_batches(
            items, configs[0].preprocessing, steps, lambda batch: self._force(batch, judge_of, configs)
        )

    def greedy(
        self, inputs: Mapping[str, Any], most_tokens: int, watch: Callable[[Tensor, Tensor], Tensor], **options: Any
    ) -> Tensor:
        """`generate()`, whatever the checkpoint's own defaults. `watch` sees the logits of each step."""
        return self.model.generate(
            **inputs,
            max_new_tokens=most_tokens,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            use_cache=True,
            cache_implementation="dynamic",
            eos_token_id=self.ends,
            pad_token_id=self.features.pad_id,
            logits_processor=[watch],
            **options,
        )

    def decode(self, tokens: list[int]) -> str:
        """The text up to the end token, with the <think> that the chat template may have opened."""
        spoken = [
            token for token in takewhile(lambda token: token not in self.ends, tokens) if token not in self.unspoken
        ]
        text = self.prompts.processor.tokenizer.decode(spoken)
        return f"<think>{text}" if self.prompts.opens_reasoning else text

    def _in_batches(
        self,
        items: Sequence[Item],
        preprocessing: AimConfig,
        answer_tokens: int,
        run: Callable[[Sequence[Item]], list[Value]],
    ) -> list[Value]:
        results: list[Value] = []
        longest = max(self.prompts.tokens(item, preprocessing) for item in items) + answer_tokens
        at_first = self.batch_tokens
        while len(results) < len(items):
            batch = items[len(results) :][: max(1, self.batch_tokens // longest)]
            try:
                results += run(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    self.batch_tokens = at_first  # other settings may still fit in whole batches
                    raise TooLarge(
                        f"Row {batch[0].row} does not fit in this machine's GPU memory. Lower `frames` or `image_size`."
                    ) from None
                self.batch_tokens = len(batch) // 2 * longest
        return results

    @torch.inference_mode()
    def _generate(
        self, items: Sequence[Item], config: AimConfig, most: dict[Item, int], notes_all: bool
    ) -> list[Answer]:
        inputs = self.features.batch(items, config.encoding)
        stop = Stop(
            inputs["input_ids"].shape[1], self.ends, [*map(self.lengths.least, items)], [most[item] for item in items]
        )
        steps: list[tuple[Tensor, Tensor]] = []

        def note_alternatives(_: Tensor, logits: Tensor) -> Tensor:
            if notes_all or not steps:  # one step shows an overflow
                # Lifting greedy's own choice keeps it first when sixteen-bit logits tie.
                tokens = logits.scatter(1, logits.max(dim=1, keepdim=True)[1], torch.inf).topk(ALTERNATIVES).indices
                steps.append((tokens, _probabilities(logits, tokens)))
            return logits

        with apply(self.model, config):
            sequences = self.greedy(inputs, max(stop.lengths), note_alternatives, stopping_criteria=[stop])
        tokens, probabilities = (torch.stack(column, dim=1) for column in zip(*steps, strict=True))
        answers = []
        for row, said in enumerate(sequences[:, stop.prompt_tokens :].tolist()):
            said = said[: stop.lengths[row]]
            end = stop.end_of(said)
            # Of an answer that never ends, other settings are held to the start alone.
            noted = end or stop.least[row]
            alternatives = tokens[row, :noted].tolist(), probabilities[row, :noted].double().round(decimals=7).tolist()
            answers.append(Answer(self.decode(said), end is None, *alternatives))
        if stop.stragglers:
            again = self._generate([items[row] for row in stop.stragglers], config, most, notes_all)
            for row, answer in zip(stop.stragglers, again, strict=True):
                answers[row] = answer
        return answers

    @torch.inference_mode()
    def _force(
        self, items: Sequence[Item], judge_of: dict[Item, Judge], configs: Sequence[AimConfig]
    ) -> list[list[Outcome]]:
        judges = [judge_of[item] for item in items]
        inputs = self.features.batch(items, configs[0].encoding)
        tokens = pad_sequence([torch.from_numpy(judge.tokens) for judge in judges], True, self.features.pad_id)
        tokens = tokens.to(self.model.device)  # [batch, steps, alternatives]
        steps = tokens.shape[1]
        lengths = [len(judge.tokens) for judge in judges]
        real = torch.arange(steps) < torch.tensor(lengths)[:, None]

        # What pads a short answer stays unmasked: it comes last, where nothing that we read can see it.
        forced = tokens[:, :-1, 0].clone()
        for kind in inputs["mm_encoder_outputs"]:  # an answer's placeholder id must not be counted as media
            forced[forced == getattr(self.model.config, f"{kind}_token_id")] = self.features.pad_id
        answer = pad(torch.ones_like(forced, dtype=torch.bool), (inputs["input_ids"].shape[1], 0))
        inputs["input_ids"] = torch.cat([inputs["input_ids"], forced], dim=1)
        for name in inputs.keys() & {"attention_mask", "token_type_ids", "mm_token_type_ids"}:
            inputs[name] = pad(inputs[name], (0, steps - 1), value=int(name == "attention_mask"))

        prefix_cache = PrefixCache(configs)
        outcomes: dict[AimConfig, list[Outcome]] = {}
        for config in prefix_cache.configs:
            with prefix_cache.apply(self.model, config):
                hidden = self.model.base_model(**inputs, use_cache=False, aim_answer=answer).last_hidden_state
            probabilities, greedy = self._read_head(hidden[:, -steps:][real], tokens[real])
            rows = zip(judges, probabilities.split(lengths), greedy.split(lengths), strict=True)
            outcomes[config] = [judge.outcome(p.numpy(), g.numpy()) for judge, p, g in rows]
        self.token_layers += prefix_cache.token_layers
        return [[outcomes[config][row] for config in configs] for row in range(len(items))]

    def _read_head(self, hidden: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities of `tokens` [steps, alternatives], and the likeliest token of each step."""
        probabilities, greedy = [], []
        for states, wanted in zip(hidden.split(_LOGIT_ROWS), tokens.split(_LOGIT_ROWS), strict=True):
            logits = self.model.get_output_embeddings()(states)
            if cap := getattr(self.model.config.get_text_config(), "final_logit_softcapping", None):
                logits = (logits / cap).tanh() * cap
            probabilities.append(_probabilities(logits, wanted.to(logits.device)))
            greedy.append(logits.max(dim=1).indices)
        return torch.cat(probabilities).cpu().double(), torch.cat(greedy).cpu()


def _probabilities(logits: Tensor, tokens: Tensor) -> Tensor:
    probabilities = logits.float().softmax(dim=1).gather(1, tokens)
    if probabilities.isnan().any():
        raise InputError("The model's logits are not numbers, as happens when float16 overflows. Try `dtype` float32.")
    return probabilities


def _batch_tokens(model: Any, prompts: Prompts) -> int:
    """As many tokens as half the free memory holds, rounded down to a power of two so that runs agree."""
    decoder = prompts.shape.decoder
    kept = 2 * decoder.layers * decoder.kv_heads * decoder.head_dim + 32 * decoder.hidden
    token_bytes = (kept + 4 * decoder.mlp) * model.dtype.itemsize
    is_cuda = model.device.type == "cuda"
    free_bytes = torch.cuda.mem_get_info(model.device)[0] if is_cuda else psutil.virtual_memory().available
    fits = max(1, free_bytes // 2 // token_bytes)
    return min(1 << fits.bit_length() - 1, _BATCH_TOKENS.get(model.device.type, _BATCH_TOKENS["other"]))
