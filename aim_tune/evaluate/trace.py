"""Follow one item's visual tokens through the real patched model, for the page's pictures."""

import math
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from aim_tune.config import AimConfig
from aim_tune.data import Item
from aim_tune.evaluate.evaluator import Evaluator
from aim_tune.evaluate.prefix_cache import PrefixCache
from aim_tune.evaluate.trace_encoder import SeenEnough, trace_patches
from aim_tune.inputs import takes_video
from aim_tune.results.holdout import TokenMap
from aim_tune.runtime.tokens import Tokens, token_survivors
from analytic.families.family import Numbers
from analytic.geometry import Visual, token_grids
from analytic.tiling import AnyRes

MOST_MAPS = 3


class _Watcher(PrefixCache):
    """Notes the visual tokens of each layer, and ends the pass once no more are to be pruned."""

    def __init__(self, config: AimConfig, depth: int) -> None:
        super().__init__()
        self.config, self.depth = config, depth
        self.layers: list[Tensor] = []

    def note_prompt(self, embeds: Tensor, frames: Numbers) -> None:
        self.embeds, self.frames = embeds[0], frames[0]

    def note_layer(self, tokens: Tokens) -> None:
        self.layers.append(tokens.column[tokens.visual].cpu())
        if len(self.layers[-1]) == self.config.tokens_per_layer(len(self.layers[0]), self.depth)[-1]:
            self.layers += self.layers[-1:] * (self.depth - len(self.layers))
            raise SeenEnough


@torch.inference_mode()
def trace_tokens(evaluator: Evaluator, item: Item, config: AimConfig) -> list[TokenMap]:
    """Maps of the item's only image, or of a few frames of its only video."""
    prompts, (media,) = evaluator.prompts, item.media
    inputs, watcher = evaluator.features.batch([item], config.encoding), _Watcher(config, prompts.shape.layers)
    with watcher.apply(evaluator.model, config), suppress(SeenEnough):
        evaluator.model.base_model(**inputs, use_cache=False)
    reducible = np.flatnonzero(watcher.frames >= 0)
    last_layer = np.bincount(torch.cat(watcher.layers).numpy(), minlength=len(watcher.frames))

    scheme = prompts.shape.preprocessing
    assert scheme is not None
    frames = prompts.frames(media, config.frames) if media.kind == "video" else None
    visual = Visual(media.width, media.height, len(frames) if frames else None)
    grids = token_grids(prompts.shape, visual, config.image_size)
    if frames and takes_video(prompts.processor):
        cropped = getattr(prompts.processor.video_processor, "do_center_crop", False)
    else:  # AnyRes crops only its square tiles, which loses nothing
        cropped = getattr(prompts.processor.image_processor, "do_center_crop", False) and not isinstance(scheme, AnyRes)

    patches = trace_patches(evaluator, item, visual, config) if config.encoder_ratio < 1 else None

    maps = []
    for number in range(0, len(grids), math.ceil(len(grids) / MOST_MAPS)):
        frame, grid = grids[number]
        survivor = _survivors(watcher, reducible[grid], config)
        maps.append(
            TokenMap(
                frame=frames[frame] if frames else 0,
                cropped=bool(cropped),
                survivor=survivor.tolist(),
                last_layer=last_layer[survivor].tolist(),
                tile=watcher.frames[reducible[grid]].tolist(),
                **(patches[number] if patches else {}),
            )
        )
    return maps


def _survivors(watcher: _Watcher, columns: Numbers, config: AimConfig) -> Numbers:
    """The column of the token that each of `columns` was merged into."""
    into = np.arange(len(watcher.frames))
    for frame in np.unique(watcher.frames[columns]):
        members = np.flatnonzero(watcher.frames == frame)
        into[members] = members[token_survivors(watcher.embeds[members][None], config)[0].cpu().numpy()]
    return into[columns]
