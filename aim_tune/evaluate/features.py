"""Encode each item's media once, and build batches from the stored features."""

import inspect
import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutputWithPooling

from aim_tune.config import AimConfig
from aim_tune.data import Item, Media
from aim_tune.data.media import joint_digest
from aim_tune.evaluate.prompts import PLACEHOLDER_QUESTION, Prompts, conversation
from aim_tune.evaluate.store import FeatureStore
from aim_tune.inputs import prepare
from aim_tune.runtime.prompt import PIXELS
from analytic.errors import InputError
from analytic.families import family_of

Encoded = dict[str, Tensor]
"""`head`: the prompt's ids up to the question. `image` and `video`: features [levels, tokens, width], where the levels
after the first are Qwen3-VL's deepstack. `image.listed`: whether the model takes them in a list. And the other inputs.
"""

_FORMAT_VERSION = 1
_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
_GRIDS = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")


class Features:
    def __init__(self, model: Any, prompts: Prompts, revision: str) -> None:
        self.model, self.prompts, self.store = model, prompts, FeatureStore()
        self.identity = (_FORMAT_VERSION, revision, str(model.dtype), model.device.type, transformers.__version__)
        self.views: list[AimConfig] = []
        self.seconds = 0.0
        """Spent on decoding, preprocessing and encoding media."""

    def batch(self, items: Sequence[Item], view: AimConfig) -> dict[str, Any]:
        """Left-padded inputs for `forward` or `generate`, with features in place of pixels."""
        distinct = {media: self._encoded(media, view) for media in dict.fromkeys(item.media for item in items)}
        rows = [distinct[item.media] for item in items]
        ids = [self._ids(item, row) for item, row in zip(items, rows, strict=True)]

        def padded(tensors: list[Tensor], value: int = 0) -> Tensor:
            return pad_sequence(tensors, batch_first=True, padding_value=value, padding_side="left")

        inputs: dict[str, Any] = {
            "input_ids": padded(ids, self.pad_id),
            "attention_mask": padded([torch.ones_like(row) for row in ids]),
        }
        for name in _TOKEN_TYPES:
            if any(name in row for row in rows):
                types = [row.get(name, torch.zeros(0)).long() for row in rows]
                inputs[name] = padded(
                    [torch.cat([t, i.new_zeros(len(i) - len(t))]) for t, i in zip(types, ids, strict=True)]
                )
        for name in _GRIDS:
            if grids := [row[name] for row in rows if name in row]:
                inputs[name] = torch.cat(grids)
        inputs = {name: tensor.to(self.model.device) for name, tensor in inputs.items()}
        inputs["mm_encoder_outputs"] = {
            kind: self._output(kind, having) for kind in PIXELS if (having := [row for row in rows if kind in row])
        }
        return inputs

    @property
    def pad_id(self) -> int:
        tokenizer = self.prompts.processor.tokenizer
        return tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id

    def _ids(self, item: Item, encoded: Encoded) -> Tensor:
        own, shared = self.prompts.unexpanded(item.media, item.question), int(encoded["shared"])
        if own[:shared] != self.prompts.unexpanded(item.media, PLACEHOLDER_QUESTION)[:shared]:
            raise InputError(f"Row {item.row}: this model's chat template does not put the media before the question.")
        return torch.cat([encoded["head"], torch.tensor(own[shared:], dtype=torch.long)])

    def _output(self, kind: str, rows: list[Encoded]) -> Any:
        first, *deepstack = torch.cat([row[kind] for row in rows], dim=1).to(self.model.device)
        output = BaseModelOutputWithPooling(pooler_output=[first] if rows[0][f"{kind}.listed"] else first[None])
        output.deepstack_features = [[level] for level in deepstack]
        return output

    def _key(self, media: tuple[Media, ...], view: AimConfig) -> str:
        shown = [(each.digest, each.kind == "video" and self.prompts.frames(each, view.frames)) for each in media]
        return joint_digest(self.identity, view.image_size, shown)

    def _encoded(self, media: tuple[Media, ...], view: AimConfig) -> Encoded:
        if view not in self.views:
            self.views.append(view)
        key = self._key(media, view)
        if (encoded := self.store.get(key)) is None:
            start = time.perf_counter()
            encoded = self._encode(media, view)
            self.store.put(key, encoded)
            self.seconds += time.perf_counter() - start
        return encoded

    def _encode(self, media: tuple[Media, ...], view: AimConfig) -> Encoded:
        inputs = prepare(self.prompts.processor, conversation(media, PLACEHOLDER_QUESTION), view)
        full, plain = inputs["input_ids"][0], self.prompts.unexpanded(media, PLACEHOLDER_QUESTION)
        pairs = zip(reversed(full.tolist()), reversed(plain), strict=False)
        tail = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        # Stop before any placeholder, so that every token with a type of its own is in the head.
        marks = {getattr(self.model.config, f"{kind}_token_id", None) for kind in PIXELS}
        tail = sum(1 for _ in takewhile(lambda token: token not in marks, plain[::-1][:tail]))
        head = len(full) - tail
        encoded = {"head": full[:head], "shared": torch.tensor(len(plain) - tail)}
        encoded |= {name: inputs[name][0, :head] for name in _TOKEN_TYPES if name in inputs}
        encoded |= {name: torch.as_tensor(inputs[name]) for name in _GRIDS if name in inputs}
        for kind, pixels in PIXELS.items():
            if pixels in inputs:
                encoded |= self._encode_new_frames(kind, dict(inputs), media, view) or self._run_encoder(kind, inputs)
        return encoded

    def _encode_new_frames(
        self, kind: str, inputs: dict[str, Any], media: tuple[Media, ...], view: AimConfig
    ) -> Encoded:
        """Encode only the frames that no other sampling of this video has, where frames are encoded one by one."""
        pixels = inputs[PIXELS[kind]]
        if len(media) != 1 or media[0].kind != "video" or family_of(self.model).mrope or "image_sizes" in inputs:
            return {}
        wanted, axis = self.prompts.frames(media[0], view.frames), pixels.ndim - 4
        newlines = family_of(self.model).video_newlines if kind == "video" else 0
        known: dict[int, Tensor] = {}
        source: Encoded = {}

        def learn(encoded: Encoded, indices: list[int]) -> None:
            frames = encoded[kind][:, : encoded[kind].shape[1] - newlines].chunk(len(indices), dim=1)
            known.update(zip(indices, frames, strict=True))
            source.update(encoded)

        for other in self.views:
            if other.image_size == view.image_size and (stored := self.store.get(self._key(media, other))):
                learn(stored, self.prompts.frames(media[0], other.frames))
        new = [place for place, index in enumerate(wanted) if index not in known]
        if pixels.shape[axis] != len(wanted) or len(new) == len(wanted):
            return {}
        if new:
            for name in inputs.keys() & {PIXELS[kind], "pixel_attention_mask"}:
                inputs[name] = inputs[name].index_select(axis, torch.tensor(new))
            learn(self._run_encoder(kind, inputs), [wanted[place] for place in new])
        end = source[kind][:, source[kind].shape[1] - newlines :]
        features = torch.cat([*(known[index] for index in wanted), end], dim=1)
        return {kind: features, f"{kind}.listed": source[f"{kind}.listed"]}

    @torch.inference_mode()
    def _run_encoder(self, kind: str, inputs: Any) -> Encoded:
        encode = getattr(self.model.base_model, f"get_{kind}_features")
        arguments = {
            name: inputs[name].to(self.model.device) for name in inspect.signature(encode).parameters if name in inputs
        }
        arguments[PIXELS[kind]] = arguments[PIXELS[kind]].to(self.model.dtype)
        output = encode(**arguments, return_dict=True)
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        flat = [torch.cat([part.reshape(-1, part.shape[-1]) for part in level]).cpu() for level in levels]
        return {kind: torch.stack(flat), f"{kind}.listed": torch.tensor(not isinstance(output.pooler_output, Tensor))}
