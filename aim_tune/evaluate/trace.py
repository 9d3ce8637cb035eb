"""Follow one item's visual tokens through the real patched model, for the page's pictures."""

import numpy as np
import torch
from torch import Tensor

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.prefix_cache import PrefixCache
from aim_tune.inputs import takes_video
from aim_tune.results.holdout import TokenMap
from aim_tune.runtime.tokens import Tokens, token_survivors
from analytic.families.family import Numbers
from analytic.geometry import Visual, token_grids
from analytic.tiling import AnyRes

MOST_MAPS = 4


class _Watcher(PrefixCache):
    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Tensor] = []

    def note_prompt(self, embeds: Tensor, frames: Numbers) -> None:
        self.embeds, self.frames = embeds[0], frames[0]

    def note_layer(self, tokens: Tokens) -> None:
        self.layers.append(tokens.column[tokens.visual].cpu())


@torch.inference_mode()
def trace_tokens(evaluator: Evaluator, item: Item, config: AimConfig) -> list[TokenMap]:
    """Maps of the item's only image, or of a few frames of its only video."""
    prompts, (media,), watcher = evaluator.prompts, item.media, _Watcher()
    inputs = evaluator.features.batch([item], config.encoding)
    with watcher.apply(evaluator.model, config):
        evaluator.model.base_model(**inputs, use_cache=False)
    reducible = np.flatnonzero(watcher.frames >= 0)
    last_layer = np.bincount(torch.cat(watcher.layers).numpy(), minlength=len(watcher.frames))

    scheme = prompts.shape.preprocessing
    assert scheme is not None
    frames = prompts.frames(media, config.frames) if media.kind == "video" else None
    grids = token_grids(
        prompts.shape, Visual(media.width, media.height, (frames and len(frames)) or None), config.image_size
    )
    if frames and takes_video(prompts.processor):
        cropped = getattr(prompts.processor.video_processor, "do_center_crop", False)
    else:  # AnyRes crops only its square tiles, which loses nothing
        cropped = getattr(prompts.processor.image_processor, "do_center_crop", False) and not isinstance(scheme, AnyRes)

    maps = []
    for frame, grid in grids[:: -(-len(grids) // MOST_MAPS)]:
        survivor = _survivors(watcher, reducible[grid], config)
        index = frames[frame] if frames else 0
        maps.append(TokenMap(index, bool(cropped), survivor.tolist(), last_layer[survivor].tolist()))
    return maps


def _survivors(watcher: _Watcher, columns: Numbers, config: AimConfig) -> Numbers:
    """The column of the token that each of `columns` was merged into."""
    into = np.arange(len(watcher.frames))
    for frame in np.unique(watcher.frames[columns]):
        members = np.flatnonzero(watcher.frames == frame)
        into[members] = members[token_survivors(watcher.embeds[members][None], config)[0].cpu().numpy()]
    return into[columns]
