"""What one forward call holds, in the coordinates that the caller sees."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from analytic.errors import InputError
from analytic.families import family_of
from analytic.families.family import Numbers, TokenRun

PIXELS = {"image": "pixel_values", "video": "pixel_values_videos"}


@dataclass(frozen=True)
class Prompt:
    """The tokens of one call: a whole prompt, a later turn, or one decoding step."""

    ids: Tensor | None
    media: tuple[str, ...]
    """The kinds of media that came with this call. Without them, a placeholder id is only text."""
    mask: Tensor | None
    """[batch, past + tokens]"""
    answer: Tensor | None
    """[batch, tokens]: teacher-forced tokens, which never vote."""
    bidirectional: bool


def media_in(arguments: dict[str, Any]) -> tuple[str, ...]:
    encoded = arguments.get("mm_encoder_outputs")
    if isinstance(encoded, Tensor):
        return ("image",)
    return tuple(
        kind
        for kind, pixels in PIXELS.items()
        if arguments.get(pixels) is not None or (encoded or {}).get(kind) is not None
    )


def placeholder_kind(model: Any, kind: str) -> str:
    """The kind of placeholder that stands for media of this kind."""
    return "image" if family_of(model).video_as_images else kind


def answer_in(labels: Tensor) -> Tensor:
    """The tokens from the first label on. Labels that start at the first token do not mark an answer."""
    answer = (labels != -100).cumsum(dim=1) > 0
    return answer & ~answer[:, :1]


def find_voters(prompt: Prompt, live: Tensor, frames: Numbers) -> Tensor:
    """The tokens whose attention counts. Labels that cover the media, as in training on everything, mark no answer."""
    if prompt.answer is None:
        return live
    answer = prompt.answer.to(live.device)
    covers_media = (answer & torch.from_numpy(frames >= 0).to(live.device)).any(dim=1, keepdim=True)
    return live & (covers_media | ~answer)


def find_frames(model: Any, prompt: Prompt, live: Tensor, embeds: Tensor, positions: Tensor | None) -> Numbers:
    """[batch, tokens]: a number for each frame or tile of the batch, and -1 for tokens that are never reduced."""
    assert prompt.ids is not None
    family, ids, alive = family_of(model), prompt.ids.cpu().numpy(), live.cpu().numpy()
    kinds = np.zeros_like(ids)
    for kind in prompt.media:
        kind = placeholder_kind(model, kind)
        token = getattr(model.config, f"{kind}_token_id", None)
        kinds[(ids == token) & alive] = 2 if kind == "video" else 1
    newline = np.zeros_like(alive)
    if (embedding := getattr(model.base_model, "image_newline", None)) is not None:
        # Sixteen channels are as telling as thousands.
        newline = torch.eq(embeds[..., :16], embedding[:16].to(embeds)).all(dim=-1).cpu().numpy()
    grid = None
    if family.mrope and positions is not None and positions.ndim == 3:
        grid = positions[-3:].expand(3, *ids.shape).cpu().numpy()

    frames, count = np.full(ids.shape, -1), 0
    for row, kind in enumerate(kinds):
        edges = np.flatnonzero(np.diff(kind, prepend=0, append=0))
        for start, stop in pairwise(edges):
            if kind[start]:
                run = TokenRun(
                    kind[start] == 2, newline[row, start:stop], None if grid is None else grid[:, row, start:stop]
                )
                numbers = family.frames(run, model.config)
                frames[row, start:stop] = np.where(numbers < 0, -1, numbers + count)
                count += numbers.max() + 1
        if family.split_rows and kind.any():
            frames[row] = _rows_joined(frames[row], ids[row])
        if alive[row].any() and frames[row, alive[row]][-1] >= 0:
            raise InputError(
                "The prompt ends with a visual token, which may be removed, and then nothing predicts the next "
                "token. End it with text, as a chat template does."
            )
    return frames


def _rows_joined(runs: Numbers, ids: Numbers) -> Numbers:
    """Give all the rows of an image one number.

    No config names the tokens that end a row and an image. The one after the prompt's last row ends an image.
    """
    after = np.flatnonzero((runs[:-1] >= 0) & (runs[1:] < 0)) + 1
    if runs[-1] >= 0:
        return runs
    ends_image = ids[after] == ids[after[-1]]
    first = runs[after[0] - 1]
    image_of_run = first + np.cumsum(ends_image) - ends_image
    return np.where(runs < 0, -1, image_of_run[(runs - first).clip(0)])
