"""Encode each item's media once, and build batches from the stored features."""

import inspect
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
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
from aim_tune.evaluate.feature_cache import FeatureCache
from aim_tune.evaluate.prompts import Prompts, conversation
from aim_tune.inputs import prepare
from aim_tune.runtime.patch import apply
from aim_tune.runtime.prompt import PIXELS, placeholder_kind
from analytic.errors import InputError
from analytic.families import family_of
from analytic.steps.step import Stage

MediaFeatures = dict[str, Tensor]
"""The vision encoder's output for one item's media.

`image` and `video` are features [levels, tokens, width]. Only Qwen3-VL has levels after the first: its "deepstack"
features, which it adds to the LLM's early layers. `image.listed` and `video.listed` say whether the model expects its
features in a list. The entries that `_GRIDS` names are the processor's own, for the models that have them.
"""

Head = dict[str, Tensor]
"""The start of a prompt, up to the end of its last image or video.

`unexpanded` holds its ids with one placeholder for each image or video. `ids` and the token types are what the
processor makes of those, with a token for each feature. A head is cached apart from the features, because those do not
depend on the text.
"""

_FORMAT_VERSION = 2
_TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
_GRIDS = ("image_grid_thw", "video_grid_thw", "second_per_grid_ts")


@dataclass
class _EncoderOutput(BaseModelOutputWithPooling):
    """On a model that is spread over devices, accelerate rebuilds this from its declared fields alone."""

    pooler_output: list[Tensor] | Tensor | None = None
    deepstack_features: list[list[Tensor]] | None = None


class Features:
    def __init__(self, model: Any, prompts: Prompts, revision: str) -> None:
        self.model, self.prompts, self.cache = model, prompts, FeatureCache()
        self.identity = (_FORMAT_VERSION, revision, str(model.dtype), model.device.type, transformers.__version__)
        self.encodings: list[AimConfig] = []
        self.seconds = 0.0
        """Spent on decoding, preprocessing and encoding media."""
        self.has_encoded = False
        """False while all features have come from the cache."""

    def batch(self, items: Sequence[Item], encoding: AimConfig) -> dict[str, Any]:
        """Left-padded inputs for `forward` or `generate`, with features in place of pixels."""
        distinct: dict[tuple[Media, ...], MediaFeatures] = {}
        rows, ids = [], []
        for item in items:
            start, preprocess = time.perf_counter(), cache(partial(self._preprocess, item, encoding))
            if item.media not in distinct:
                distinct[item.media] = self._encoded(item.media, encoding, preprocess)
            head = self._head(item, encoding, preprocess)
            rest = self.prompts.unexpanded(item)[len(head["unexpanded"]) :]
            rows.append(distinct[item.media] | head)
            ids.append(torch.cat([head["ids"], torch.tensor(rest, dtype=torch.long)]))
            self._check_counts(item, ids[-1], rows[-1])
            self.seconds += time.perf_counter() - start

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

    def _check_counts(self, item: Item, ids: Tensor, encoded: MediaFeatures) -> None:
        placeholders = {getattr(self.model.config, f"{kind}_token_id", None) for kind in PIXELS if kind in encoded}
        wanted = sum(token in placeholders for token in ids.tolist())
        made = sum(encoded[kind].shape[1] for kind in PIXELS if kind in encoded)
        if wanted != made:
            raise InputError(
                f"Row {item.row}: this model's processor leaves room for {wanted} visual tokens, and its encoder makes "
                f"{made}. Some models cannot take images and a video in one prompt."
            )

    def _output(self, kind: str, rows: list[MediaFeatures]) -> Any:
        first, *deepstack = torch.cat([row[kind] for row in rows], dim=1).to(self.model.device)
        features = [first] if rows[0][f"{kind}.listed"] else first[None]
        return _EncoderOutput(pooler_output=features, deepstack_features=[[level] for level in deepstack])

    def _key(self, media: tuple[Media, ...], encoding: AimConfig) -> str:
        shown = [(each.digest, each.kind == "video" and self.prompts.frames(each, encoding.frames)) for each in media]
        return joint_digest(self.identity, _on_each_frame(encoding), shown)

    def _preprocess(self, item: Item, encoding: AimConfig) -> Any:
        return prepare(self.prompts.processor, conversation(item), encoding)

    def _encoded(self, media: tuple[Media, ...], encoding: AimConfig, preprocess: Callable[[], Any]) -> MediaFeatures:
        if encoding not in self.encodings:
            self.encodings.append(encoding)
        key = self._key(media, encoding)
        if (encoded := self.cache.get(key)) is None:
            inputs = preprocess()
            encoded = {name: torch.as_tensor(inputs[name]) for name in _GRIDS if name in inputs}
            with apply(self.model, encoding):
                for kind in (kind for kind, pixels in PIXELS.items() if pixels in inputs):
                    shared = self._encode_new_frames(kind, dict(inputs), media, encoding)
                    encoded |= shared or self._run_encoder(kind, inputs)
            self.cache.put(key, encoded)
            self.has_encoded = True
        return encoded

    def _head(self, item: Item, encoding: AimConfig, preprocess: Callable[[], Any]) -> Head:
        """Questions that differ only after their media share a head, so the media are decoded once."""
        tokenizer, plain = self.prompts.processor.tokenizer, self.prompts.unexpanded(item)
        placeholders = set(tokenizer.convert_tokens_to_ids(list(self.prompts.placeholders)))
        end = max((place + 1 for place, token in enumerate(plain) if token in placeholders), default=0)
        # What a placeholder expands to may end in a line break, which joins any white space after it into one token.
        joins = plain[end : end + 1] if tokenizer.decode(plain[end : end + 1])[:1].isspace() else []
        key = joint_digest(self._key(item.media, encoding.preprocessing), plain[:end], joins)
        head = self.cache.get(key)
        if head is None or head["unexpanded"].tolist() != plain[: len(head["unexpanded"])]:
            inputs = preprocess()
            expanded = inputs["input_ids"][0]
            pairs = zip(reversed(expanded.tolist()), reversed(plain[end:]), strict=False)
            tail = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            length = len(expanded) - tail
            head = {"ids": expanded[:length], "unexpanded": torch.tensor(plain[: len(plain) - tail], dtype=torch.long)}
            head |= {name: inputs[name][0, :length] for name in _TOKEN_TYPES if name in inputs}
            self.cache.put(key, head)
        return head

    def _encode_new_frames(
        self, kind: str, inputs: dict[str, Any], media: tuple[Media, ...], encoding: AimConfig
    ) -> MediaFeatures:
        """Encode only the frames that no other sampling of this video has, where frames are encoded one by one."""
        pixels = inputs[PIXELS[kind]]
        if len(media) != 1 or media[0].kind != "video" or family_of(self.model).mrope or "image_sizes" in inputs:
            return {}
        if pixels.ndim < 4:  # lists of patches, and not pictures
            return {}
        wanted, axis = self.prompts.frames(media[0], encoding.frames), pixels.ndim - 4
        newlines = family_of(self.model).video_newlines if kind == "video" else 0
        known: dict[int, Tensor] = {}
        source: MediaFeatures = {}

        def learn(encoded: MediaFeatures, indices: list[int]) -> None:
            frames = encoded[kind][:, : encoded[kind].shape[1] - newlines].chunk(len(indices), dim=1)
            known.update(zip(indices, frames, strict=True))
            source.update(encoded)

        for other in self.encodings:
            if _on_each_frame(other) == _on_each_frame(encoding) and (
                stored := self.cache.get(self._key(media, other))
            ):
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
    def _run_encoder(self, kind: str, inputs: Any) -> MediaFeatures:
        encode = getattr(self.model.base_model, f"get_{kind}_features")
        arguments = {
            name: inputs[name].to(self.model.device) for name in inspect.signature(encode).parameters if name in inputs
        }
        arguments[PIXELS[kind]] = arguments[PIXELS[kind]].to(self.model.dtype)
        output = encode(**arguments, return_dict=True)
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        flat = [torch.cat([part.reshape(-1, part.shape[-1]) for part in level]).cpu() for level in levels]
        kind = placeholder_kind(self.model, kind)
        return {kind: torch.stack(flat), f"{kind}.listed": torch.tensor(not isinstance(output.pooler_output, Tensor))}


def _on_each_frame(encoding: AimConfig) -> Hashable:
    """The parts of a setting that change a frame's features. `frames` is left out, as it only chooses the frames."""
    return replace(encoding, frames=None).key(Stage.ENCODER)
